"""A regression's intervals, against distributions that are known."""

import io
import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics
from support import PICKING, SMALL

import pnnjax
from pnnjax import PnnjaxError
from pnnjax.analysis import Intervals
from pnnjax.bounds import compression_bound
from pnnjax.bounds.counting import largest_compression_set, max_outside
from pnnjax.data import load_split
from pnnjax.data.provenance import Provenance
from pnnjax.estimators import PolynomialRegressor
from pnnjax.evaluation.intervals import OutputScale

CLEAN = Provenance()
DIABETES = SMALL | {"data": "diabetes"}


@pytest.mark.parametrize("rows", [1, 28, 29, 77, 1000, 59_000])
def test_the_counts_are_the_largest_that_their_definitions_allow(rows):
    for share, delta in ((0.1, 0.05), (0.5, 0.3), (0.005, 0.05), (0.9, 0.05 / 2**64)):
        k = max_outside(rows, share, delta)
        assert k is None or stats.binom.cdf(k, rows, share) <= delta
        assert stats.binom.cdf(0 if k is None else k + 1, rows, share) > delta
        size = largest_compression_set(rows, share, delta)
        assert size is None or float(compression_bound(size, rows, delta)) <= share * (1 + 2e-8)
        assert float(compression_bound(0 if size is None else size + 1, rows, delta)) > share


@pytest.mark.parametrize(
    "misses", [stats.halfnorm(), stats.halfcauchy(), stats.poisson(2)], ids=lambda d: d.dist.name
)
def test_held_out_intervals_cover_as_often_as_stated(misses, monkeypatch):
    monkeypatch.setattr("pnnjax.evaluation.intervals.COVERAGES", (0.8,))
    samples = misses.rvs((500, 50), random_state=0).astype(float)
    widths = [Intervals.held_out(sample, CLEAN, 0.2).half_width(0.8) for sample in samples]
    short = np.mean(misses.cdf(widths) < 0.8)
    assert short <= 0.2 + 2 * 0.018
    assert short > 0.12 or misses.dist.name == "poisson"  # Without ties it is nearly tight.


def test_too_few_rows_get_the_number_needed_and_no_width():
    assert Intervals.held_out(np.arange(29.0), CLEAN, 0.05).half_width() == 28
    assert Intervals.held_out(np.arange(1000.0), CLEAN, 0.05).half_width() == 999 - 84
    with pytest.raises(PnnjaxError, match="needs 29 test rows and there are 28"):
        Intervals.held_out(np.arange(28.0), CLEAN, 0.05).half_width()
    for provenance, cause in (
        (Provenance(sweep_runs=10), "needs 51 test rows"),
        (Provenance(seen_test_rows=(3,)), "repeat others"),
        (Provenance(("ordered",)), "failed a check"),
        (replace(CLEAN, no_held_out="a callback chose"), "a callback chose"),
    ):
        with pytest.raises(PnnjaxError, match=cause):
            Intervals.held_out(np.arange(29.0), provenance, 0.05).half_width()


def test_a_width_allows_for_the_rounding_of_the_targets():
    target, true = OutputScale(1e9, 3.0, 0.0), 1e9 + 3 * np.random.default_rng(0).normal(size=1000)
    y = ((true - 1e9) / 3).astype("f4")
    outputs = np.sign(y)[:, None].astype(float), np.log(abs(y.astype(float)))
    predicted = 1e9 + 3 * y.astype(float)
    assert (target.ceilings(outputs, y) >= abs(predicted - true)).all()
    assert target.ceilings((np.array([[np.nan]]), np.zeros(1)), y[:1]) == np.inf


