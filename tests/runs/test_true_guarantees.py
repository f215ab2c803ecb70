"""Tables as they come get true guarantees or none, whatever their units and their wild cells."""

import json
import runpy
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy.stats import beta
from support import PICKING, SMALL

import pnnjax
from pnnjax.data.partition import row_order
from pnnjax.evaluation.outputs import float64_outputs, mistakes
from pnnjax.models import Cascade

pytestmark = pytest.mark.filterwarnings("ignore::pnnjax.PnnjaxWarning")

QUICK = {"depth": 2, "width": 8, "epochs": 6, "evaluations": 1}
PICKS = {key: value for key, value in PICKING.items() if key != "data"}
EXAMPLES = Path(__file__).parents[2] / "examples"
ROWS, TEST_ROWS = 250, 50
ORDER = row_order(ROWS, 0)


def messy(task="classification"):
    rng = np.random.default_rng(0)
    a, site = rng.normal(size=ROWS).round(3), rng.integers(60, size=ROWS)
    columns = {
        "a": np.where(rng.random(ROWS) < 0.1, np.nan, a),
        "dose": np.where(rng.random(ROWS) < 0.1, rng.uniform(1, 2, ROWS).round(3), 0),
        "site": np.char.add("s", site.astype(str)),
        "soil": rng.choice(["clay", "sand"], ROWS),
        "y": a + site % 2 if task == "regression" else np.where(site % 2, "yes", "no"),
    }
    return pd.DataFrame(columns).astype(object)


def trained(frame, path, **settings):
    frame.to_csv(path / "table.csv", index=False)
    return pnnjax.train(data=path / "table.csv", **settings)


EDITS = {"a": [1e6, None], "dose": [-77.5], "site": ["elsewhere", None], "soil": ["peat"]}


@pytest.mark.parametrize("task", ["classification", "regression"])
@pytest.mark.parametrize("settings", [QUICK, PICKS], ids=["epochs", "picking"])
def test_editing_any_cell_of_a_test_row_changes_no_weight(task, settings, tmp_path):
    frame = messy(task)
    expected = trained(frame, tmp_path, **settings).model.matrices
    edits = EDITS | {"y": [1e9] if task == "regression" else ["maybe"]}
    cells = [(name, value) for name, values in edits.items() for value in values]
    for row, (name, value) in zip(ORDER, cells, strict=False):
        frame.loc[row, name] = value
    np.testing.assert_equal(trained(frame, tmp_path, **settings).model.matrices, expected)


def test_nor_does_editing_a_row_that_stays_outside_the_compression_set(tmp_path):
    def compression_set(run):
        x, y = run.problem.counted
        return {*run.picked, *np.flatnonzero(mistakes(float64_outputs(run.model, x)[0], y))}

    run = trained(messy(), tmp_path, **PICKS)
    counted = ORDER[TEST_ROWS + run.config.reserved :]
    outside = sorted(set(range(len(counted))) - compression_set(run))
    for name, value in ((name, value) for name, values in EDITS.items() for value in values):
        for place in outside:  # The edit gives the row a new hash, which may get it picked.
            frame = messy()
            frame.loc[counted[place], name] = value
            if place not in compression_set(edited := trained(frame, tmp_path, **PICKS)):
                break
        assert place not in compression_set(edited)
        np.testing.assert_equal(edited.model.matrices, run.model.matrices)


