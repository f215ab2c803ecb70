"""Simulated devices, and real processes over loopback."""

import os
import socket

import numpy as np
import pytest
from support import SMALL, finish, flags, spawn, wait_for_checkpoint

import pnnjax

# 30 rows to a batch do not divide among four devices. SGD does not magnify rounding as Adam can.
SETTINGS = SMALL | {"batch-size": 30, "optimizer": "sgd"}
# Only a CPU can be split into devices, or shared by two processes.
CPU = {"JAX_PLATFORMS": "cpu"}
FOUR = CPU | {"XLA_FLAGS": os.environ["XLA_FLAGS"] + " --xla_force_host_platform_device_count=4"}


def alone(**changes):
    return pnnjax.train(**{k.replace("-", "_"): v for k, v in (SETTINGS | changes).items()})


def assert_same_weights(folder, expected):
    for found, wanted in zip(
        pnnjax.load(folder).model.matrices, expected.model.matrices, strict=True
    ):
        np.testing.assert_allclose(found, wanted, atol=2e-5)


def two_processes(*arguments):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    joining = ("--coordinator", address, "--processes", 2)
    return [spawn("train", *arguments, *joining, "--process-id", j, **CPU) for j in range(2)]


@pytest.mark.slow
def test_four_devices_match_one_and_resume_on_one(tmp_path):
    finish(spawn("train", *flags(SETTINGS), "--out", tmp_path, "--devices", 4, **FOUR))
    assert_same_weights(tmp_path, alone())
    (tmp_path / "summary.json").unlink()
    (tmp_path / "checkpoints/6").rename(tmp_path / "dropped")
    assert pnnjax.load(tmp_path).summary["epoch"] < 6
    pnnjax.train(out=tmp_path, resume=True)
    assert_same_weights(tmp_path, alone())


@pytest.mark.slow
def test_ensemble_members_are_spread_over_four_devices(tmp_path):
    settings = "\n".join(f"{k.replace('-', '_')} = {v!r}" for k, v in SETTINGS.items())
    (tmp_path / "grid.toml").write_text(f"{settings}\n[grid]\nseed = [0, 1, 2, 3]")
    finish(spawn("sweep", tmp_path / "grid.toml", "--out", tmp_path / "out", **FOUR))
    assert_same_weights(tmp_path / "out/run-003", alone(seed=3))


@pytest.mark.slow
def test_two_processes_match_one_with_one_writer(tmp_path):
    first, second = two_processes(*flags(SETTINGS), "--out", tmp_path)
    try:
        assert "What is guaranteed?" in finish(first)[0]
        assert "What is guaranteed?" not in finish(second)[0]
    finally:
        second.kill()
    assert [record["epoch"] for record in pnnjax.load(tmp_path).history] == [0, 2, 4, 6]
    assert_same_weights(tmp_path, alone())


@pytest.mark.slow
def test_a_process_stops_on_sigterm_and_ends_the_other_with_a_message(tmp_path):
    endless = SETTINGS | {"epochs": 10**6, "peer_timeout": 5}
    first, second = two_processes(*flags(endless), "--out", tmp_path)
    try:
        wait_for_checkpoint(tmp_path, first, epoch=0)
        second.terminate()
        assert "stopped by SIGTERM" in finish(second, 143)[1]
        error = first.communicate(timeout=200)[1]
    finally:
        first.kill()
        second.kill()
    assert first.returncode != 0
    assert "another process" in error or "other task" in error.lower(), error


def test_more_devices_than_exist_are_refused():
    with pytest.raises(pnnjax.PnnjaxError, match="devices = 999"):
        pnnjax.train(devices=999)
