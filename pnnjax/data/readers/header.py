"""Decide whether a table's first row is a header, by comparing it with the rows under it.

Throughout, `first` is that row's cells, `columns` has the sampled cells under each of them, and
`numeric` says which columns hold mostly numbers.
"""

import itertools
from collections.abc import Collection, Sequence

from pnnjax.data.cells import is_missing, looks_numeric, parse_number
from pnnjax.data.settings import DataSettings
from pnnjax.data.wording import quote
from pnnjax.errors import PnnjaxError

_TARGET_NAMES = frozenset({"class", "label", "target", "y", "category", "outcome", "type"})
# A row of data seldom counts 0, 1, 2, 3.
_SURE_COUNT = 4
# With fewer rows, a value cannot be called unlike the others.
_MIN_ROWS_TO_DOUBT = 8
_SAY_HEADER = "say which with --header True or --header False"


def has_known_names(first: list[str], settings: DataSettings, known_names: Collection[str]) -> bool:
    """Tell whether the row holds a name that the user typed, or mostly names that training saw."""
    if len(known_names) > 2 and first[: len(known_names)] == list(known_names):
        return True
    words = {cell.casefold() for cell in first if cell and not looks_numeric(cell)}
    typed = (settings.target or "", *settings.ignore, *settings.keep, *settings.categorical)
    known = sum(name.casefold() in words for name in known_names)
    mostly_known = 2 * known > len(known_names) or known == len(first) > 0
    return any(str(name).casefold() in words for name in typed) or mostly_known


def is_header(
    location: str,
    first: list[str],
    columns: list[list[str]],
    numeric: list[bool],
    settings: DataSettings,
) -> bool:
    """Tell whether the first row is a header, or refuse the file at `location` if that is unclear.

    A word above numbers speaks for a header, as does a value that a repetitive column never
    repeats. A number above numbers speaks for data, as does a value that recurs in its column.
    """
    present = [
        i for i, c in enumerate(first) if not is_missing(c, settings.missing, among_numbers=True)
    ]
    if len(first) == 1:
        return numeric[0] and bool(present) and not looks_numeric(first[0])
    if not columns[0]:
        return not any(map(looks_numeric, first))
    words = [i for i in present if numeric[i] and not looks_numeric(first[i])]
    numbers = [i for i in present if numeric[i] and i not in words]
    # A text column tells only if its values repeat: then a name is the one cell that does not.
    repeating = [i for i in present if not numeric[i] and _is_repetitive(columns[i])]
    recurring = [i for i in repeating if first[i] in columns[i]]
    unique = [i for i in repeating if i not in recurring]
    if not recurring and _counts_columns(first, columns, numeric):
        return True
    if len(words) > 1 and not numbers:
        return True
    if words and len(words) + len(unique) > len(numbers) + len(recurring):
        return True
    if (words or unique) and any(first[i].casefold() in _TARGET_NAMES for i in words + unique):
        return not recurring or len(unique) > len(recurring)
    if words:
        raise PnnjaxError(
            f"{location}, column {words[0] + 1}: {quote(first[words[0]])} is a column's name or a "
            f"typo among numbers; correct it, or {_SAY_HEADER}."
        )
    if numbers:
        # Names can be numbers, such as wavelengths or years, but then they are in order.
        if (
            unique
            and not recurring
            and len(numbers) > 2
            and _are_ordered([first[i] for i in numbers])
        ):
            raise PnnjaxError(
                f"{location}, column {unique[0] + 1}: {quote(first[unique[0]])} is a column's name "
                f"or a value that no other row has; {_SAY_HEADER}."
            )
        _refuse_doubtful_numbers(location, first, columns, numbers)
        return False
    if len(unique) == len(recurring) and not any(map(looks_numeric, first)):
        raise PnnjaxError(f"{location}, column 1: the row may be names or data; {_SAY_HEADER}.")
    return len(unique) > len(recurring)


