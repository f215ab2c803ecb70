import math
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from support import SMALL, explicit_tensor, float64, mixed, plain_output

import pnnjax
from pnnjax.norms import largest_singular_value
from pnnjax.report.frames import rank_correlations

SETTINGS = SMALL | {"width": 4, "p": 3, "epochs": 30, "evaluations": 1}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    starts = []
    callbacks = [lambda record, model: starts.append(model.matrices)]
    run = pnnjax.train(out=tmp_path_factory.mktemp("run"), callbacks=callbacks, **SETTINGS)
    return run.folder, starts[0]


def test_each_measure_matches_a_direct_computation(trained):
    run = pnnjax.load(trained[0])
    ws, (x, y) = float64(run.model.matrices), run.problem.counted
    outputs = plain_output("cascade", ws, (2, 2), x.astype(float))
    own = np.eye(3, dtype=bool)[y]
    margins = outputs[own] - np.where(own, -np.inf, outputs).max(axis=1)
    positive = np.sort(margins[margins > 0])
    gamma, powers = positive[int(0.1 * (len(positive) - 1))], np.array([4, 2, 1])
    spectral, frobenius = (np.array([np.linalg.norm(w, kind) for w in ws]) for kind in (2, "fro"))
    two_one = np.array([np.linalg.norm(w, axis=1).sum() for w in ws])
    paths = np.sqrt(np.sum(ws[2] ** 2 @ (ws[1] ** 2 @ (ws[0] ** 2).sum(axis=1) ** 2) ** 2))
    expected = {"margin": gamma}
    for name, norms in (
        ("spectral", spectral),
        ("frobenius", frobenius),
        ("mixed", [mixed(w, 3) for w in ws]),
    ):
        expected[f"{name}_product"] = np.prod(norms)
        expected[f"{name}_product_over_margin"] = np.prod(norms**powers) / gamma
    for name, value in (
        ("path_norm", paths),
        ("tensor_norm", np.linalg.norm(explicit_tensor("cascade", ws, (2, 2)))),
    ):
        expected |= {name: value, f"{name}_over_margin": value / gamma}
    spread = np.sum((two_one / spectral) ** (2 / 3)) ** 1.5
    expected["two_one_over_margin"] = expected["spectral_product_over_margin"] * spread
    expected["distance_from_start"] = math.sqrt(
        sum(np.sum((w - w0) ** 2) for w, w0 in zip(ws, trained[1], strict=True))
    )

    longest = np.linalg.norm(x.astype(float), axis=1).max()
    factors, m = np.array([0.5 / longest, 2, 2]) / frobenius, len(x)
    unit = longest / (gamma * np.prod(factors**powers))
    scaled, r = np.prod(spectral * factors), np.arange(1, 4)
    heads = np.cumprod(frobenius / spectral) * (1 + np.sqrt(2 * r * np.log(2))) / math.sqrt(m)
    brackets = (
        np.log(m) ** 1.5 * heads
        + np.sqrt(np.log(2 / longest / scaled) / r)
        + (1 + np.sqrt(np.log(r))) / math.sqrt(m)
    )
    expected["neyshabur"] = unit * 2**3 * 2 / longest / math.sqrt(m)
    expected["bartlett"] = unit * scaled * math.sqrt(3**3 / m)
    expected["golowich"] = unit * scaled * brackets.min()

    found = run.measures()
    assert found == run.summary["measures"]
    assert {key for key in found if key.startswith("log10_")} == {f"log10_{n}" for n in expected}
    for name, value in expected.items():
        assert found[f"log10_{name}"] == pytest.approx(math.log10(value), abs=1e-7), name
    assert (found["bartlett_kind"], found["path_norm_kind"]) == ("rate", "estimate")


@pytest.mark.parametrize("layer", range(3))
def test_rescaling_a_layer_changes_no_measure_over_the_margin(trained, layer):
    run = pnnjax.load(trained[0])
    before = run.measures()
    run.model = run.model.with_matrices(
        [w * (8 if j == layer else 1) for j, w in enumerate(run.model.matrices)]
    )
    for key, value in run.measures().items():
        if key.startswith("log10_"):
            is_invariant = key.endswith(("over_margin", "neyshabur", "bartlett", "golowich"))
            assert (abs(value - before[key]) < 1e-9) == is_invariant, key


