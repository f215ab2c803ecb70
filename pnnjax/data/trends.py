"""Find columns that follow the order of the rows: row numbers, steady trends and dates.

In a file that is sorted by class, such a column gives the label away. If it is a time, the rows are
a time series and not independent draws.

No date is parsed. Each is taken apart into its numbers, and every ranking of the first three is
tried, so it does not matter whether the day, the month or the year comes first.
"""

import itertools
import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pnnjax.utils.arrays import HostArray
from pnnjax.utils.blocks import AnyRows, blocks, by_blocks

# Eight steps go one way by chance once in 180,000 times.
_MIN_STEPS = 8
_MIN_STEADY_SHARE = 0.9
# With some rows filtered out, row numbers may reach this many times the number of rows.
_MAX_SPARSITY = 2
_MIN_SHUFFLED_ROWS = 30

_MONTHS = (
    *("jan(uary)?", "feb(ruary)?", "mar(ch)?", "apr(il)?", "may", "june?", "july?", "aug(ust)?"),
    *("sep(t|tember)?", "oct(ober)?", "nov(ember)?", "dec(ember)?"),
)
_ANY_MONTH = rf"(?<![a-z])({'|'.join(_MONTHS)})(?![a-z])"
_YEAR = r"(?<!\d)(1[89]|20)\d\d(?!\d)"
_DATE_OR_TIME = re.compile(
    "|".join(
        [
            rf"{_YEAR}([-/._ 年년] ?|[-/ ]?[qwmh])\d\d?(?!\d)",  # 2022-01-31, 2022Q1, 2022-W05
            rf"(?<!\d)\d\d?[-/. ] ?{_YEAR}",  # 01/2022, 31.01.2022, Q1 2022
            r"(?<!\d)\d\d?[-/.]\d\d?[-/.]\d\d(?!\d)",  # 1/31/22
            r"^\d\d?/\d\d?$|^\d\d?\.\d\d?\.$",  # 1/31, 31.1.
            r"\d:\d\d",  # 9:30
            rf"{_ANY_MONTH}[ .,'/-]*\d|\d(st|nd|rd|th)?[ ./-]*{_ANY_MONTH}",  # Jan22, 01Jan2022
            rf"^{_ANY_MONTH}\.?$",
            rf"^(\d\d?\.? )?[^\W\d]{{3,}}\.? {_YEAR}$",  # 3. März 2022
            r"^q[1-4][ '-]*\d\d$|^\d\d[ -]?q[1-4]$",  # Q1'22
            r"^(19|20)\d\d((0[1-9]|1[0-2])([0-3]\d(t?\d{4,6}z?)?)?)?$",  # 2022, 20220131
        ]
    ),
    re.IGNORECASE,
)
_NUMBER_OR_MONTH = re.compile(rf"\d{{1,14}}|{_ANY_MONTH}", re.IGNORECASE)
# The sizes of the two samples in which dates are examined.
_FIRST_ROWS = 2000
_SPREAD_ROWS = 100
# What counts as "nearly all" of a column's cells.
_MIN_SHARE = 0.9
_MIN_STRETCH = 12
# Rises and falls that differ by more standard deviations than this are not chance.
_DEVIATIONS = 7


class Trend(NamedTuple):
    """How one column of numbers changes down the rows."""

    rows: int
    rises: int
    falls: int
    minimum: float
    maximum: float
    is_numbering: bool
    """Whether the values are whole, distinct and close together, as row numbers are."""

    @property
    def counts_rows(self) -> bool:
        """Whether these are the rows' own numbers in order, perhaps with some left out."""
        in_order = max(self.rises, self.falls) == self.rows - 1 >= _MIN_STEPS
        starts_low = 0 <= self.minimum <= self.rows / 4
        return (
            self.is_numbering
            and in_order
            and starts_low
            and self.maximum <= _MAX_SPARSITY * self.rows
        )

    @property
    def is_steady(self) -> bool:
        """Whether nearly all changes go one way, and too many of them for chance."""
        changes = self.rises + self.falls
        return max(self.rises, self.falls) >= max(_MIN_STEPS, _MIN_STEADY_SHARE * changes)

    @property
    def suspicion(self) -> str | None:
        """How the column resembles an identifier or a time, if it does."""
        if self.is_steady:
            return f"{'rises' if self.rises > self.falls else 'falls'} steadily down the rows"
        if self.is_numbering and self.rows >= _MIN_SHUFFLED_ROWS:
            return "holds shuffled row numbers, by the look of it"
        return None


