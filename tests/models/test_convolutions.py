"""Convolution and pooling as operations, in built-in architectures and in a user's."""

import math

import jax
import numpy as np
import pytest
from support import explicit_rows, mixed, unrolled_convolution

from pnnjax import PnnjaxError
from pnnjax.bounds import Sample
from pnnjax.models import Conv, ImageNetwork
from pnnjax.models.operators import Convolution

RNG = np.random.default_rng(0)


def log_reach(model, p):
    return model.circuit().log_reach(model.radii_for(p), p)


@pytest.mark.parametrize(
    ("grid", "side", "channels"),
    [
        ((5, 4), 3, 2),
        ((5, 4), 3, 8),
        ((2, 7), 3, 9),
        ((1, 1), 3, 8),
        ((3, 4), 7, 3),
        ((3, 3), 1, 8),
    ],
)
def test_compiled_convolutions_and_their_gradients_match_the_unrolled_matrix(grid, side, channels):
    x = RNG.normal(size=(3, math.prod(grid) * channels))
    w, change = RNG.normal(size=(2, 10, side**2 * channels))
    matrix = unrolled_convolution(w, grid, side)
    slopes = RNG.normal(size=(3, len(matrix)))

    @jax.jit
    def compiled(x, w):
        values, pull_back = jax.vjp(Convolution(grid, side).__call__, x, w)
        return values, *pull_back(slopes.astype("f4"))

    values, to_x, to_w = compiled(x, w)
    np.testing.assert_allclose(Convolution(grid, side)(x, w), x @ matrix.T, atol=1e-12)
    np.testing.assert_allclose(values, x @ matrix.T, atol=1e-4)
    np.testing.assert_allclose(to_x, slopes @ matrix, atol=1e-4)
    along_change = np.sum(slopes * (x @ unrolled_convolution(change, grid, side).T))
    assert np.sum(to_w * change) == pytest.approx(along_change, abs=2e-3)


def random_wiring(rng):
    """Convolutions, poolings, products and changes of grid, on two channels of 2 x 2 pixels."""
    steps = rng.choice(["convolve", "square", "gate", "pool", "regrid"], size=4)
    pools_first = rng.random() < 0.3

    class Wired(ImageNetwork):
        @classmethod
        def shapes(cls, sizes):
            return [(2, 18), (2, 18), (1, 2 if pools_first or "pool" in steps else 8)]

        def hidden(self, matrices, x):
            h = x.as_image(2, 2).pool(2 if pools_first else 1).convolve(matrices[0])
            first, degree = h, 1
            for step in steps:
                if step == "convolve":
                    h = h.convolve(matrices[1])
                elif step == "square" and degree <= 2:
                    h, degree = h.power(2), 2 * degree
                elif step == "gate" and degree < 4 and math.prod(h.grid) == math.prod(first.grid):
                    h, degree = h.times(first), degree + 1
                elif step == "pool" and h.grid != (1, 1):
                    h = h.flat.as_image(2, 2).pool(2)
                elif step == "regrid":
                    h = h.flat.as_image(1, math.prod(h.grid))
            return h

    return Wired.on((2, 2), 3, (1,))


@pytest.mark.parametrize("seed", range(40))
def test_no_wiring_has_a_tensor_longer_than_its_reach(seed):
    rng, p = np.random.default_rng(seed), [1, 2, 3, math.inf][seed % 4]
    kind = random_wiring(rng)
    # Equal positive weights add up most.
    matrices = [rng.normal(size=shape) * (seed % 3) + 1 for shape in kind.shapes(None)]
    model = kind([w * r / mixed(w, p) for w, r in zip(matrices, (1, 1, 0.5), strict=True)])
    tensor = model.propagate(explicit_rows(8)).rows
    assert math.log(mixed(tensor, p)) <= log_reach(model, p)
    assert model.log_tensor_norm() == pytest.approx(math.log(np.linalg.norm(tensor)))
    assert set(model.class_bounds(Sample.worst_case(100, 8, p))) == {"tensor"}


@pytest.mark.parametrize("p", [1, 2, 3, math.inf])
def test_a_worked_reach(p):
    kind = Conv.on((4, 4), 1, (2,))
    first, last = kind([[[1.0]], np.ones((1, 4))]).radii_for(p)
    model = kind([[[first]], np.ones((1, 4)) * last / mixed(np.ones((1, 4)), p)])
    # The tensor is short of the reach only as its 16 monomials differ, and so do not add up.
    tensor = mixed(model.propagate(explicit_rows(16)).rows, p)
    assert tensor * 16 ** (1 / p) == pytest.approx(math.exp(log_reach(model, p)))


def test_a_subclass_with_other_wiring_loses_theorem_4_3():
    class Twice(Conv):
        def hidden(self, matrices, x):
            return x.as_image(2, 2).convolve(matrices[0], 1).power(2).power(2)

    class Bare(Conv):
        def hidden(self, matrices, x):
            return x.as_image(2, 2).pool(2).power(2).convolve(matrices[0], 1)

    sample = Sample.worst_case(100, 4, 2)
    assert set(Twice.on((2, 2), 1, (1,))([[[1.0]], np.ones((1, 4))]).class_bounds(sample)) == {
        "tensor"
    }
    with pytest.raises(PnnjaxError, match="bare input"):
        Bare.on((2, 2), 1, (2,))([[[1.0]], [[1.0]]]).class_bounds(sample)
    with pytest.raises(PnnjaxError, match=r"Conv\.on"):
        Conv([[[1.0]], [[1.0]]])
