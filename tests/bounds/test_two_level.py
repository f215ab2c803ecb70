"""The certificate's parts against quadrature, explicit Gaussians and known errors."""

import math

import numpy as np
import pytest
from scipy.integrate import quad
from scipy.optimize import minimize
from scipy.special import log_ndtr, ndtr

from pnnjax import PnnjaxError
from pnnjax.analysis import certify
from pnnjax.bounds import pac_bayes, score_certificate
from pnnjax.bounds.posterior import (
    STRENGTHS,
    WIDTHS,
    Directions,
    mean_risks,
    risk_above,
    risk_below,
)
from pnnjax.evaluation.verified import Geometry
from pnnjax.models import Cascade


def survival(gaps, t):
    """S(t) for one row, by adaptive quadrature."""
    if np.ndim(gaps) == 0:
        return ndtr(gaps - t)

    def density(u):
        return math.exp(log_ndtr(u + gaps - t).sum() - u * u / 2) / math.sqrt(2 * math.pi)

    return quad(density, -12, 25, epsabs=0, epsrel=1e-11, points=[0, 3, 6, 10], limit=200)[0]


def test_worked_values():
    directions = Directions(np.eye(2), np.array([0.5, 0.2]), 0.0, 0.0)
    shares = directions.shares(np.array([20.0]))[:, 0]
    variance, spread = 1 - shares @ [0.5, 0.2], np.sum(-shares - np.log1p(-shares))
    assert (variance, spread) == pytest.approx((0.385455, 2.298242), abs=1e-6)
    gaps = 8 / math.sqrt(variance) * np.array([[0.3, 0.3]] * 950 + [[-0.3, 0.0]] * 50)
    low, high = risk_below(gaps, -2).mean(), risk_above(gaps, 1).mean()
    assert (low, high) == pytest.approx((0.045376, 0.087053), abs=1e-5)
    ratio = pac_bayes.tail_ratio(-2, 1, 3)
    assert ratio == pytest.approx(0.260216, abs=1e-6)
    budget = (32 + spread + math.log(1 / (1e-5 * 0.05))) / 1000
    assert 0 <= pac_bayes.two_level_bound(low, high, ratio, 0.6, budget) - 0.2419685 < 2e-5


@pytest.mark.parametrize("rivals", [1, 2, 9, 60])
@pytest.mark.parametrize("cells", [40, 512])
def test_the_two_integrals_enclose_the_chance(rivals, cells):
    rng = np.random.default_rng(rivals)
    gaps = rng.normal(size=(40, rivals)) * rng.choice([0.01, 1, 4, 15], (40, 1)) + rng.normal(
        3, 3, (40, 1)
    )
    for t in (-3, -0.25, 1.5):
        truth = np.array([1 - survival(row, t) for row in gaps])
        low, high = risk_below(gaps, t, cells), risk_above(gaps, t, cells)
        assert np.all((low <= truth + 1e-11) & (truth - 1e-11 <= high))
        assert (high - low).max() < (3e-4 if cells == 512 else 2e-2)
        assert mean_risks(gaps[None], np.array([t]))[0, 0] == pytest.approx(truth.mean(), abs=5e-4)
    assert not risk_below(gaps, -math.inf).any()


@pytest.mark.parametrize("rivals", [0, 1, 2, 5])
def test_no_error_has_a_mean_loss_below_one(rivals):
    """A search over the rivals' gaps, of which one is at most 0. No rival means one output."""
    rng, least = np.random.default_rng(rivals), math.inf
    for alpha, theta in ((-3, 3), (-1.5, 1), (0.25, 0.5), (-math.inf, 0)):
        ratio = pac_bayes.tail_ratio(alpha, theta, rivals + 1)

        def mean_loss(free, alpha=alpha, theta=theta, ratio=ratio):
            gaps = np.r_[-abs(free[0]), free[1:]] if rivals else -abs(free[0])
            above = 1.0 if alpha == -math.inf else survival(gaps, alpha)
            return 1 - above + (above - survival(gaps, theta)) / (1 - ratio)

        for start in (rng.normal(size=max(rivals, 1)), np.r_[0.1, np.full(max(rivals - 1, 0), 8)]):
            found = minimize(mean_loss, start, method="Nelder-Mead", options={"maxfev": 40})
            least = min(least, found.fun, mean_loss(start * (start != 0.1)))
    # One tied rival attains 1, so ρ could be no smaller.
    assert 1 - 1e-9 <= least < 1 + 1e-6


