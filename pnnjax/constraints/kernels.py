"""Which parameter arrays `projection` constrains, and how each is read as a matrix.

A constraint is a set of (out, in) matrices, while a model's parameters are a pytree of arrays of
any shape. As in Flax, a layer's weight array is called its kernel. This module matches glob
patterns to the kernels' paths, and finds each kernel's output axes.
"""

import math
from collections.abc import Callable, Collection, Mapping
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from pnnjax.constraints.base import Constraint, Unconstrained, require_constraint
from pnnjax.errors import PnnjaxError


class Kernel(NamedTuple):
    """A parameter array that is to be projected, and how to read it as a matrix."""

    path: str
    constraint: Constraint
    output_axes: tuple[int, ...]
    """The axes of one layer that index the matrix's rows. The other axes index its columns."""
    is_stack: bool
    """Whether the array holds several layers along its first axis."""

    def per_layer(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Make a function of one layer apply to this array, by `vmap` if it is a stack."""
        return jax.vmap(function) if self.is_stack else function


class KernelSelector:
    """The arguments of `projection`, validated, as a rule that picks kernels from parameters."""

    def __init__(
        self,
        constraints: Mapping[str, Constraint],
        layout: str,
        stacked: str | Collection[str],
        output_axes: Mapping[str, tuple[int, ...]] | None,
    ) -> None:
        if layout not in ("out_in", "in_out"):
            raise PnnjaxError(
                f"layout = {layout!r} is unknown: give 'in_out' for Flax kernels, else 'out_in'."
            )
        if not isinstance(constraints, Mapping) or not all(isinstance(k, str) for k in constraints):
            raise PnnjaxError(
                f"The {type(constraints).__name__} given as constraints does not map patterns to "
                "constraints: write it like {'*/kernel': MixedNormBall(2, 2, 1.0)}."
            )
        self.layout = layout
        self.constraints = {
            pattern: require_constraint(constraint, f"The value for {pattern!r}")
            for pattern, constraint in constraints.items()
        }
        self.stacked = (stacked,) if isinstance(stacked, str) else tuple(stacked)
        self.output_axes = {} if output_axes is None else output_axes
        # A bare number is refused, as it could be meant as an axis or as a count of axes.
        if not isinstance(self.output_axes, Mapping) or not all(
            isinstance(axes, tuple | list) and all(isinstance(axis, int) for axis in axes)
            for axes in self.output_axes.values()
        ):
            raise PnnjaxError(
                f"output_axes = {output_axes!r} does not map patterns to tuples of axes: write it "
                "like {'*/query/kernel': (1, 2), '*/out/kernel': (2,)}."
            )

    def select(self, leaves: dict[str, Array]) -> list[Kernel]:
        """List the kernels to project, given the parameters as `named_leaves` returns them."""
        in_stacks = {path for pattern in self.stacked for path in _match_paths(pattern, leaves)}
        stated_axes = {
            path: self.output_axes[pattern]
            for path, pattern in _match_patterns(self.output_axes, leaves).items()
        }
        kernels = []
        for path, pattern in _match_patterns(self.constraints, leaves).items():
            constraint, is_stack = self.constraints[pattern], path in in_stacks
            if isinstance(constraint, Unconstrained):
                continue
            _require_kernel(leaves[path], path, pattern, min_axes=3 if is_stack else 2)
            axes = _find_output_axes(path, leaves, self.layout, stated_axes.get(path), is_stack)
            kernels.append(Kernel(path, constraint, axes, is_stack))
        return kernels


def named_leaves(tree: optax.Params) -> dict[str, Array]:
    """Flatten a pytree into a dictionary from each leaf's path to its array."""
    leaves = jax.tree.leaves_with_path(tree)
    named = {leaf_path(path): leaf for path, leaf in leaves}
    if len(named) < len(leaves):
        names = [leaf_path(path) for path, _ in leaves]
        raise PnnjaxError(
            f"Two parameters have the path {max(names, key=names.count)!r}: rename one of them."
        )
    return named


def leaf_path(path: tuple[object, ...]) -> str:
    """Join a JAX key path with slashes, as in "weights/0"."""
    # An NNX variable holds its array in an attribute, which is no part of the layer's name.
    if len(path) > 1 and path[-1] == jax.tree_util.GetAttrKey("value"):
        path = path[:-1]
    return jax.tree_util.keystr(path, simple=True, separator="/")


def as_matrix(kernel: Array, outputs: tuple[int, ...]) -> Array:
    """Reshape a kernel to a matrix, whose rows run over the axes `outputs`."""
    rows = math.prod(kernel.shape[axis] for axis in outputs)
    return jnp.moveaxis(kernel, outputs, range(len(outputs))).reshape(rows, -1)


def as_kernel(matrix: Array, shape: tuple[int, ...], outputs: tuple[int, ...]) -> Array:
    """Reshape a matrix back to a kernel of this shape: the inverse of `as_matrix`."""
    order = [*outputs, *(axis for axis in range(len(shape)) if axis not in outputs)]
    unfolded = matrix.reshape([shape[axis] for axis in order])
    return jnp.moveaxis(unfolded, range(len(outputs)), outputs)


def _require_kernel(leaf: Array, path: str, pattern: str, min_axes: int) -> None:
    """Refuse a matched parameter that cannot be read as matrices of floats."""
    shape, dtype = jnp.shape(leaf), jnp.result_type(leaf)
    if len(shape) < min_axes or 0 in shape or dtype not in (jnp.float32, jnp.float64):
        raise PnnjaxError(
            f"The pattern {pattern!r} matches {path!r}, which is {dtype} of shape {shape}: "
            f"select only float32 or float64 kernels of {min_axes} or more axes."
        )


def _find_output_axes(
    path: str, leaves: dict[str, Array], layout: str, stated: tuple[int, ...] | None, is_stack: bool
) -> tuple[int, ...]:
    """Find the output axes of one layer of a kernel. Refuse to guess if they are ambiguous."""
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


def _match_paths(pattern: str, leaves: dict[str, Array]) -> list[str]:
    """List the paths that a pattern matches, and refuse a pattern that matches none."""
    matches = [path for path in leaves if fnmatchcase(path, pattern)]
    if not matches:
        known = ", ".join(list(leaves)[:12]) + (", ..." if len(leaves) > 12 else "")
        raise PnnjaxError(f"The pattern {pattern!r} matches no parameter: choose from {known}.")
    return matches


def _match_patterns(patterns: Collection[str], leaves: dict[str, Array]) -> dict[str, str]:
    """Map each matched path to its pattern, and refuse a path that two patterns match."""
    chosen: dict[str, str] = {}
    for pattern in patterns:
        for path in _match_paths(pattern, leaves):
            if path in chosen:
                raise PnnjaxError(
                    f"The patterns {chosen[path]!r} and {pattern!r} both match {path!r}: "
                    "narrow one of them."
                )
            chosen[path] = pattern
    return chosen
