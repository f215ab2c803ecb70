"""Sweeps of many small runs: one program for all, little work for each, and tuning."""

import json
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
import tomli_w

import pnnjax
from pnnjax import PnnjaxError
from pnnjax.data.input_map import InputMap
from pnnjax.experiment.request import Request
from pnnjax.report.outcomes import Outcome, choose_candidate
from pnnjax.store import checkpoints
from pnnjax.store.spec import RunSpec

pytestmark = pytest.mark.filterwarnings("ignore::pnnjax.errors.PnnjaxWarning")

BASE = {"data": "wine", "depth": 2, "width": 6, "epochs": 4, "evaluations": 2, "smoothing": 0}
BASE |= {"margin": "none"}


class Box:
    def __init__(self, radius):
        self.radius = radius / 10

    def project(self, w):
        return w.clip(-self.radius, self.radius)

    def contains(self, w):
        return bool(abs(w).max() <= 1.001 * self.radius)


def compilations(caplog, settings, out, **options):
    caplog.clear()
    with jax.log_compiles():
        sweep = pnnjax.sweep(settings, out, **options)
    assert {row["status"] for row in sweep.rows} == {"done"}
    compiled = [line for line in caplog.messages if line.startswith("Compiling")]
    return sweep, [sum(name in line for line in compiled) for name in ("steps", "forward")]


def assert_as_if_alone(sweep, base, names):
    for row in sweep.rows:
        member = pnnjax.load(sweep.folder / row["run"])
        alone = pnnjax.train(**base | {name: row[name] for name in names})
        for found, expected in zip(member.model.matrices, alone.model.matrices, strict=True):
            np.testing.assert_allclose(found, expected, atol=1e-4 * abs(expected).max())
        for found, expected in zip(member.history, alone.history, strict=True):
            for key in ("epoch", "step", "loss", "train_error", "test_error", "gap"):
                assert found[key] == pytest.approx(expected[key], abs=1e-4), key
            assert all(layer["feasible"] for layer in found["layers"])


def test_runs_that_differ_in_numbers_share_one_program_and_match_runs_alone(caplog, tmp_path):
    base = BASE | {"width": 5, "objective": "paper", "learning_rate": 0.02}
    grid = {"subset": [40, 100], "epochs": [1, 5], "radius_scale": [1.0, 3.0]}
    grid |= {"margin": [0.01, 0.03], "label_noise": [0.2], "seed": [1]}
    # Groups of three leave two places of the last one empty.
    sweep, counts = compilations(caplog, base | {"grid": grid}, tmp_path, together=3)
    assert counts == [1, 1]
    assert_as_if_alone(sweep, base, grid)


@pytest.mark.parametrize(
    "constraint",
    ["row-l1", "sparse(3)", "low-rank(2)", "orthogonal", "spectral & row-l1", "mixed(1.5,3)"],
)
@pytest.mark.slow
def test_each_run_of_a_group_stays_within_its_own_radius(tmp_path, constraint):
    base = BASE | {"constraint": constraint, "objective": "fixed-scale"}
    sweep = pnnjax.sweep(base | {"grid": {"radius_scale": [0.3, 7.0]}}, tmp_path)
    for row in sweep.rows:
        layers = pnnjax.load(tmp_path / row["run"]).summary["layers"]
        assert [layer["radius"] for layer in layers] == [r * row["radius_scale"] for r in (0.5, 2)]
        assert all(layer["feasible"] for layer in layers)
        assert layers[0]["norm"] > 0.3 * layers[0]["radius"]


def test_a_users_constraint_compiles_once_for_each_radius(caplog, tmp_path):
    grid = {"radius_scale": [0.1, 0.2], "subset": [40, 100], "seed": [0, 1]}
    settings = BASE | {"constraint": Box, "grid": grid}
    sweep, (steps, _) = compilations(caplog, settings, tmp_path, together=2)
    assert steps == 2
    for row in sweep.rows:
        first = pnnjax.load(tmp_path / row["run"]).model.matrices[0]
        assert abs(first).max() == pytest.approx(0.05 * row["radius_scale"], rel=1e-3)


def test_an_objective_that_keeps_facts_of_its_rows_gets_its_own(tmp_path):
    file = tmp_path / "mine.py"
    file.write_text(
        "import pnnjax\n"
        "class Counting(pnnjax.Objective):\n"
        "    def row_data(self, problem, degree):\n"
        "        self.rows = problem.rows\n"
        "    def row_losses(self, model, x, y):\n"
        "        return 0 * model(x)[:, 0] + self.rows\n"
    )
    settings = BASE | {"objective": f"{file}:Counting", "grid": {"subset": [40, 100]}}
    losses = [row["loss"] for row in pnnjax.sweep(settings, tmp_path / "out").rows]
    assert losses[1] / losses[0] == pytest.approx(2.5, rel=0.05)


