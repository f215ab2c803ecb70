import gc
import os
import tempfile
from functools import lru_cache
from importlib.metadata import version

import pytest

# Workers and subprocesses compile the same small programs, so they share one cache.
if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
    _cache = tempfile.TemporaryDirectory(prefix="pnnjax-tests-")
    os.environ["JAX_COMPILATION_CACHE_DIR"] = _cache.name
# Even a single operation is quicker to load from it than to compile.
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
# The programs here are small, so compiling takes far longer than running. Have XLA hurry.
# Set XLA_FLAGS, even to nothing, to test under the usual compiler.
_HURRIED = (
    "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true "
    "--xla_cpu_parallel_codegen_split_count=1"
)
if version("jaxlib").startswith("0.10."):  # Later releases have dropped this flag.
    _HURRIED += " --xla_cpu_use_fusion_emitters=false"
os.environ.setdefault("XLA_FLAGS", _HURRIED)
# On a GPU, each worker and each of its subprocesses would take 75% of the memory in advance.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ["COLUMNS"] = "120"
# Python would otherwise spend much time searching JAX's objects for garbage.
gc.set_threshold(200_000)


def pytest_collection_finish():
    from support import leave_reports_blank

    from pnnjax.evaluation import compiled

    leave_reports_blank()
    # Tests come back to earlier shapes more often than sweeps do.
    compiled.jitted = lru_cache(200)(compiled.jitted.__wrapped__)
    gc.freeze()


@pytest.fixture
def reports():
    """Have the runs that this test trains draw their report.html, which is otherwise left blank."""
    from support import drawing_reports

    with drawing_reports():
        yield


@pytest.fixture(scope="session")
def small_run(tmp_path_factory):
    """A finished run of `SMALL`, in a folder named "run". To change the folder, copy it first."""
    from support import SMALL

    import pnnjax

    return pnnjax.train(**SMALL, out=tmp_path_factory.mktemp("small") / "run")


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Run a command in this process and in an empty folder: (status, stdout, stderr)."""
    from pnnjax.cli import main

    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        status = main([str(argument) for argument in arguments])
        return status, *capsys.readouterr()

    return run


@pytest.fixture
def refused(cli):
    """Run a command that must fail with one line, and return that line."""

    def run(*arguments):
        status, _, error = cli(*arguments)
        assert status != 0
        assert error.count("\n") == 1, error
        return error

    return run
