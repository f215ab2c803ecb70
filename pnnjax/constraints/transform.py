"""Projected gradient descent, as an optax transformation.

Training keeps each matrix W in a set C by projecting after every step. If the optimizer proposes
the update U, the new matrix should be

    W ← project_C(W + U).

An optax transformation cannot assign to the weights. It can only change the update, which
`optax.apply_updates` adds to them afterwards. So `projection` replaces U by the update that leads
to the projected point:

    U ← project_C(W + U) - W.

It goes last in a chain, after any optimizer, and the training loop needs no other change. Here
gradient descent would move from (0, 0) to (3, 4), and ends on the unit circle instead:

>>> from pnnjax.constraints import MixedNormBall
>>> balls = {"w": MixedNormBall(q=2, p=2, radius=1.0)}
>>> optimizer = optax.chain(optax.sgd(1.0), projection(balls, layout="out_in"))
>>> params, gradients = {"w": jnp.zeros((1, 2))}, {"w": jnp.array([[-3.0, -4.0]])}
>>> updates, state = optimizer.update(gradients, optimizer.init(params), params)
>>> print(optax.apply_updates(params, updates)["w"].round(3))
[[0.6 0.8]]

The code adds three things to that formula:

- Rounding. In floating point, W + (target - W) can land slightly beyond the target, and so outside
  the set. `update_towards` computes the difference so that it never overshoots.
- Warm starts. Many projections are found by iteration, and W changes little between steps. So the
  optimizer's state keeps each solver's last solution, as its guess for the next step.
- Groups. Newton's method is slow to compile, so small layers that need it are projected together,
  each onto its own ball.

Flax calls a weight array a "kernel". The file kernels.py decides which of them are projected, and
how each is read as a matrix.
"""

import math
from collections.abc import Collection, Hashable, Mapping
from functools import partial
from typing import Literal, NamedTuple, TypeGuard, cast

import jax
import jax.numpy as jnp
import optax
from jax import Array

from pnnjax.constraints._solvers.dispatch import can_pile, project_together
from pnnjax.constraints._solvers.precision import update_towards
from pnnjax.constraints.balls import MixedNormBall
from pnnjax.constraints.base import Constraint, WarmStarting, no_guess
from pnnjax.constraints.kernels import (
    Kernel,
    KernelSelector,
    as_kernel,
    as_matrix,
    leaf_path,
    named_leaves,
)
from pnnjax.errors import PnnjaxError

# Matrices are projected together if they are small, and need little padding to be equally wide.
# The band has room for the default width of 128 and a constant unit.
_WIDTH_BAND = 160
_MOST_GROUPED_ENTRIES = 2**17
# The work that keeps the matrices of a group apart grows with the square of their number.
_LARGEST_GROUP = 8


class ProjectionState(NamedTuple):
    """The optimizer state of `projection`."""

    guesses: dict[str, Array]
    """The starting point of each built-in solver at the next step, by the parameter's path."""


def projection(
    constraints: Mapping[str, Constraint],
    *,
    layout: Literal["out_in", "in_out"],
    stacked: str | Collection[str] = (),
    output_axes: Mapping[str, tuple[int, ...]] | None = None,
) -> optax.GradientTransformation:
    """Build an optax transformation that keeps the chosen parameters inside their constraints.

    It changes each update so that `optax.apply_updates` lands on the projected weights. Put it last
    in an `optax.chain`, and pass the parameters to `update`.

    Args:
        constraints: A constraint for each glob pattern, as in {"*/kernel": ball}. A pattern is
            matched against each parameter's path, with "/" between its keys, such as "weights/0".
            Parameters that match no pattern are left free. It is an error if a pattern matches
            nothing, or if two patterns match the same parameter.
        layout: "out_in" if an array's first axis is the layer's output, as in pnnjax's models, or
            "in_out" if its last axis is, as in Flax's layers. All other axes count as the input, so
            a convolution is read as a matrix with one filter in each row.
        stacked: Patterns for arrays that hold several layers along their first axis, as under
            `scan` or `vmap`. Each layer is projected on its own.
        output_axes: The output axes of one layer, by pattern, for arrays that `layout` does not
            describe. An example is {"*/query/kernel": (1, 2)} for attention. Under "in_out", an
            array of three or more axes needs an entry here, unless it is recognised as a
            convolution. It is recognised if the layer's bias is a vector. Without a bias, it is
            recognised if its shape is (k, k, …) and has at least four axes.

    Returns:
        An `optax.GradientTransformation`, whose state is a `ProjectionState`.

    >>> from pnnjax.constraints import MixedNormBall
    >>> step = projection({"w": MixedNormBall(2, 2, 1.0)}, layout="out_in")
    >>> params, updates = {"w": jnp.zeros((1, 2))}, {"w": jnp.array([[3.0, 4.0]])}
    >>> updates, _ = step.update(updates, step.init(params), params)
    >>> print(optax.apply_updates(params, updates)["w"].round(3))
    [[0.6 0.8]]
    """
    selector = KernelSelector(constraints, layout, stacked, output_axes)

    def init(params: optax.Params) -> ProjectionState:
        leaves = named_leaves(params)
        guesses = {}
        for kernel in selector.select(leaves):
            if _takes_guess(kernel.constraint):
                first_guess = kernel.per_layer(partial(_first_guess, kernel))
                guesses[kernel.path] = first_guess(jnp.asarray(leaves[kernel.path]))
        return ProjectionState(guesses)

    def update(
        updates: optax.Updates, state: ProjectionState, params: optax.Params | None = None
    ) -> tuple[optax.Updates, ProjectionState]:
        if params is None:
            raise PnnjaxError(
                "The projection got params = None: call update(updates, state, params)."
            )
        leaves, steps = named_leaves(params), named_leaves(updates)
        guesses = {}
        for group in _groups(selector.select(leaves), leaves):
            weights = [jnp.asarray(leaves[kernel.path]) for kernel in group]
            proposed = [jnp.asarray(steps[kernel.path], weights[0].dtype) for kernel in group]
            starts = [
                state.guesses[kernel.path][...] if _takes_guess(kernel.constraint) else None
                for kernel in group
            ]
            if len(group) == 1:
                project_update = group[0].per_layer(partial(_project_update, group[0]))
                results = [project_update(weights[0], proposed[0], starts[0])]
            else:
                results = _project_updates(group, weights, proposed, cast(list[Array], starts))
            for kernel, (step, guess) in zip(group, results, strict=True):
                steps[kernel.path] = step
                if guess is not None:
                    guesses[kernel.path] = guess
        new_updates = jax.tree.map_with_path(lambda path, _: steps[leaf_path(path)], updates)
        return new_updates, ProjectionState(guesses)

    return optax.GradientTransformation(init, update)


