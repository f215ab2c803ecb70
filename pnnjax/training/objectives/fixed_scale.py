"""The usual losses on the raw output. Their scale is fixed, so the radii regularise."""

from dataclasses import dataclass

import jax.numpy as jnp

from pnnjax.models import PolynomialNetwork
from pnnjax.training.objectives.base import Objective, cross_entropy
from pnnjax.utils.arrays import Array

# The cap only keeps Adam's squared gradients inside float32.
_LOG_LONGEST = 15.0


@dataclass(frozen=True)
class FixedScale(Objective):
    stateless = True

    def row_losses(self, model: PolynomialNetwork, x: Array, y: Array) -> Array:
        direction, log_length = model.log_output(x)
        output = direction * jnp.exp(jnp.minimum(log_length, _LOG_LONGEST))[:, None]
        if jnp.issubdtype(y.dtype, jnp.integer):
            return cross_entropy(output, y)
        return (output[:, 0] - y) ** 2
