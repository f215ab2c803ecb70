"""Stage 5: find equal rows, and judge whether chance explains them.

Every theorem allows rows that are equal by chance, and none allows copies. No test tells the two
apart for sure. Here, repeats pass if there would be about as many with each column shuffled.

Rows are compared by 64-bit hashes, their keys, so that no two parts need be in memory together.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pnnjax.data.streamed import StreamedRows
from pnnjax.utils.arrays import HostArray
from pnnjax.utils.blocks import AnyRows, by_blocks

# Real tables have the odd duplicate. Resampling and leaks give more than this share and number.
_MIN_SHARE = 0.02
_MIN_REPEATS = 3
# The columns of independent rows are still correlated, which makes equal rows this much likelier.
_SLACK = 1.25
# A surplus of repeats must exceed this many standard deviations.
_DEVIATIONS = 3.0
# A class is bunched if it has less than this share of the distinct rows that shuffling gives it.
_BUNCHED = 0.6
# With fewer different rows, a class's own columns could be those of a few copied rows.
_MIN_DISTINCT_ROWS = 20
# Oversampling makes a class at most about as large as all the others together.
_MAX_OVERSAMPLED_SHARE = 0.55
# A row that expects fewer equal rows than this does not meet one by chance.
_NEGLIGIBLE_RATE = 0.01
# Values are coarse if they take at least about one in this many points of an even grid.
_COARSE_GRID = 10


def row_keys(x: AnyRows) -> HostArray:
    """Hash each row by a random linear function of its bits, modulo 2^64.

    Runs store these keys, so the function must never change.

    >>> keys = row_keys(np.array([[1.0, 0.0], [0.0, 1.0], [1.0, -0.0]]))
    >>> (keys == keys[0]).tolist()
    [True, False, True]
    """
    words = 2 * math.prod(x.shape[1:])
    factors = np.random.PCG64(0).random_raw(words)

    if isinstance(x, StreamedRows) and x.is_sparse:  # Zeros add nothing, and there may be many.
        matrix = x.as_sparse()
        matrix.sum_duplicates()
        halves = np.add(matrix.data, 0.0, dtype=np.float64).view(np.uint32).reshape(-1, 2)
        terms = np.sum(halves * factors.reshape(-1, 2)[matrix.indices], axis=1)
        return np.diff(np.concatenate([factors[:1] * 0, np.cumsum(terms)])[matrix.indptr])

    def hash_block(rows: HostArray) -> HostArray:
        # Adding zero turns -0.0 into 0.0, so that equal rows have equal bits.
        values = np.add(rows, 0.0, dtype=np.float64, order="C")
        keys: HostArray = np.einsum(
            "ij,j->i", values.reshape(-1, words // 2).view(np.uint32), factors
        )
        return keys

    found: HostArray = by_blocks(hash_block, x, max_rows=max(256, 2**18 // words))
    return found


def are_among(keys: HostArray, others: HostArray) -> HostArray:
    """Tell for each key whether it is among `others`, more quickly than `numpy.isin` would."""
    ordered = np.sort(others)
    found: HostArray = np.searchsorted(ordered, keys, "right") > np.searchsorted(ordered, keys)
    return found


def are_many(repeats: float, rows: int) -> bool:
    """Tell whether this many repeats among this many rows are more than the odd duplicate."""
    return repeats >= max(_MIN_REPEATS, _MIN_SHARE * rows)


class KeyedRows(NamedTuple):
    """One part of a split, as the check for repeats needs it."""

    keys: HostArray
    classes: HostArray
    """Each row's class, or -1 where there is none."""
    x: AnyRows | None = None
    """The encoded rows. Without them, chance explains no repeat."""

    @classmethod
    def of(cls, keys: HostArray, y: HostArray | None, x: AnyRows | None = None) -> "KeyedRows":
        """Gather a part, where `y` is None in a regression or if the rows have no labels."""
        return cls(keys, np.full(len(keys), -1) if y is None else y, x)


