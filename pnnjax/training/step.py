"""The compiled training step, and an epoch of them under `lax.scan`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from pnnjax.constraints import Constraint, projection
from pnnjax.models import PolynomialNetwork
from pnnjax.models.signals import Array
from pnnjax.training.objectives import Batch, Constants, Objective

_WARM_UP = 0.1


class State(NamedTuple):
    """All that changes in training."""

    params: dict[str, Any]
    optimizer: Any
    step: Array


class Tuning(NamedTuple):
    """A run's traced numbers: runs that differ only in these share one compiled program."""

    constants: Constants
    total_steps: float
    learning_rate: float
    weight_decay: float
    step_sizes: tuple[float, ...]
    """For each matrix, what makes one learning rate suit layers of any scale."""


@dataclass(frozen=True, eq=False)
class Program:
    """What is fixed at compile time. Its functions compile once for each shape."""

    build: Callable[[Any], PolynomialNetwork]
    objective: Objective
    optimizer: str | optax.GradientTransformation
    constraints: tuple[Constraint, ...]

    def initial_state(self, params: dict[str, Any], tuning: Tuning) -> State:
        """The state before the first step, with the weights inside their constraints."""
        return jax.device_get(self._start(params, tuning))  # type: ignore[no-any-return]

    def step(self, state: State, tuning: Tuning, batch: Batch) -> tuple[State, Array]:
        """One update and its projection."""
        progress = (state.step + 0.5) / tuning.total_steps

        def loss_of(params: dict[str, Any]) -> Array:
            model = self.build(params["weights"])
            return self.objective.loss(model, params["scalars"], batch, tuning.constants, progress)

        loss, grads = jax.value_and_grad(loss_of)(state.params)
        updates, optimizer = self._transformation(tuning, progress).update(
            grads, state.optimizer, state.params, value=loss, grad=grads, value_fn=loss_of
        )
        return State(optax.apply_updates(state.params, updates), optimizer, state.step + 1), loss

    @cached_property
    def epoch(self) -> Callable[..., tuple[State, Array]]:
        """(state, tuning, x, y, order) ↦ (state, mean loss), for an order from `epoch_order`."""
        return jax.jit(self._epoch)

    @cached_property
    def ensemble_epoch(self) -> Callable[..., tuple[State, Array]]:
        """`epoch` over a leading axis of runs."""
        return jax.jit(jax.vmap(self._epoch))

    def _epoch(
        self, state: State, tuning: Tuning, x: Array, y: Array, order: Array
    ) -> tuple[State, Array]:
        def body(state: State, rows: Array) -> tuple[State, Array]:
            real, rows = (rows >= 0).astype(x.dtype), jnp.maximum(rows, 0)
            return self.step(state, tuning, Batch(x[rows], y[rows], real / real.sum()))

        state, losses = jax.lax.scan(body, state, order)
        return state, losses.mean()

    @cached_property
    def _start(self) -> Callable[..., State]:
        def start(params: dict[str, Any], tuning: Tuning) -> State:
            pairs = zip(self.constraints, params["weights"], strict=True)
            params = params | {"weights": tuple(c.project(w) for c, w in pairs)}
            return State(params, self._transformation(tuning, 0.0).init(params), jnp.int32(0))

        return jax.jit(start)

    def _transformation(self, tuning: Tuning, progress: Array) -> Any:
        constraints = {f"weights/{j}": c for j, c in enumerate(self.constraints)}
        optimizer = self.optimizer
        if isinstance(optimizer, str):
            optimizer = _named_optimizer(optimizer, tuning, progress)
        return optax.chain(optimizer, projection(constraints, layout="out_in"))


def _named_optimizer(name: str, tuning: Tuning, progress: Array) -> optax.GradientTransformation:
    """Adam, AdamW or SGD with momentum, under a linear warm-up and a cosine decay."""
    decay = (1 + jnp.cos(jnp.pi * (progress - _WARM_UP) / (1 - _WARM_UP))) / 2
    rate = tuning.learning_rate * jnp.where(progress < _WARM_UP, progress / _WARM_UP, decay)

    def descend(directions: dict[str, Any], params: dict[str, Any]) -> dict[str, Any]:
        layers = zip(directions["weights"], params["weights"], tuning.step_sizes, strict=True)
        return {
            "weights": tuple(-rate * (size * d + tuning.weight_decay * w) for d, w, size in layers),
            "scalars": {key: -rate * d for key, d in directions["scalars"].items()},
        }

    # Far below the usual 1e-8, as the paper objective's gradients can be tiny.
    smoothing = optax.trace(0.9) if name == "sgd" else optax.scale_by_adam(b2=0.99, eps=1e-16)
    return optax.chain(smoothing, optax.stateless(descend))


def step_sizes(optimizer: str, matrices: tuple[Array, ...]) -> tuple[float, ...]:
    """Adam's steps ignore the gradient's scale; SGD's shrink as a scale-free layer grows."""
    squares = [np.square(np.asarray(w, np.float64)) for w in matrices]
    return tuple(float(s.sum() if optimizer == "sgd" else np.sqrt(s.mean())) for s in squares)


def epoch_order(rows: int, batch_size: int, seed: int, epoch: int) -> Array:
    """Every row once, as (steps, batch) with -1 for padding, which is spread over the steps."""
    steps = -(-rows // batch_size)
    order = np.full(steps * min(batch_size, rows), -1, np.int32)
    order[:rows] = np.random.default_rng([seed, epoch]).permutation(rows)
    return order.reshape(-1, steps).T
