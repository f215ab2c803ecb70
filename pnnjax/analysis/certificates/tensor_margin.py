"""The margin bound, with the network's measured tensor norm in place of the radii."""

import numpy as np

from pnnjax.analysis.certificates.base import Certificate, Evidence
from pnnjax.analysis.certificates.scores import scores_of
from pnnjax.analysis.decisions import margins
from pnnjax.bounds import Result, Sample, tensor_ball_bound
from pnnjax.bounds.gap import Margins, best_level, log10_rows_at_these_margins

_SOURCE = "margins over the measured tensor norm (docs/certificates.md)"
_ROUNDED_UP = 1e-10


class TensorMargin(Certificate):
    def bound(self, evidence: Evidence) -> Result:
        log_value = best_level(*evidence.cached(_problem)).error.log_value + _ROUNDED_UP
        return Result("Tensor margin bound", log_value, "bound", _SOURCE, delta=evidence.delta)

    def log10_rows_needed(self, evidence: Evidence) -> float | None:
        return log10_rows_at_these_margins(*evidence.cached(_problem), p=2.0)


def _problem(evidence: Evidence) -> tuple[Margins, Result, int, float]:
    _, gaps, errors = evidence.cached(scores_of)
    margin, outputs = margins(gaps - errors), 1 if gaps.ndim == 1 else gaps.shape[1] + 1
    found = Margins.of(np.sign(margin), np.log(np.where(margin > 0, margin, 1)))
    # Scores are linear functions of norm 1 on unit vectors; dimension and degree do not enter.
    complexity = tensor_ball_bound(Sample.worst_case(len(gaps), 1, 2.0), 1, 0.0)
    return found, complexity, outputs, evidence.delta
