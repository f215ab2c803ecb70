"""The complexity under a constraint, against classes whose suprema are known."""

import itertools
import json

import jax.numpy as jnp
import numpy as np
import pytest

from pnnjax import PnnjaxError, bounds
from pnnjax.analysis import constrained_rademacher, exact_rademacher

X = np.random.default_rng(0).normal(size=(4, 3))
SIGNS = np.array(list(itertools.product([1, -1], repeat=len(X))))
SUMS = SIGNS @ X
SPECTRA = np.linalg.eigvalsh(np.einsum("si,ij,ik->sjk", SIGNS, X, X))


class Box:
    """Entries from radius / 10 to radius / 2, so the class holds neither 0 nor -f."""

    def __init__(self, radius):
        self.low, self.high = np.float32(radius / 10), np.float32(radius / 2)

    def project(self, w):
        return jnp.clip(w, self.low, self.high)

    def contains(self, w):
        return bool(self.low <= w.min() and w.max() <= self.high)


def assert_just_below(found, suprema, shortfall=1e-3):
    truth = suprema.mean() / len(X)
    assert truth * (1 - shortfall) <= float(found) <= truth * (1 + 1e-6)
    assert (found.name, found.kind, found.standard_error) == ("lower estimate", "estimate", 0)


@pytest.mark.parametrize(
    ("constraint", "suprema"),
    [
        ("non-negative", np.linalg.norm(np.maximum(SUMS, 0), axis=1)),
        ("sparse(1)", abs(SUMS).max(axis=1)),
        (Box, np.where(SUMS > 0, SUMS / 2, SUMS / 10).sum(axis=1)),
    ],
    ids=["non-negative", "sparse", "box"],
)
def test_a_linear_class_has_its_closed_form(constraint, suprema):
    found = constrained_rademacher(X, [1.0], [], 2, constraint)
    assert_just_below(found, suprema)
    assert not found.failed


def test_a_constraint_on_the_output_layer_alone_counts():
    found = constrained_rademacher(X, [0.5, 2.0], [2], 2, ["ball", "non-negative"], width=3)
    assert_just_below(found, 0.5 * np.maximum(SPECTRA.max(axis=1), 0), 5e-3)
    assert float(found) < 0.95 * float(exact_rademacher(X, [0.5, 2.0], [2], 2))


def test_orthogonal_rows_must_spread_over_the_eigenvectors():
    found = constrained_rademacher(X, [0.5, 2.0], [2], 2, "orthogonal", width=3, steps=100)
    assert_just_below(found, 2 * 0.25 / 3 * np.linalg.norm(SPECTRA, axis=1), 5e-3)


def test_under_the_ball_it_finds_what_the_search_for_one_neuron_does():
    x, degrees = np.random.default_rng(1).normal(size=(60, 5)), [2, 3]
    problem = x, bounds.theorem_radii(degrees), degrees, 2
    wanted = bounds.neuron_complexity(*problem, draws=4, restarts=32)
    found = constrained_rademacher(*problem, "ball", width=6, draws=4)
    assert 0.97 * float(wanted) <= float(found) <= 1.001 * float(wanted)


def test_a_class_beyond_the_balls_says_so_and_one_without_members_is_refused():
    assert "leaves the (q,p) balls" in str(constrained_rademacher(X, [1, 2], [2], 2, "spectral"))

    class Never(Box):
        def contains(self, w):
            return False

    with pytest.raises(PnnjaxError, match="accepts none"):
        constrained_rademacher(X, [1.0], [], 2, Never)
    with pytest.raises(PnnjaxError, match="infinite"):
        constrained_rademacher(X, [1.0], [], 2, "none")


def test_the_command_shows_it_beside_the_balls_estimate_and_the_bound(cli, refused):
    flags = ["bound", "--data", "wine", "--depth", 2, "--width", 4, "--draws", 4]
    flags += ["--constraint", "sparse(2)"]
    found = json.loads(cli(*flags, "--json")[1])["complexity"]
    own, ball, bound = (
        found[key]["value"] for key in ("constrained_estimate", "estimate", "tensor")
    )
    assert 0 < own < 0.8 * ball < bound
    assert "lower estimate, under sparse(2)" in cli(*flags)[1]
    assert "give --data" in refused("bound", "--constraint", "orthogonal")