def test_many_categories_are_learned_and_an_export_lists_no_rare_one(tmp_path):
    frame = messy()
    frame["site"] += "@example.org"
    run = trained(frame, tmp_path, depth=2, evaluations=1)
    is_known = frame.site[ORDER[:TEST_ROWS]].isin(frame.site[ORDER[TEST_ROWS:]])
    tested = frame.loc[ORDER[:TEST_ROWS]][is_known]
    assert np.mean(run.predict(tested) == tested.y) > 0.9
    run.export(tmp_path / "plain.npz")
    text = np.load(tmp_path / "plain.npz")["predictor"].item()
    reserved = frame.site[ORDER[TEST_ROWS:][: run.config.reserved]].value_counts()
    assert text.count("@example.org") == np.sum(reserved >= 3) <= 2
    frame.loc[:9, "a"], frame.loc[:9, "site"] = 1e6, frame.site[:10].str.upper()
    by_numpy = runpy.run_path(str(EXAMPLES / "predictor.py"))["predict"]
    for found in (
        pnnjax.load_predictor(tmp_path / "plain.npz").predict(frame),
        by_numpy(tmp_path / "plain.npz", frame.to_numpy()),
    ):
        np.testing.assert_equal(found, run.predict(frame))


def test_a_class_that_only_a_test_row_has_is_a_mistake_everywhere(tmp_path, cli):
    frame = messy()
    frame.loc[ORDER[0], "y"] = "maybe"
    run = trained(frame, tmp_path, **QUICK, out=tmp_path / "run")
    wrong = np.sum((run.predict(frame) != frame.y)[ORDER[:TEST_ROWS]])
    assert run.classes == ("no", "yes") and run.summary["test_error"] == wrong / TEST_ROWS
    run.export(tmp_path / "rows.npz", rows=True)
    expected = max(beta.isf(0.05, wrong + 1, TEST_ROWS - wrong), run.summary["train_error"])
    for source in (run.folder, tmp_path / "rows.npz"):
        assert json.loads(cli("certify", source, "--json")[1])["held_out"] == pytest.approx(
            expected
        )
    assert run.confusion().sum() == sum(cell[2] for cell in run.summary["confusion"]) == 49
    assert sum(entry["predicted_rows"] for entry in run.summary["per_class"]) == TEST_ROWS
    found = run.robustness(1e-6, steps=1)
    assert found["clean"] == pytest.approx(1 - wrong / TEST_ROWS) and found["radii_l2"][0] == 0


def test_a_class_of_one_counted_row_is_picked_or_costs_the_bounds_from_norms(tmp_path):
    frame = messy()
    frame.loc[ORDER[-1], "y"] = "maybe"
    summary = trained(frame, tmp_path, **QUICK).summary
    assert not summary["bounds"] and list(summary["certificates"]) == ["held_out"]
    assert "'maybe'" in summary["no_certificate"]
    run = trained(frame, tmp_path, **PICKS | {"pick_rows": 1})
    assert len(run.picked) == 3 and run.summary["rows"] - 1 in run.picked
    assert run.summary["certificate"] and not run.summary["bounds"] and run.retrain()


@pytest.mark.parametrize("column", [0, 3])
def test_it_does_not_matter_where_a_wild_cell_fell(column):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(ROWS + 500, 3))
    rows = np.c_[x, x[:, 0] + x[:, 1] * x[:, 2] + 0.1 * rng.normal(size=len(x))]
    for place in (ORDER[TEST_ROWS], ORDER[-1]):
        table = rows[:ROWS].copy()
        table[place, column] = 999
        run = pnnjax.train(table[:, :3], table[:, 3], depth=2, width=16, evaluations=1)
        assert np.sqrt(np.mean((run.predict(x[ROWS:]) - rows[ROWS:, 3]) ** 2)) < 0.25


@pytest.mark.parametrize("reserved", [None, 5])
def test_a_target_that_is_mostly_zero_gives_the_same_fit_in_any_unit(reserved):
    x = np.random.default_rng(1).normal(size=(ROWS, 3))
    y = np.maximum(x[:, 0] - 1.3, 0)
    y[ORDER[TEST_ROWS:][:20]] = 0
    small, large = (pnnjax.train(x, y * u, **QUICK, reserved=reserved) for u in (1e-4, 1e4))
    np.testing.assert_allclose(small.predict(x) / 1e-4, large.predict(x) / 1e4, atol=1e-3)
    assert bool(small.summary["bounds"]) == (reserved is None) and small.summary["interval"]
    learned = pnnjax.train(x, y, width=32, evaluations=1, reserved=reserved).predict(x)
    assert np.std(learned - y) < 0.6 * y.std()


