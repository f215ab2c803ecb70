"""Synthetic data sets, whose targets a known function of the inputs computes.

Such a function is called a teacher. Its rows are independent draws, and there are as many as a
study asks for, so the number that a network needs can be measured. The function and the rows are
the same in every run. A run's seed only decides which of the rows it trains on.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from pnnjax.data.settings import DataSettings, TaskName
from pnnjax.data.streamed import check_size
from pnnjax.data.table import Dataset, RawColumn, RawRows, RawTable
from pnnjax.errors import PnnjaxError
from pnnjax.utils.arrays import HostArray

Draw = Callable[[DataSettings, Generator, Generator], RawRows]
"""Draws the rows, given one generator for the teacher's function and one for the inputs."""


@dataclass(frozen=True)
class Teacher:
    """One family of synthetic data.

    Attributes:
        draw: Gives the inputs, and either real targets or the classes.
        description: What the teacher computes, for the run's notes.
        options: The settings that it reads, besides `teacher_rows`.
        task: What is learned by default. For classification, a real target gives way to its sign.
        size: The shape of the network's rows under the default settings.
    """

    draw: Draw
    description: str
    options: tuple[str, ...]
    task: TaskName = "classification"
    size: str = "5,000 x 8"


def draw_teacher(name: str, settings: DataSettings) -> Dataset:
    """Draw the rows of the teacher with this name, and add any noise to a real target."""
    teacher, count = TEACHERS[name], settings.teacher_rows
    check_size("the teacher", (max(count, settings.teacher_features), settings.teacher_features))
    function_rng, rows_rng, noise_rng = np.random.default_rng(2).spawn(3)
    rows = teacher.draw(settings, function_rng, rows_rng)
    assert rows.labels is not None
    noise = ""
    if rows.labels.dtype.kind == "f":
        values = rows.labels + settings.teacher_noise * noise_rng.normal(size=count)
        is_regression = (settings.task or teacher.task) == "regression"
        rows = RawRows(rows.inputs, values if is_regression else (values > 0).astype(np.int64))
        noise = f", with noise {settings.teacher_noise:g}" if settings.teacher_noise else ""
    note = f"Drew {count:,} samples from {teacher.description}{noise}."
    options = ("teacher_rows", *teacher.options)
    return Dataset(name, rows, task=teacher.task, notes=[note], used_options=options)


def _draw_quadratic(settings: DataSettings, function_rng: Generator, rng: Generator) -> RawRows:
    """Draw Gaussian inputs, and a dense quadratic of them that has mean 0."""
    features = settings.teacher_features
    quadratic = function_rng.normal(size=(features, features)) / features
    linear = function_rng.normal(size=features) / np.sqrt(features)
    x = rng.normal(size=(settings.teacher_rows, features))
    return RawRows(x, np.sum((x @ quadratic + linear) * x, axis=1) - np.trace(quadratic))


def _draw_sparse(settings: DataSettings, function_rng: Generator, rng: Generator) -> RawRows:
    """Draw Gaussian inputs, and x₁x₂ + x₃x₄ + … of the first few, scaled to variance 1."""
    used, features = _count_used_inputs(settings, default=4), settings.teacher_features
    if used % 2:
        raise PnnjaxError(
            f"teacher_sparsity = {used} cannot be used, as this teacher multiplies its inputs in "
            "pairs; give an even number"
        )
    x = rng.normal(size=(settings.teacher_rows, features))
    relevant = x[:, :used]
    if settings.teacher_rotated:
        relevant = x @ np.linalg.qr(function_rng.normal(size=(features, used)))[0]
    return RawRows(x, np.sum(relevant[:, ::2] * relevant[:, 1::2], axis=1) / math.sqrt(used / 2))


def _draw_parity(settings: DataSettings, _: Generator, rng: Generator) -> RawRows:
    """Draw random signs, and the product of the first few."""
    used = _count_used_inputs(settings, default=2)
    x = 2 * rng.integers(2, size=(settings.teacher_rows, settings.teacher_features), dtype="i1") - 1
    return RawRows(x, np.prod(x[:, :used], axis=1, dtype=float))


def _draw_low_rank(settings: DataSettings, function_rng: Generator, rng: Generator) -> RawRows:
    """Draw Gaussian inputs, and the sum of the squares of a few random projections of them.

    The sum is shifted and scaled to mean 0 and variance 1.
    """
    rank = settings.teacher_rank or 2
    check_size("the teacher", (max(settings.teacher_rows, settings.teacher_features), rank))
    w = function_rng.normal(size=(settings.teacher_features, rank))
    x = rng.normal(size=(settings.teacher_rows, len(w)))
    spread = math.sqrt(2) * np.linalg.norm(w @ w.T)
    return RawRows(x, (np.sum((x @ w) ** 2, axis=1) - np.sum(w**2)) / spread)


def _draw_sums(settings: DataSettings, _: Generator, rng: Generator) -> RawRows:
    """Draw two residues a and b, as categories, and the class a + b modulo `teacher_modulus`.

    The pairs are drawn with replacement, as the bounds assume. So a test row may be a pair that the
    network has trained on.
    """
    modulus = settings.teacher_modulus or 23
    check_size("the teacher", (max(settings.teacher_rows, modulus), 2 * modulus))
    if settings.task == "regression":
        raise PnnjaxError("modular-addition has classes, and no real target; leave the task out")
    a, b = rng.integers(modulus, size=(2, settings.teacher_rows))
    residues = tuple(map(str, range(modulus)))

    def column(values: HostArray, number: int, name: str) -> RawColumn:
        cells = np.array(residues, object)[values]
        return RawColumn(cells, number, name, is_categorical=True, declared_values=residues)

    table = RawTable("modular-addition", (column(a, 1, "a"), column(b, 2, "b")))
    return RawRows(table, (a + b) % modulus)


def _count_used_inputs(settings: DataSettings, default: int) -> int:
    """Return how many inputs the target depends on, and refuse more than there are."""
    used = settings.teacher_sparsity or default
    if used > settings.teacher_features:
        raise PnnjaxError(
            f"the teacher uses {used:,} inputs, and has only {settings.teacher_features:,}; raise "
            "--teacher-features, or lower --teacher-sparsity"
        )
    return used


_REAL = ("teacher_features", "teacher_noise")
TEACHERS = {
    "teacher": Teacher(_draw_quadratic, "a quadratic teacher", _REAL),
    "sparse-polynomial": Teacher(
        _draw_sparse, "a sum of products", (*_REAL, "teacher_sparsity", "teacher_rotated")
    ),
    "parity": Teacher(_draw_parity, "a parity of random signs", (*_REAL, "teacher_sparsity")),
    "low-rank-quadratic": Teacher(
        _draw_low_rank, "a quadratic of low rank", (*_REAL, "teacher_rank"), "regression"
    ),
    "modular-addition": Teacher(
        _draw_sums, "modular addition", ("teacher_modulus",), size="5,000 x 46"
    ),
}
"""The teachers, by their value of the setting `data`."""