def is_second_header(
    names: list[str], columns: list[list[str]], numeric: list[bool], settings: DataSettings
) -> bool:
    """Tell whether the first row of `columns`, under the header, holds units or further names."""
    if len(columns[0]) < _MIN_ROWS_TO_DOUBT or len(columns) < 2:
        return False
    words, new_values, numbers = 0, 0, []
    for (cell, *below), is_numeric in zip(columns, numeric, strict=True):
        if is_missing(cell, settings.missing, among_numbers=True):
            continue
        if is_numeric and looks_numeric(cell):
            numbers.append((cell, below))
        elif cell in below:
            return False
        else:
            words += is_numeric
            new_values += not is_numeric and _is_repetitive(below)
    if not numbers:
        return words > 0 or (new_values > 1 and settings.header is None)
    if settings.header is not None:
        return False
    # Names can be numbers, such as years. A name that stands over several columns hints at them.
    is_spanning = len(set(names)) < len(names)
    has_words = words + new_values > 0
    if all(_is_unlike(cell, below) for cell, below in numbers):
        are_distinct = len({cell for cell, _ in numbers}) == len(numbers) > 1
        return has_words or is_spanning or are_distinct
    return has_words and is_spanning


def _is_unlike(cell: str, below: Sequence[str]) -> bool:
    """Tell whether a number is whole above fractions, or farther from them than they are apart."""
    own, *others = (_parse_roughly(text) for text in (cell, *below) if looks_numeric(text))
    if len(others) < _MIN_ROWS_TO_DOUBT - 1:
        return False
    low, high = min(others), max(others)
    is_far = own < low - (high - low) or own > high + (high - low)
    return is_far or (cell.isdecimal() and _has_only_fractions(below))


def _parse_roughly(cell: str) -> float:
    """Read a number roughly, as the file's decimal mark is not yet known."""
    return parse_number(cell, None) or parse_number(cell, ",") or parse_number(cell, ".") or 0.0


def _counts_columns(first: list[str], columns: list[list[str]], numeric: list[bool]) -> bool:
    """Tell whether the row numbers the columns, as pandas does for a frame without names."""
    run = _measure_longest_count(first)
    if run >= _SURE_COUNT or (run >= _SURE_COUNT - 1 and not looks_numeric(first[-1])):
        return True
    numbered = [i for i, cell in enumerate(first) if cell.isdecimal()]
    # Nothing in the column is like it, or an index stands under a blank name.
    out_of_place = [i for i in numbered if not numeric[i] or _has_only_fractions(columns[i])]
    over_index = not first[0] and all(columns[0]) and len(set(columns[0])) == len(columns[0])
    return (
        run > 0 and len(numbered) > 1 and (over_index or len(out_of_place) >= (1 if run > 2 else 2))
    )


def _measure_longest_count(first: list[str]) -> int:
    """Measure the row's longest run 0, 1, 2 …, or give 0 if any number is outside such a run.

    Frames that were joined side by side have several runs.
    """
    numbers = [cell for cell in first if looks_numeric(cell)]
    counts = [int(cell) for cell in numbers if cell.isdecimal() and len(cell) < 10]
    if len(counts) < len(numbers) or counts[:1] != [0]:
        return 0
    in_runs = all(after in (0, before + 1) for before, after in itertools.pairwise(counts))
    return max(counts) + 1 if in_runs and max(counts) > 0 else 0


def _has_only_fractions(cells: Sequence[str]) -> bool:
    """Tell whether every number among the cells is written with a point or a comma."""
    return all("." in cell or "," in cell for cell in cells if looks_numeric(cell))


def _refuse_doubtful_numbers(
    location: str, first: list[str], columns: list[list[str]], numbers: list[int]
) -> None:
    """Refuse a first row of numbers that might be names. `numbers` has their columns' indices.

    They might be if they are whole and in order above fractions, or if they count from 0 and one of
    them is unlike its column.
    """
    odd = [i for i in numbers if first[i].isdecimal() and _has_only_fractions(columns[i])]
    if len(odd) < 2 or not _are_ordered([first[i] for i in odd]):
        counting = numbers if _measure_longest_count(first) else []
        new = [i for i in counting if _is_repetitive(columns[i]) and first[i] not in columns[i]]
        odd = [i for i in counting if i in odd or i in new]
    if odd and len(columns[0]) >= _MIN_ROWS_TO_DOUBT:
        raise PnnjaxError(
            f"{location}, column {odd[0] + 1}: {quote(first[odd[0]])} is a column's name, or a "
            f"value unlike those under it; {_SAY_HEADER}."
        )


def _is_repetitive(cells: Sequence[str]) -> bool:
    """Tell whether the cells have at most half as many distinct values as there are cells."""
    return len(set(cells)) <= len(cells) / 2


def _are_ordered(cells: list[str]) -> bool:
    """Tell whether these numbers, as they are written, strictly rise or strictly fall."""
    keys = [(len(cell.replace(",", ".").partition(".")[0]), cell) for cell in cells]
    return len(set(keys)) == len(keys) and keys in (sorted(keys), sorted(keys, reverse=True))