def measure_trend(values: HostArray) -> Trend:
    """Measure the trend of one column, passing over its missing values.

    >>> measure_trend(np.arange(10.0)).suspicion
    'rises steadily down the rows'
    """
    known = values[~np.isnan(values)]
    return measure_trends(known[:, None])[0] if len(known) else Trend(0, 0, 0, 0.0, 0.0, False)


def measure_trends(x: AnyRows) -> list[Trend]:
    """Measure the trend of each column of finite numbers, a block of rows at a time."""
    least = most = previous = x[0]
    rises, falls = np.zeros((2, x.shape[1]), np.int64)
    numbering = np.ones(x.shape[1], bool)
    for block in blocks(x, max_rows=len(x)):
        before = np.concatenate([previous[None], block[:-1]])
        rises += np.count_nonzero(block > before, axis=0)
        falls += np.count_nonzero(block < before, axis=0)
        least, most = np.minimum(least, block.min(axis=0)), np.maximum(most, block.max(axis=0))
        # Halved, so that the range cannot overflow.
        numbering &= most / 2 - least / 2 <= _MAX_SPARSITY * len(x) / 2
        numbering[numbering] = _are_whole_and_distinct(block[:, numbering])
        previous = block[-1]
    if numbering.any():  # Values that differ within each block may still repeat across blocks.
        suspects = by_blocks(lambda block: block[:, numbering], x, max_rows=len(x))
        numbering[numbering] = _are_whole_and_distinct(suspects)
    return [
        Trend(
            len(x),
            int(rises[j]),
            int(falls[j]),
            least[j].item(),
            most[j].item(),
            bool(numbering[j]),
        )
        for j in range(x.shape[1])
    ]


def _are_whole_and_distinct(columns: HostArray) -> HostArray:
    """Tell for each column whether its values are whole numbers, and all different."""
    found: HostArray = np.all(columns == np.round(columns), axis=0)
    ordered = np.sort(columns[:, found], axis=0)
    found[found] = np.all(ordered[1:] != ordered[:-1], axis=0)
    return found


def are_dates(texts: Sequence[str]) -> bool:
    """Tell whether nearly all of these texts are dates or times."""
    dates = sum(_DATE_OR_TIME.search(text) is not None for text in texts)
    return dates > 0 and dates >= _MIN_SHARE * len(texts)


def choose_date_samples(rows: int) -> list[HostArray]:
    """Choose the samples in which to look for ordered dates: the first rows, and spread ones.

    The first rows reveal a series for each of many subjects. The others reveal one long series,
    even if it is a little jumbled.
    """
    spread = np.unique(np.linspace(0, rows - 1, _SPREAD_ROWS).astype(int))
    return [np.arange(min(rows, _FIRST_ROWS)), spread]


def are_dates_in_order(texts: Sequence[str]) -> bool:
    """Tell whether these cells, as they stand in a column, are dates that follow the calendar."""
    if not are_dates(texts):
        return False
    texts = [text for text in texts if _DATE_OR_TIME.search(text)]
    if _stand_in_runs(texts):
        return True
    parts = [_split_date(text) for text in texts]
    for ranking in itertools.permutations(range(3)):
        keys = [(*(numbers[j] for j in ranking), *numbers[3:]) for numbers in parts]
        ranks = {key: rank for rank, key in enumerate(sorted(set(keys)))}
        trend = measure_trend(np.array([ranks[key] for key in keys], float))
        # A short series for each subject falls back often. By chance, rises and falls are about
        # equal, and their difference has a standard deviation of √(changes/3).
        changes = trend.rises + trend.falls
        if trend.is_steady or abs(trend.rises - trend.falls) > _DEVIATIONS * math.sqrt(changes / 3):
            return True
    return False


def _stand_in_runs(texts: Sequence[str]) -> bool:
    """Tell whether equal dates stand together in runs, which works in any language."""
    lengths = [len(list(stretch)) for _, stretch in itertools.groupby(texts)]
    is_each_once = len(set(texts)) >= _MIN_SHARE * len(lengths)
    return is_each_once and len(texts) - max(lengths) >= max(_MIN_STRETCH, 2 * len(lengths))


def _split_date(text: str) -> list[int]:
    """List a date's numbers as written, with a month's name as its number, padded to three."""
    words = [match[0] for match in _NUMBER_OR_MONTH.finditer(text)]
    numbers = [int(word) if word.isdecimal() else _find_month(word) for word in words]
    return numbers + [0] * (3 - len(numbers))


def _find_month(name: str) -> int:
    """Find the number of an English month's name, counted from 0."""
    return next(j for j, month in enumerate(_MONTHS) if re.fullmatch(month, name, re.IGNORECASE))
