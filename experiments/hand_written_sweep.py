"""The rival of benchmark_sweep.py: the same steps as a sweep's, in a `vmap` loop written by hand.

It computes no bounds, measures only the final test error, and stores nothing. The number of rows
and of steps are traced, so each constraint compiles once, and all seeds train together.

Usage: python hand_written_sweep.py DATA.npz SEEDS SIZE [SIZE ...]
"""

import math
import sys
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax

from pnnjax.constraints import Constraint, MixedNormBall, projection

WIDTH, BATCH, RESERVED, TEST_ROWS, MAX_STEPS = 16, 32, 100, 1000, 2500
RADII = {"first": 0.5, "second": 2.0}

rows, seeds, sizes = np.load(sys.argv[1]), int(sys.argv[2]), list(map(int, sys.argv[3:]))
x = np.c_[rows["x"] / math.sqrt(rows["x"].shape[1]), np.ones(len(rows["x"]))]
x = jnp.asarray(x / np.linalg.norm(x, axis=1, keepdims=True), jnp.float32)
signs = jnp.asarray(2 * rows["y"] - 1, jnp.float32)


def logits(params: dict, inputs: jax.Array) -> jax.Array:
    hidden, last = (inputs @ params["first"].T) ** 2, params["second"][0]
    return 5 * hidden @ last / jnp.linalg.norm(hidden, axis=1) / jnp.linalg.norm(last)


def train(balls: dict[str, Constraint], key: jax.Array, m: int, steps: int) -> jax.Array:
    keys = jax.random.split(key, 4)
    order = jax.random.permutation(keys[0], len(x))
    batches = order[jax.random.randint(keys[3], (MAX_STEPS, BATCH), 0, m)]
    params = {
        "first": 0.01 * jax.random.normal(keys[1], (WIDTH, x.shape[1])),
        "second": 0.1 * jax.random.normal(keys[2], (1, WIDTH)),
    }
    adam = optax.adam(lambda step: 0.001 * (1 + jnp.cos(jnp.pi * step / steps)))
    optimizer = optax.chain(adam, projection(balls, layout="out_in"))

    def step(number: int, carry: tuple) -> tuple:
        params, state = carry
        inputs, targets = x[batches[number]], signs[batches[number]]
        grads = jax.grad(lambda p: jax.nn.softplus(-targets * logits(p, inputs)).mean())(params)
        updates, state = optimizer.update(grads, state, params)
        return optax.apply_updates(params, updates), state

    params, _ = jax.lax.fori_loop(0, steps, step, (params, optimizer.init(params)))
    test = order[-TEST_ROWS:]
    return jnp.mean(signs[test] * logits(params, x[test]) <= 0)


for q, p in ((2, 2), (1, math.inf)):
    balls = {name: MixedNormBall(q, p, radius) for name, radius in RADII.items()}
    train_all = jax.jit(jax.vmap(partial(train, balls), in_axes=(0, None, None)))
    for size in sizes:
        per_epoch = math.ceil((size + RESERVED) / BATCH)
        steps = per_epoch * min(round(2400 / per_epoch), 60)  # As pnnjax chooses them.
        errors = train_all(jax.random.split(jax.random.key(0), seeds), size + RESERVED, steps)
        print(f"({q},{p}) on {size} rows: {errors.mean():.1%}")
