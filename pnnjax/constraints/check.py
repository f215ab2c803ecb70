"""A randomised test that a custom constraint behaves as training assumes."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from pnnjax.constraints.base import Constraint, require_constraint
from pnnjax.errors import PnnjaxError
from pnnjax.utils.arrays import Array, HostArray

# The standard deviations of the random test matrices.
_SCALES = (1e-3, 1e-2, 0.1, 0.3, 1.0, 3.0, 10.0, 1e3)
_ROUNDINGS = 8 * float(np.finfo(np.float32).eps)
# How far from a result to look for a nearer member, relative to the size of its entries.
_NUDGES = (0.3, 0.1, 0.03, 0.01) * 4


def check_constraint(
    constraint: Constraint,
    shape: tuple[int, int] = (4, 6),
    *,
    nearest: bool = True,
    tolerance: float = 1e-4,
    seed: int = 0,
) -> None:
    """Try a constraint on random float32 matrices, and raise `PnnjaxError` at the first fault.

    `project` must keep the shape, give a finite matrix that `contains` accepts, leave members
    alone, be idempotent, and give the same under `jax.jit` and `jax.vmap`. Passing is evidence,
    not proof. The set need not be convex.

    Args:
        constraint: The object to check.
        shape: The (out, in) shape of the matrices tried.
        nearest: Also search around each result for a member closer to the input. Turn this off
            for a map such as `Rescaling`, which does not claim to find the nearest one.
        tolerance: Differences below this fraction of the matrices' Frobenius norm are ignored.
        seed: Seeds the matrices.

    Returns:
        Nothing, if no fault was found.
    """
    name = type(require_constraint(constraint, "The first argument")).__name__
    if np.shape(shape) != (2,) or not all(isinstance(n, int) and n > 0 for n in shape):
        raise PnnjaxError(f"shape = {shape!r} is not a matrix's: give two positive integers.")
    if not 0 <= tolerance < 1:
        raise PnnjaxError(f"tolerance = {tolerance} checks nothing: give a number from 0 to 1.")

    def require(holds: bool | np.bool_, fault: str, remedy: str) -> None:
        if not holds:
            raise PnnjaxError(f"{name}.project {fault}: {remedy}.")

    def call(function: Callable[[jax.Array], Array], w: HostArray, how: str) -> HostArray:
        try:
            return np.asarray(function(jnp.asarray(w, jnp.float32)), np.float64)
        except Exception as error:
            cause = f"{type(error).__name__}: " + str(error).partition("\n")[0]
            raise PnnjaxError(
                f"{name}.project failed {how} ({cause}): write it with jax.numpy, and use "
                "jnp.where instead of `if` on arrays."
            ) from error

    def same(a: HostArray, b: HostArray, source: HostArray | float = 0.0) -> bool:
        """Compare two results, each of which may be off by a few roundings of their `source`."""
        allowed = tolerance * np.linalg.norm(b) + _ROUNDINGS * np.linalg.norm(source)
        return a.shape == b.shape and bool(np.linalg.norm(a - b) <= allowed)

    random = np.random.default_rng(seed)
    inputs = [np.zeros(shape), np.ones(shape), *(s * random.normal(size=shape) for s in _SCALES)]
    stack = np.array(inputs, np.float32).astype(np.float64)
    compiled = jax.jit(lambda w: constraint.project(w))
    results = []
    for w in stack:
        where = f"an input of Frobenius norm {np.linalg.norm(w):.3g}"
        x = call(constraint.project, w, f"on {where}")
        results.append(x)
        require(x.shape == w.shape, f"turned shape {w.shape} into {x.shape}", "keep the shape")
        require(np.isfinite(x).all(), f"is not finite on {where}", "guard its divisions and roots")
        require(
            constraint.contains(x),
            f"is not feasible on {where}",
            "aim just inside the set, or let `contains` allow for float32 rounding",
        )
        require(
            same(call(constraint.project, x, "on its own result"), x),
            f"is not idempotent on {where}",
            "return members unchanged",
        )
        require(
            same(x, w) or not constraint.contains(w),
            f"moved {where} that `contains` accepts",
            "make the two methods describe the same set",
        )
        require(
            same(call(compiled, w, "under jit"), x, w),
            f"gives another result under jit on {where}",
            "make it depend on its argument alone",
        )
    batched = call(jax.vmap(constraint.project), stack, "under vmap")
    require(
        all(map(same, batched, results, stack)),
        "gives another result under vmap",
        "make it depend on its argument alone",
    )
    if nearest:
        for w, x in zip(stack, results, strict=True):
            step = np.linalg.norm(x) / np.sqrt(x.size)
            nudged = [x + step * size * random.normal(size=shape) for size in _NUDGES]
            rivals = [*results, *(call(compiled, point, "under jit") for point in nudged)]
            best = min(np.linalg.norm(w - z) for z in rivals if constraint.contains(z))
            distance = np.linalg.norm(w - x)
            require(
                distance <= best + tolerance * max(np.linalg.norm(w), np.linalg.norm(x)),
                f"is not the nearest point (it is {distance:.6g} away, a member is {best:.6g})",
                "correct it, or pass nearest=False if that is intended",
            )
