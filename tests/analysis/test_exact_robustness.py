"""Exact radii, training against attacks, and the guarantees under attack."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy.stats import beta
from sklearn.datasets import load_digits

import pnnjax
from pnnjax.bounds.counting import compression_bound
from pnnjax.models import Cascade
from pnnjax.report.answers import answer_questions

IMAGES, DIGITS = load_digits().images, load_digits().target
QUICK = {"epochs": 8, "evaluations": 1}


class Residual(Cascade):
    """A quadratic with sums, which has no bound from norms."""

    def hidden(self, matrices, x):
        h = x.linear(matrices[0])
        return h - 0.5 * h.power(2)


def distances(a, b):
    return np.linalg.norm((np.asarray(a, float) - b).reshape(len(a), -1), axis=1)


def assert_exact(run, rows):
    radii, nearest = run.certified_radii(rows), run.counterexamples(rows)
    assert nearest.shape == rows.shape
    assert np.all(radii <= distances(nearest, rows))
    np.testing.assert_allclose(distances(nearest, rows), radii, rtol=2e-3, atol=2e-3)
    assert np.all(run.predict(nearest) != run.predict(rows))
    shares = (radii / distances(nearest, rows)).reshape(-1, *[1] * (rows.ndim - 1))
    assert np.all(run.predict(rows + shares * (nearest - rows)) == run.predict(rows))


@pytest.fixture(scope="module")
def digits(tmp_path_factory):
    out = tmp_path_factory.mktemp("robust") / "run"
    x, y = IMAGES[:1400], DIGITS[:1400]
    tested = {"x_test": IMAGES[1400:], "y_test": DIGITS[1400:], "assume_independent": True}
    return pnnjax.train(x, y, robust=8, width=32, epochs=20, evaluations=1, out=out, **tested)


@pytest.mark.parametrize(
    "settings",
    [
        {"model": "ccp", "width": 8},
        {"model": Residual, "depth": 2, "width": 8, "p": 3},
        {"model": "conv", "channels": 4, "pool": 3, "classes": "3,8"},
        {"model": "conv-ccp", "channels": 3, "kernel": 3, "bias": False},
    ],
    ids=["ccp", "sums", "conv", "conv-ccp"],
)
def test_every_model_of_degree_two_has_a_counterexample_at_its_radius(settings):
    # Three unlike channels come first, so that each is moved on its way to a convolution.
    images = np.stack([IMAGES, IMAGES.mT, 16 - IMAGES], axis=1)[:600]
    run = pnnjax.train(images, DIGITS[:600], robust=4, assume_independent=True, **QUICK, **settings)
    assert run.summary["degree"] == 2 and run.summary["robustness"]["why_loose"] is None
    assert_exact(run, images[:40])


def test_no_attack_through_predict_breaks_a_certified_row(digits):
    rows, labels = IMAGES[1400:], digits.predict(IMAGES[1400:])
    is_certified, on_ball = digits.is_certified(rows, 8), digits.certified_radii(rows) > 8
    assert np.all(is_certified[on_ball]) and is_certified.sum() > on_ball.sum() > 100

    # Projected descent toward each rival from several starts, on slopes measured by differences.
    def outputs(x):
        return digits.model(digits.inputs(x.reshape(-1, 8, 8)).astype(float))

    def lift(x):
        """The outputs without the last division, which are quadratic in the pixels."""
        return outputs(x) / digits.inputs(x.reshape(-1, 8, 8))[:, -1:].astype(float) ** 2

    units, flat = 8 * np.eye(64), rows.reshape(-1, 64)
    both = lift((units[:, None] + units).reshape(-1, 64)).reshape(64, 64, 10)
    one, none = lift(units), lift(np.zeros((1, 64)))
    hessians = (both - one[:, None] - one + none).T / 64
    slopes_at_0 = (one - none).T / 8 - 4 * np.einsum("cii->ci", hessians)
    rng, is_broken = np.random.default_rng(0), np.zeros(len(rows), bool)
    for rival in 2 * list(range(10)):
        x = np.clip(flat + rng.normal(size=flat.shape) / 2, 0, 16)
        for size in np.linspace(6, 0.1, 30):
            slopes = (x @ hessians + slopes_at_0[:, None]).transpose(1, 0, 2)
            uphill = slopes[:, rival] - slopes[np.arange(len(x)), labels]
            uphill *= ~(((x == 0) & (uphill < 0)) | ((x == 16) & (uphill > 0)))
            uphill /= np.linalg.norm(uphill, axis=1, keepdims=True) + 1e-300
            change = np.clip(x + size * uphill, 0, 16) - flat
            x = flat + change / np.maximum(np.linalg.norm(change, axis=1, keepdims=True) / 8, 1)
        is_broken |= digits.predict(x.reshape(-1, 8, 8)) != labels
    assert not np.any(is_broken & is_certified)
    # The attack is strong and the certificate tight, as together they settle nearly every row.
    assert np.mean(is_broken | is_certified) > 0.98


def test_the_summary_agrees_with_the_rows_and_gives_the_binomial_bound(digits):
    found, rows, labels = digits.summary["robustness"], IMAGES[1400:], DIGITS[1400:]
    is_right = digits.predict(rows) == labels
    safe = int(np.sum(is_right & digits.is_certified(rows, 8)))
    assert found["clean"] > found["attacked"] >= found["certified"] == safe / len(rows) > 0.5
    assert found["certified"] > found["certified_on_ball"] == found["curve"][20]
    bound = digits.summary["certificates"]["robust_held_out"]
    assert bound["value"] == pytest.approx(beta.ppf(0.95, len(rows) - safe + 1, safe))
    assert any("from 0 to 16" in line for line in digits.summary["assumptions"])

    stated = answer_questions(digits)["What is guaranteed?"]
    assert any("by up to 8 in ℓ2, within the range from 0 to 16." in line for line in stated)

    again = pnnjax.load(digits.folder).robustness(8, steps=20)
    assert again["exact"] and again["pgd_l2"] >= again["certified_l2"] == found["certified"]
    assert again["certified_l2_on_ball"] == found["certified_on_ball"]


def test_training_against_the_attack_certifies_more(digits):
    plain = pnnjax.train(
        IMAGES[:1400],
        DIGITS[:1400],
        **{"features": "raw", "constant": 0.5, "depth": 2, "width": 32, "margin": "none"},
        **{"epochs": 20, "evaluations": 1, "assume_independent": True},
    ).robustness(8, IMAGES[1400:], DIGITS[1400:], steps=1)
    assert plain["exact"]
    assert digits.summary["robustness"]["certified"] > plain["certified_l2"] + 0.03


def test_the_range_is_the_runs_own_and_a_row_outside_it_may_move_anywhere(digits):
    rows = IMAGES[1400:]
    dim = digits.robustness(8, rows[:3] / 2, DIGITS[1400:1403], steps=1)
    assert dim["input_range"] == (0, 16)
    outside = rows - 1e-9
    on_ball = digits.certified_radii(outside) > 8
    np.testing.assert_array_equal(digits.is_certified(outside, 8), on_ball)
    alone = [digits.is_certified(row[None], 8)[0] for row in rows[:10]]
    np.testing.assert_array_equal(alone, digits.is_certified(rows, 8)[:10])


def test_an_export_certifies_without_jax(digits, tmp_path):
    digits.export(tmp_path / "plain.npz")
    digits.export(tmp_path / "rows.npz", rows=True)
    np.save(tmp_path / "x.npy", IMAGES[:5])
    code = (
        "import json, sys, numpy as np, pnnjax\n"
        "model, x = pnnjax.load_predictor('plain.npz'), np.load('x.npy')\n"
        "assert all(model.predict(model.counterexamples(x)) != model.predict(x))\n"
        "bound = pnnjax.certify_export('rows.npz').bounds['robust_held_out']\n"
        "print(json.dumps([*model.certified_radii(x), float(bound), 'jax' in sys.modules]))"
    )
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path)
    bound = digits.summary["certificates"]["robust_held_out"]["value"]
    assert json.loads(printed) == pytest.approx([*digits.certified_radii(IMAGES[:5]), bound, False])


def make_table(rows, seed=0):
    rng = np.random.default_rng(seed)
    a, b, kind = rng.normal(size=rows), rng.normal(size=rows), rng.choice(["u", "v"], rows)
    table = pd.DataFrame({"kind": kind, "far": 1e6 + 3 * a, "same": 7.0, "near": b})
    return table, np.where(a**2 + b + (kind == "u") > 1, "yes", "no")


def test_a_table_moves_in_its_own_units_with_its_categories_still():
    table, labels = make_table(500)
    run = pnnjax.train(table, labels, depth=2, width=8, margin="none", **QUICK)
    rows = make_table(30, seed=1)[0][["near", "same", "kind", "far"]]
    rows.loc[0, "near"] = 500.0  # The input map clips this one.
    nearest, radii, numbers = run.counterexamples(rows), run.certified_radii(rows), ["far", "near"]
    pd.testing.assert_frame_equal(nearest[["same", "kind"]], rows[["same", "kind"]])
    assert np.all(run.predict(nearest) != run.predict(rows))
    moved = distances(nearest[numbers], rows[numbers].to_numpy())
    assert radii[0] < moved[0]
    np.testing.assert_allclose(moved[1:], radii[1:], rtol=1e-3, atol=1e-3)

    turns = np.linspace(0, 2 * np.pi, 720)
    circles = rows.loc[rows.index.repeat(len(turns))]
    circles[numbers] += np.kron(radii[:, None], np.c_[np.cos(turns), np.sin(turns)])
    np.testing.assert_array_equal(run.predict(circles), run.predict(rows).repeat(len(turns)))


def test_a_counterexample_that_clipping_would_undo_is_sought_within_the_limits():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (300, 2))
    run = pnnjax.train(x, x[:, 0] > 0, depth=2, width=2, bias=False, margin="none", **QUICK)
    input_map = run.spec.input_map
    # The class changes where 3a + b = 16, in the columns' units, but a is clipped below 5.
    line = np.array([3.0, 1.0]) * input_map.scale / np.sqrt(1 - input_map.constant**2)
    offset = (np.array([3.0, 1.0]) @ input_map.centre - 16) / input_map.constant
    run.model = Cascade([[[*line, offset + 1], [*line, offset - 1]], [[1.0, -1.0]]])
    row = np.array([[2.0, 0.0]])
    limit = input_map.limits[1, 0]
    assert limit < 5
    assert run.certified_radii(row) == pytest.approx(np.sqrt(10), rel=1e-3)
    nearest = run.counterexamples(row)
    assert run.predict(nearest) != run.predict(row)
    assert distances(nearest, row) == pytest.approx(np.hypot(limit - 2, 16 - 3 * limit), rel=0.1)


def test_picked_rows_bound_the_error_under_attack_and_retrain_alike(tmp_path):
    table, labels = make_table(600)
    settings = {"width": 8, "epochs": 5, "round_steps": 50, "final_steps": 100, "evaluations": 1}
    run = pnnjax.train(table, labels, robust=0.1, pick_rows=30, out=tmp_path, **settings)
    x, y = run.problem.counted
    rows = pd.DataFrame(x.raw[:, 2:], columns=["far", "same", "near"])
    rows["kind"] = np.where(x.raw[:, 0] > 0, "u", "v")
    is_safe = run.is_certified(rows, 0.1) & (run.predict(rows) == np.array(run.classes)[y])
    size = len(np.union1d(run.picked, np.flatnonzero(~is_safe)))
    assert size > run.summary["compression_size"]
    expected = float(compression_bound(size, len(y), 0.05))
    assert run.summary["certificates"]["robust_certificate"]["value"] == pytest.approx(expected)
    opened = pnnjax.load(tmp_path)
    assert float(opened.certify().bounds["robust_certificate"]) == pytest.approx(expected)
    assert opened.retrain()


def test_a_deeper_network_trains_and_says_that_its_certificate_is_loose():
    run = pnnjax.train(
        data="wine", robust=0.2, depth=3, width=8, validation_fraction=0.2, evaluations=4
    )
    found = run.summary["robustness"]
    assert run.summary["degree"] == 4 and "degree 4" in found["why_loose"]
    assert found["certified"] <= found["attacked"] and found["attacked"] > 0.6
    rows = np.asarray(run.problem.raw_test)
    assert run.certified_radii(rows).max() > 0
    with pytest.raises(pnnjax.PnnjaxError, match="--depth 2"):
        run.counterexamples(rows)


def test_rows_that_fail_a_check_get_no_bound_under_attack():
    table, labels = make_table(200)
    with pytest.warns(pnnjax.PnnjaxWarning):
        run = pnnjax.train(pd.concat([table] * 2), np.tile(labels, 2), robust=0.1, width=8, **QUICK)
    assert run.summary["certificates"] == {}


def test_a_robust_run_resumes_and_passes_its_depth_on(digits, tmp_path):
    settings = {"data": "wine", "robust": 0.2, "width": 8, **QUICK}
    first = pnnjax.train(config=pnnjax.Config(**settings), out=tmp_path / "run")
    again = pnnjax.train(config=pnnjax.Config(**settings), out=tmp_path / "run", resume=True)
    child = pnnjax.train(init=first, robust=0.3)
    assert first.config.depth == again.config.depth == child.config.depth == 2


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"robust": 1, "features": "sqrt"}, "affine"),
        ({"robust": 1, "objective": "certificate"}, "applies only to objective robust"),
        ({"objective": "robust"}, "--robust EPSILON"),
        ({"robust": 1, "task": "regression"}, "classification"),
        ({"robust": 1, "input_range": (1, 0)}, "a lower and a higher"),
    ],
)
def test_settings_that_cannot_be_certified_are_refused(settings, words):
    with pytest.raises(pnnjax.PnnjaxError, match=words):
        pnnjax.train(**settings)
