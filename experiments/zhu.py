"""Zhu et al.'s experiment (ICLR 2022): a convolutional CCP, projected row by row onto ℓ1 balls.

The model is theirs and not one of pnnjax's, so it uses `projection` in an optax chain of its own.
docs/results.md lists what differs from the original.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from pnnjax.constraints import MixedNormBall, projection
from pnnjax.data import DataSettings, load_split

Params = dict[str, Array]

RADII = (math.inf, 100, 20, 10, 5, 2, 1.5, 1.2, 1, 0.8, 0.6, 0.4, 0.2)
CHANNELS, FIRST_SIDE, FACTOR_SIDE, BATCH = 16, 3, 7, 64
IMAGE_SIDE, BLOCK, FILTER_SIDE = 28, 4, FIRST_SIDE + FACTOR_SIDE - 1
HALVINGS = (0, 0, 1, 2)
"""How often the image has been pooled when each factor is multiplied in."""
VALIDATION_ROWS, ATTACKED_ROWS = 5000, 1000
# The radius, the length of a step, and the number of steps, on pixels in [-1, 1].
ATTACKS = {"weak_attack": (0.01, 0.01, 1), "strong_attack": (0.1, 0.01, 20)}


class Schedule(NamedTuple):
    """The learning rate of each epoch before projection begins, and of each after."""

    free: Sequence[float]
    projected: Sequence[float]
    projects_every: int


ORIGINAL = Schedule([1e-3] * 25 + [2e-4] * 25, [2e-4] * 25 + [4e-5] * 25, 10)
# Each stretch of 25 epochs becomes one or three, with the same sum of rates.
SHORT = Schedule([25e-3 / 3] * 3 + [5e-3], [5e-3, 1e-3], 1)


def initial_params(rng: np.random.Generator) -> Params:
    """Draw the matrices, each (out, in). The first and the last hold a bias as a last column."""
    features = CHANNELS * (IMAGE_SIDE // BLOCK) ** 2
    first = rng.normal(0, 0.02, (CHANNELS, FIRST_SIDE**2))
    params = {"first": np.hstack([first, rng.uniform(-1, 1, (CHANNELS, 1)) / FIRST_SIDE])}
    for j in range(len(HALVINGS)):
        params[f"factor{j}"] = rng.normal(0, 0.02, (CHANNELS, FACTOR_SIDE**2 * CHANNELS))
    params["last"] = rng.uniform(-1, 1, (10, features + 1)) / math.sqrt(features)
    return {name: jnp.asarray(w, jnp.float32) for name, w in params.items()}


def halved(h: Array) -> Array:
    """Average over squares of 2 × 2, in an array of (..., height, width, channels)."""
    *before, height, width, channels = h.shape
    squares = h.reshape(*before, height // 2, 2, width // 2, 2, channels)
    return squares.mean(axis=(-4, -2))


def shifts(side: int, count: int) -> np.ndarray:
    """Give a tensor that is 1 at [s, i, i + s], to move a filter by each s below `count`."""
    return np.stack([np.eye(side, side + count - 1, s, np.float32) for s in range(count)])


def factor_on(patches: Array, first: Array, factor: Array, halvings: int) -> Array:
    """Apply the 3 × 3 convolution, a 7 × 7 one and the pooling, as one matrix on each patch.

    All three are linear, and together they take a tenth of the arithmetic.
    """
    taps = factor.reshape(CHANNELS, FACTOR_SIDE, FACTOR_SIDE, CHANNELS) @ first
    pairs = taps[..., :-1].reshape(*taps.shape[:3], FIRST_SIDE, FIRST_SIDE)
    move = shifts(FACTOR_SIDE, FIRST_SIDE)
    filters = jnp.einsum("cijab,aiu,bjv->cuv", pairs, move, move)
    move = shifts(FILTER_SIDE, BLOCK)
    matrix = jnp.einsum("cuv,aus,bvt->stabc", filters, move, move)
    for _ in range(halvings):
        matrix = halved(matrix)
    return jnp.tensordot(patches, matrix, 2) + taps[..., -1].sum(axis=(1, 2))


def logits(params: Params, images: Array) -> Array:
    """Compute h ← h (1 + F * z) over four factors, with pooling after the second and the third."""
    margin = FILTER_SIDE // 2
    padded = jnp.pad(images, ((0, 0), (margin, margin), (margin, margin)))
    # The poolings leave one pixel of each block of 4 × 4, which depends on a patch of 12 × 12.
    places = np.arange(0, IMAGE_SIDE, BLOCK)[:, None] + np.arange(BLOCK + 2 * margin)
    patches = padded[:, places][..., places].transpose(0, 1, 3, 2, 4)
    a, b, c, d = (
        factor_on(patches, params["first"], params[f"factor{j}"], halvings)
        for j, halvings in enumerate(HALVINGS)
    )
    h = halved(halved(a * (1 + b)) * (1 + c)) * (1 + d)
    return h.reshape(len(images), -1) @ params["last"][:, :-1].T + params["last"][:, -1]


def loss(params: Params, images: Array, labels: Array) -> Array:
    return optax.softmax_cross_entropy_with_integer_labels(logits(params, images), labels).mean()


@partial(jax.jit, static_argnames="projects")
def step(params: Params, batch: Any, rate: float, radius: float, *, projects: bool) -> Params:
    chain = [optax.sgd(rate)]
    if projects:
        radii = dict.fromkeys(params, radius) | {"factor0": jnp.maximum(radius, 1)}
        balls = {name: MixedNormBall(1, math.inf, r) for name, r in radii.items()}
        chain.append(projection(balls, layout="out_in"))
    optimizer = optax.chain(*chain)
    updates, _ = optimizer.update(jax.grad(loss)(params, *batch), optimizer.init(params), params)
    return optax.apply_updates(params, updates)


def batches(rows: tuple[Array, Array], rng: np.random.Generator) -> Iterator[tuple[Array, Array]]:
    order = rng.permutation(len(rows[0]))
    for chosen in order[: len(order) // BATCH * BATCH].reshape(-1, BATCH):
        yield rows[0][chosen], rows[1][chosen]


def trained(
    params: Params, rows: Any, rates: Sequence[float], seed: Any, radius: float, every: int = 1
) -> Params:
    rng = np.random.default_rng(seed)
    for rate in rates:
        for number, batch in enumerate(batches(rows, rng), start=1):
            projects = radius < math.inf and number % every == 0
            params = step(params, batch, rate, float(radius), projects=projects)
    return params


@jax.jit
def predicted(params: Params, images: Array) -> Array:
    return logits(params, images).argmax(axis=1)


slopes = jax.jit(jax.grad(loss, argnums=1))


def attacked(params: Params, images: Array, labels: Array, attack: str) -> Array:
    """Run projected gradient ascent on the loss, within the range of the pixels."""
    epsilon, length, steps = ATTACKS[attack]
    low, high = np.maximum(images - epsilon, -1), np.minimum(images + epsilon, 1)
    moved = images
    for _ in range(steps):
        moved = np.clip(moved + length * np.sign(slopes(params, moved, labels)), low, high)
    return moved


def accuracy(params: Params, rows: Any, change: Callable[..., Array] | None = None) -> float:
    right = []
    for start in range(0, len(rows[0]), 100):
        images, labels = (part[start : start + 100] for part in rows)
        images = change(params, images, labels) if change else images
        right.append(np.asarray(predicted(params, images)) == labels)
    return float(np.concatenate(right).mean())


def replication(data: dict[str, Any], seed: int, schedule: Schedule) -> Iterator[dict[str, float]]:
    """Train without projection, go on from there at each radius, and give its accuracies."""
    split = load_split(DataSettings(**data), seed)
    x, x_test = (part.astype(np.float32) / 127.5 - 1 for part in (split.x, split.x_test))
    validation = x[:VALIDATION_ROWS], split.y[:VALIDATION_ROWS]
    rows = x[VALIDATION_ROWS:], split.y[VALIDATION_ROWS:]
    test, few = (x_test, split.y_test), (x_test[:ATTACKED_ROWS], split.y_test[:ATTACKED_ROWS])
    start = initial_params(np.random.default_rng(seed))
    start = trained(start, rows, schedule.free, [seed, 0], math.inf)
    for radius in RADII:
        params = trained(
            start, rows, schedule.projected, [seed, 1], radius, schedule.projects_every
        )
        yield {
            "radius": radius,
            "seed": seed,
            "largest_row": max(float(jnp.abs(w).sum(axis=1).max()) for w in params.values()),
            "validation": accuracy(params, validation),
            "test": accuracy(params, test),
            **{name: accuracy(params, few, partial(attacked, attack=name)) for name in ATTACKS},
        }
