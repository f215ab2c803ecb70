"""Time the projections, against optax and CVXPY too, and print Markdown tables.

Run it on an idle machine: python experiments/benchmark_projections.py
It needs CVXPY and takes about two minutes. Times are medians in float32, without compilation.
"""

import math
import os
import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any

import cvxpy as cp
import jax
import jax.numpy as jnp
import numpy as np
import optax

from pnnjax.constraints import MixedNormBall, projection
from pnnjax.norms import conjugate, mixed_norm

Shape = tuple[int, int]

EXPONENTS = (2, math.inf, 1, 3, 4)
SHAPES = ((128, 785), (1024, 1024))
GROWING_SHAPES = ((128, 785), (256, 1570), (400, 2512))
CVXPY_SHAPE = (32, 100)
STEPS = 10


def milliseconds(function: Callable[..., Any], *arguments: Any) -> float:
    """The median of at least five calls and half a second, after a call that compiles."""
    jax.block_until_ready(function(*arguments))
    times: list[float] = []
    while len(times) < 5 or sum(times) < 0.5:
        start = time.perf_counter()
        jax.block_until_ready(function(*arguments))
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times)


def gaussian(shape: Shape, p: float, norm: float) -> jax.Array:
    w = np.random.default_rng(0).normal(size=shape)
    return jnp.asarray(w * norm / mixed_norm(w, conjugate(p), p), jnp.float32)


@cache
def projector(p: float) -> Callable[[jax.Array], jax.Array]:
    return jax.jit(MixedNormBall(conjugate(p), p, 1.0).project)


def single_call(shape: Shape, p: float, norm: float) -> float:
    return milliseconds(projector(p), gaussian(shape, p, norm))


def training_step(shape: Shape, p: float) -> float:
    """One projected update in a scan: noise of 5% of the weights' size, and a 1% outward pull."""
    step = projection({"w": MixedNormBall(conjugate(p), p, 1.0)}, layout="out_in")
    params = {"w": gaussian(shape, p, 1.0)}
    noise = 0.05 * params["w"].std() * jax.random.normal(jax.random.key(0), (STEPS, *shape))

    def advance(carry: Any, change: jax.Array) -> tuple[Any, None]:
        params, state = carry
        updates, state = step.update({"w": change + 0.01 * params["w"]}, state, params)
        return (optax.apply_updates(params, updates), state), None

    run = jax.jit(lambda carry, noise: jax.lax.scan(advance, carry, noise)[0])
    return milliseconds(run, run((params, step.init(params)), noise), noise) / STEPS


def against_optax(shape: Shape, norm: float) -> list[Any]:
    w = gaussian(shape, math.inf, norm)
    theirs = jax.jit(jax.vmap(optax.projections.projection_l1_ball))
    ours, other = single_call(shape, math.inf, norm), milliseconds(theirs, w)
    return [label(shape), norm, ours, other, other / ours, difference(math.inf, w, theirs(w))]


def against_cvxpy(p: float) -> list[Any]:
    """CVXPY is charged for its solver alone, on a problem with entries of order 1."""
    w = gaussian(CVXPY_SHAPE, p, 2.0)
    scale, x = 1 / float(w.std()), cp.Variable(CVXPY_SHAPE)
    norm = cp.pnorm(cp.hstack([cp.pnorm(row, conjugate(p)) for row in x]), p)
    distance = cp.sum_squares(x - scale * np.asarray(w, np.float64))
    problem = cp.Problem(cp.Minimize(distance), [norm <= scale])
    times = []
    for _ in range(3):
        problem.solve(cp.CLARABEL)
        times.append(1e3 * problem.solver_stats.solve_time)
    ours, other = single_call(CVXPY_SHAPE, p, 2.0), statistics.median(times)
    return [name(p), ours, other, other / ours, difference(p, w, x.value / scale)]


def growth(p: float) -> list[Any]:
    times = [single_call(shape, p, 1.01) for shape in GROWING_SHAPES]
    return [name(p), *times, times[-1] / times[0]]


def difference(p: float, w: jax.Array, theirs: Any) -> str:
    ours = projector(p)(w)
    return f"{np.linalg.norm(ours - theirs) / np.linalg.norm(ours):.0e}"


def name(p: float) -> str:
    return f"({conjugate(p):.3g},{p:g})".replace("inf", "∞")


def label(shape: Shape) -> str:
    return "{}×{}".format(*shape)


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    print(f"\n### {title}\n\n| {' | '.join(header)} |\n{'|---' * len(header)}|")
    for row in rows:
        cells = (cell if isinstance(cell, str) else f"{float(f'{cell:.3g}'):g}" for cell in row)
        print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    print(
        f"jax {jax.__version__}, optax {optax.__version__}, CVXPY {cp.__version__}; "
        f"{jax.devices()[0].device_kind}, {os.cpu_count()} CPU cores. Times are in milliseconds."
    )
    table(
        "One projection",
        ["ball", "size", "from 1.01 radii", "from 2 radii", "projected update in a scan"],
        (
            [name(p), label(s), single_call(s, p, 1.01), single_call(s, p, 2), training_step(s, p)]
            for s in SHAPES
            for p in EXPONENTS
        ),
    )
    table(
        "(1,∞) against optax's ℓ1 projection under vmap",
        ["size", "norm in radii", "pnnjax", "optax", "speed-up", "relative difference"],
        (against_optax(shape, norm) for shape in SHAPES for norm in (1.01, 2)),
    )
    table(
        f"General p against CVXPY (Clarabel's solve time), {label(CVXPY_SHAPE)}, from 2 radii",
        ["ball", "pnnjax", "CVXPY", "speed-up", "relative difference"],
        map(against_cvxpy, (3, 1.5, 4)),
    )
    table(
        "Growth with size, from 1.01 radii",
        ["ball", *map(label, GROWING_SHAPES), "time ratio at 10× the entries"],
        map(growth, (2, math.inf, 1, 3, 4)),
    )


if __name__ == "__main__":
    main()
