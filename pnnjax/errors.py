"""The exception that pnnjax raises for bad input, its warnings, and helpers for their messages."""

import inspect
import re
import warnings
from collections.abc import Iterable

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def escape_controls(text: str) -> str:
    """Replace control characters by escapes, so that a file's text cannot drive the terminal."""
    return _CONTROLS.sub(lambda found: f"\\x{ord(found[0]):02x}", text)


class PnnjaxError(ValueError):
    """Raised for input that cannot be used. The message is one line, with a cause and a remedy."""

    def __str__(self) -> str:
        return escape_controls(super().__str__())


class PnnjaxWarning(UserWarning):
    """Warns of a setting that had no effect, or of a reason to doubt what a bound assumes."""


class ReportedWarning(PnnjaxWarning):
    """A warning that is also stored in the result, as in `summary["warnings"]`.

    The command line prints the result, and filters this category so that nothing appears twice.
    """


def warn(lines: Iterable[str], category: type[PnnjaxWarning] = PnnjaxWarning) -> None:
    """Issue each line as a warning that points at the first caller outside pnnjax."""
    level, frame = 1, inspect.currentframe()
    while frame is not None and frame.f_globals.get("__name__", "").startswith("pnnjax."):
        level, frame = level + 1, frame.f_back
    for line in lines:
        warnings.warn(escape_controls(line), category, stacklevel=level)


def one_line(error: BaseException) -> str:
    """Shorten another library's error message, so that it fits inside one of pnnjax's."""
    return " ".join(str(error).split())[:160].rstrip(".") or type(error).__name__
