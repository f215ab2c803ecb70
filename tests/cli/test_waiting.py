"""What a command loads, and what it keeps for the next one."""

import os
import subprocess
import sys

import numpy as np
import pytest
from sklearn.datasets import load_digits

import pnnjax
from pnnjax.cli import process
from pnnjax.data import datasets

WITHOUT_JAX = """
import shlex, sys
from pnnjax.cli import main
for line in sys.argv[1:]:
    assert main(shlex.split(line)) == 0, line
    assert not {"jax", "flax", "optax", "sklearn"} & set(sys.modules), line
"""
SMALL = {"depth": 2, "width": 4, "epochs": 1, "subset": 100}


@pytest.mark.parametrize("model", [{"model": "ncp"}, {"model": "conv", "channels": 2}], ids=str)
def test_using_a_run_needs_no_jax(tmp_path, model):
    run = pnnjax.train(out=tmp_path / "run", **SMALL, **model)
    commands = [
        *(f"{name} --help" for name in ("train", "sweep", "predict", "certify", "report")),
        "export run all.npz --with-rows",
        "export run predictor.npz",
        "certify run",
        "certify all.npz",
        "predict run digits --out a.csv --proba",
        "predict predictor.npz digits --out b.csv --proba",
    ]
    subprocess.run([sys.executable, "-c", WITHOUT_JAX, *commands], cwd=tmp_path, check=True)
    for name in ("a.csv", "b.csv"):
        table = np.loadtxt(tmp_path / name, delimiter=",", skiprows=1)
        np.testing.assert_array_equal(table[:, 0], run.predict("digits"))
        np.testing.assert_allclose(table[:, 1:], run.predict_proba("digits"), atol=1e-12)


@pytest.mark.slow
def test_only_the_command_keeps_a_cache_and_a_damaged_one_is_mended(tmp_path):
    def train(out, **variables):
        environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path), "HOME": str(tmp_path)}
        for name in ("JAX_COMPILATION_CACHE_DIR", "PNNJAX_COMPILATION_CACHE"):
            environment.pop(name, None)
        flags = [f"--{key}={value}" for key, value in SMALL.items()]
        command = [sys.executable, "-m", "pnnjax", "train", *flags, "--out", tmp_path / out]
        done = subprocess.run(command, env=environment | variables, capture_output=True, text=True)
        assert done.returncode == 0 and "arning" not in done.stderr, done.stderr
        return pnnjax.load(tmp_path / out).summary

    expected = train("off", PNNJAX_COMPILATION_CACHE="off")
    assert not list(tmp_path.rglob("*-cache"))
    assert train("first") == expected
    largest = max(tmp_path.rglob("*-cache"), key=lambda path: path.stat().st_size)
    damaged = set(tmp_path.rglob("*-cache")) - {largest}
    for entry in damaged:
        entry.write_bytes(entry.read_bytes()[:100])
    assert train("second") == expected
    assert min(entry.stat().st_size for entry in damaged) > 100


def test_the_cache_drops_its_oldest_entries(tmp_path, monkeypatch):
    monkeypatch.setattr(process, "MAX_CACHE_BYTES", 250)
    for age, name in enumerate(["a/1-cache", "b/2-cache", "a/3-cache", "a/notes"]):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(bytes(100))
        os.utime(tmp_path / name, (0, 1000 - age))
    process.prune_cache(tmp_path)
    assert {path.name for path in tmp_path.glob("*/*")} == {"1-cache", "2-cache", "notes"}


def test_the_digits_are_scikit_learns():
    rows, expected = datasets.read_bundled("digits", "classification").train, load_digits()
    np.testing.assert_array_equal(rows.inputs, expected.images.astype(np.uint8), strict=True)
    np.testing.assert_array_equal(rows.labels, expected.target, strict=True)
