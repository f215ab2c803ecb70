"""Format values from a user's data for one-line messages, and for the CSV files that we write."""

import re
from collections.abc import Iterable

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)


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
