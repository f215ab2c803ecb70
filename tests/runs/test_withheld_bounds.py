"""A bound whose conditions fail is shown nowhere."""

import csv
import json
import math
import pickle
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import beta
from support import flags, strict_json

import pnnjax
from pnnjax import PnnjaxWarning
from pnnjax.bounds import Result
from pnnjax.estimators import PolynomialClassifier, PolynomialRegressor
from pnnjax.models import Cascade

pytestmark = pytest.mark.filterwarnings("ignore::pnnjax.PnnjaxWarning")

RNG = np.random.default_rng(0)
QUICK = {"depth": 2, "width": 8, "epochs": 6, "evaluations": 2}
STORED = Path(__file__).parent / "stored"


def easy(rows):
    x = RNG.normal(size=(rows, 4))
    return x, (x[:, 0] > 0) * 1


X, Y = easy(500)
COPIES = RNG.integers(60, size=500)
FAULTS = {
    "training rows repeat": (X[COPIES], Y[COPIES]),
    "'d' rises steadily": (np.c_[X[:, :3], np.cumsum(RNG.random(500))], Y),
    "'d' equals the target": (np.c_[X[:, :3], 5 - 2 * Y], Y),
}


def write(path, x, y):
    pd.DataFrame(x, columns=list("abcd")).assign(label=y).to_csv(path, index=False)
    return str(path)


def bounds_in(stored):
    """Every result of the kind "bound" or "as printed" and every certificate, however deep."""
    if isinstance(stored, list):
        return [found for entry in stored for found in bounds_in(entry)]
    if not isinstance(stored, dict):
        return []
    own = [stored["name"]] if stored.get("kind") in ("bound", "as printed") else []
    names = ("certificate", "held_out", "tensor_margin", "error_bound", "gap_bound")
    own += [k for k, v in stored.items() if k.endswith(names) and isinstance(v, float)]
    return own + bounds_in(list(stored.values()))


class Half(pnnjax.Metric):
    def measure(self, evaluation):
        return {"half": Result("Halfway", math.log(0.5), "bound", "a test", delta=0.05)}


@pytest.mark.parametrize("finding", FAULTS)
@pytest.mark.usefixtures("reports")
def test_a_failed_check_leaves_no_bound_anywhere_and_the_users_word_restores_them(cli, finding):
    data = write("rows.csv", *FAULTS[finding])
    status, output, error = cli("train", "--data", data, *flags(QUICK), "--out", "run")
    assert (status, "warning" in error) == (0, False)
    pnnjax.load("run").export("run.npz", rows=True)
    texts = [output, Path("run/report.html").read_text().replace("&#x27;", "'")]
    texts += [cli("certify", source)[1] for source in ("run", "run.npz")]
    texts.append(cli("train", "--init", "run", "--epochs", 1, "--out", "child")[1])
    for text in texts:
        assert finding in text and "--assume-independent" in text
        assert not re.search(r"at most|PAC-Bayes|Held-out bound|Tensor bound", text)
    lines = Path("run/metrics.jsonl").read_text().splitlines()
    lines += [Path(folder, "summary.json").read_text() for folder in ("run", "child")]
    lines += [cli("certify", source, "--json")[1] for source in ("run", "run.npz")]
    assert not bounds_in(list(map(strict_json, lines)))
    table = strict_json(cli("bound", "--data", data, "--draws", 0, "--json")[1])
    assert not table["gap"] and finding in table["notes"][0]

    cli("train", "--data", data, *flags(QUICK), "--out", "vouched", "--assume-independent")
    vouched = pnnjax.load("vouched")
    vouched.export("vouched.npz", rows=True)
    assert {"certificate", "held_out"} <= set(vouched.summary["certificates"])
    assert "tensor" in vouched.summary["bounds"] and not vouched.summary["warnings"]
    assert "--assume-independent" in " ".join(vouched.summary["assumptions"])
    for words in (["vouched"], ["vouched.npz"], ["run", "--assume-independent"]):
        found = strict_json(cli("certify", *words, "--json")[1])
        assert finding in " ".join(found["assumptions"])
        assert found["certificate"] is not None and found["held_out"] is not None