@pytest.mark.usefixtures("reports")
def test_errors_and_intervals_are_in_the_targets_units_and_travel(cli, refused):
    run = pnnjax.train(**DIABETES, out="run")
    split, summary = load_split(run.config), run.summary
    true, predicted = split.y_test, run.predict(split.x_test)
    mean = np.full(len(true), split.y[split.reserved :].mean())
    for prefix, guesses in (("test_", predicted), ("test_baseline_", mean)):
        found = [summary[prefix + key] for key in ("rmse", "mae", "r2")]
        scores = metrics.root_mean_squared_error, metrics.mean_absolute_error, metrics.r2_score
        np.testing.assert_allclose(found, [score(true, guesses) for score in scores], atol=1e-5)
    width = np.sort(abs(predicted - true))[-1 - max_outside(len(true), 0.2, 0.05)]
    low, high = run.predict_interval(split.x_test, coverage=0.8)
    assert (high - predicted >= width).all() and (predicted - low < width * 1.00001).all()
    run.export("bare.npz")
    run.export("rows.npz", rows=True)
    for source in ("run", "bare.npz"):
        for flags, coverage in ((["--interval"], 0.9), (["--interval", 0.8], 0.8)):
            _, output, note = cli("predict", source, "diabetes", *flags)
            table = pd.read_csv(io.StringIO(output))
            ends = run.predict_interval("diabetes", coverage)
            np.testing.assert_allclose(table[["low", "high"]].T, ends)
            assert "88 test samples" in note and "95% confidence" in note and "an average" in note
    for source in ("run", "rows.npz"):
        assert json.loads(cli("certify", source, "--json")[1])["interval"] == summary["interval"]
    stricter = run.certify(delta=0.001).intervals.half_width()
    assert stricter > summary["interval"]["half_width"]
    assert "needs 299 test rows" in refused("predict", "bare.npz", "diabetes", "--interval", 0.99)
    assert "Predicted against true" in (run.folder / "report.html").read_text("utf-8")
    *inner, last = run.model.matrices
    run.model = run.model.with_matrices([*inner, -last])
    assert np.ptp(run.predict_interval(split.x_test[:1])) > 2.2 * summary["interval"]["half_width"]


def test_picked_rows_give_intervals_that_cover_heavy_tails_as_often_as_stated():
    rng, noise = np.random.default_rng(0), stats.t(2, scale=0.3)
    settings = {key: value for key, value in PICKING.items() if key != "data"}
    settings |= {"depth": 2, "test_fraction": 0, "delta": 0.3, "pick_rows": 12}
    new_rows, short = rng.normal(size=(2000, 2)), 0
    for _ in range(20):
        x = rng.normal(size=(300, 2))
        y = x[:, 0] + noise.rvs(300, random_state=rng)
        run = pnnjax.train(x, y, sample_weight=rng.uniform(0.2, 5, 300), **settings)
        low, high = (end - new_rows[:, 0] for end in run.predict_interval(new_rows, 0.8))
        covered = np.mean(noise.cdf(high) - noise.cdf(low))
        assert covered < 0.95
        short += covered < 0.8
    assert short <= 0.3 * 20


def test_a_regression_picks_rows_and_its_width_is_the_least_of_the_largest_misses(cli):
    teacher = {"data": "teacher", "task": "regression", "teacher_rows": 1500, "depth": 2}
    run = pnnjax.train(**PICKING | teacher | {"pick_rows": "auto", "epochs": 8}, out="run")
    split, summary = load_split(run.config), run.summary
    counted = slice(split.reserved, None)
    misses = np.delete(abs(run.predict(split.x[counted]) - split.y[counted]), run.picked)
    size, rows, delta = summary["compression_size"], summary["rows"], 0.05 / summary["candidates"]
    assert (
        float(compression_bound(size, rows, delta))
        <= 0.1
        < float(compression_bound(size + 1, rows, delta))
    )
    interval = summary["interval"]
    assert interval["half_width"] == pytest.approx(np.sort(misses)[len(run.picked) - size], 1e-5)
    assert (interval["rows_from"], interval["rows"]) == ("train", rows)
    output = cli("certify", "run", "--retrain")[1]
    assert "training samples alone" in output and "the same, bit for bit" in output
    with pytest.raises(PnnjaxError, match=r"rows picked it needs [\d,]+ counted rows"):
        run.predict_interval(split.x_test, 0.995)


def test_the_estimator_and_sweeps_have_them(tmp_path):
    split = load_split(pnnjax.Config(data="diabetes"))
    plain = PolynomialRegressor(width=8, epochs=6, bounds=True)
    with pytest.raises(
        PnnjaxError, match="needs 29 test rows and there are 0; raise test_fraction"
    ):
        plain.fit(split.x, split.y).predict_interval(split.x_test)
    low, high = (
        plain.set_params(test_fraction=0.3).fit(split.x, split.y).predict_interval(split.x_test)
    )
    assert np.mean((low <= split.y_test) & (split.y_test <= high)) > 0.85
    found = pnnjax.sweep(DIABETES | {"grid": {"seed": [0, 1]}}, tmp_path)
    columns = ["test_rmse", "test_mae", "interval_half_width"]
    assert len(found.plot("seed", columns).axes[0].lines) == 3
    with pytest.raises(PnnjaxError, match="needs a regression"):
        pnnjax.train(**SMALL).predict_interval("wine")