@pytest.mark.parametrize("skew", [0, 3e-6])
@pytest.mark.parametrize("outputs", [1, 3])
def test_divergence_and_variance_are_those_of_explicit_gaussians(outputs, skew):
    rng = np.random.default_rng(0)
    x, reserved = (rng.normal(size=(rows, 3)) + np.array([0, 0, 2]) for rows in (5, 8))
    features, anchors = (
        np.einsum("mi,mj->mij", r, r).reshape(len(r), -1) / (r**2).sum(axis=1)[:, None]
        for r in (x, reserved)
    )
    directions = Geometry(x, reserved, 2).directions
    if skew:
        # A kernel that is as wrong as it is declared to be leaves the basis askew.
        wrong = anchors @ anchors.T + skew * 1e-3 * np.ones((8, 8))
        directions = Directions.of(wrong, skew * 1e-3)
    tensor = rng.normal(size=(outputs, 9))
    tensor -= tensor.mean(axis=0) * (outputs > 1)
    tensor /= np.linalg.norm(tensor)
    mean_costs = directions.mean_costs(anchors @ tensor.T, np.zeros((8, outputs)))
    basis, contrasts = anchors.T @ directions.basis, np.eye(outputs) - (outputs > 1) / outputs
    assert basis.shape[1] >= 3
    for i, j in ((0, 0), (7, 0), (0, 9), (12, 20), (30, 31)):
        taken, added = (
            basis * directions.shares(s)[:, 0] @ basis.T for s in (STRENGTHS[[i]], WIDTHS[[j]])
        )
        covariance, precision = (
            np.eye(9 * outputs) - np.kron(contrasts, m) for m in (taken, added)
        )
        product, mean = precision @ covariance, 7 * tensor.ravel()
        exact = (
            np.trace(product) - len(mean) - np.linalg.slogdet(product)[1] + mean @ precision @ mean
        ) / 2
        found = 49 / 2 * mean_costs[j] + max(outputs - 1, 1) * directions.covariance_costs[i, j]
        assert exact - 1e-9 <= found < 1.002 * exact
        variances = 1 - np.einsum("mi,ij,mj->m", features, taken, features)
        error = abs(directions.variances(features @ anchors.T)[:, i] - variances).max()
        assert error <= directions.variance_error < 1e-5


def gaussian_classes(rng, rows, features, distance):
    y = rng.integers(2, size=rows)
    return np.outer(2 * y - 1, np.eye(features)[0] * distance) + rng.normal(
        size=(rows, features)
    ), y


