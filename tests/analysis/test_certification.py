import math
from decimal import Decimal, localcontext
from functools import partial

import numpy as np
import pytest
from scipy.special import ndtr
from support import explicit_tensor, plain_output

from pnnjax import PnnjaxError
from pnnjax.analysis import certify
from pnnjax.bounds import Sample
from pnnjax.evaluation.verified import ScoreFunction
from pnnjax.models import CCP, Cascade

decimals = np.vectorize(Decimal)


@pytest.mark.parametrize("outputs", [1, 2])
def test_bounds_cover_a_known_true_error(outputs):
    """Two Gaussian classes and a rule fitted on the same rows, whose true error is Φ(-w·mean)."""
    rng, delta, draws = np.random.default_rng(outputs), 0.2, 150
    misses, certificates = np.zeros(2), []
    for _ in range(draws):
        rows, n = rng.choice([60, 400]), rng.choice([2, 40])
        mean, y = np.eye(n)[0] * rng.uniform(0.5, 3), rng.integers(2, size=rows)
        x = np.outer(2 * y - 1, mean) + rng.normal(size=(rows, n))
        w = (2 * y - 1) @ x
        found = certify(Cascade([np.array([-w, w])[-outputs:]]), x, y, delta=delta)
        truth = ndtr(-w @ mean / np.linalg.norm(w))
        misses += np.array([float(found.certificate), float(found.tensor_margin)]) < truth
        certificates.append(float(found.certificate))
    assert misses.max() <= delta * draws
    assert min(certificates) < 0.15
    assert np.median(certificates) < 0.7


@pytest.mark.parametrize("classes", [2, 5])
def test_memorised_random_labels_are_not_certified(classes):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(400, 300)), rng.integers(classes, size=400)
    memory = Cascade([x, np.eye(classes)[y].T], 4)
    found = certify(memory, x, y)
    assert found.train_error == 0
    assert min(float(found.certificate), float(found.tensor_margin)) >= 1 - 1 / classes


def cancelling(gap):
    e0, v = np.eye(4)[0], np.array([0.0, 1.0, -1.0, 0.5])
    return Cascade([np.array([e0, e0 + gap * v, 2.0**-20 * e0]), [[-1.0, 1.0, 1.0]]], 2)


def test_a_cancelling_recursion_is_refused():
    rng = np.random.default_rng(0)
    with pytest.raises(PnnjaxError, match="Gram recursion cancels"):
        certify(cancelling(1e-9), rng.normal(size=(500, 4)), rng.integers(2, size=500))


@pytest.mark.parametrize("seed", range(12))
def test_norm_and_scores_enclose_the_exact_values_under_cancellation(seed):
    rng = np.random.default_rng(seed)
    base = rng.normal(size=3)
    first = base + 10.0 ** -rng.uniform(0, 4) * rng.normal(size=(3, 3))
    middle, last = rng.normal(size=(2, 3)), rng.normal(size=(1 + 2 * (seed % 2), 2))
    matrices = [first * 2.0**300, middle - middle.mean(axis=1, keepdims=True), last / 2.0**700]
    x = rng.normal(size=(6, 3)) * 1e200
    score = ScoreFunction(Cascade(matrices, (2, 3)))
    with localcontext(prec=200):
        exact = [decimals(w) for w in matrices]
        if len(last) > 1:
            exact[-1] = exact[-1] - exact[-1].sum(axis=0) / len(last)
        norm = (explicit_tensor("cascade", exact, (2, 3)) ** 2).sum().sqrt()
        assert -1e-11 <= score.log_norm - float(norm.ln()) < math.log(2) / 2
        lengths = (decimals(x) ** 2).sum(axis=1, keepdims=True) ** 3
        true = plain_output("cascade", exact, (2, 3), decimals(x)) / lengths
        true = (true / Decimal(score.log_norm).exp()).astype(float)
    scores, errors = score(x)
    assert np.all(abs(scores - true) <= errors + 1e-12 * abs(true))
    assert errors.max() < 1e-8


@pytest.mark.parametrize(
    ("model", "scale"),
    [
        (Cascade([np.zeros((2, 3)), np.ones((3, 2))]), 1),
        (Cascade([np.ones((2, 3)), np.ones((3, 2))]), 1),
        (CCP([np.ones((2, 3)), np.zeros((1, 2))]), 1),
        (Cascade([np.ones((2, 3)), np.eye(2)]), 0),
    ],
)
def test_zero_networks_and_inputs_are_vacuous(model, scale):
    rng = np.random.default_rng(0)
    found = certify(
        model, scale * rng.normal(size=(300, 3)), np.zeros(300), assume_independent=True
    )
    assert (float(found.certificate), found.train_error) == (1, 1)
    assert float(found.tensor_margin) >= 1


def test_tensor_margin_bound_and_the_price_of_candidates():
    rows = 4000
    x, y = np.tile([[0.6, 0.8], [-0.6, 0.8]], (rows // 2, 1)), np.tile([1, 0], rows // 2)
    model = Cascade([[[7.0, 0.0]]])
    certified = partial(certify, model, x, y, assume_independent=True)
    found, paid = certified(delta=0.005), certified(candidates=10)
    # The third level, 2^-3/4, is the last under the margin of 0.6.
    expected = 2 / (2**-0.75 * math.sqrt(rows)) + math.sqrt(math.log(12 / 0.005) / (2 * rows))
    assert float(found.tensor_margin) == pytest.approx(expected)
    assert float(paid.certificate) == pytest.approx(float(found.certificate))
    assert float(paid.certificate) > float(certified().certificate)
    assert paid.certificate.delta == 0.05


def test_a_custom_model_that_is_no_polynomial_is_refused():
    class Rectified(Cascade):
        def hidden(self, matrices, x):
            return x.linear(matrices[0]).power(2, "relu")

    model = Rectified([np.eye(2), [[1.0, -1.0]]])
    with pytest.raises(PnnjaxError, match="not 'relu'"):
        certify(model, np.tile(-np.eye(2), (500, 1)), np.tile([1, 0], 500))
    with pytest.raises(PnnjaxError, match="not 'relu'"):
        model.class_bounds(Sample.worst_case(1000, 2, 2))


def test_a_custom_model_must_start_with_a_matrix():
    class Bare(Cascade):
        def hidden(self, matrices, x):
            return x.power(2).linear(matrices[0])

    with pytest.raises(PnnjaxError, match="apply `linear`"):
        certify(Bare([np.eye(2), [[1.0, -1.0]]]), np.eye(2), [0, 1])
