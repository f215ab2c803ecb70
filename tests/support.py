"""References that share no code with the package, and helpers for running it."""

import json
import os
import subprocess
import sys
import time
from functools import wraps
from unittest import mock

import numpy as np

from pnnjax.models.operators import BaseSignal

# One small shape for most runs, so that they share compiled programs.
SMALL = {"data": "wine", "width": 8, "epochs": 6, "evaluations": 3, "margin": "none"}


def flags(settings):
    return [word for key, value in settings.items() for word in (f"--{key}", str(value))]


def leave_reports_blank():
    """Have training write a blank report.html, as drawing one takes longer than a small run.

    `pnnjax report`, `write_report` and other processes still draw theirs.
    """
    from pnnjax.experiment import launch
    from pnnjax.store.formats import REPORT_OPENING

    launch.render_run_page = wraps(launch.render_run_page)(lambda run: REPORT_OPENING)


def drawing_reports():
    """Return a context inside which training draws the real report.html."""
    from pnnjax.experiment import launch

    return mock.patch.object(launch, "render_run_page", launch.render_run_page.__wrapped__)


def _outer_rows(a, b):
    return np.einsum("hi,hj->hij", a, b).reshape(len(a), -1)


def _evaluate(name, matrices, degrees, x, times):
    *inner, last = matrices
    if name == "cascade":
        h = x
        for w, k in zip(inner, degrees, strict=True):
            h = base = w @ h
            for _ in range(k - 1):
                h = times(h, base)
        return last @ h
    h = inner[0] @ x
    if name == "ccp":
        for u in inner[1:]:
            h = times(u @ x, h)
    else:
        for a, s in zip(inner[1::2], inner[2::2], strict=True):
            h = times(a @ x, s @ h)
    return last @ h


def plain_output(name, matrices, degrees, x):
    """f on each row of x, in the arrays' own arithmetic."""
    return _evaluate(name, matrices, degrees, x.T, np.multiply).T


def explicit_tensor(name, matrices, degrees):
    """The (outputs, n^D) matrix T with f(x) = T x^{⊗D}."""
    identity = np.eye(matrices[0].shape[1], dtype=int).astype(matrices[0].dtype)
    return _evaluate(name, matrices, degrees, identity, _outer_rows)


def float64(matrices):
    return [np.asarray(w, np.float64) for w in matrices]


def mixed(w, p):
    """‖W‖_{q,p} for the conjugate q."""
    q = np.inf if p == 1 else 1 if p == np.inf else p / (p - 1)
    return np.linalg.norm(np.linalg.norm(np.asarray(w, np.float64), q, axis=1), p)


def spawn(*arguments, **environment):
    """Start `pnnjax` in a process of its own."""
    return subprocess.Popen(
        [sys.executable, "-m", "pnnjax", *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | environment,
    )


def finish(process, status=0):
    try:
        output, error = process.communicate(timeout=400)
    finally:
        process.kill()
    assert process.returncode == status, error
    return output, error


def wait_for_checkpoint(folder, process, epoch=1):
    deadline = time.monotonic() + 400
    while not any(
        p.name.isdecimal() and int(p.name) >= epoch for p in folder.glob("checkpoints/*")
    ):
        assert process.poll() is None, process.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.01)


def strict_json(text):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return json.loads(text, parse_constant=refuse)


class _TensorRows(BaseSignal):
    """A signal that holds each unit's coefficient tensor in full."""

    def __init__(self, rows):
        self.rows = rows

    def linear(self, w):
        return _TensorRows(w @ self.rows)

    def apply_operator(self, operator, w):
        if w is not None:
            return self.linear(unrolled_convolution(w, *operator))
        return self.linear(unrolled_pooling(*operator, len(self.rows) // np.prod(operator.grid)))

    def times(self, other):
        return _TensorRows(_outer_rows(self.rows, other.rows))

    def power(self, k, activation="power"):
        return self if k == 1 else self.times(self.power(k - 1))


def explicit_rows(inputs):
    return _TensorRows(np.eye(inputs))


def fashion_folder():
    """Where Fashion-MNIST is installed; the test is skipped if it is not."""
    import pytest

    from pnnjax.data import describe_datasets

    location = next(row[-1] for row in describe_datasets() if row[0] == "fashion-mnist")
    if not location.startswith("/"):
        pytest.skip("Fashion-MNIST is not installed")
    return location


def unrolled_convolution(w, grid, side):
    """The matrix of a zero-padded convolution, entry by entry."""
    filters = np.reshape(w, (len(w), side, side, -1))
    matrix = np.zeros((*grid, len(w), *grid, filters.shape[3]))
    for y, x, i, j in np.ndindex(*grid, side, side):
        source = y + i - side // 2, x + j - side // 2
        if 0 <= source[0] < grid[0] and 0 <= source[1] < grid[1]:
            matrix[y, x, :, source[0], source[1]] = filters[:, i, j]
    return matrix.reshape(grid[0] * grid[1] * len(w), -1)


def unrolled_pooling(grid, side, channels):
    down, across = (np.arange(n) // side == np.arange(n // side)[:, None] for n in grid)
    return np.kron(np.kron(down, across), np.eye(channels)) / side**2


def as_dense(model, matrices=None):
    """(name, matrices, degrees) of the dense network that computes the same function."""
    matrices = list(model.matrices if matrices is None else matrices)
    if not hasattr(model, "layout"):
        return model.name, matrices, model.degrees
    grid, kernel, pools = model.layout.grid, model.layout.kernel, model.layout.pools
    if model.name == "conv-ccp":
        *factors, last = matrices
        pooling = unrolled_pooling(grid, pools[0], len(factors[0]))
        return (
            "ccp",
            [*(unrolled_convolution(w, grid, kernel) for w in factors), last @ pooling],
            (),
        )
    dense, pooling = [], np.eye(matrices[0].shape[1] // kernel**2 * grid[0] * grid[1])
    for w, side in zip(matrices, pools, strict=False):
        dense.append(unrolled_convolution(w, grid, kernel) @ pooling)
        pooling, grid = unrolled_pooling(grid, side, len(w)), (grid[0] // side, grid[1] // side)
    first, *later = matrices[len(pools) :]
    return "cascade", [*dense, first @ pooling, *later], model.degrees


# A short run that picks its rows, of the same shape as SMALL.
PICKING = {
    **{"data": "wine", "width": 8, "pick_rows": 16, "epochs": 3, "evaluations": 1},
    **{"round_steps": 10, "final_steps": 40, "batch_size": 16},
}