def test_a_large_matrix_has_the_same_spectral_norm(monkeypatch):
    monkeypatch.setattr("pnnjax.norms._MAX_SIDE_TO_DECOMPOSE", 10)
    w = np.random.default_rng(0).normal(size=(40, 60))
    for iterate in (False, True):
        found = largest_singular_value(1e-15 * w, may_iterate=iterate)
        assert 1e15 * found == pytest.approx(np.linalg.norm(w, 2), rel=1e-12)


@pytest.mark.usefixtures("reports")
def test_a_relu_network_gets_only_the_bounds_that_hold(tmp_path):
    settings = {"model": "mlp", "width": 32, "epochs": 15, "evaluations": 1}
    run = pnnjax.train(out=tmp_path, **settings)
    summary, x = run.summary, run.inputs("digits")[:5].astype(float)
    w1, w2, w3 = float64(pnnjax.load(tmp_path).model.matrices)
    np.testing.assert_allclose(run.model(x), ((x @ w1.T).clip(0) @ w2.T).clip(0) @ w3.T)
    assert summary["test_error"] < 0.05
    assert all(layer["feasible"] for layer in summary["layers"])
    assert (set(summary["bounds"]), set(summary["certificates"])) == ({"peeling"}, {"held_out"})
    golowich = 0.5 * (math.sqrt(2 * 2 * math.log(2)) + 1) / math.sqrt(summary["rows"])
    assert summary["bounds"]["peeling"]["complexity"]["value"] == pytest.approx(golowich)
    assert summary["measures"]["log10_tensor_norm"] is None
    assert summary["measures"]["bartlett_kind"] == "rate"
    assert "A ReLU network" in (tmp_path / "report.html").read_text()
    for attempt in (
        run.certify,
        run.polynomial,
        lambda: pnnjax.train(objective="certificate", **settings),
    ):
        with pytest.raises(pnnjax.PnnjaxError, match="activation t\\^k"):
            attempt()


def test_the_relu_baseline_is_regularised_in_regression_too():
    assert (
        pnnjax.train(model="mlp", data="diabetes", width=32, evaluations=1).summary["test_r2"] > 0.3
    )


def test_rank_correlations_overall_and_one_setting_at_a_time():
    frame = pd.DataFrame([(a, b) for a in range(3) for b in range(4)], columns=["a", "b"])
    frame["error_gap"] = 10 * frame.a + frame.b
    frame["log10_mixed"], frame["log10_flat"] = 10 * frame.a - frame.b, 1 + 1e-7 * frame.b
    table = rank_correlations(frame, ["a", "b"], "error_gap")
    pairs = combinations(frame.itertuples(), 2)
    signs = [
        np.sign((s.error_gap - t.error_gap) * (s.log10_mixed - t.log10_mixed)) for s, t in pairs
    ]
    assert table.loc["log10_mixed"].tolist() == pytest.approx([np.mean(signs), 1, -1])
    assert table.loc["log10_flat"].tolist() == [0, 0, 0]


def test_a_sweep_has_the_measures_as_columns(tmp_path):
    grid = {"label_noise": [0, 0.3, 0.6], "seed": [0, 1]}
    sweep = pnnjax.sweep(SMALL | {"smoothing": 0, "grid": grid}, tmp_path)
    stored = pnnjax.load(tmp_path / "run-003").measures()["log10_path_norm"]
    assert sweep.frame().log10_path_norm[3] == stored
    assert pd.read_csv(tmp_path / "results.csv").log10_path_norm[3] == pytest.approx(stored)
    table = sweep.correlations()
    assert list(table) == ["overall", "label_noise", "seed"]
    assert {"printed_log10_gap_bound", "certificate", "log10_spectral_product"} <= set(table.index)
