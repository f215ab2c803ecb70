"""The optax transformation that ends every step inside the constraints."""

import math
from collections.abc import Callable, Collection, Mapping
from fnmatch import fnmatchcase
from functools import partial
from typing import Any, Literal, NamedTuple, TypeGuard

import jax
import jax.numpy as jnp
import optax
from jax import Array

from pnnjax.constraints.built_in import no_guess
from pnnjax.constraints.precision import update_towards
from pnnjax.constraints.protocol import Constraint, Unconstrained, WarmStarting, require_constraint
from pnnjax.errors import PnnjaxError


class ProjectionState(NamedTuple):
    """Where each warm-starting solver starts at the next step, by leaf path."""

    guesses: dict[str, Array]


class _Kernel(NamedTuple):
    """A leaf that is to be projected."""

    path: str
    constraint: Constraint
    outputs: tuple[int, ...]
    """The output axes of one layer."""
    each: Callable[..., Any]
    """It is `vmap` for a stack of layers, and otherwise the identity."""


def projection(
    constraints: Mapping[str, Constraint],
    *,
    layout: Literal["out_in", "in_out"],
    stacked: str | Collection[str] = (),
    output_axes: Mapping[str, tuple[int, ...]] | None = None,
) -> optax.GradientTransformation:
    """Change updates so that `optax.apply_updates` lands on the projected weights.

    Put it last in an `optax.chain`, and pass the parameters to `update`.

    Args:
        constraints: Glob patterns on "/"-joined leaf paths, such as "weights/0" or "*/kernel",
            each with the constraint for the kernels it matches. Other leaves pass through.
            A pattern that matches nothing, or a leaf that two patterns match, is an error.
        layout: Where a kernel has its output axis: first for "out_in", as in pnnjax's models,
            and last for "in_out", as in Flax. All its other axes are the input, so a constraint
            sees a convolution as a matrix with one filter in each row.
        stacked: Patterns for the leaves whose first axis counts layers, as under `scan` or
            `vmap`. Each layer is projected on its own.
        output_axes: Patterns, each with the output axes of one layer of the kernels it matches,
            as in {"*/query/kernel": (1, 2)}. These override `layout`. A Flax kernel of three or
            more axes needs them, unless its bias has one axis, or it has no bias and begins with
            the square window of a convolution.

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

    stacks = (stacked,) if isinstance(stacked, str) else tuple(stacked)
    given_axes = _checked_axes({} if output_axes is None else output_axes)

    def assigned(leaves: dict[str, Array]) -> list[_Kernel]:
        in_stacks = {path for pattern in stacks for path in _matches(pattern, leaves)}
        stated = {
            path: given_axes[pattern] for path, pattern in _owners(given_axes, leaves).items()
        }
        return [
            _Kernel(
                path,
                constraint,
                _outputs_of(path, leaves, layout, stated.get(path), is_stack=path in in_stacks),
                jax.vmap if path in in_stacks else lambda function: function,
            )
            for path, constraint in _assign(patterns, leaves, in_stacks).items()
        ]

    def init(params: optax.Params) -> ProjectionState:
        leaves = _named_leaves(params)
        return ProjectionState(
            {
                path: each(partial(_first_guess, outputs))(jnp.asarray(leaves[path]))
                for path, constraint, outputs, each in assigned(leaves)
                if _takes_guess(constraint)
            }
        )

    def update(
        updates: optax.Updates, state: ProjectionState, params: optax.Params | None = None
    ) -> tuple[optax.Updates, ProjectionState]:
        if params is None:
            raise PnnjaxError(
                "The projection got params = None: call update(updates, state, params)."
            )
        leaves, steps, guesses = _named_leaves(params), _named_leaves(updates), {}
        for path, constraint, outputs, each in assigned(leaves):
            kernel = jnp.asarray(leaves[path])
            guess = state.guesses[path][...] if _takes_guess(constraint) else None
            correct = each(partial(_corrected_step, constraint, outputs))
            steps[path], guess = correct(kernel, jnp.asarray(steps[path], kernel.dtype), guess)
            if guess is not None:
                guesses[path] = guess
        changed = jax.tree.map_with_path(lambda path, _: steps[_name(path)], updates)
        return changed, ProjectionState(guesses)

    return optax.GradientTransformation(init, update)


def _checked_axes(given: object) -> Mapping[str, tuple[int, ...]]:
    # A bare number is refused, as it could be meant as an axis or as a count of axes.
    if isinstance(given, Mapping) and all(
        isinstance(axes, tuple | list) and all(isinstance(axis, int) for axis in axes)
        for axes in given.values()
    ):
        return given
    raise PnnjaxError(
        f"output_axes = {given!r} does not map patterns to tuples of axes: write it like "
        "{'*/query/kernel': (1, 2), '*/out/kernel': (2,)}."
    )


def _outputs_of(
    path: str,
    leaves: dict[str, Array],
    layout: str,
    stated: tuple[int, ...] | None,
    *,
    is_stack: bool,
) -> tuple[int, ...]:
    """Find the output axes of one layer of a kernel, or ask for them if they are in doubt."""
    shape = jnp.shape(leaves[path])[is_stack:]
    if stated is not None:
        axes = tuple(axis % len(shape) for axis in stated if -len(shape) <= axis < len(shape))
        if not 0 < len(set(axes)) == len(stated) < len(shape):
            raise PnnjaxError(
                f"output_axes {stated} do not fit {path!r}, a layer of shape {shape}: give some "
                "of its axes, each once, and leave the others for the input."
            )
        return axes
    if layout == "out_in":
        return (0,)
    # Flax gives a bias the shape of its layer's output.
    bias = leaves.get("/".join([*path.split("/")[:-1], "bias"]))
    if bias is None:
        has_one_output_axis = len(shape) > 3 and shape[0] == shape[1]
    else:
        has_one_output_axis = jnp.shape(bias)[is_stack:] == shape[-1:]
    if len(shape) > 2 and not has_one_output_axis:
        raise PnnjaxError(
            f"Which axes of {path!r}, a layer of shape {shape}, are its output is not known: give "
            f"output_axes={{{path!r}: (-2, -1)}} for attention's query, key or value, or (-1,) "
            "for its out or a convolution."
        )
    return (len(shape) - 1,)


def _as_matrix(kernel: Array, outputs: tuple[int, ...]) -> Array:
    rows = math.prod(kernel.shape[axis] for axis in outputs)
    return jnp.moveaxis(kernel, outputs, range(len(outputs))).reshape(rows, -1)


def _as_kernel(matrix: Array, shape: tuple[int, ...], outputs: tuple[int, ...]) -> Array:
    order = [*outputs, *(axis for axis in range(len(shape)) if axis not in outputs)]
    unfolded = matrix.reshape([shape[axis] for axis in order])
    return jnp.moveaxis(unfolded, range(len(outputs)), outputs)


def _first_guess(outputs: tuple[int, ...], kernel: Array) -> Array:
    return no_guess(_as_matrix(kernel, outputs))


def _corrected_step(
    constraint: Constraint,
    outputs: tuple[int, ...],
    kernel: Array,
    step: Array,
    guess: Array | None,
) -> tuple[Array, Array | None]:
    weights = _as_matrix(kernel, outputs)
    # The matrix that is measured must be, bit for bit, the one that is then shrunk.
    moved = jax.lax.optimization_barrier(weights + _as_matrix(step, outputs))
    if guess is not None and _takes_guess(constraint):
        target, guess = constraint._project_from(moved, guess)
        corrected = constraint._update_towards(target, weights)
    else:
        corrected = update_towards(_checked_projection(constraint, moved), weights)
    return _as_kernel(corrected, kernel.shape, outputs), guess


def _takes_guess(constraint: Constraint) -> TypeGuard[WarmStarting]:
    return isinstance(constraint, WarmStarting) and constraint._can_warm_start


def _checked_projection(constraint: Constraint, w: Array) -> Array:
    target = jnp.asarray(constraint.project(w), w.dtype)
    if target.shape != w.shape:
        raise PnnjaxError(
            f"{type(constraint).__name__}.project turned shape {w.shape} into {target.shape}: "
            "return a matrix of the shape it is given."
        )
    return jnp.where(jnp.isfinite(w), target, jnp.nan)


def _name(path: tuple[object, ...]) -> str:
    # An NNX variable holds its array in an attribute, which is no part of the layer's name.
    if len(path) > 1 and path[-1] == jax.tree_util.GetAttrKey("value"):
        path = path[:-1]
    return jax.tree_util.keystr(path, simple=True, separator="/")


def _named_leaves(tree: optax.Params) -> dict[str, Array]:
    leaves = jax.tree.leaves_with_path(tree)
    named = {_name(path): leaf for path, leaf in leaves}
    if len(named) < len(leaves):
        names = [_name(path) for path, _ in leaves]
        raise PnnjaxError(
            f"Two parameters have the path {max(names, key=names.count)!r}: rename one of them."
        )
    return named


def _matches(pattern: str, leaves: dict[str, Array]) -> list[str]:
    matches = [path for path in leaves if fnmatchcase(path, pattern)]
    if not matches:
        known = ", ".join(list(leaves)[:12]) + (", ..." if len(leaves) > 12 else "")
        raise PnnjaxError(f"The pattern {pattern!r} matches no parameter: choose from {known}.")
    return matches


def _owners(patterns: Collection[str], leaves: dict[str, Array]) -> dict[str, str]:
    """Find the pattern that each matched leaf belongs to, and refuse overlaps."""
    chosen: dict[str, str] = {}
    for pattern in patterns:
        for path in _matches(pattern, leaves):
            if path in chosen:
                raise PnnjaxError(
                    f"The patterns {chosen[path]!r} and {pattern!r} both match {path!r}: "
                    "narrow one of them."
                )
            chosen[path] = pattern
    return chosen


def _assign(
    patterns: dict[str, Constraint], leaves: dict[str, Array], in_stacks: set[str]
) -> dict[str, Constraint]:
    """Match the patterns to the leaves, and refuse leaves that are no kernels."""
    chosen = _owners(patterns, leaves)
    assigned = {
        path: patterns[pattern]
        for path, pattern in chosen.items()
        if not isinstance(patterns[pattern], Unconstrained)
    }
    for path in assigned:
        shape, dtype = jnp.shape(leaves[path]), jnp.result_type(leaves[path])
        axes = 3 if path in in_stacks else 2
        if len(shape) < axes or 0 in shape or dtype not in (jnp.float32, jnp.float64):
            raise PnnjaxError(
                f"The pattern {chosen[path]!r} matches {path!r}, which is {dtype} of shape "
                f"{shape}: select only float32 or float64 kernels of {axes} or more axes."
            )
    return assigned
