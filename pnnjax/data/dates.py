"""Recognise dates and times in their usual spellings, and whether they come in order.

No date is parsed. Each is taken apart into its numbers, and every ranking of the first three is
tried, so it does not matter whether the day, the month or the year comes first.
"""

import itertools
import math
import re
from collections.abc import Sequence

import numpy as np

from pnnjax.data.trends import trend_of
from pnnjax.utils.arrays import HostArray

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
_FIRST_ROWS, _SPREAD_ROWS, _MIN_SHARE, _MIN_STRETCH, _DEVIATIONS = 2000, 100, 0.9, 12, 7


def is_iso_date(text: str) -> bool:
    """Tell whether the text begins as 2022-01-31, in which day and month cannot be confused."""
    return re.match(r"\d{4}-\d\d-\d\d", text) is not None


def are_dates(texts: Sequence[str]) -> bool:
    """Tell whether nearly all of these texts are dates or times."""
    dates = sum(_DATE_OR_TIME.search(text) is not None for text in texts)
    return dates > 0 and dates >= _MIN_SHARE * len(texts)


def rows_to_examine(rows: int) -> list[HostArray]:
    """Choose the rows to look for an order in: the first ones, and some from the whole table.

    The first show a series for each of many subjects. The others show one that is a little jumbled.
    """
    spread = np.unique(np.linspace(0, rows - 1, _SPREAD_ROWS).astype(int))
    return [np.arange(min(rows, _FIRST_ROWS)), spread]


def are_dates_in_order(texts: Sequence[str]) -> bool:
    """Tell whether these cells, as they stand in a column, are dates that follow the calendar."""
    if not are_dates(texts):
        return False
    texts = [text for text in texts if _DATE_OR_TIME.search(text)]
    if _fill_stretches(texts):
        return True
    parts = [_numbers_in(text) for text in texts]
    for ranking in itertools.permutations(range(3)):
        keys = [(*(numbers[j] for j in ranking), *numbers[3:]) for numbers in parts]
        ranks = {key: rank for rank, key in enumerate(sorted(set(keys)))}
        trend = trend_of(np.array([ranks[key] for key in keys], float))
        # A short series for each subject falls back often. By chance, rises and falls are about
        # equal, and their difference has a standard deviation of √(changes/3).
        changes = trend.rises + trend.falls
        if trend.is_steady or abs(trend.rises - trend.falls) > _DEVIATIONS * math.sqrt(changes / 3):
            return True
    return False


def _fill_stretches(texts: Sequence[str]) -> bool:
    """Tell whether equal dates stand together, as they would not by chance, in any language."""
    lengths = [len(list(stretch)) for _, stretch in itertools.groupby(texts)]
    is_each_once = len(set(texts)) >= _MIN_SHARE * len(lengths)
    return is_each_once and len(texts) - max(lengths) >= max(_MIN_STRETCH, 2 * len(lengths))


def _numbers_in(text: str) -> list[int]:
    """List a date's numbers as they are written, at least three, with a month's name as one."""
    words = [match[0] for match in _NUMBER_OR_MONTH.finditer(text)]
    numbers = [int(word) if word.isdecimal() else _month_number(word) for word in words]
    return numbers + [0] * (3 - len(numbers))


def _month_number(name: str) -> int:
    return next(j for j, month in enumerate(_MONTHS) if re.fullmatch(month, name, re.IGNORECASE))
