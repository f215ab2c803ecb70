"""What differs on macOS, on Windows and on a GPU, simulated on the machine at hand."""

import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from support import SMALL

import pnnjax
from pnnjax import PnnjaxError
from pnnjax.cli.process import use_compilation_cache
from pnnjax.store.formats import refuse_names_in_use

ROOT = Path(__file__).parent.parent


def test_a_folder_that_a_file_browser_has_shown_is_still_empty(tmp_path):
    for folder in ("run", "sweep", "sweep/run-000"):
        if folder == "sweep/run-000":
            pnnjax.sweep(SMALL | {"grid": {"seed": [0, 1]}}, tmp_path / "sweep", index=1, count=2)
        (tmp_path / folder).mkdir()
        for name in (".DS_Store", "._.DS_Store", "Thumbs.db", "desktop.ini"):
            (tmp_path / folder / name).write_text("view settings")
    assert pnnjax.sweep(SMALL | {"grid": {"seed": [0, 1]}}, tmp_path / "sweep").best
    pnnjax.train(out=tmp_path / "run", **SMALL)
    assert (tmp_path / "run/.DS_Store").read_text() == "view settings"


@pytest.mark.parametrize(
    ("marker", "name"), [("setup.json", "Weights.NPZ"), ("grid.json", "Results.csv")]
)
def test_our_file_names_are_guarded_in_any_case(tmp_path, marker, name):
    (tmp_path / marker).touch()
    with pytest.raises(PnnjaxError, match="one of the files"):
        refuse_names_in_use(tmp_path / name)


@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
def test_make_starts_the_tests_in_a_path_with_a_space(tmp_path):
    (programs := tmp_path / "my work/.venv/bin").mkdir(parents=True)
    checkout = programs.parent.parent
    shutil.copy(ROOT / "Makefile", checkout)
    for name in ("pyproject.toml", ".venv/.runnable", ".venv/.installed"):
        (checkout / name).touch()
    (programs / "pytest").write_text('#!/bin/sh\necho "$JAX_COMPILATION_CACHE_DIR"\n')
    (programs / "pytest").chmod(0o755)
    # The make that runs these tests would pass its own variables on.
    bare = {"PATH": os.environ["PATH"]}
    printed = subprocess.check_output(["make", "-s", "test"], cwd=checkout, env=bare, text=True)
    assert printed.strip() == str(checkout / ".venv/compiled")


@pytest.mark.parametrize(("target", "wanted"), [("run", {"."}), ("test", {".", "'.[test,lint]'"})])
def test_make_installs_what_each_target_needs(tmp_path, target, wanted):
    command, bare = ["make", "--dry-run", target, f"VENV={tmp_path}"], {"PATH": os.environ["PATH"]}
    words = subprocess.check_output(command, cwd=ROOT, env=bare, text=True).split()
    assert {words[j + 1] for j, word in enumerate(words) if word == "--editable"} == wanted


@pytest.mark.parametrize(("platform", "peak"), [("linux", 500_000), ("darwin", 512_000_000)])
def test_peak_memory_is_read_in_each_systems_unit(monkeypatch, platform, peak):
    monkeypatch.setattr("compileall.compile_dir", lambda *_, **__: True)
    python = runpy.run_path(str(ROOT / "experiments/processes.py"))["python"]
    monkeypatch.setattr(subprocess, "Popen", lambda *_, **__: SimpleNamespace(pid=0))
    monkeypatch.setattr(os, "wait4", lambda *_: (0, 0, SimpleNamespace(ru_maxrss=peak)))
    monkeypatch.setattr(sys, "platform", platform)
    assert python("-c", "").peak_megabytes == 512


def test_no_experiment_reads_files_that_only_linux_has():
    for script in ROOT.glob("experiments/*.py"):
        assert not re.search("/proc/|/sys/", script.read_text("utf-8")), script.name


def test_without_user_ids_nothing_is_cached_and_nothing_fails(tmp_path, monkeypatch):
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")
    monkeypatch.setenv("PNNJAX_COMPILATION_CACHE", str(tmp_path / "cache"))
    monkeypatch.delattr(os, "geteuid")
    with use_compilation_cache():
        assert not (tmp_path / "cache").exists()


def test_the_tests_take_no_gpu_memory_in_advance(monkeypatch):
    monkeypatch.delenv("XLA_PYTHON_CLIENT_PREALLOCATE")
    runpy.run_path(str(ROOT / "tests/conftest.py"))
    assert os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] == "false"


def test_the_manuals_two_processes_each_get_a_gpu_of_their_own():
    lines = (ROOT / "docs/reference-sweeps.md").read_text("utf-8").splitlines()
    examples = [line for line in lines if "--process-id" in line]
    assert [line.split()[0] for line in examples] == [f"JAX_LOCAL_DEVICE_IDS={j}" for j in (0, 1)]
