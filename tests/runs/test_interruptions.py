"""Nothing is overwritten, and an interrupted run loses only its last stretch."""

import errno
import os
import signal
from types import SimpleNamespace

import jax.numpy as jnp
import numpy as np
import optax
import pytest
from support import SMALL, finish, flags, spawn, wait_for_checkpoint

import pnnjax
from pnnjax import PnnjaxError
from pnnjax.store.formats import locked

LONG = SMALL | {"epochs": 2000, "evaluations": 30}


def contents(folder):
    return {p: p.read_bytes() for p in folder.rglob("*") if p.is_file() and p.name != ".lock"}


def assert_same_run(folder, other):
    np.testing.assert_equal(pnnjax.load(folder).model.matrices, pnnjax.load(other).model.matrices)
    for name in ("metrics.jsonl", "summary.json"):
        assert (folder / name).read_bytes() == (other / name).read_bytes()


@pytest.mark.slow
def test_a_killed_run_resumes_bit_for_bit(tmp_path):
    pnnjax.train(out=tmp_path / "whole", **LONG)
    folder, reached = tmp_path / "killed", 0
    for number, status in ((signal.SIGTERM, 143), (signal.SIGINT, 130), (signal.SIGKILL, -9)):
        process = spawn("train", *flags(LONG), "--out", folder, "--resume")
        wait_for_checkpoint(folder, process, reached + (number != signal.SIGTERM))
        process.send_signal(number)
        error = finish(process, status)[1]
        assert "Traceback" not in error
        assert number == signal.SIGKILL or "--resume" in error
        reached = pnnjax.load(folder).summary["epoch"]
    assert 0 < reached < LONG["epochs"]
    with (folder / "metrics.jsonl").open("a") as metrics:
        metrics.write('{"epoch": 29')
    (folder / f"checkpoints/{reached + 100}.orbax-checkpoint-tmp").mkdir(exist_ok=True)
    pnnjax.train(out=folder, resume=True)
    assert_same_run(folder, tmp_path / "whole")


@pytest.mark.parametrize("writes", [0, 1, 2, 5, 7, 9])
def test_a_full_disk_is_explained_and_the_run_resumes(
    cli, monkeypatch, tmp_path, small_run, writes
):
    allowed = iter(range(writes))

    def fsync(descriptor):
        if next(allowed, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        status, _, error = cli("train", *flags(SMALL), "--out", "full")
    assert status == 1
    assert "No space left on device; free some space, then continue with --resume" in error
    assert cli("train", *flags(SMALL), "--out", "full", "--resume")[0] == 0
    assert_same_run(tmp_path / "full", small_run.folder)


def test_no_checkpoint_is_begun_without_room_for_it(tmp_path, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=4096))
    with pytest.raises(OSError, match="No space left"):
        pnnjax.train(out=tmp_path, **SMALL)
    assert not list(tmp_path.glob("checkpoints/*"))


def test_a_loss_that_stops_being_finite_keeps_the_last_good_checkpoint(tmp_path, monkeypatch):
    monkeypatch.setattr("pnnjax.store.checkpoints._SECONDS_BETWEEN_CHECKPOINTS", 0)
    exploding = optax.sgd(lambda step: jnp.where(step < 12, 1e-4, jnp.inf))
    with pytest.raises(PnnjaxError, match=r"stopped being finite by epoch 3.*last good checkpoint"):
        pnnjax.train(out=tmp_path, optimizer=exploding, **SMALL)
    kept = pnnjax.load(tmp_path)
    assert kept.summary["epoch"] == 2
    assert all(np.isfinite(w).all() for w in kept.model.matrices)


def test_an_existing_run_is_left_alone(tmp_path):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(178, 13)), np.arange(178) % 3
    settings = {key: value for key, value in SMALL.items() if key != "data"} | {"out": tmp_path}
    pnnjax.train(x, y, **settings)
    before = contents(tmp_path)
    for rows, changes, message in (
        (x, {}, "already holds a run"),
        (x, {"resume": True, "width": 9}, "width was 8 and is now 9"),
        (x, {"resume": True, "epochs": 7}, "epochs was 6 and is now 7"),
        (x + 1e-9, {"resume": True}, "rows of data"),
        (x, {"out": tmp_path / "checkpoints", "resume": True}, "not an empty folder"),
    ):
        with pytest.raises(PnnjaxError, match=message):
            pnnjax.train(rows, y, **settings | changes)
    assert pnnjax.train(x, y, resume=True, **settings).summary["epoch"] == 6
    assert contents(tmp_path) == before


@pytest.mark.slow
def test_two_processes_cannot_write_one_folder(tmp_path):
    with locked(tmp_path):
        error = finish(spawn("train", *flags(SMALL), "--out", tmp_path), 2)[1]
    assert "another process is writing" in error
    assert contents(tmp_path) == {}


def test_a_resumption_that_stops_at_once_keeps_weights_and_figures_together(tmp_path, monkeypatch):
    whole = pnnjax.train(out=tmp_path, **SMALL)
    (tmp_path / "summary.json").unlink()
    monkeypatch.setattr("pnnjax.experiment.train.fit", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        pnnjax.train(out=tmp_path, resume=True)
    assert pnnjax.load(tmp_path).summary == whole.summary
