"""The one exception that pnnjax raises on purpose, and its one warning."""

import warnings
from collections.abc import Iterable


class PnnjaxError(ValueError):
    """Input that cannot be used. The message is one line, with the cause and the remedy."""


class PnnjaxWarning(UserWarning):
    """A setting that had no effect, or a reason to doubt what a bound assumes."""


def warn(lines: Iterable[str]) -> None:
    """Raise each line as a warning, at the caller of the function that calls this."""
    for line in lines:
        warnings.warn(line, PnnjaxWarning, stacklevel=3)


def one_line(error: BaseException) -> str:
    """Shorten a library's message so that it fits inside one of ours."""
    return " ".join(str(error).split())[:160].rstrip(".") or type(error).__name__
