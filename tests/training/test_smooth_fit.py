"""The default regression: its two views of one network, its choices and its formula."""

import warnings

import numpy as np
import pandas as pd
import pytest

import pnnjax
from pnnjax.training.objectives.smooth_fit import _run_members, to_layers, to_matrices

QUICK = {"penalty": 2, "steps": 600, "evaluations": 1}


def draw(rows, seed=0):
    return np.random.default_rng(seed).uniform(-2, 2, (rows, 4))


def quadratic(x):
    return 3 * x[:, 0] * x[:, 1] - 2 * x[:, 2] ** 2 + x[:, 3] + 5


def wave(x):
    return np.sin(2 * x[:, 0]) * x[:, 1] + np.tanh(2 * x[:, 2])


@pytest.fixture(scope="module")
def deep(tmp_path_factory):
    out = tmp_path_factory.mktemp("deep") / "run"
    return pnnjax.train(draw(800), wave(draw(800)), penalty=2, steps=1000, evaluations=2, out=out)


@pytest.fixture(scope="module")
def shallow():
    return pnnjax.train(draw(500), quadratic(draw(500)), evaluations=1)


def test_the_stored_cascade_is_the_mean_of_the_members_that_were_trained(deep):
    matrices, x = deep.model.matrices, deep.inputs(draw(20, seed=1))
    layers = to_layers(matrices, 0.7)
    assert [len(layer) for layer in layers] == [4] * 6
    again = to_matrices(layers, 0.7, [w[-1, -1] for w in matrices])
    for found, w in zip(again, matrices, strict=True):
        np.testing.assert_allclose(found, w, atol=1e-6)
    mean = _run_members(layers, x[:, :-1] / x[:, -1:] / 0.7).mean(axis=0)
    expected = deep.spec.target_centre + deep.spec.target_scale * mean
    np.testing.assert_allclose(deep.predict(draw(20, seed=1)), expected, atol=1e-3)


def test_a_smooth_function_gets_a_deep_network_inside_its_balls_and_pays_for_the_choice(deep):
    assert (deep.config.objective, deep.config.depth) == ("smooth-fit", 6)
    assert deep.summary["test_rmse"] < 0.1 * deep.summary["test_baseline_rmse"]
    assert all(layer["feasible"] for record in deep.history for layer in record["layers"])
    assert [layer["radius"] for layer in deep.summary["layers"]] == [0.5, 2, 2, 2, 2, 2]
    assert deep.summary["candidates"] == 3 * 32**2
    fresh, (low, high) = draw(5000, seed=1), deep.predict_interval(draw(5000, seed=1))
    assert np.mean((low <= wave(fresh)) & (wave(fresh) <= high)) > 0.88


def test_a_strong_penalty_shrinks_no_member_to_zero_before_it_has_learned():
    x = draw(150)
    run = pnnjax.train(x, np.exp(1.5 * x[:, 0]), depth=6, penalty=32, evaluations=1)
    assert run.summary["test_rmse"] < 0.1 * run.summary["test_baseline_rmse"]


@pytest.mark.slow
def test_a_few_noisy_rows_are_not_learned_by_heart():
    run = pnnjax.train(data="diabetes", pick_rows="auto", evaluations=1)
    assert run.config.depth == 2
    assert run.summary["test_rmse"] < 0.95 * run.summary["test_baseline_rmse"]


def test_a_rerun_of_the_stored_settings_pays_for_the_depth_too(deep):
    config = deep.folder / "config.toml"
    again = pnnjax.train(
        draw(800),
        wave(draw(800)),
        config=pnnjax.Config.from_toml(config).updated(steps=None, epochs=1),
    )
    assert again.summary["candidates"] == deep.summary["candidates"]
    assert "depth" not in pnnjax.Config.read_stated(config)


def test_the_test_rows_choose_nothing():
    x = draw(300)
    a, b = (
        pnnjax.train(x, wave(x), x_test=draw(50, 1), y_test=y, depth=3, width=8, steps=200)
        for y in (wave(draw(50, 1)), 100 * draw(50, 2)[:, 0])
    )
    assert (a.config.penalty, a.spec.prediction_limits) == (
        b.config.penalty,
        b.spec.prediction_limits,
    )
    np.testing.assert_array_equal(a.predict(x), b.predict(x))


def test_a_deep_network_does_not_blow_up_and_says_which_rows_it_clipped(deep, tmp_path):
    rows = np.r_[draw(3, seed=1) / 2, 3 * draw(200, seed=2)]
    clipped = np.flatnonzero(deep.is_clipped(rows))
    said = f"Clipped {len(clipped)} of 203 .* are {clipped[0]}, .* and {len(clipped) - 10} more"
    with pytest.warns(pnnjax.PnnjaxWarning, match=said):
        predicted = deep.predict(rows)
    assert abs(predicted).max() < 1.5 * abs(wave(draw(800))).max()
    assert not deep.is_clipped(rows)[:3].any()
    deep.export(tmp_path / "model.npz")
    for other in (pnnjax.load(deep.folder), pnnjax.load_predictor(tmp_path / "model.npz")):
        np.testing.assert_allclose(other.predict(rows), predicted)


def test_a_quadratic_is_found_and_printed(shallow):
    assert shallow.config.depth == 2
    assert str(shallow.polynomial(raw=True)) == "target = 3 * x1 * x2 - 2 * x3^2 + x4 + 5"