class _ChanceRepeats(NamedTuple):
    """The repeats that the rows would have if each column were shuffled on its own."""

    rates: HostArray
    """For each row, how many other rows would equal it on average."""
    shuffled: HostArray
    """The rows' keys after one shuffle over all rows and one within each class, as (2, rows)."""

    @classmethod
    def none(cls, rows: int) -> "_ChanceRepeats":
        """Describe rows of which no two would be equal by chance."""
        return cls(np.zeros(rows), np.tile(np.arange(rows), (2, 1)))


class Repeats:
    """The equal rows among some parts of a split. Rows are indexed through the parts in turn.

    `widths` says how many inputs each column of a table has; by default each input is a column.
    """

    def __init__(self, parts: Sequence[KeyedRows], widths: Sequence[int] = ()) -> None:
        self._parts, self._widths = [part for part in parts if len(part.keys)], widths
        self._keys = np.concatenate([part.keys for part in parts])
        self.classes = np.concatenate([part.classes for part in parts])
        _, indices, counts = np.unique(self._keys, return_inverse=True, return_counts=True)
        self._equals = counts[indices]  # Each row counts itself.

    def count(self, rows: HostArray) -> float:
        """Count the repeats among these rows. Each of k equal rows is (k - 1)/k of a repeat."""
        return round(float(np.sum(1 - 1 / self._equals[rows])), 6)

    def are_common(self, rows: HostArray) -> bool:
        """Tell whether these rows, or those of one class, repeat more than odd duplicates do."""
        return any(are_many(self.count(group), len(group)) for _, group in self._list_groups(rows))

    def find_copies(self, rows: HostArray) -> tuple[int | None, HostArray] | None:
        """Find a group of these rows that repeats more than chance explains, with its class.

        The class is None if the group is all of the rows.
        """
        for label, group in self._list_groups(rows):
            if not are_many(self.count(group), len(group)):
                continue
            is_whole, is_small = (
                len(group) == len(self._keys),
                len(group) <= _MAX_OVERSAMPLED_SHARE * len(rows),
            )
            if (
                self._has_too_many_repeats(group)
                or (is_whole and self._exceeds_a_shuffle(group))
                or (is_small and self._repeats_too_often(group))
            ):
                return label, group
        return None

    def could_be_chance(self, rows: HostArray) -> HostArray:
        """Tell for each of these rows whether meeting an equal one is at all likely."""
        return self._chance.rates[rows] >= _NEGLIGIBLE_RATE

    def _list_groups(self, rows: HostArray) -> Iterator[tuple[int | None, HostArray]]:
        """Yield these rows as a whole, and then those of each class that has repeats."""
        yield None, rows
        classes = self.classes[rows]
        for label in np.unique(classes[(self._equals[rows] > 1) & (classes >= 0)]).tolist():
            yield label, rows[classes == label]

    def _has_too_many_repeats(self, rows: HostArray) -> bool:
        """Compare with the repeats that rows with these very values would have by chance."""
        rates = np.maximum(_SLACK * self._chance.rates[rows], 1e-12)
        # A row with a Poisson number of equals is, on average, (1 - exp(-rate))/rate of a value.
        expected = len(rows) - float(np.sum(-np.expm1(-rates) / rates))
        return _is_beyond_chance(self.count(rows), expected, len(rows))

    def _exceeds_a_shuffle(self, rows: HostArray) -> bool:
        """Catch a row that was copied so often that its values have become common ones."""
        shuffled = len(rows) - min(len(np.unique(keys)) for keys in self._chance.shuffled)
        expected = shuffled + (_SLACK - 1) * min(shuffled, len(rows) - shuffled)
        return _is_beyond_chance(self.count(rows), expected, len(rows))

    def _repeats_too_often(self, rows: HostArray) -> bool:
        """Catch a class that was copied in a table in which nearly every row repeats."""
        # Dividing by the number of equal rows counts each value once.
        expected = float(np.sum(self._chance.rates[rows] / self._equals[rows]))
        # An honest class may be more frequent than shuffling suggests, but it is then spread out.
        spread = len(np.unique(self._chance.shuffled[1, rows]))
        is_bunched = len(np.unique(self._keys[rows])) < _BUNCHED * spread
        allowed = max(0 if is_bunched else 1.5 * expected, _DEVIATIONS * math.sqrt(expected))
        return self.count(rows) - expected > allowed

    @cached_property
    def _chance(self) -> _ChanceRepeats:
        """Work out what shuffling each column gives, over all rows or within each class."""
        rows, repeated, rng = len(self._keys), self._equals > 1, np.random.default_rng(0)
        _, classes, sizes = np.unique(self.classes, return_inverse=True, return_counts=True)
        is_varied = np.bincount(classes, 1 / self._equals) >= _MIN_DISTINCT_ROWS
        classmates = np.maximum(sizes[classes] - 1, 1)
        overall, within = np.full(rows, rows - 1.0), 1.0 * classmates * is_varied[classes]
        shuffled_keys, varying = np.zeros((2, rows), np.uint64), []
        for column in self._list_columns():
            values, indices, counts = np.unique(column, return_inverse=True, return_counts=True)
            _, cells, in_class = np.unique(
                indices * len(sizes) + classes, return_inverse=True, return_counts=True
            )
            overall *= (counts[indices] - 1) / (rows - 1)
            within *= (in_class[cells] - 1) / classmates
            if max(overall[repeated].max(), within[repeated].max()) < 1e-9:
                return _ChanceRepeats.none(rows)
            order = rng.permutation(rows)
            orders = np.stack([order, order])
            orders[1, np.argsort(classes)] = order[np.argsort(classes[order], kind="stable")]
            shuffled_keys += rng.bit_generator.random_raw(len(values))[indices[orders]]
            varying += [values] if len(values) > 1 else []
        # Shuffling a single column changes nothing, so only a coarse grid explains its repeats.
        if not varying or (len(varying) == 1 and not _is_coarse(varying[0])):
            return _ChanceRepeats.none(rows)
        rates = np.maximum(overall, within + overall * (1 - sizes[classes] / rows))
        return _ChanceRepeats(rates, shuffled_keys)

    def _list_columns(self) -> Iterator[HostArray]:
        """Yield each column, with a key in place of a category's inputs. Images have none."""
        tables = [p.x for p in self._parts if isinstance(p.x, np.ndarray) and p.x.ndim == 2]
        if len(tables) < len(self._parts):
            return
        start, dummies = 0, np.zeros(len(self._keys))
        for width in filter(None, self._widths or [1] * tables[0].shape[1]):
            inputs = np.concatenate([x[:, start : start + width] for x in tables])
            start += width
            if width > 1 or not np.isin(inputs, (0, 1)).all():
                yield inputs[:, 0].astype(float) if width == 1 else row_keys(inputs)
                continue
            # Neighbouring columns of 0 and 1 that are never 1 together are one category's dummies.
            if dummies[inputs[:, 0] == 1].any():
                yield dummies
                dummies = np.zeros(len(self._keys))
            dummies[inputs[:, 0] == 1] = dummies.max() + 1
        yield dummies


def _is_beyond_chance(repeats: float, expected: float, rows: int) -> bool:
    """Tell whether the surplus of repeats is large, both in rows and in standard deviations."""
    surplus, variance = round(repeats - expected, 3), max(min(expected, rows - expected), 0)
    return are_many(surplus, rows) and surplus > _DEVIATIONS * math.sqrt(variance)


def _is_coarse(values: HostArray) -> bool:
    """Tell whether these sorted values are categories' keys, or fill much of an even grid."""
    if values.dtype.kind != "f":
        return True
    return bool(np.ptp(values) <= _COARSE_GRID * len(values) * np.diff(values).min())
