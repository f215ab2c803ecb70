"""Retraining tells other arithmetic from another run, and picking rounds alike on any cores."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from sklearn.datasets import load_wine
from support import PICKING, flags

import pnnjax
from pnnjax import PnnjaxWarning


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    settings = {key: value for key, value in PICKING.items() if key != "data"}
    out = tmp_path_factory.mktemp("original") / "run"
    return pnnjax.train(*load_wine(return_X_y=True), **settings, out=out).folder


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path / "run")


def move_to_another_processor(folder):
    setup = json.loads((folder / "setup.json").read_text())
    setup["hardware"]["processor"] = "an abacus"
    (folder / "setup.json").write_text(json.dumps(setup))


def nudge_the_rate(folder):
    """The least change, which no figure could tell from rounding."""
    rate = pnnjax.load(folder).config.learning_rate
    text = (folder / "config.toml").read_text()
    (folder / "config.toml").write_text(text.replace(f"= {rate}", f"= {rate * 1.0001}"))


def test_another_network_on_the_same_hardware_fails_and_shows_no_guarantee(folder, cli):
    nudge_the_rate(folder)
    status, output, error = cli("certify", folder, "--retrain")
    assert (status, output) == (2, "") and "NOT the same" in error
    status, output, _ = cli("certify", folder, "--retrain", "--json")
    assert status == 2 and json.loads(output)["retraining"]["outcome"] == "not the same"
    assert "certificate" not in json.loads(output)


def test_on_other_hardware_it_is_put_down_to_the_arithmetic(folder, cli):
    move_to_another_processor(folder)
    assert cli("certify", folder, "--retrain")[1].startswith("Retrained")
    nudge_the_rate(folder)
    status, output, _ = cli("certify", folder, "--retrain")
    assert status == 0 and output.startswith("Retraining neither confirms nor refutes")
    assert "an abacus" in output and "do not quote" not in output
    with pytest.warns(PnnjaxWarning, match="an abacus"):
        assert pnnjax.load(folder).retrain() is False


def test_a_run_remembers_that_it_was_resumed_on_other_hardware(folder):
    (folder / "summary.json").unlink()
    move_to_another_processor(folder)
    pnnjax.train(*load_wine(return_X_y=True), out=folder, resume=True)
    nudge_the_rate(folder)
    with pytest.warns(PnnjaxWarning, match="resumed on other hardware"):
        assert pnnjax.load(folder).retrain() is False


def test_other_rows_are_not_the_same_on_any_hardware(folder, refused):
    move_to_another_processor(folder)
    rows = dict(np.load(folder / "rows.npz"))
    np.savez(folder / "rows.npz", **rows | {"x": rows["x"] * np.float32(0.999)})
    assert "NOT the same" in refused("certify", folder, "--retrain")


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="it needs Linux's choice of cores")
@pytest.mark.slow
def test_a_convolutional_run_is_the_same_on_one_core_as_on_all(tmp_path):
    def command(cores, *words):
        program = (
            f"import os, sys; os.sched_setaffinity(0, {cores}); "
            "from pnnjax.cli import main; sys.exit(main())"
        )
        # The test's own process may have fixed the threads, which a child would inherit.
        environment = {key: v for key, v in os.environ.items() if key != "PJRT_NPROC"}
        words = [sys.executable, "-c", program, *map(str, words)]
        return subprocess.run(words, env=environment, capture_output=True, text=True, check=True)

    rng = np.random.default_rng(0)
    np.savez(tmp_path / "images.npz", x=rng.integers(256, size=(60, 28, 28)), y=np.arange(60) % 3)
    settings = PICKING | {"data": tmp_path / "images.npz", "model": "conv", "channels": 8}
    settings |= {"depth": 1, "epochs": 1, "batch_size": 64, "final_steps": 2, "round_steps": 2}
    cores = os.sched_getaffinity(0)
    for name, allowed in (("all", cores), ("one", {min(cores)})):
        command(allowed, "train", *flags(settings), "--no-augment", "--out", tmp_path / name)
    many, one = (pnnjax.load(tmp_path / name).summary for name in ("all", "one"))
    assert (many["seal"], many["hardware"]) == (one["seal"], one["hardware"])
    found = command({min(cores)}, "certify", tmp_path / "all", "--retrain")
    assert "the same, bit for bit" in found.stdout
