"""The one exception that pnnjax raises on purpose, and its one warning."""

import inspect
import warnings
from collections.abc import Iterable


class PnnjaxError(ValueError):
    """Input that cannot be used. The message is one line, with the cause and the remedy."""


class PnnjaxWarning(UserWarning):
    """A setting that had no effect, or a reason to doubt what a bound assumes."""


class ReportedWarning(PnnjaxWarning):
    """One that the result holds too, so that whoever prints the result need not repeat it."""


def warn(lines: Iterable[str], category: type[PnnjaxWarning] = PnnjaxWarning) -> None:
    """Raise each line as a warning, at the first caller outside pnnjax."""
    level, frame = 1, inspect.currentframe()
    while frame is not None and frame.f_globals.get("__name__", "").startswith("pnnjax."):
        level, frame = level + 1, frame.f_back
    for line in lines:
        warnings.warn(line, category, stacklevel=level)


def one_line(error: BaseException) -> str:
    """Shorten a library's message so that it fits inside one of ours."""
    return " ".join(str(error).split())[:160].rstrip(".") or type(error).__name__
