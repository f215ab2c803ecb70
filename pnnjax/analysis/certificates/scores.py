"""The scores of the counted rows, which the certificates from the tensor norm share."""

import math
from typing import NamedTuple

import numpy as np

from pnnjax.analysis.certificates.base import Evidence
from pnnjax.analysis.verified import ScoreFunction
from pnnjax.bounds.from_scores import rival_gaps
from pnnjax.errors import PnnjaxError
from pnnjax.utils.arrays import HostArray
from pnnjax.utils.blocks import by_blocks


class Scores(NamedTuple):
    function: ScoreFunction
    gaps: HostArray
    """How far each row's own score is above each rival's."""
    errors: HostArray | float
    """A bound on the rounding of those gaps; 0 during training, where none is allowed for."""


def scores_of(evidence: Evidence) -> Scores:
    score = ScoreFunction(evidence.network)
    if evidence.final:
        return Scores(score, *score.gaps(evidence.x, evidence.y))
    direction, log_length = evidence.outputs
    log_inputs = score.degree * evidence.geometry(score.degree).log_lengths
    gaps = by_blocks(rival_gaps, direction, evidence.y)
    lengths = np.exp(np.minimum(log_length - score.log_norm - log_inputs, 50))
    gaps *= lengths.reshape(-1, *[1] * (gaps.ndim - 1))
    if not np.maximum(gaps.max(), -gaps.min()) <= (1 if gaps.ndim == 1 else math.sqrt(2)) + 1e-3:
        raise PnnjaxError("float32 cannot resolve the scores; see the final evaluation")
    return Scores(score, gaps, 0.0)
