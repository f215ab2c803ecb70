"""Write one-line messages: quote a user's values in them, and explain a library's exceptions.

`escape_formula` quotes such values for the CSV files that pnnjax writes.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from pnnjax.errors import PnnjaxError, one_line

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)


@contextmanager
def explain_errors(
    problem: str, remedy: str, *kinds: type[Exception], names_type: bool = False
) -> Iterator[None]:
    """Convert an exception to a `PnnjaxError` that reads "<problem> (<its text>): <remedy>."

    A `PnnjaxError` or a `MemoryError` passes through unchanged.

    Args:
        problem: What is wrong, in the user's terms.
        remedy: What the user can do about it.
        *kinds: The exceptions to convert; by default all.
        names_type: Whether to put the exception's type before its text.

    >>> with explain_errors("the size is no number", "give digits", ValueError):
    ...     float("x")
    Traceback (most recent call last):
    pnnjax.errors.PnnjaxError: the size is no number (could not convert ...): give digits.
    """
    caught = kinds or (Exception,)
    try:
        yield
    except (PnnjaxError, MemoryError):
        raise
    except caught as error:
        kind = f"{type(error).__name__}: " if names_type else ""
        raise PnnjaxError(f"{problem} ({kind}{one_line(error)}): {remedy}.") from error


def quote(value: object) -> str:
    """Quote a string, cut to 40 characters and with control characters escaped.

    Any other value is given as `str` gives it.
    """
    if not isinstance(value, str):
        return str(value)
    return repr(str(value) if len(value) <= 40 else value[:37] + "...")


def join_values(values: Iterable[object], limit: int = 10) -> str:
    """Quote and join the first `limit` values, and say how many more there are.

    >>> join_values(["a", "b", 3, 4], 2)
    "'a', 'b' and 2 more"
    """
    items = [quote(value) for value in values]
    rest = f" and {len(items) - limit:,} more" if len(items) > limit else ""
    return ", ".join(items[:limit]) + rest


def pluralize(number: int, noun: str) -> str:
    """Write a number before a regular noun, as in "1 row" and "1,200 rows"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def escape_formula(value: object) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula.

    >>> escape_formula("=1+1"), escape_formula(-1.5), escape_formula("cat")
    ("'=1+1", '-1.5', 'cat')
    """
    text = str(value)
    risky = text.startswith(("\t", "\r")) or text.lstrip().startswith(tuple("=+-@＝＋－＠"))
    return "'" + text if risky and not _NUMBER.fullmatch(text) else text