def test_the_data_is_read_once_and_each_split_is_mapped_once(monkeypatch, tmp_path):
    calls = Counter()

    def counted(name, function):
        return lambda *arguments: calls.update([name]) or function(*arguments)

    for owner, name in [(Request, "dataset"), (InputMap, "_fit_to"), (RunSpec, "map_split")]:
        monkeypatch.setattr(owner, name, counted(name, getattr(owner, name)))
    grid = {"learning_rate": [0.02, 0.05], "subset": [40, 100], "label_noise": [0.0, 0.1]}
    pnnjax.sweep(BASE | {"grid": grid}, tmp_path)
    # Rechecking the least certificate maps that run's rows once more.
    assert calls == {"dataset": 1, "_fit_to": 4, "map_split": 4 + 1}


def test_a_run_of_a_sweep_is_an_ordinary_run(cli):
    sweep = pnnjax.sweep(BASE | {"grid": {"seed": [0, 1]}}, "out")
    folder = Path("out/run-001")
    run = pnnjax.load(folder)
    assert not {"report.html", "checkpoints"} & {path.name for path in folder.iterdir()}
    assert float(run.certify().certificate) == pytest.approx(sweep.rows[1]["certificate"])
    assert cli("report", folder)[0] == 0 and "<svg" in (folder / "report.html").read_text()
    (folder / "summary.json").unlink()
    again = pnnjax.train(out=folder, resume=True)
    assert again.summary["certificate"] == pytest.approx(run.summary["certificate"], abs=1e-4)
    assert [record["epoch"] for record in again.history] == [0, 2, 4]


@pytest.mark.parametrize(
    ("settings", "options", "is_tracked"),
    [
        ({}, {}, False),
        ({}, {"track_certificates": True}, True),
        ({"objective": "bound"}, {}, True),
        ({"callbacks": [lambda record, model: None]}, {}, True),
    ],
)
def test_certificates_are_tracked_where_they_are_wanted(tmp_path, settings, options, is_tracked):
    sweep = pnnjax.sweep(BASE | settings | {"grid": {"seed": [0, 1]}}, tmp_path, **options)
    frame = sweep.frame(history=True)
    assert frame.certificate.notna().tolist() == [is_tracked, is_tracked, True] * 2
    assert frame.tensor_error_bound.notna().all()


def test_a_slow_run_of_a_sweep_resumes_from_its_checkpoint(monkeypatch, tmp_path):
    epochs = []

    def interrupt(record, model):
        epochs.append(record["epoch"])
        if epochs == [0, 0, 2, 3, 4]:
            raise KeyboardInterrupt

    monkeypatch.setattr(checkpoints, "_SECONDS_BETWEEN_CHECKPOINTS_IN_A_SWEEP", -1)
    settings = BASE | {"callbacks": [interrupt], "evaluations": 3, "grid": {"epochs": [6, 9]}}
    with pytest.raises(KeyboardInterrupt):
        pnnjax.sweep(settings, tmp_path / "stopped")
    resumed = pnnjax.sweep(settings, tmp_path / "stopped")
    assert epochs[5:] == [6, 6, 9]
    assert resumed.rows == pnnjax.sweep(settings, tmp_path / "whole").rows


@pytest.mark.slow
def test_a_killed_sweep_leaves_its_results_and_resumes_to_the_same(tmp_path):
    grid = {"subset": [40, 70, 100], "seed": list(range(14))}
    (file := tmp_path / "grid.toml").write_text(tomli_w.dumps(BASE | {"grid": grid}))
    results = tmp_path / "killed/results.csv"

    def sweep(out):
        command = [sys.executable, "-m", "pnnjax", "sweep", file, "--out", tmp_path / out]
        pipes = dict.fromkeys(("stdout", "stderr"), subprocess.PIPE)
        return subprocess.Popen([*command, "--together", "4"], text=True, **pipes)

    process = sweep("killed")
    while process.poll() is None and not (results.exists() and ",done," in results.read_text()):
        time.sleep(0.005)
    process.send_signal(signal.SIGKILL)
    process.communicate()
    statuses = Counter(pd.read_csv(results).status)
    assert statuses["done"] >= 4 and statuses["pending"] == 42 - statuses["done"] > 0
    # As if the kill had come while a group was being stored, so that the later groups shift.
    (tmp_path / "killed/run-001/summary.json").unlink()
    output, progress = sweep("killed").communicate()
    assert "42/42 runs" in progress and "test error" in output
    sweep("whole").communicate()
    assert results.read_text() == (tmp_path / "whole/results.csv").read_text()


def test_progress_reaches_a_pipe_as_it_happens(monkeypatch, capsys):
    from pnnjax.report import terminal

    clock = iter([0, 0.1, 5, 5.1, 5.2])
    monkeypatch.setattr(terminal, "time", type("Clock", (), {"monotonic": lambda: next(clock)}))
    with terminal.progress_bar("runs", 2, 10, shown=True) as tick:
        tick(1)
        tick(4)
        assert capsys.readouterr().err == "7/10 runs 0:00:05\n"
        tick(1)
        tick(2)
    assert capsys.readouterr().err == "10/10 runs 0:00:05\n"


# Tuning.