@pytest.mark.parametrize("objective", ["smooth-fit", "squared-error"])
def test_a_prediction_is_the_polynomials_value_unless_it_is_said_to_be_clipped(objective):
    x = draw(300) * [1, 10, 0.01, 1] + [0, 50, 0, -3]
    run = pnnjax.train(x, wave(draw(300)), objective=objective, depth=3, width=8, steps=200)
    rows = x[:200] + np.geomspace(0.01, 30, 200)[:, None] * draw(200, seed=1) * [1, 10, 0.01, 1]
    is_clipped, values = run.is_clipped(rows), run.polynomial(raw=True)(rows)[:, 0]
    assert 20 < is_clipped.sum() < 180
    with pytest.warns(pnnjax.PnnjaxWarning, match=f"they are {np.argmax(is_clipped)},"):
        assert not np.isclose(run.predict(rows), values, 1e-7, 0)[is_clipped].any()
    with warnings.catch_warnings(action="error"):
        np.testing.assert_allclose(run.predict(rows[~is_clipped]), values[~is_clipped], 1e-4, 1e-4)


def test_the_formula_has_the_users_columns_and_categories():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"dose": rng.uniform(0, 10, 400), "drug": rng.choice(["a", "b"], 400)})
    y = 0.5 * table.dose**2 + 20 * (table.drug == "b")
    run = pnnjax.train(table, y, depth=2, **QUICK)
    found = run.polynomial(raw=True)
    assert "0.5 * dose^2" in str(found) and "drug=b" in str(found)
    np.testing.assert_allclose(found(table[["drug", "dose"]])[:, 0], run.predict(table), atol=1e-3)


def test_a_column_whose_name_is_a_number_is_not_taken_for_one():
    table = pd.DataFrame(draw(300)[:, :2], columns=["1", "a - b"])
    run = pnnjax.train(table, 2 * table["1"] - table["a - b"] ** 2, depth=2, **QUICK)
    assert str(run.polynomial(raw=True)) == "target = 2 * `1` - `a - b`^2"


@pytest.mark.parametrize("classes", [2, 3])
def test_a_classifiers_formula_is_its_decision_boundary(classes):
    x = draw(600)[:, :2] + [1, 0]
    y = np.digitize((x**2).sum(axis=1), [2, 5][: classes - 1])
    run = pnnjax.train(x, y, depth=2, width=8, margin="none", evaluations=1)
    found, fresh = run.polynomial(raw=True), draw(2000, seed=1)[:, :2] + [1, 0]
    scores, predicted = found(fresh), run.predict(fresh)
    assert set(predicted) == set(range(classes))
    np.testing.assert_array_equal(
        scores[:, 0] > 0 if classes == 2 else scores.argmax(axis=1), predicted
    )
    if classes == 2:  # What is printed is rounded, so a few rows may fall on its other side.
        rule = str(found).removeprefix("1 if ").removesuffix(", else 0").replace("^", "**")
        printed = pd.DataFrame(fresh, columns=["x1", "x2"]).eval(rule)
        assert np.mean(printed == predicted) > 0.99


def test_a_predictor_that_is_no_polynomial_of_the_row_says_why():
    small = {"depth": 2, "width": 4, "epochs": 1, "evaluations": 1, "margin": "none"}
    for features, words in (("sqrt", "features sqrt"), ("none", "scaled to length 1")):
        with pytest.raises(pnnjax.PnnjaxError, match=words):
            pnnjax.train(features=features, **small).polynomial(raw=True)
    far = pnnjax.train(draw(300) + 1e6, wave(draw(300)), depth=3, width=8, **QUICK)
    with pytest.raises(pnnjax.PnnjaxError, match="cancel"):
        far.polynomial(raw=True)


@pytest.mark.parametrize(
    "settings", [{"complexity_weight": 0.1}, {"bias": False}, {"model": "ccp"}, {"subset": 15}]
)
def test_other_networks_and_wide_tables_keep_the_ridge(settings):
    run = pnnjax.train(draw(100), wave(draw(100)), width=8, epochs=1, evaluations=1, **settings)
    assert (run.config.objective, run.config.depth) == ("squared-error", 3)


def test_picking_chooses_on_the_reserved_rows_alone_and_retrains_alike():
    x, rounds = draw(1500), {"epochs": 3, "round_steps": 50, "final_steps": 200, "evaluations": 1}
    run = pnnjax.train(x, wave(x), pick_rows="auto", depth=3, width=8, **rounds)
    assert run.config.objective == "smooth-fit" and run.summary["candidates"] == 1
    assert run.summary["interval"]["rows_from"] == "train"
    reserved = run.problem.y[: run.problem.reserved]
    assert 1 <= run.spec.prediction_limits[1] / (2.5 * reserved.max()) < 2**0.25
    assert run.retrain()


def test_a_run_that_starts_from_another_keeps_its_depth_and_its_share_of_delta(deep):
    child = pnnjax.train(draw(800), wave(draw(800)), init=deep, steps=20, learning_rate=1e-4)
    assert (child.config.objective, child.config.depth) == ("smooth-fit", 6)
    assert child.summary["candidates"] >= deep.summary["candidates"]
    assert child.summary["test_rmse"] < 1.2 * deep.summary["test_rmse"]