def test_a_warm_start_on_another_split_has_not_earned_its_parents_categories(tmp_path):
    frame = messy().assign(site=lambda f: f.site.str[:2])
    parent = trained(frame, tmp_path, **QUICK)
    assert pnnjax.train(init=parent).summary["certificate"] is not None
    other = pnnjax.train(init=parent, split_seed=1).summary
    assert other["certificate"] is None and "categories are those of init" in other["no_bounds"]
    fresh = trained(frame.assign(a=lambda f: f.a + 1e-3).dropna(), tmp_path, init=parent)
    assert fresh.summary["certificate"] is not None


def test_so_it_is_with_a_sparse_files_columns(tmp_path):
    rng = np.random.default_rng(0)
    lines = (f"{j % 2} 1:{rng.normal()} {5 + 20 * j}:1\n" for j in range(ROWS))
    (tmp_path / "rows.svm").write_text("".join(lines))
    parent = pnnjax.train(data=tmp_path / "rows.svm", **QUICK)
    same, other = (pnnjax.train(init=parent, split_seed=seed) for seed in (0, 1))
    assert other.encoding.sparse_columns == parent.encoding.sparse_columns
    assert same.summary["certificate"] and not other.summary["certificate"]


def test_a_task_that_the_counted_rows_chose_is_paid_for():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(ROWS, 3)), rng.integers(15, size=ROWS)
    inferred, told = (pnnjax.train(x, y, **QUICK, task=t) for t in (None, "classification"))
    assert (inferred.summary["candidates"], told.summary["candidates"]) == (2, 1)


READINGS = {
    "error": lambda evaluation: evaluation.error("test"),
    "outputs": lambda evaluation: evaluation.outputs("test")[1].mean(),
    "parts": lambda evaluation: max(y.mean() for _, y in evaluation.parts.values()),
    "problem": lambda evaluation: evaluation.problem.x_test.mean(),
    "record": lambda evaluation: evaluation.record["gap"],
    None: lambda evaluation: evaluation.error("train") / evaluation.problem.rows,
}


@pytest.mark.parametrize("reading", READINGS)
def test_stopping_on_a_metric_that_read_test_rows_costs_the_held_out_bound(reading):
    class Mine(pnnjax.Metric):
        def measure(self, evaluation):
            return {"figure": READINGS[reading](evaluation)}

    def stop(record, model):
        return record["epoch"] > 0 and record["metrics"]["mine"]["figure"] < 1e9

    for callback in (stop, lambda record, model: record["epoch"] > 0):
        summary = pnnjax.train(**SMALL, metrics={"mine": Mine()}, callbacks=[callback]).summary
        assert summary["ended_by"] == "callback"
        assert ("held_out" in summary["certificates"]) == (reading is None or callback is not stop)


class WithJnp(Cascade):
    def __call__(self, x):
        first, last = self.matrices
        return jnp.tanh(jnp.asarray(x) @ first.T) @ last.T


def test_the_last_pass_is_in_float64_for_a_model_that_calls_jnp():
    def bytes_of_a_float(model, x, y):
        return model(x).dtype.itemsize

    run = pnnjax.train(**SMALL, depth=2, model=WithJnp, metrics={"size": bytes_of_a_float})
    x, (first, last) = run.inputs("wine").astype(float), map(np.float64, run.model.matrices)
    direction, log_length = float64_outputs(run.model, x)
    expected = np.tanh(x @ first.T) @ last.T
    np.testing.assert_allclose(direction * np.exp(log_length)[:, None], expected, atol=1e-14)
    assert [record["metrics"]["size"]["train"] for record in run.history[-2:]] == [4, 8]
    assert jnp.ones(1).dtype == "float32"
