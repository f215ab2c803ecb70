"""Time each structure's projection beside the peers that do the same, and print a Markdown table.

Run it on an idle machine, with `pip install ".[benchmark]"`. Times are medians in float32. The
input is a member after one step: noise of 5% of its size, and a 1% outward pull.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import cvxpy as cp
import geotorch
import jax
import jax.numpy as jnp
import numpy as np
import torch
from benchmark_projections import label, milliseconds, table
from optax import projections

from pnnjax.constraints import (
    Intersection,
    LowRank,
    Masked,
    MixedNormBall,
    NonNegative,
    Orthogonal,
    Sparse,
)

# A step is one compiled program, so a projection in it is never handed to another thread.
jax.config.update("jax_cpu_enable_async_dispatch", False)

SHAPES, SMALL, KEPT = ((128, 785), (1024, 1024)), (32, 100), 16
ROUNDS = 3
BALL = MixedNormBall(2, 2, 1.0)
Peers = dict[str, Callable[[], Any]]


def after_a_step(constraint: Any, shape: tuple[int, int]) -> np.ndarray:
    rng = np.random.default_rng(0)
    member = constraint.project(rng.normal(size=shape).astype(np.float32))
    return (1.01 * member + 0.05 * rng.normal(size=shape) / math.sqrt(member.size)).astype("f4")


def in_ball(t: torch.Tensor) -> torch.Tensor:
    return t / t.norm().clamp(min=1)


def with_optax(restrict: Callable[[jax.Array], jax.Array], w: np.ndarray) -> Callable[[], Any]:
    compiled, on_device = (
        jax.jit(lambda w: projections.projection_l2_ball(restrict(w))),
        jnp.array(w),
    )
    return lambda: compiled(on_device)


def parametrised(register: Callable[[torch.nn.Linear], Any], w: np.ndarray) -> Callable[[], Any]:
    """A parametrisation has no projection. Its cost in a step is the weight, and its gradient."""
    layer = torch.nn.Linear(*w.shape[::-1], bias=False)
    register(layer)
    return lambda: layer.weight.backward(torch.from_numpy(w))


def non_negative(w: np.ndarray, _: Any) -> Peers:
    return {
        "optax": with_optax(projections.projection_non_negative, w),
        "PyTorch": lambda: in_ball(torch.from_numpy(w).relu()),
    }


def masked(w: np.ndarray, constraint: Masked) -> Peers:
    mask = constraint.mask.astype(np.float32)
    return {
        "optax": with_optax(lambda w: w * mask, w),
        "PyTorch": lambda: in_ball(torch.from_numpy(w) * torch.from_numpy(mask)),
    }


def sparse(w: np.ndarray, _: Any) -> Peers:
    def top() -> torch.Tensor:
        t = torch.from_numpy(w)
        places = t.abs().topk(KEPT, sorted=False).indices
        return torch.zeros_like(t).scatter_(1, places, in_ball(t.gather(1, places)))

    return {"PyTorch's topk": top}


def low_rank(w: np.ndarray, _: Any) -> Peers:
    def truncated() -> torch.Tensor:
        # LAPACK is quicker on the tall matrix.
        right, values, left = torch.linalg.svd(torch.from_numpy(w).T, full_matrices=False)
        return left[:KEPT].T * in_ball(values[:KEPT]) @ right[:, :KEPT].T

    return {
        "PyTorch's SVD": truncated,
        "geotorch": parametrised(lambda layer: geotorch.low_rank(layer, "weight", KEPT), w),
    }


def orthogonal(w: np.ndarray, _: Any) -> Peers:
    def polar() -> torch.Tensor:
        right, _, left = torch.linalg.svd(torch.from_numpy(w).T, full_matrices=False)
        return left.T @ right.T / math.sqrt(len(w))

    def register(name: str) -> Callable[[torch.nn.Linear], Any]:
        return lambda layer: torch.nn.utils.parametrizations.orthogonal(layer, "weight", name)

    return {
        "PyTorch's SVD": polar,
        "PyTorch's Householder": parametrised(register("householder"), w),
        "PyTorch's Cayley": parametrised(register("cayley"), w),
        "geotorch": parametrised(geotorch.orthogonal, w),
    }


def both(w: np.ndarray, constraint: Any) -> Peers:
    """CVXPY's problem is compiled once, for entries of order 1."""
    x, scale = cp.Variable(w.shape), math.sqrt(w.size)
    conditions = [cp.norm(x, "fro") <= scale, cp.abs(x) <= scale * constraint.second.radius]
    problem = cp.Problem(cp.Minimize(cp.sum_squares(x - scale * w.astype(float))), conditions)

    def solve() -> np.ndarray:
        problem.solve(cp.CLARABEL)
        return x.value / scale

    return {"CVXPY": solve}


def cases() -> Iterator[tuple[str, Any, tuple[int, int], Callable[..., Peers]]]:
    for shape in SHAPES:
        mask = np.random.default_rng(1).random(shape) < 0.5
        yield "non-negative", NonNegative(BALL), shape, non_negative
        yield "mask", Masked(mask, BALL), shape, masked
        yield f"sparse({KEPT})", Sparse(KEPT, BALL), shape, sparse
        yield f"low-rank({KEPT})", LowRank(KEPT, BALL), shape, low_rank
        yield "orthogonal", Orthogonal(BALL), shape, orthogonal
    box = MixedNormBall(math.inf, math.inf, 1.5 / math.sqrt(math.prod(SMALL)))
    yield "intersection with a box", Intersection(BALL, box), SMALL, both


def row(name: str, constraint: Any, shape: tuple[int, int], build: Callable[..., Peers]) -> list:
    w = after_a_step(constraint, shape)
    project, peers = jax.jit(constraint.project), build(w, constraint)
    calls = {"pnnjax": partial(project, jnp.asarray(w)), **peers}
    # They take turns, as a machine's speed drifts.
    rounds = [[milliseconds(call) for call in calls.values()] for _ in range(ROUNDS)]
    times = dict(zip(calls, np.median(rounds, axis=0), strict=True))
    ours = times.pop("pnnjax")
    fastest, theirs = min(times, key=times.get), np.asarray(next(iter(peers.values()))())
    difference = f"{np.linalg.norm(project(w) - theirs) / np.linalg.norm(theirs):.0e}"
    return [name, label(shape), ours, fastest, times[fastest], times[fastest] / ours, difference]


table(
    f"Structure in the (2,2) ball; PyTorch {torch.__version__}, geotorch {geotorch.__version__}",
    ["projection", "size", "pnnjax", "fastest peer", "its time", "speed-up", "relative difference"],
    (row(*case) for case in cases()),
)
