"""The classifier that the randomised certificate speaks of."""

from collections.abc import Mapping

import numpy as np

from pnnjax.analysis.decisions import predicted_classes
from pnnjax.analysis.geometry import Geometry
from pnnjax.analysis.verified import ScoreFunction
from pnnjax.models.signals import Array


def randomised_classes(
    score: ScoreFunction,
    geometry: Geometry,
    choice: Mapping[str, float],
    x: Array,
    rng: np.random.Generator,
) -> Array:
    """For each row the largest entry of μ s(x) + √v(x) Z, with fresh standard normal Z."""
    scores, _ = score(x)
    spread = np.ones((len(x), 1))
    if choice["strength"]:
        column = int(np.argmin(abs(geometry.directions.strengths - choice["strength"])))
        spread = np.sqrt(geometry.variances_of(x)[:, [column]])
    return predicted_classes(choice["mu"] * scores + spread * rng.normal(size=scores.shape))
