"""The one exception that pnnjax raises on purpose, and its one warning."""

import inspect
import re
import warnings
from collections.abc import Iterable

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def escape_controls(text: str) -> str:
    """Spell out control characters. Text from a file could otherwise drive the terminal."""
    return _CONTROLS.sub(lambda found: f"\\x{ord(found[0]):02x}", text)


class PnnjaxError(ValueError):
    """Input that cannot be used. The message is one line, with the cause and the remedy."""

    def __str__(self) -> str:
        return escape_controls(super().__str__())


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
        warnings.warn(escape_controls(line), category, stacklevel=level)


def one_line(error: BaseException) -> str:
    """Shorten a library's message so that it fits inside one of ours."""
    return " ".join(str(error).split())[:160].rstrip(".") or type(error).__name__
