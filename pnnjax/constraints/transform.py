"""The optax transformation that ends every step inside the constraints."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from pnnjax.constraints.balls import NormBall, no_guess
from pnnjax.constraints.precision import update_towards
from pnnjax.constraints.protocol import Constraint, Unconstrained, require_constraint
from pnnjax.errors import PnnjaxError


class ProjectionState(NamedTuple):
    """Where each built-in ball's solver starts at the next step, by leaf path."""

    guesses: dict[str, Array]


def projection(
    constraints: Mapping[str, Constraint], *, layout: Literal["out_in", "in_out"]
) -> optax.GradientTransformation:
    """Change updates so that `optax.apply_updates` lands on the projected weights.

    Put it last in an `optax.chain`, and pass the parameters to `update`.

    Args:
        constraints: Glob patterns on "/"-joined leaf paths, such as "weights/0" or "*/kernel",
            each with the constraint for the matrices it matches. Other leaves pass through.
            A pattern that matches nothing, or a leaf that two patterns match, is an error.
        layout: "out_in" if a matrix's rows are its outputs, as in pnnjax's models; "in_out"
            for Flax kernels.

    Returns:
        An optax transformation.

    >>> from pnnjax.constraints import MixedNormBall
    >>> step = projection({"w": MixedNormBall(2, 2, 1.0)}, layout="out_in")
    >>> params, updates = {"w": jnp.zeros((1, 2))}, {"w": jnp.array([[3.0, 4.0]])}
    >>> updates, _ = step.update(updates, step.init(params), params)
    >>> print(optax.apply_updates(params, updates)["w"].round(3))
    [[0.6 0.8]]
    """
    if layout not in ("out_in", "in_out"):
        raise PnnjaxError(
            f"layout = {layout!r} is unknown: give 'in_out' for Flax kernels, else 'out_in'."
        )
    if not isinstance(constraints, Mapping) or not all(isinstance(k, str) for k in constraints):
        raise PnnjaxError(
            f"The {type(constraints).__name__} given as constraints does not map patterns to "
            "constraints: write it like {'*/kernel': MixedNormBall(2, 2, 1.0)}."
        )
    patterns = {
        pattern: require_constraint(constraint, f"The value for {pattern!r}")
        for pattern, constraint in constraints.items()
    }

    def oriented(matrix: Array) -> Array:
        return matrix if layout == "out_in" else matrix.T

    def init(params: Any) -> ProjectionState:
        leaves = _named_leaves(params)
        return ProjectionState(
            {
                path: no_guess(oriented(jnp.asarray(leaves[path])))
                for path, constraint in _assign(patterns, leaves).items()
                if _is_built_in(constraint)
            }
        )

    def update(
        updates: Any, state: ProjectionState, params: Any = None
    ) -> tuple[Any, ProjectionState]:
        if params is None:
            raise PnnjaxError(
                "The projection got params = None: call update(updates, state, params)."
            )
        leaves, steps, guesses = _named_leaves(params), _named_leaves(updates), {}
        for path, constraint in _assign(patterns, leaves).items():
            weights = oriented(jnp.asarray(leaves[path]))
            step = oriented(jnp.asarray(steps[path], weights.dtype))
            # The matrix that is measured must be, bit for bit, the one that is then shrunk.
            moved = jax.lax.optimization_barrier(weights + step)
            if isinstance(constraint, NormBall) and _is_built_in(constraint):
                target, guesses[path] = constraint._project_from(moved, state.guesses[path][...])
                corrected = constraint._update_towards(target, weights)
            else:
                target = _project_foreign(constraint, moved)
                corrected = update_towards(target, weights)
            steps[path] = oriented(corrected)
        changed = jax.tree.map_with_path(lambda path, _: steps[_name(path)], updates)
        return changed, ProjectionState(guesses)

    return optax.GradientTransformation(init, update)


def _is_built_in(constraint: Constraint) -> bool:
    # A subclass that overrides `project` must have its own method called.
    return isinstance(constraint, NormBall) and type(constraint).project is NormBall.project


def _project_foreign(constraint: Constraint, w: Array) -> Array:
    target = jnp.asarray(constraint.project(w), w.dtype)
    if target.shape != w.shape:
        raise PnnjaxError(
            f"{type(constraint).__name__}.project turned shape {w.shape} into {target.shape}: "
            "return a matrix of the shape it is given."
        )
    return jnp.where(jnp.isfinite(w), target, jnp.nan)


def _name(path: tuple[Any, ...]) -> str:
    # An NNX variable holds its array in an attribute, which is no part of the layer's name.
    if len(path) > 1 and path[-1] == jax.tree_util.GetAttrKey("value"):
        path = path[:-1]
    return jax.tree_util.keystr(path, simple=True, separator="/")


def _named_leaves(tree: Any) -> dict[str, Any]:
    leaves = jax.tree.leaves_with_path(tree)
    named = {_name(path): leaf for path, leaf in leaves}
    if len(named) < len(leaves):
        names = [_name(path) for path, _ in leaves]
        raise PnnjaxError(
            f"Two parameters have the path {max(names, key=names.count)!r}: rename one of them."
        )
    return named


def _assign(patterns: dict[str, Constraint], leaves: dict[str, Any]) -> dict[str, Constraint]:
    """The constraint of each leaf that has one."""
    chosen: dict[str, str] = {}
    for pattern in patterns:
        matches = [path for path in leaves if fnmatchcase(path, pattern)]
        if not matches:
            known = ", ".join(list(leaves)[:12]) + (", ..." if len(leaves) > 12 else "")
            raise PnnjaxError(f"The pattern {pattern!r} matches no parameter: choose from {known}.")
        for path in matches:
            if path in chosen:
                raise PnnjaxError(
                    f"The patterns {chosen[path]!r} and {pattern!r} both match {path!r}: "
                    "narrow one of them."
                )
            chosen[path] = pattern
    assigned = {
        path: patterns[pattern]
        for path, pattern in chosen.items()
        if not isinstance(patterns[pattern], Unconstrained)
    }
    for path in assigned:
        shape, dtype = jnp.shape(leaves[path]), jnp.result_type(leaves[path])
        if len(shape) != 2 or 0 in shape or dtype not in (jnp.float32, jnp.float64):
            raise PnnjaxError(
                f"The pattern {chosen[path]!r} matches {path!r}, which is {dtype} of shape "
                f"{shape}: select only float32 or float64 matrices."
            )
    return assigned
