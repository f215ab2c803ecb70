"""How many rows may fall outside an interval that is to miss at most a given share of new ones."""

import math
from bisect import bisect_left
from collections.abc import Callable

# On the logarithm of a probability, and far above its rounding.
_MARGIN = 1e-6
_MOST_ROWS = 2**40


def most_outside(rows: int, share: float, delta: float) -> int | None:
    """Find the largest k with P[Binomial(rows, share) ≤ k] ≤ δ, for Wilks's tolerance limit.

    >>> [most_outside(rows, 0.1, 0.05) for rows in (28, 29, 1000)]
    [None, 0, 84]
    """
    from scipy.special import betaincc

    def is_too_many(k: int) -> bool:
        return bool(betaincc(k + 1, rows - k, share) > delta * math.exp(-_MARGIN))

    return _last_before(is_too_many, rows)


def largest_compression_set(rows: int, share: float, delta: float) -> int | None:
    """Find the largest size whose `compression_bound` is at most `share`."""
    from scipy.special import betainc, betaln

    def is_too_large(k: int) -> bool:
        # The bound's sum at e = share is δ P[B > k] / (m e P[B = k]), for B ~ Binomial(m, e).
        # That tail is not small below the mean, so nothing cancels.
        log_choices = -math.log(rows + 1) - betaln(k + 1, rows - k + 1)
        log_at = log_choices + k * math.log(share) + (rows - k) * math.log1p(-share)
        log_above = math.log(betainc(k + 1, rows - k, share))
        return bool(math.log(delta / rows / share) + log_above - log_at < _MARGIN + 1e-13 * rows)

    return _last_before(is_too_large, math.ceil(share * rows))


def rows_needed(allowed: Callable[[int], int | None], wanted: int) -> int:
    """Find the fewest rows on which one of the two counts above is at least `wanted`."""

    def is_enough(rows: int) -> bool:
        return (count := allowed(rows)) is not None and count >= wanted

    most = 2
    while not is_enough(most) and most < _MOST_ROWS:
        most *= 2
    return bisect_left(range(most), True, lo=1, key=is_enough)


def _last_before(fails: Callable[[int], bool], end: int) -> int | None:
    first_failing = bisect_left(range(end), True, key=fails)
    return first_failing - 1 if first_failing else None
