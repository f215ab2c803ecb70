import gc
import os
import tempfile

import pytest

# Workers and subprocesses compile the same small programs, so they share one cache.
if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
    _cache = tempfile.TemporaryDirectory(prefix="pnnjax-tests-")
    os.environ["JAX_COMPILATION_CACHE_DIR"] = _cache.name
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.2")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ["COLUMNS"] = "120"
# Python would otherwise spend much time searching JAX's objects for garbage.
gc.set_threshold(200_000)


def pytest_collection_finish():
    from pnnjax.training import compiled

    compiled.MOST_PROGRAMS = 30  # Tests come back to earlier shapes more often than sweeps do.
    gc.freeze()


@pytest.fixture(scope="module")
def hasty_compiler():
    """For a module that compiles many small programs, and tests neither rounding nor long runs."""
    import jax

    jax.clear_caches()
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)
    jax.clear_caches()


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