def _project_update(
    kernel: Kernel, weights: Array, step: Array, guess: Array | None
) -> tuple[Array, Array | None]:
    """Compute project(weights + step) - weights for one layer.

    Args:
        kernel: The layer's constraint, and which of its axes are the output.
        weights: The layer's current weights.
        step: The update that the optimizer proposes, of the same shape.
        guess: The solver's starting point, or None if the constraint takes none.

    Returns:
        The update to apply instead of `step`, and the guess for the next step.
    """
    constraint = kernel.constraint
    w = as_matrix(weights, kernel.output_axes)
    # XLA may compute this sum anew for each use, and round it differently each time. The barrier
    # ensures that the matrix whose norm is measured is, bit for bit, the one that is shrunk.
    moved = jax.lax.optimization_barrier(w + as_matrix(step, kernel.output_axes))
    if guess is not None and _takes_guess(constraint):
        target, guess = constraint._project_from(moved, guess)
        new_step = constraint._update_towards(target, w)
    else:
        target = _checked_projection(constraint, moved)
        new_step = update_towards(target, w)
    return as_kernel(new_step, weights.shape, kernel.output_axes), guess


def _groups(kernels: list[Kernel], leaves: dict[str, Array]) -> list[list[Kernel]]:
    """Group the kernels that can share one run of Newton's method. Any other stands alone."""
    groups: dict[Hashable, list[Kernel]] = {}
    for kernel in kernels:
        ball, leaf = kernel.constraint, leaves[kernel.path]
        key: Hashable = kernel.path
        if type(ball) is MixedNormBall and can_pile(ball.q, ball.p) and not kernel.is_stack:
            rows = math.prod(leaf.shape[axis] for axis in kernel.output_axes)
            bands = math.ceil(leaf.size / rows / _WIDTH_BAND)
            if rows * bands * _WIDTH_BAND <= _MOST_GROUPED_ENTRIES:
                key = ball.q, ball.p, leaf.dtype, bands
        groups.setdefault(key, []).append(kernel)
    return [
        group[start : start + _LARGEST_GROUP]
        for group in groups.values()
        for start in range(0, len(group), _LARGEST_GROUP)
    ]


def _project_updates(
    group: list[Kernel], weights: list[Array], steps: list[Array], guesses: list[Array]
) -> list[tuple[Array, Array]]:
    """Do what `_project_update` does, for all the layers of one of the `_groups` at once."""
    balls = [cast(MixedNormBall, kernel.constraint) for kernel in group]
    axes = [kernel.output_axes for kernel in group]
    sums = [as_matrix(w + step, rows) for w, step, rows in zip(weights, steps, axes, strict=True)]
    moved = jax.lax.optimization_barrier(sums)
    radii = [ball.radius for ball in balls]
    targets, guesses = project_together(balls[0].q, balls[0].p, moved, radii, guesses)
    return [
        (update_towards(as_kernel(target, w.shape, output_axes), w), guess)
        for target, w, output_axes, guess in zip(targets, weights, axes, guesses, strict=True)
    ]


def _checked_projection(constraint: Constraint, w: Array) -> Array:
    """Call a custom constraint's `project`, and check the shape of its result.

    An entry that was not finite comes back as NaN, so that clipping cannot hide a diverged run.
    """
    target = jnp.asarray(constraint.project(w), w.dtype)
    if target.shape != w.shape:
        raise PnnjaxError(
            f"{type(constraint).__name__}.project turned shape {w.shape} into {target.shape}: "
            "return a matrix of the shape it is given."
        )
    return jnp.where(jnp.isfinite(w), target, jnp.nan)


def _takes_guess(constraint: Constraint) -> TypeGuard[WarmStarting]:
    """Say whether the constraint has a built-in solver, which accepts a starting guess."""
    return isinstance(constraint, WarmStarting) and constraint._can_warm_start


def _first_guess(kernel: Kernel, weights: Array) -> Array:
    """Return the guess for a layer's first step, when there is no earlier solution."""
    return no_guess(as_matrix(weights, kernel.output_axes))