def test_sweeps_estimators_and_own_loops_withhold_them_too(tmp_path):
    x, y = FAULTS["training rows repeat"]
    grid = QUICK | {"metrics": [Half()], "grid": {"seed": [0, 1]}}
    result = pnnjax.sweep(grid, tmp_path / "sweep", x=x, y=y)
    assert result.best is None and not bounds_in(result.rows)
    assert not bounds_in(pnnjax.load(tmp_path / "sweep/run-000").history)
    result.plot(path=tmp_path / "plot.png")
    (row, _) = csv.DictReader((tmp_path / "sweep/results.csv").read_text().splitlines())
    assert "repeat" in row["warnings"] and not row["certificate"]
    for kind in (PolynomialClassifier, PolynomialRegressor):
        with pytest.warns(PnnjaxWarning, match="repeat"):
            assert kind(bounds=True, depth=2, width=8, epochs=2).fit(x, y).bounds_ == {}
        assert (
            kind(bounds=True, depth=2, width=8, epochs=2, assume_independent=True).fit(x, y).bounds_
        )
    names = np.array(["no", "yes"])[Y]
    assert (
        not PolynomialClassifier(bounds=True, depth=2, epochs=2).fit(np.c_[X, 9 * Y], names).bounds_
    )
    model = Cascade([[[1.0, 0, 0, 0]]])
    assert not bounds_in(pnnjax.evaluate(model, x, y))
    assert not bounds_in(pnnjax.analysis.certify(model, x, y).to_dict())
    assert bounds_in(pnnjax.evaluate(model, x, y, assume_independent=True))


def test_a_failure_passes_to_later_runs_and_the_users_word_only_to_the_same_rows():
    x, y = FAULTS["training rows repeat"]
    failed, vouched = (pnnjax.train(x, y, **QUICK, assume_independent=a) for a in (False, True))
    child = pnnjax.train(X, Y, init=failed)
    for run in (child, pnnjax.train(X, Y, init=child), pnnjax.train(init=failed)):
        assert not bounds_in(run.summary) and "repeat" in run.summary["warnings"][0]
    assert bounds_in(pnnjax.train(init=failed, assume_independent=True).summary)
    for same in (pnnjax.train(init=vouched), pnnjax.train(x, y, init=vouched)):
        assert same.config.assume_independent and "held_out" in same.summary["certificates"]
    assert not bounds_in(pnnjax.train(init=vouched, assume_independent=False).summary)
    assert not bounds_in(pnnjax.train(x[::-1], y[::-1], init=vouched).summary)
    assert bounds_in(pnnjax.train(X, Y, init=vouched).summary)


def test_test_rows_that_any_ancestor_saw_count_as_mistakes(tmp_path, cli):
    x_test, y_test = easy(300)
    run, seen = None, 0
    # Each generation trains on one more test row, and on none of those of the others.
    for generation in range(3):
        x, y = easy(400)
        x[0], y[0] = x_test[generation], y_test[generation]
        settings = QUICK | {"x_test": x_test, "y_test": y_test, "out": tmp_path / str(generation)}
        run, seen = pnnjax.train(x, y, init=run and run.folder, **settings), seen + 1
        wrong = run.predict(x_test) != y_test
        count = seen + wrong[seen:].sum()
        expected = max(beta.isf(0.05, count + 1, 300 - count), run.summary["train_error"])
        run.export(tmp_path / "run.npz", overwrite=True, rows=True)
        stored = pnnjax.load(run.folder), pnnjax.certify_export(tmp_path / "run.npz")
        assert run.summary["certificates"]["held_out"]["value"] == pytest.approx(expected)
        assert float(stored[0].certify().held_out) == pytest.approx(expected)
        assert float(stored[1].held_out) == pytest.approx(expected)
        assert run.summary["test_error"] == wrong.mean()
    assert "counts 3 test rows as wrong" in cli("certify", run.folder)[1]
    own = pnnjax.train(init=run, metrics=[Half()]).summary
    assert "Half.half" not in own["certificates"] and "test rows" in own["no_own_bounds"]

    elsewhere = pnnjax.train(X, Y, init=run)
    back = pnnjax.train(X, Y, x_test=x_test, y_test=y_test, init=elsewhere)
    for unknown in (elsewhere, back, pnnjax.train(init=back, assume_independent=True)):
        assert "held_out" not in unknown.summary["certificates"]
        assert unknown.certify().held_out is None