RATES = [1e-5, 0.01, 0.1]
TUNED = BASE | {"grid": {"subset": [40, 80], "seed": [0, 1]}, "tune": {"learning_rate": RATES}}


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    return pnnjax.sweep(TUNED, tmp_path_factory.mktemp("tuned"))


def test_tuning_reports_the_least_validation_error_and_pays_for_every_run(tuned):
    every, shown = pd.read_csv(tuned.folder / "results.csv"), tuned.frame()
    least = every.groupby(["subset", "seed"]).validation_error.min()
    assert len(every) == 12 and shown.validation_error.tolist() == pytest.approx(least.tolist())
    assert shown.run.tolist() == every.run[every.chosen].tolist()
    assert 1e-5 not in set(shown.learning_rate)
    assert (shown.range_ends == "learning_rate").tolist() == (shown.learning_rate == 0.1).tolist()
    run = pnnjax.load(tuned.folder / shown.run[0])
    mistakes = round(run.summary["test_error"] * run.summary["test_rows"])
    paid = pnnjax.bounds.held_out_bound(mistakes, run.summary["test_rows"], 0.05 / 12)
    assert run.summary["certificates"]["held_out"]["value"] == pytest.approx(float(paid))
    assert run.summary["candidates"] % 12 == 0


def test_tables_plots_and_reports_show_the_chosen_runs(tuned, cli):
    shown = tuned.frame()
    means = shown.groupby("subset").test_error.mean().tolist()
    assert (shown.range_ends != "").any()
    table = tuned.table("test_error")
    assert table.test_error_mean.tolist() == pytest.approx(means)
    assert "end of the range of learning_rate" in " ".join(table.notes)
    figure = tuned.plot(y="test_error")
    assert figure.axes[0].lines[0].get_ydata().tolist() == pytest.approx(means)
    assert "end of its range" in figure.get_suptitle()
    assert cli("report", tuned.folder, "--out", "t.csv", "--columns", "test_error")[0] == 0
    assert pd.read_csv("t.csv").test_error_mean.tolist() == pytest.approx(means)
    output = cli("report", tuned.folder)[1]
    assert [run for run in (row["run"] for row in tuned.rows) if run in output] == list(shown.run)
    assert "end of its range" in output
    assert "learning_rate =" not in Path("comparison.html").read_text()


def test_the_command_prints_the_chosen_runs_errors_by_setting(tuned, cli):
    Path("tuned.toml").write_text(tomli_w.dumps(TUNED))
    status, output, _ = cli("sweep", "tuned.toml", "--out", tuned.folder)
    errors = 100 * tuned.frame().groupby("subset").test_error.mean()
    assert status == 0 and all(f"{error:.2f} ±" in output for error in errors)
    assert "least validation error" in output


def test_the_choice_among_candidates():
    def choose(*errors, values=(0, 0.1, 1.0)):
        candidates = [
            Outcome({}, e) if isinstance(e, str) else Outcome({}, "done", {"validation_error": e})
            for e in errors
        ]
        marked = choose_candidate(candidates, {"decay": values})
        ((j, chosen),) = [(j, each) for j, each in enumerate(marked) if each.is_reported]
        return j, chosen.range_ends

    assert choose(0.3, 0.2, 0.1) == (2, ("decay",))
    assert choose(0.1, 0.2, 0.3) == (0, ())  # No value lies below 0.
    assert choose(0.1, 0.1, 0.1, values=(1, 2, 3)) == (1, ())
    assert choose(0.3, 0.2, 0.1, values=("a", "b", "c")) == (2, ())
    assert choose(0.3, 0.2, "diverged") == (1, ())
    assert choose(0.1, 0.2, "unfinished") == (2, ())
    assert choose("failed", "failed", "failed") == (0, ())


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"tune": {"seed": [0, 1]}, "grid": {}}, "must share their rows"),
        ({"tune": {"label_noise": [0, 0.1]}}, "must share their rows"),
        ({"tune": {"subset": [40, 80]}}, "in both"),
        ({"tune": {"learning_rate": 0.1}}, "no list"),
        ({"tune": {"learning_rate": [0.1, 0.1]}}, "twice"),
        ({"tune": {"learning_rat": [0.1]}}, "did you mean"),
        ({"tune": ["learning_rate"]}, "tables of lists"),
        ({"validation_fraction": 0}, "validation rows"),
    ],
)
def test_a_bad_tuning_is_refused_before_anything_starts(tmp_path, changes, message):
    with pytest.raises(PnnjaxError, match=message):
        pnnjax.sweep(TUNED | changes, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_tuning_needs_no_grid_and_is_part_of_a_sweeps_identity(tmp_path):
    rates, base = {"learning_rate": RATES}, BASE | {"validation_fraction": 0.3}
    assert len(pnnjax.sweep(base | {"tune": rates}, tmp_path).frame()) == 1
    assert json.loads((tmp_path / "grid.json").read_text())["tune"] == rates
    with pytest.raises(PnnjaxError, match="it tuned learning_rate"):
        pnnjax.sweep(base | {"grid": rates}, tmp_path)
