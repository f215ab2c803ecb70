"""Small phrases for notes and messages, which must stay on one short line."""

from collections.abc import Iterable


def shown(value: object) -> str:
    """Quote a value from a file, cut short and with control characters escaped."""
    if not isinstance(value, str):
        return str(value)
    return repr(str(value) if len(value) <= 40 else value[:37] + "...")


def listed(values: Iterable[object], most: int = 10) -> str:
    """Join the first few values and count the others."""
    items = [shown(value) for value in values]
    rest = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(items[:most]) + rest


def counted(number: int, noun: str) -> str:
    """Put a number before a regular noun."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
