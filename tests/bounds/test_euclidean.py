"""The results at p = 2, against explicit tensors and all sign vectors."""

import itertools
import math
from functools import reduce

import numpy as np
import pytest
from support import explicit_tensor

from pnnjax import PnnjaxError, bounds
from pnnjax.bounds import Sample

WORKED = [[1, 0, 0.5], [0.5, -0.5, 0], [0, 1, -1], [0.25, 0.25, 0.25]]


def problem(x, degree):
    degrees = [degree] * (degree > 1)
    return x, bounds.theorem_radii(degrees, np.linalg.norm(x, axis=1).max()), degrees


def flattened_sums(x, degree):
    """Σ ε_i (x_i/B)^⊗D as a matrix, for every sign vector."""
    unit = x / np.linalg.norm(x, axis=1).max()
    tensors = np.array([reduce(np.kron, [row] * degree) for row in unit])
    signs = np.array(list(itertools.product([1, -1], repeat=len(x))))
    return (signs @ tensors).reshape(len(signs), x.shape[1] ** (degree // 2), -1)


@pytest.mark.parametrize(("degree", "value"), [(2, 0.137133), (3, 0.128865), (4, 0.125954)])
def test_worked_values(degree, value):
    found = bounds.fourth_moment_bound(*problem(WORKED, degree))
    assert float(found) == pytest.approx(value, abs=1e-6)
    assert (found.kind, found.every_sample, found.hilbert_ball) == ("bound", False, False)
    assert float(bounds.neuron_complexity(*problem(WORKED, 2))) == pytest.approx(0.131869, abs=1e-6)


@pytest.mark.parametrize("degree", [1, 2, 3, 4, 5])
@pytest.mark.parametrize("seed", range(4))
def test_the_chain_from_one_neuron_to_the_fourth_moment(degree, seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(6, 2)) + seed
    sums, unit = flattened_sums(x, degree), 0.5 / len(x)
    singular = np.linalg.svd(sums, compute_uv=False)
    angles = np.linspace(0, np.pi, 20_001)
    neurons = np.array([reduce(np.kron, [[np.cos(t), np.sin(t)]] * degree) for t in angles[::10]])
    exact = unit * abs(sums.reshape(len(sums), -1) @ neurons.T).max(axis=1).mean()

    arguments = problem(x, degree)
    assert float(bounds.neuron_complexity(*arguments)) == pytest.approx(exact, rel=2e-3)
    upper = float(bounds.operator_norm_estimate(*arguments))
    assert upper == pytest.approx(unit * singular[:, 0].mean(), rel=1e-6)
    moment = unit * np.mean(np.sum(singular**4, axis=1)) ** 0.25
    found = float(bounds.fourth_moment_bound(*arguments))
    assert exact <= upper * (1 + 1e-6)
    assert upper <= moment <= found == pytest.approx(moment, rel=1e-9)


@pytest.mark.parametrize(("name", "count", "degrees"), [("cascade", 3, (2, 2)), ("ncp", 4, ())])
def test_no_wide_network_beats_the_best_neuron(name, count, degrees):
    rng = np.random.default_rng(0)
    degree, x = 4 if degrees else 2, rng.normal(size=(5, 2))
    sums = flattened_sums(x, degree).reshape(32, -1)
    neurons = [reduce(np.kron, [[np.cos(t), np.sin(t)]] * degree) for t in np.arange(0, 3.15, 1e-3)]
    best = abs(sums @ np.array(neurons).T).max(axis=1)
    for _ in range(300):
        matrices = [rng.normal(size=(2 - (j == count - 1), 2)) ** 3 for j in range(count)]
        tensor = explicit_tensor(name, [w / np.linalg.norm(w) for w in matrices], degrees)
        assert np.all(abs(sums @ tensor[0]) <= best * (1 + 1e-5))


def test_the_large_operator_norm_is_the_dense_one():
    x = np.random.default_rng(0).normal(size=(150, 20))
    found = bounds.operator_norm_estimate(*problem(x, 4), draws=3, seed=1)
    unit = x / np.linalg.norm(x, axis=1).max()
    squares = np.einsum("mi,mj->mij", unit, unit).reshape(150, -1)
    signs = np.random.default_rng(1).choice([-1, 1], (3, 150))
    norms = [np.linalg.norm(squares.T * draw @ squares, 2) for draw in signs]
    assert float(found) == pytest.approx(np.mean(norms) / 300, rel=1e-4)


def test_extreme_degrees_blocks_and_rows(monkeypatch):
    x = np.random.default_rng(0).normal(size=(50, 3))
    whole = bounds.fourth_moment_bound(*problem(x, 3))
    monkeypatch.setattr("pnnjax.bounds.rademacher._BLOCK_ENTRIES", 7 * 50)
    assert bounds.fourth_moment_bound(*problem(x, 3)).log_value == pytest.approx(whole.log_value)
    degrees = [10] * 400
    radii = bounds.theorem_radii(degrees, np.linalg.norm(x, axis=1).max())
    # Only the longest row is left, and one neuron gives it 1/2.
    assert 0.5 / 50 <= float(bounds.fourth_moment_bound(x, radii, degrees)) < 0.5 / 49
    same = problem(np.ones((2000, 2)), 4)
    ratio = float(bounds.fourth_moment_bound(*same)) / float(bounds.tensor_bound(*same, 2))
    assert ratio == pytest.approx(3**0.25, rel=1e-3)
    assert bounds.fourth_moment_bound(np.zeros((3, 2)), [1, 1], [2]).log_value == -math.inf


@pytest.mark.parametrize(
    "function",
    [bounds.fourth_moment_bound, bounds.neuron_complexity, bounds.operator_norm_estimate],
)
def test_other_classes_are_refused(function):
    with pytest.raises(PnnjaxError, match="needs p = 2"):
        function(*problem(WORKED, 2), 3)
    with pytest.raises(PnnjaxError, match="'relu'"):
        function(*problem(WORKED, 2), activation="relu")
    with pytest.raises(PnnjaxError, match="not a Sample"):
        function(Sample.worst_case(4, 3, 2), [1, 1], [2])
