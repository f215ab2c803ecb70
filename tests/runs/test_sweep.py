import csv
import gc
from collections import Counter
from functools import lru_cache
from pathlib import Path

import jax
import numpy as np
import pytest
from support import SMALL, flags

import pnnjax
from pnnjax import PnnjaxError
from pnnjax.evaluation import compiled
from pnnjax.experiment import grid
from pnnjax.experiment.request import Request
from pnnjax.experiment.sweep import _choose_group_size

OWN = """
import jax.numpy as jnp

class Positive:
    def __init__(self, radius): pass
    def project(self, w): return jnp.maximum(w, 0)
    def contains(self, w): return bool((w >= 0).all())

class Broken(Positive):
    def project(self, w): return w * jnp.nan
"""


def test_vmapped_members_match_runs_alone_and_pay_for_the_choice(tmp_path):
    base = SMALL | {"objective": "certificate", "depth": 2, "epochs": 20}
    grid = {"seed": [0, 1], "learning_rate": [0.05, 0.1]}
    result = pnnjax.sweep(base | {"grid": grid}, tmp_path, together=4)
    member, alone = (
        pnnjax.load(tmp_path / "run-002"),
        pnnjax.train(**base, seed=1, learning_rate=0.05),
    )
    assert member.config == alone.config
    for found, expected in zip(member.model.matrices, alone.model.matrices, strict=True):
        np.testing.assert_allclose(found, expected, atol=2e-4)
    table = list(csv.DictReader((tmp_path / "results.csv").read_text().splitlines()))
    assert [(row["seed"], row["status"]) for row in table] == [(s, "done") for s in "0011"]
    paid = float(alone.certify(0.05 / 4).certificate)
    assert float(table[2]["certificate"]) == pytest.approx(paid, abs=1e-4)
    assert paid > alone.summary["certificate"] + 1e-3
    least = min(result.rows, key=lambda row: row["certificate"])
    assert result.best["run"] == least["run"]
    assert result.best["certificate"] == pytest.approx(least["certificate"], abs=1e-9)


def test_job_arrays_resume_and_outlive_a_failure(cli, refused, tmp_path):
    Path("own.py").write_text(OWN)
    Path("grid.toml").write_text(
        "\n".join(f"{key} = {value!r}" for key, value in SMALL.items())
        + '\n[grid]\nconstraint = ["ball", "own.py:Broken", ["ball", "own.py:Positive", "ball"]]'
    )
    assert "1 done, 2 pending" in cli("sweep", "grid.toml", "--index", 0, "--count", 3)[1]
    first = tmp_path / "sweeps/grid/run-000/summary.json"
    written = first.stat().st_mtime_ns
    status, output, error = cli("sweep", "grid.toml")
    assert (status, first.stat().st_mtime_ns) == (2, written)
    assert "2 done, 1 failed" in output
    assert "run-001: W1 stopped being finite" in error
    assert pnnjax.load("sweeps/grid/run-002").model.matrices[1].min() == 0

    assert "own.py:Positive" in cli("report", "sweeps/grid")[1]
    assert "δ/" not in Path("comparison.html").read_text()  # Its runs have paid already.
    cli("train", *flags(SMALL), "--out", "other")
    assert "δ/3" in cli("report", "sweeps/grid", "other")[1]
    assert "names no kind of report" in refused("report", "sweeps/grid", "--out", "own.py")
    Path("grid.toml").write_text(Path("grid.toml").read_text().replace("width = 8", "width = 9"))
    assert "width was 8 and is now 9" in refused("sweep", "grid.toml")


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ({"sead": [0]}, "did you mean 'seed'"),
        ({"seed": 3}, "no list"),
        ({}, "no grid"),
        ({"model": ["cascade", "ccp"], "degree": [3]}, "at model = 'ccp', degree = 3"),
        ({"subset": [50, 5000]}, "at subset = 5000"),
        ({"features": ["none", "gradients"]}, "needs images"),
    ],
)
def test_a_bad_grid_is_reported_before_anything_starts(tmp_path, grid, message):
    with pytest.raises(PnnjaxError, match=message):
        pnnjax.sweep(SMALL | {"grid": grid}, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_sweep_does_not_resume_on_other_rows(tmp_path):
    rng, file = np.random.default_rng(0), tmp_path / "rows.npz"
    settings = SMALL | {"data": file, "grid": {"seed": [0, 1]}}
    np.savez(file, x=rng.normal(size=(178, 13)), y=np.arange(178) % 3)
    pnnjax.sweep(settings, tmp_path / "out", index=0, count=2)
    np.savez(file, x=rng.normal(size=(178, 13)), y=np.arange(178) % 3)
    with pytest.raises(PnnjaxError, match="rows_sha256 was"):
        pnnjax.sweep(settings, tmp_path / "out")


def test_a_raising_callback_fails_its_own_run_alone(tmp_path, cli):
    grid = {"callbacks": [[], [lambda record, _: 1 / (record["epoch"] - 2)]]}
    rows = pnnjax.sweep(SMALL | {"grid": grid}, tmp_path / "out", together=2).rows
    assert [row["status"] for row in rows] == ["done", "failed"]
    assert "run-001 failed: ZeroDivisionError" in cli("report", tmp_path / "out")[1]


@pytest.mark.slow
def test_old_programs_are_dropped(tmp_path, monkeypatch):
    monkeypatch.setattr(compiled, "jitted", lru_cache(5)(compiled.jitted.__wrapped__))
    client, live = jax.devices()[0].client, []

    def count(record, model):
        gc.collect()
        live.append(len(client.live_executables()))

    widths = {"width": [3, 5, 6, 7]}
    settings = {"data": "wine", "depth": 2, "epochs": 1, "callbacks": [count], "grid": widths}
    assert all(row["status"] == "done" for row in pnnjax.sweep(settings, tmp_path).rows)
    assert live[-1] <= live[3]  # At the ends of the fourth run and the second.


def test_checking_a_grid_reads_splits_and_fits_only_what_differs(monkeypatch):
    calls = Counter()

    def counted(function):
        return lambda *arguments: calls.update([function.__name__]) or function(*arguments)

    for owner, name in [(Request, "dataset"), (grid, "divide"), (grid, "fit_input_map")]:
        monkeypatch.setattr(owner, name, counted(getattr(owner, name)))
    points = grid.grid_points({}, {"width": [4, 5, 6], "seed": [0, 1]}, None, grid.SplitCache())
    assert calls == {"dataset": 1, "divide": 2, "fit_input_map": 1}
    assert [tuple(point.varied.values()) for point in points][:3] == [(4, 0), (4, 1), (5, 0)]
    assert all(point.fingerprint == point.request.split().fingerprint() for point in points)


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="the rule is a CPU's")
@pytest.mark.parametrize(
    ("settings", "products", "together"),
    [
        ({}, 32 * (65 * 128 + 128 * 128 + 128 * 10), 16),
        ({"width": 256}, 32 * (65 * 256 + 256 * 256 + 256 * 10), 1),
        ({"batch_size": 128}, 128 * (65 * 128 + 128 * 128 + 128 * 10), 1),
    ],
)
def test_only_small_steps_train_together_on_a_cpu(settings, products, together):
    (point,) = grid.grid_points(settings, {"seed": [0]}, None, grid.SplitCache())
    assert point.cost.step_products == products
    assert _choose_group_size([point] * 32, None, devices=1) == together
