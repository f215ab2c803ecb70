"""Random starting weights. In an anchored start, each hidden unit answers to one training row."""

import math
from collections.abc import Callable, Sequence

import jax
import numpy as np

from pnnjax.models.circuit import Shape
from pnnjax.norms import conjugate, mixed_norm
from pnnjax.utils.arrays import Array, HostArray, Rows

BLUR = 0.02
"""The noise in an anchored start, as a share of a row's length."""
# Wide enough that rounding to float32 leaves a matrix inside its ball.
_JUST_INSIDE = 1 - 1e-6


def random_matrices(
    draw: Callable[[Sequence[Shape], np.random.Generator, HostArray | None], list[HostArray]],
    shapes: Sequence[Shape],
    radii: Sequence[float],
    p: float,
    key: jax.Array,
    anchors: Rows | None,
) -> list[jax.Array]:
    """Run a model's `initial_matrices` for this key, and scale each matrix to its radius.

    That hook is NumPy code, so a traced key reaches it through a callback. Every model can then be
    built under `vmap` and `jit`, and building one outside them compiles nothing.
    """

    def on_host(seed: Array, rows: Rows | None = anchors) -> list[HostArray]:
        rows = np.asarray(rows) if isinstance(rows, jax.Array) else rows
        drawn = draw(shapes, np.random.default_rng(np.asarray(seed)), rows)
        return [
            (w * (_JUST_INSIDE * radius / mixed_norm(w, conjugate(p), p))).astype(np.float32)
            for w, radius in zip(drawn, radii, strict=True)
        ]

    operands = [jax.random.key_data(key), *([anchors] if isinstance(anchors, jax.Array) else [])]
    if not any(isinstance(operand, jax.core.Tracer) for operand in operands):
        return jax.device_put(on_host(*operands))
    results = [jax.ShapeDtypeStruct(shape, np.float32) for shape in shapes]
    return jax.pure_callback(on_host, results, *operands, vmap_method="sequential")


def anchor_rows(
    anchors: HostArray, count: int, rng: np.random.Generator, blur: float = BLUR
) -> HostArray:
    """Pick `count` anchors at unit length, blurred so that repeated rows can part."""
    rows = np.asarray(anchors[rng.choice(len(anchors), count, replace=count > len(anchors))], "f8")
    rows /= np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-30)
    return rows + blur * rng.normal(size=rows.shape) / math.sqrt(rows.shape[1])


def near_identity(shape: Shape, rng: np.random.Generator, blur: float = BLUR) -> HostArray:
    """Draw a matrix that passes each unit on, blurred so that no row is zero."""
    return np.eye(shape[0], shape[1]) + blur * rng.normal(size=shape) / math.sqrt(shape[1])
