"""Warnings at the command line."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pnnjax.errors import PnnjaxWarning, ReportedWarning


@contextmanager
def warnings_as_lines() -> Iterator[None]:
    """Print each of pnnjax's warnings once, as a line without a place in the source."""
    usual, seen = warnings.showwarning, set()

    def show(message: Warning | str, category: type[Warning], *place: Any, **options: Any) -> None:
        if not issubclass(category, PnnjaxWarning):
            usual(message, category, *place, **options)
        elif str(message) not in seen:
            seen.add(str(message))
            print(f"pnnjax: warning: {message}", file=sys.stderr)

    with warnings.catch_warnings():
        warnings.simplefilter("always", PnnjaxWarning)
        warnings.showwarning = show
        yield


@contextmanager
def printed_with_the_result() -> Iterator[None]:
    """Hold back the warnings that the command will print beside its figures."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ReportedWarning)
        yield
