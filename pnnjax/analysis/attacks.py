"""Gradient attacks on raw rows: one step (FGSM), and many projected steps (PGD)."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from pnnjax.data.features import flatten_pixels, flatten_root_pixels
from pnnjax.data.input_map import InputMap
from pnnjax.models.network import Network
from pnnjax.norms import namespace, vector_norm
from pnnjax.utils.arrays import Array

NORMS = {"l2": 2.0, "linf": math.inf}
# All the steps together are this many radii long, as in Madry et al. (2018).
_TOTAL_STEP = 2.5


@dataclass(frozen=True)
class Attack:
    """Moves the `free` entries of flattened rows by at most `epsilon`, within `limits`."""

    model: Network
    input_map: InputMap
    scale: float
    row_shape: tuple[int, ...]
    free: Array
    limits: tuple[float, float]
    epsilon: float
    p: float

    def fgsm(self, rows: Array, y: Array) -> Array:
        return self._moved(rows, self._ascend(rows, y, np.zeros_like(rows), self.epsilon, 1))

    def pgd(self, rows: Array, y: Array, steps: int, rng: np.random.Generator) -> Array:
        start = rng.uniform(-1, 1, rows.shape) * self._per_entry
        size = min(_TOTAL_STEP / steps, 1) * self.epsilon
        return self._moved(rows, self._ascend(rows, y, start, size, steps))

    @property
    def _per_entry(self) -> float:
        return float(self.epsilon / np.count_nonzero(self.free) ** (1 / self.p))

    def _moved(self, rows: Array, change: Array) -> Array:
        """Projected once more, in float64, so that no attack owes its success to rounding."""
        change = self._allowed(rows, np.nan_to_num(np.asarray(change, float)))
        return (rows + change * (1 - 1e-12)).reshape(-1, *self.row_shape)

    def _allowed(self, rows: Array, change: Array) -> Array:
        xp, (low, high) = namespace(change), self.limits
        change = change * self.free
        if self.p == 2:
            norms = vector_norm(change, 2, keepdims=True)
            change = change * (self.epsilon / xp.maximum(norms, max(self.epsilon, 1e-30)))
        return xp.clip(xp.clip(change, -self.epsilon, self.epsilon), low - rows, high - rows)

    @cached_property
    def _ascend(self) -> Any:
        def ascend(rows: Array, y: Array, start: Array, size: Array, steps: Array) -> Array:
            def step(number: Array, carry: tuple[Array, Array, Array]) -> Any:
                change, best, best_loss = carry
                loss, slopes = self._loss_and_slopes(rows + change, y)
                # The start is no attack yet.
                better = (loss > best_loss) & (number > 0)
                best, best_loss = (
                    jnp.where(better[:, None], change, best),
                    jnp.where(better, loss, best_loss),
                )
                lengths = jnp.maximum(vector_norm(slopes, 2, keepdims=True), 1e-30)
                uphill = slopes / lengths if self.p == 2 else jnp.sign(slopes)
                return self._allowed(rows, change + size * uphill), best, best_loss

            start = self._allowed(rows, start)
            return jax.lax.fori_loop(
                0, steps + 1, step, (start, start, jnp.full(len(y), -jnp.inf))
            )[1]

        return jax.jit(ascend)

    def _loss_and_slopes(self, rows: Array, y: Array) -> tuple[Array, Array]:
        after_features = replace(self.input_map, features="none")

        def total(features: Array) -> tuple[Array, Array]:
            x = after_features.traced(features.reshape(-1, *self.row_shape))
            losses = _log_odds_against(*self.model.log_output(x), y, self.scale)
            return losses.sum(), losses

        slopes, losses = jax.grad(total, has_aux=True)(
            (flatten_root_pixels if self.input_map.features == "sqrt" else flatten_pixels)(rows)
        )
        if self.input_map.features == "sqrt":
            # The root's slope over a step, as that at a pixel of 0 is of no use.
            slopes = slopes / jnp.sqrt(jnp.abs(rows) + self._per_entry + 1e-30)
        return losses, slopes * self.free


def _log_odds_against(direction: Array, log_length: Array, y: Array, scale: float) -> Array:
    """It has the cross-entropy's gradient up to a factor, and never saturates."""
    if direction.shape[1] == 1:
        # Every wrong answer is put above every right one.
        is_wrong = (2 * y - 1) * direction[:, 0] <= 0
        return jnp.where(is_wrong, jnp.inf, -log_length)
    own = jax.nn.one_hot(y, direction.shape[1], dtype=bool)
    odds = jax.nn.logsumexp(scale * direction, axis=1, where=~own)
    is_wrong = direction.argmax(axis=1) != y
    return odds - scale * jnp.sum(own * direction, axis=1) + 4 * scale * is_wrong
