"""Matrices for an anchored start, in which each hidden unit answers to one training row."""

import math

import numpy as np

from pnnjax.models.circuit import Shape
from pnnjax.models.signals import Array

BLUR = 0.02
"""The noise in an anchored start, as a share of a row's length."""


def anchor_rows(anchors: Array, count: int, rng: np.random.Generator, blur: float = BLUR) -> Array:
    """`count` of the anchors at unit length, blurred so that repeated rows can part."""
    rows = np.asarray(anchors[rng.choice(len(anchors), count, replace=count > len(anchors))], "f8")
    rows /= np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-30)
    return rows + blur * rng.normal(size=rows.shape) / math.sqrt(rows.shape[1])


def near_identity(shape: Shape, rng: np.random.Generator, blur: float = BLUR) -> Array:
    """A matrix that passes each unit on, blurred so that no row is zero."""
    return np.eye(*shape) + blur * rng.normal(size=shape) / math.sqrt(shape[1])