@pytest.mark.parametrize(
    ("rows", "features", "distance", "draws", "tight"),
    [
        (60, 40, 0.0, 40, 1.0),
        (300, 3, 0.0, 40, 1.0),
        (400, 20, 1.0, 40, 0.6),
        (5000, 2, 1.5, 12, 0.13),
        (200_000, 2, 3.0, 2, 0.004),
    ],
)
@pytest.mark.parametrize("outputs", [1, 2])
def test_certificates_cover_a_known_error(rows, features, distance, draws, tight, outputs):
    """The rule is fitted on the counted rows, and its true error is Φ(-distance·w_1/‖w‖)."""
    rng, misses = np.random.default_rng(rows + outputs), np.zeros(2)
    for _ in range(draws):
        (x, y), (reserved, _), fresh = (
            gaussian_classes(rng, n, features, distance)
            for n in (rows, 40, 5000 if rows < 5000 else 50_000)
        )
        w = np.linalg.lstsq(x, 2.0 * y - 1)[0]
        found = certify(
            Cascade([np.array([-w, w])[-outputs:]]), x, y, x_reserved=reserved, delta=0.1
        )
        misses[0] += float(found.certificate) < ndtr(-distance * w[0] / np.linalg.norm(w))
        assert float(found.certificate) <= tight

        choice, geometry = found.choices["randomised"], Geometry(x, reserved, 1)
        variance = geometry.compute_variances(fresh[0])[
            :, list(STRENGTHS).index(choice["strength"])
        ]
        cosine = (
            (2 * fresh[1] - 1)
            * (fresh[0] @ w)
            / np.linalg.norm(fresh[0], axis=1)
            / np.linalg.norm(w)
        )
        misses[1] += (
            float(found.randomised_certificate)
            < ndtr(-choice["mu"] * cosine / np.sqrt(variance)).mean()
        )
    assert misses.max() <= 0.1 * draws


@pytest.mark.parametrize("classes", [2, 5])
def test_memorised_noise_is_not_certified_with_directions_either(classes):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(500, 30)), rng.integers(classes, size=400)
    memory = Cascade([x[:400], np.eye(classes)[y].T], 8)
    found = certify(memory, x[:400], y, x_reserved=x[400:])
    assert found.train_error < 0.2
    assert min(float(found.certificate), float(found.randomised_certificate)) >= 1 - 1 / classes


def test_plain_arrays_give_what_a_network_gives():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1100, 3)) + np.array([0, 0, 3])
    x, w = (
        x / np.linalg.norm(x, axis=1, keepdims=True),
        np.array([[1, 0, 0], [-1, 1, 0], [0, -1, 0]]),
    )
    scores, kernel = x @ w.T / 2, x @ x[:100].T
    y = scores.argmax(axis=1)[100:]
    extra = {
        "kernel": kernel[100:],
        "reserved_kernel": kernel[:100],
        "reserved_scores": scores[:100],
    }
    found = score_certificate(scores[100:], y, **extra, candidates=5)
    expected = certify(Cascade([w]), x[100:], y, x_reserved=x[:100], candidates=5)
    assert float(found.certificate) == pytest.approx(float(expected.certificate), abs=1e-6)
    assert float(found.randomised) == pytest.approx(
        float(expected.randomised_certificate), abs=1e-6
    )
    bare = score_certificate(scores[100:], y)
    assert (bare.choices["certificate"]["strength"], bare.certificate.delta) == (0, 0.05)
    assert float(found.certificate) < float(bare.certificate)
    for changes, message in (
        ({"scores": 9 * scores[100:]}, "norm 1 cannot give"),
        ({"kernel": None}, "both or neither"),
        ({"kernel": kernel}, r"give \(1000, r\)"),
        ({"reserved_kernel": 2 * kernel[:100]}, "unit vectors"),
        ({"kernel": np.sign(kernel[100:] - 0.8)}, "unit vectors"),
        ({"reserved_scores": scores[:5]}, "reserved_scores has shape"),
        (
            {"reserved_scores": scores[:100] / np.linalg.norm(scores, axis=1).max()},
            "need a function of norm",
        ),
        ({"y": y + 1}, "label 3"),
    ):
        with pytest.raises(PnnjaxError, match=message):
            score_certificate(**{"scores": scores[100:], "y": y} | extra | changes)


@pytest.mark.parametrize("reserved", [np.zeros((30, 2)), np.ones((30, 2)), np.ones((1, 2))])
def test_reserved_rows_that_span_little_do_no_harm(reserved):
    x, y = gaussian_classes(np.random.default_rng(0), 500, 2, 3.0)
    x[:3] = 0
    found = certify(Cascade([[[1.0, 0.0]]]), x, y, x_reserved=reserved, assume_independent=True)
    assert found.train_error < float(found.certificate) < 0.15
