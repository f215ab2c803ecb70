"""The built-in optimisers with their schedule, and a wrapper for a user's optax optimiser."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from pnnjax.models.network import Params
from pnnjax.training.augmentation import ImagePipeline
from pnnjax.utils.arrays import Array, Scalar

# The share of the steps over which the learning rate rises to its peak.
_WARM_UP = 0.1
# For a parameter that starts at zero, such as a bias, and so has no scale of its own.
_MIN_EXTRA_SIZE = 0.1


class Hyperparameters(NamedTuple):
    """The numbers that a compiled step takes as arguments, so that runs can share one program.

    Attributes:
        constants: The result of `Objective.constants`.
        total_steps: The length of the learning rate's schedule.
        learning_rate: Its peak.
        weight_decay: AdamW's decay, or 0.
        step_sizes: The result of the function `step_sizes`.
        radii: The radius of each matrix's constraint.
        anneals: 1 if the rate warms up and decays, and 0 if it is constant.
        early_output_rate: Any factor on the last matrix's steps in the first third of the schedule.
        first_step: The step at which the schedule begins. Each round of picking has its own
            schedule.
        images: The augmentation and the input map, if the rows reach the devices as raw images.
        candidates: During cross-validation, each candidate's value of the constant that varies.
    """

    constants: Mapping[str, Any]
    total_steps: Scalar
    learning_rate: Scalar
    weight_decay: Scalar
    step_sizes: Mapping[str, Any]
    radii: tuple[Scalar, ...]
    anneals: Scalar = 1
    early_output_rate: Scalar | None = None
    first_step: Scalar = 0
    images: ImagePipeline | None = None
    candidates: Mapping[str, Array] | None = None


def named_optimizer(
    name: str, hyper: Hyperparameters, progress: Scalar
) -> optax.GradientTransformation:
    """Build Adam, AdamW or SGD with momentum, by default under a warm-up and a cosine decay.

    The update of a matrix W is -rate · (step size · direction + weight_decay · W), where the
    direction is Adam's or the momentum. `progress` runs from 0 to 1 over the schedule.
    """

    def descend(directions: Params, params: Params) -> dict[str, Any]:
        decay = (1 + jnp.cos(jnp.pi * (progress - _WARM_UP) / (1 - _WARM_UP))) / 2
        share = jnp.where(progress < _WARM_UP, progress / _WARM_UP, decay)
        rate = hyper.learning_rate * jnp.where(hyper.anneals, share, 1)
        steps = jax.tree.map(jnp.multiply, hyper.step_sizes, directions)
        if hyper.early_output_rate is not None:
            *inner, last = steps["weights"]
            factor = jnp.where(progress < 1 / 3, hyper.early_output_rate, 1)
            steps["weights"] = (*inner, factor * last)
        pairs = zip(steps["weights"], params["weights"], strict=True)
        steps["weights"] = tuple(step + hyper.weight_decay * w for step, w in pairs)
        return {key: jax.tree.map(lambda step: -rate * step, part) for key, part in steps.items()}

    # Adam's eps is far below the usual 1e-8, as the paper objective's gradients can be tiny.
    momentum = optax.trace(0.9) if name == "sgd" else optax.scale_by_adam(b2=0.99, eps=1e-16)
    return optax.chain(momentum, optax.stateless(descend))


def step_sizes(optimizer: str, params: Params, factors: Sequence[float]) -> dict[str, Any]:
    """Compute a factor on each parameter's steps, so that one rate suits layers of any scale.

    Adam's steps ignore the size of the gradient, so they are multiplied by the root mean square of
    the starting weights. The gradient of a scale-invariant layer shrinks as the layer grows, so
    SGD's steps are multiplied by the squared norm. `factors` has a further factor for each matrix.
    """

    def size(w: Array) -> float:
        squares = np.square(np.asarray(w, np.float64))
        return float(squares.sum() if optimizer == "sgd" else np.sqrt(squares.mean()))

    return {
        "weights": tuple(size(w) * f for w, f in zip(params["weights"], factors, strict=True)),
        "scalars": dict.fromkeys(params["scalars"], 1.0),
        "extras": {key: max(size(w), _MIN_EXTRA_SIZE) for key, w in params["extras"].items()},
    }


def with_plain_keys(optimizer: Any) -> optax.GradientTransformationExtraArgs:
    """Wrap an optimiser so that it holds PRNG keys as integers, which checkpoints can store."""
    optimizer = optax.with_extra_args_support(optimizer)

    def is_key(leaf: Any) -> bool:
        return hasattr(leaf, "dtype") and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)

    def plain(state: Any) -> Any:
        return jax.tree.map(lambda leaf: jax.random.key_data(leaf) if is_key(leaf) else leaf, state)

    def typed(leaf: jax.Array, like: jax.Array) -> Array:
        if not is_key(like):
            return leaf
        return jax.random.wrap_key_data(leaf, impl=jax.random.key_impl(like))

    def update(updates: Params, state: Any, params: Params, **extra: Any) -> tuple[Params, Any]:
        state = jax.tree.map(typed, state, optimizer.init(params))
        updates, state = optimizer.update(updates, state, params, **extra)
        return updates, plain(state)

    return optax.GradientTransformationExtraArgs(lambda p: plain(optimizer.init(p)), update)