def test_a_sweeps_runs_stay_charged(tmp_path):
    settings = QUICK | {"objective": "certificate", "candidates": 2}
    pnnjax.sweep(settings | {"grid": {"seed": [0, 1, 2]}}, tmp_path / "sweep", x=X, y=Y)
    moved = pnnjax.load(shutil.move(tmp_path / "sweep/run-000", tmp_path / "moved"))
    moved.export(tmp_path / "run.npz", rows=True)
    expected = pnnjax.train(X, Y, **settings).certify(0.05 / 3)
    for found in (moved.certify(), pnnjax.certify_export(tmp_path / "run.npz")):
        assert (found.candidates, found.delta) == (6, 0.05)
        for name in ("certificate", "held_out"):
            assert float(found.bounds[name]) == pytest.approx(float(expected.bounds[name]), 1e-3)
    child = pnnjax.train(init=moved)
    assert child.summary["candidates"] == pnnjax.train(X, Y, init=child).summary["candidates"] == 6
    assert pnnjax.train(init=moved, candidates=5).summary["candidates"] == 15
    again = pnnjax.sweep({"init": moved, "grid": {"seed": [0, 1]}}, tmp_path / "again")
    assert pnnjax.load(again.folder / "run-001").certify().candidates == 12


@pytest.mark.parametrize(
    ("name", "finding"),
    [
        ("v1/dated", "Column 4 rises"),
        ("v2/dated", "Column 4 rises"),
        ("v2/leak", "column 4 equals the target"),
        ("v2/copies", "training rows repeat"),
    ],
)
def test_an_earlier_format_is_checked_on_opening(name, finding, tmp_path):
    stored = json.loads((STORED / name / "summary.json").read_text())
    run = pnnjax.load(STORED / name)
    assert bounds_in(stored) and run.summary["test_error"] == stored["test_error"]
    pnnjax.write_report(run, tmp_path / "report.html")
    run.export(tmp_path / "run.npz", rows=True)
    later = pnnjax.train(init=run, epochs=1).summary
    exported = pnnjax.certify_export(tmp_path / "run.npz")
    assert not bounds_in([run.summary, run.history, run.certify().to_dict(), exported.to_dict()])
    assert not bounds_in(later) and finding in " ".join(later["warnings"])
    assert finding in (tmp_path / "report.html").read_text()
    assert run.certify(assume_independent=True).bounds


def test_an_earlier_format_loses_only_what_it_had_not_earned(tmp_path):
    assert not pnnjax.certify_export(STORED / "v2/leak.npz").bounds
    overlap = pnnjax.load(STORED / "v2/overlap")
    assert list(overlap.summary["certificates"]) == ["tensor_margin", "certificate"]
    assert overlap.certify().seen_test_rows == 1
    member = pnnjax.load(STORED / "v2/sweep/run-001")
    assert member.certify().candidates == pnnjax.train(init=member).summary["candidates"] == 2
    best = json.loads((STORED / "v2/sweep/sweep.json").read_text())["best"]
    found = pnnjax.load(STORED / "v2/sweep" / best["run"]).certify()
    assert float(found.certificate) == pytest.approx(best["certificate"])

    (shutil.copytree(STORED / "v2/overlap", tmp_path / "bare") / "rows.npz").unlink()
    bare = pnnjax.load(tmp_path / "bare")
    assert not bounds_in(bare.summary) and "rows.npz" in bare.summary["warnings"][0]
    np.testing.assert_equal(bare.predict(X[:, :3]), overlap.predict(X[:, :3]))


def test_a_run_of_an_earlier_format_is_checked_even_after_it_was_pickled():
    folder = STORED / "v2/copies"
    assert bounds_in(json.loads((folder / "summary.json").read_text()))
    assert not bounds_in(pickle.loads(pickle.dumps(pnnjax.load(folder))).summary)


def test_a_warm_start_reads_its_file_again_unless_it_is_gone(tmp_path):
    data = write(tmp_path / "rows.csv", X, Y)
    parent = pnnjax.train(data=data, out=tmp_path / "parent", **QUICK)
    assert "held_out" in pnnjax.train(init=parent.folder).summary["certificates"]
    write(data, X, 1 - Y)
    relabelled = pnnjax.train(init=parent.folder)
    assert relabelled.history[0]["train_error"] == pytest.approx(1 - parent.summary["train_error"])
    Path(data).unlink()
    kept = pnnjax.train(init=parent.folder)
    assert kept.history[0]["train_error"] == parent.summary["train_error"]
