"""What pnnjax leaves as it was in its process, and what it asks of the system."""

import errno
import pickle
import shutil
import stat
import subprocess
import sys
from functools import lru_cache
from pathlib import Path

import jax
import numpy as np
import pytest
from flax import nnx

import pnnjax
from pnnjax import PnnjaxError, PnnjaxWarning
from pnnjax.cli import process
from pnnjax.evaluation import compiled
from pnnjax.models import Conv, ConvCCP
from pnnjax.models.conv_kernels import convolve_winograd
from pnnjax.models.registry import resolve_model
from pnnjax.utils import memory

# It needs a process of its own, as threadpoolctl lets only one living thread set the limit.
OVERLAP = """
import threading
import scipy.linalg
from threadpoolctl import threadpool_info, threadpool_limits
from pnnjax.utils import blocks

def in_a_thread(function):
    (thread := threading.Thread(target=function)).start()
    return thread

def counts():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

in_a_thread(lambda: threadpool_limits(2, "blas")).join()
entered, joined = threading.Event(), threading.Event()

def first():
    with blocks.serial_blas():
        entered.set()
        joined.wait()

thread = in_a_thread(first)
entered.wait()
with blocks.serial_blas():
    assert counts() == {1}
    joined.set()
    thread.join()
assert counts() == {2}
"""


def test_overlapping_threads_give_blas_its_threads_back():
    subprocess.run([sys.executable, "-c", OVERLAP], check=True)


def test_dropping_old_programs_spares_the_callers(monkeypatch):
    monkeypatch.setattr(compiled, "jitted", lru_cache(1)(compiled.jitted.__wrapped__))
    traces = []
    own = jax.jit(lambda x: traces.append(x) or x)
    for width in (2, 3):
        own(1.0)
        pnnjax.train(data="wine", depth=2, width=width, epochs=1)
    own(1.0)
    assert len(traces) == 1


@pytest.mark.parametrize(
    ("membership", "limits"),
    [
        ("0::/slurm/job/step", {"slurm/job/memory.max": 3000, "slurm/job/step/memory.max": "max"}),
        ("4:memory:/job/task\n3:cpu:/", {"memory/job/memory.limit_in_bytes": 3000}),
        ("0::/hidden/by/the/container", {"memory.max": 3000, "other/memory.max": 5}),
    ],
)
def test_a_limit_on_any_cgroup_above_the_process_counts(tmp_path, monkeypatch, membership, limits):
    for name, text in {"membership": membership, **limits}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(memory, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(memory, "_GROUPS", tmp_path)
    assert memory.memory_limit.__wrapped__() == 3000


@pytest.mark.parametrize("exposed", ["above", "above/cache", "above/cache/compiled"])
def test_a_cache_that_others_could_plant_code_in_is_not_used(tmp_path, monkeypatch, exposed):
    monkeypatch.setenv("PNNJAX_COMPILATION_CACHE", str(tmp_path / "above/cache"))
    (tmp_path / "above").mkdir(mode=0o755)
    assert process.make_cache_folder().is_relative_to(tmp_path / "above/cache/compiled")
    (tmp_path / exposed).chmod(0o770)
    with pytest.warns(PnnjaxWarning, match=f"access to {tmp_path / exposed}\\."):
        assert process.make_cache_folder() is None
    (tmp_path / exposed).chmod(0o700)
    (tmp_path / "above").chmod(0o777 | stat.S_ISVTX)
    assert process.make_cache_folder() is not None


def test_the_cache_keeps_nothing_that_it_does_not_prune(tmp_path, monkeypatch):
    settings = {}
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")
    monkeypatch.setenv("PNNJAX_COMPILATION_CACHE", str(tmp_path))
    monkeypatch.setattr(jax.config, "update", settings.__setitem__)
    with process.use_compilation_cache():
        assert settings["jax_persistent_cache_enable_xla_caches"] == "none"
    assert set(settings) <= set(jax.config.values)


def test_winograds_transforms_ask_for_full_precision():
    traced = jax.make_jaxpr(convolve_winograd)(np.ones((1, 4, 4, 8)), np.ones((2, 3, 3, 8)))
    products = [step for step in traced.eqns if step.primitive.name == "dot_general"]
    exact = [step.params["precision"] == (jax.lax.Precision.HIGHEST,) * 2 for step in products]
    assert exact == [True, True, False, True]  # The third is the product that any layer has.


def test_models_with_a_layout_or_keywords_can_be_pickled():
    x = np.random.default_rng(0).normal(size=(3, 16))
    for kind in (Conv.on((4, 4), 3, (2,)), ConvCCP.on((4, 4), 3, (1,))):
        model = kind.random([16, 2, 3], rngs=nnx.Rngs(0))
        copy = pickle.loads(pickle.dumps(model))
        assert type(copy) is kind.kind and copy.layout == kind.layout
        np.testing.assert_array_equal(copy(x), model(x))
    model = resolve_model("pnnjax.models:Cascade(activation='abs')")([np.eye(16), np.eye(16)])
    assert pickle.loads(pickle.dumps(model)).activation == "abs"


@pytest.mark.parametrize("error", [MemoryError(), OSError(errno.ENOMEM, "no memory")], ids=repr)
def test_a_lack_of_memory_is_no_damage(small_run, refused, monkeypatch, error):
    def fail(*_, **__):
        raise error

    monkeypatch.setattr(np.lib.format, "read_array", fail)
    assert "out of memory" in refused("certify", small_run.folder)


def test_every_path_may_start_in_the_home_folder(small_run, cli, monkeypatch, tmp_path):
    home = shutil.copytree(small_run.folder, tmp_path / "home/run").parent
    monkeypatch.setenv("HOME", str(home))
    run = pnnjax.load("~/run")
    run.export("~/rows.npz", rows=True)
    run.export("~/model.npz")
    pnnjax.write_report(run, "~/page.html")
    assert pnnjax.certify_export("~/rows.npz").bounds and pnnjax.load_predictor("~/model.npz")
    assert pnnjax.Config.from_toml("~/run/config.toml") == run.config
    for words in (["certify", "~/run"], ["predict", "~/model.npz", "wine", "--out=~/p.csv"]):
        assert cli(*words)[0] == 0
    assert (home / "page.html").exists() and (home / "p.csv").exists() and not Path("~").exists()


@pytest.mark.slow
def test_a_report_is_of_the_kind_that_its_name_says(small_run, tmp_path):
    for name, start in {"a.PNG": b"\x89PNG", "a.svg": b"<?xml", "a.pdf": b"%PDF"}.items():
        for _ in range(2):  # It replaces its own.
            pnnjax.write_report(small_run, tmp_path / name)
        assert (tmp_path / name).read_bytes().startswith(start)
    (tmp_path / "mine.png").write_bytes(b"\x89PNG of the user's")
    for name, message in {"a.docx": "no kind of report", "mine.png": "not a pnnjax"}.items():
        with pytest.raises(PnnjaxError, match=message):
            pnnjax.write_report(small_run, tmp_path / name)
    assert not (tmp_path / "a.docx").exists()


@pytest.mark.parametrize("line", ["from pnnjax import train", "from pnnjax import constraints"])
def test_a_library_that_fails_to_import_shows_why(tmp_path, line):
    (tmp_path / "jax.py").write_text("raise AttributeError('no such internal')")
    done = subprocess.run([sys.executable, "-c", line], cwd=tmp_path, capture_output=True)
    assert b"no such internal" in done.stderr.splitlines()[-1]
