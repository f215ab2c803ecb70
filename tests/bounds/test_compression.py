"""The compression bound, against its defining sum in exact arithmetic."""

from fractions import Fraction
from math import comb

import pytest

from pnnjax import PnnjaxError
from pnnjax.bounds import compression_bound, held_out_bound


def defining_sum(k, m, delta, error):
    terms = (
        Fraction(comb(j, k), comb(m, k)) * (1 - Fraction(error)) ** (j - m) for j in range(k, m)
    )
    return Fraction(delta) / m * sum(terms)


@pytest.mark.parametrize("delta", [0.9, 0.05, 0.05 / 2**64, 1e-300])
@pytest.mark.parametrize(("k", "m"), [(0, 1), (0, 40), (1, 2), (7, 60), (59, 60), (30, 150)])
def test_it_is_the_root_rounded_up(k, m, delta):
    error = float(compression_bound(k, m, delta))
    assert error == 1 or defining_sum(k, m, delta, error) >= 1
    assert defining_sum(k, m, delta, error * (1 - 1e-6)) < 1


@pytest.mark.parametrize(
    ("k", "m", "candidates", "rounded_up"),
    [
        (0, 100, 1, 0.043865),
        (10, 100, 1, 0.205133),
        (1409, 59_000, 1, 0.026086),
        (1409, 59_000, 2**16, 0.027726),
        (8485, 59_000, 2**64, 0.158832),
    ],
)
def test_worked_values(k, m, candidates, rounded_up):
    assert rounded_up - 1e-6 < float(compression_bound(k, m, 0.05 / candidates)) <= rounded_up


def test_it_grows_with_the_set_and_never_beats_as_many_held_out_rows():
    values = [float(compression_bound(k, 50)) for k in range(51)]
    assert values == sorted(set(values)) and values[-1] == 1
    assert all(value >= float(held_out_bound(k, 50)) for k, value in enumerate(values))


@pytest.mark.parametrize("arguments", [(-1, 5), (6, 5), (0, 0), (1, 5, 0.0)])
def test_impossible_counts_are_refused(arguments):
    with pytest.raises(PnnjaxError):
        compression_bound(*arguments)
