"""From a classifier's output, whose scale is arbitrary, to logits with meaningful probabilities."""

import math
from typing import NamedTuple, Self

import numpy as np

from pnnjax.evaluation.outputs import count_classes, float64_outputs
from pnnjax.evaluation.problem import Problem
from pnnjax.models.network import Network
from pnnjax.norms import namespace
from pnnjax.utils.arrays import Array

_SCALES = np.geomspace(1e-3, 1e3, 241)
_KNEES = (0.0, 0.1, 0.5, 0.9)


class Calibration(NamedTuple):
    """Logits are `scale` times the output's direction.

    One output f has only a sign for its direction. It gets z = scale · asinh(f / exp(log_knee)),
    which is linear near the boundary and cannot overflow, and the logits -z/2 and z/2.
    """

    scale: float = 1.0
    log_knee: float = 0.0

    @classmethod
    def fit(cls, direction: Array, log_length: Array, y: Array) -> Self:
        """Minimise the cross-entropy against Platt's targets, which stay short of certainty."""
        classes, finite = count_classes(direction), log_length[np.isfinite(log_length)]
        doubt = 1 / (len(y) + 2)
        targets = np.where(y[:, None] == np.arange(classes), 1 - doubt, doubt / (classes - 1))
        has_knee = direction.shape[1] == 1 and len(finite)
        losses = {}
        for knee in np.quantile(finite, _KNEES).tolist() if has_knee else [0.0]:
            unit = cls(1.0, knee).logits(direction, log_length)
            for scale in _SCALES.tolist():
                losses[cls(scale, knee)] = -np.sum(targets * log_softmax(scale * unit))
        return min(losses, key=losses.__getitem__)

    def logits(self, direction: Array, log_length: Array) -> Array:
        if direction.shape[-1] > 1:
            return self.scale * direction
        xp, excess = namespace(direction), log_length - self.log_knee
        # asinh(exp(t)) is t + ln 2 to within rounding from here on.
        size = xp.where(
            excess > 20, excess + math.log(2), xp.arcsinh(xp.exp(xp.minimum(excess, 20)))
        )
        half = self.scale / 2 * direction * size[..., None]
        return xp.concatenate([-half, half], axis=-1)


def log_softmax(logits: Array) -> Array:
    shifted = logits - logits.max(axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))


def fit_calibration(network: Network, problem: Problem) -> Calibration:
    """Fit the scale of a classifier's logits on the problem's `calibration_rows`."""
    if not problem.calibration_rows:
        return Calibration()
    x, y, _ = problem.validation or (problem.x, problem.y, None)
    rows = np.array(problem.calibration_rows)
    return Calibration.fit(*float64_outputs(network, x[rows]), y[rows])
