"""The tracked figures, recomputed from the export in plain float64."""

import math
from dataclasses import replace

import numpy as np
import pytest
from flax import nnx
from support import SMALL, float64, mixed, plain_output

import pnnjax
from pnnjax.evaluation.certificates import CERTIFICATES
from pnnjax.evaluation.compiled import compiled_outputs
from pnnjax.evaluation.guarantees import measure_network
from pnnjax.evaluation.records import write_measurements
from pnnjax.models import Cascade
from pnnjax.report.sentences import ReportData, list_remarks


def exported(tmp_path, **settings):
    run = pnnjax.train(**SMALL | settings)
    run.export(tmp_path / "run.npz", rows=True)
    return run, dict(np.load(tmp_path / "run.npz"))


def rescaled_output(run, x):
    """The output once each matrix has Theorem 4.3's radius, for k = 2."""
    pairs = zip(float64(run.model.matrices), (0.5, 2, 2), strict=True)
    matrices = [w * radius / mixed(w, run.config.p) for w, radius in pairs]
    return plain_output("cascade", matrices, (2, 2), x.astype(float))


@pytest.mark.parametrize("settings", [{}, {"radii": (3.0, 0.01, 40.0)}, {"constraint": "none"}])
def test_gap_and_bounds_follow_their_formulas(tmp_path, settings):
    run, file = exported(tmp_path, **settings)
    summary, m = run.summary, len(file["y"])

    def margins(x, y):
        output = rescaled_output(run, x)
        return output[np.arange(len(y)), y] - np.where(np.eye(3)[y], -np.inf, output).max(axis=1)

    train, test = margins(file["x"], file["y"]), margins(file["x_test"], file["y_test"])
    level = round(-np.median(np.log2(train[train > 0])))
    ramps = [np.clip(1 - margin * 2.0**level, 0, 1).mean() for margin in (train, test)]
    assert (summary["level"], summary["rows"], m + run.config.reserved) == (level, m, 142)
    assert (summary["train_error"], summary["test_error"]) == (
        (train <= 0).mean(),
        (test <= 0).mean(),
    )
    assert summary["gap"] == pytest.approx(ramps[1] - ramps[0], abs=1e-9)
    median = summary["margin_quantiles"][2]
    assert median["sign"] * 10 ** median["log10"] == pytest.approx(
        np.quantile(train, 0.5, method="nearest")
    )

    delta = 0.05 / summary["candidates"]
    # These bounds are vacuous, and so are shown at the finer level that is nearest the median.
    fine = round(-4 * np.median(np.log2(train[train > 0])))
    level, ramp = fine / 4, np.clip(1 - train * 2 ** (fine / 4), 0, 1).mean()
    sampling = math.sqrt(math.log(fine * (fine + 1) / delta) / (2 * m))
    printed = 2 * (math.sqrt(6 * math.log(2)) + 1) / math.sqrt(m)
    for name, complexity, kappa in (("tensor", 0.5 / math.sqrt(m), 2), ("printed", printed, 6)):
        bound = summary["bounds"][name]
        gap = 2 * kappa * complexity * 2**level + sampling
        assert bound["gap"]["value"] == pytest.approx(gap)
        assert bound["error"]["value"] == pytest.approx(ramp + gap)
        smooth = np.log10(complexity) - np.median(np.log10(train[train > 0]))
        assert bound["log10_complexity_over_margin"] == pytest.approx(smooth)
        assert bound["vacuous"]
    fourth = pnnjax.bounds.fourth_moment_bound(file["x"], (0.5, 2, 2), (2, 2), input_bound=1)
    sampling = 3 * math.sqrt(math.log(8 * level * (4 * level + 1) / delta) / (2 * m))
    gap = summary["bounds"]["fourth_moment"]["gap"]["value"]
    assert gap == pytest.approx(12 * float(fourth) * 2**level + sampling)


def test_regression_bound_counts_the_gain(tmp_path):
    run, file = exported(tmp_path, data="diabetes", objective="squared-error")
    x, m, summary = file["x"].astype(float), len(file["y"]), run.summary
    prediction = math.exp(file["log_gain"]) * run.model(x)[:, 0]
    loss = np.minimum((prediction - file["y"]) ** 2 / 9, 1).mean()
    level = math.ceil(np.log2(prediction / rescaled_output(run, x)[:, 0]).mean())
    complexity = 0.5 / m * np.linalg.norm(np.linalg.norm(x, axis=1) ** 4)
    delta = 0.05 / 256  # This benchmark has an allowance.
    sampling = 3 * math.sqrt(math.log(2 * level * (level + 1) / delta) / (2 * m))
    assert summary["train_error"] == pytest.approx(loss)
    assert summary["bounds"]["tensor"]["gap"]["value"] == pytest.approx(
        2 * (2 / 3) * 2**level * complexity + sampling
    )
    assert summary["certificate"] is None


def test_the_tracked_certificate_agrees_with_the_final_one():
    seen = []

    class Keep(pnnjax.Metric):
        def measure(self, evaluation):
            seen.append(evaluation)
            return {}

    settings = {"objective": "certificate", "depth": 2, "width": 8, "epochs": 20}
    final = pnnjax.train(data="teacher", metrics={"keep": Keep()}, **settings).summary
    in_float32 = replace(seen[-1], final=False, _outputs={}, _scores={})
    tracked = write_measurements(measure_network(in_float32, CERTIFICATES))
    assert (tracked["precision"], final["precision"]) == ("float32", "float64")
    # On the same network, tracking differs only by its coarser search, which errs upward.
    assert -1e-4 < tracked["certificate"] - final["certificate"] < 5e-3
    assert final["loss"] == pytest.approx(final["certificate"], abs=2e-2)
    assert final["test_error"] < final["certificate"] < 0.7


def test_only_theorems_that_hold_are_called_bounds():
    run = pnnjax.train(**SMALL, p=math.inf, activation="relu")
    summary = run.summary
    kinds = {name: bound["error"]["kind"] for name, bound in summary["bounds"].items()}
    assert kinds == {"printed": "as printed", "repaired": "bound"}
    assert summary["certificate"] is None
    assert "No certificate" in list_remarks(ReportData.from_run(run))[-1]


@pytest.mark.parametrize("rows", [1, 256, 300])
def test_the_compiled_evaluator_counts_every_row(rows):
    model = Cascade.random([4, 5, 3], rngs=nnx.Rngs(0))
    x = np.random.default_rng(0).normal(size=(rows, 4)).astype("f4")
    direction, log_length = compiled_outputs(model, model.circuit(), x, 256)
    expected = plain_output("cascade", float64(model.matrices), (2,), x)
    np.testing.assert_allclose(direction * np.exp(log_length)[:, None], expected, atol=1e-6)
