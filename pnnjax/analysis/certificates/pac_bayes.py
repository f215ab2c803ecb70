"""The PAC-Bayes certificate of the network itself. docs/proofs.md proves it."""

from collections.abc import Mapping

import numpy as np

from pnnjax.analysis.certificates.base import Certificate, Evidence
from pnnjax.analysis.certificates.scores import scores_of
from pnnjax.bounds import Result, pac_bayes


class PacBayes(Certificate):
    def bound(self, evidence: Evidence) -> Result:
        return evidence.cached(_searched)[0]

    def choices(self, evidence: Evidence) -> Mapping[str, float | None]:
        return evidence.cached(_searched)[1].to_dict()

    def log10_rows_needed(self, evidence: Evidence) -> float | None:
        return pac_bayes.log10_rows_for_certificate(evidence.cached(noisy_scores))


def noisy_scores(evidence: Evidence) -> pac_bayes.NoisyScores:
    """Put the scores together with the noise that the reserved rows' directions allow."""
    score, gaps, errors = evidence.cached(scores_of)
    geometry = evidence.geometry(score.degree)
    directions = geometry.directions
    has_directions = len(directions.spectrum) > 0
    costs = directions.mean_costs(*score(geometry.anchors)) if has_directions else np.ones(1)
    variances = geometry.variances
    return pac_bayes.NoisyScores(gaps, errors, directions, variances, costs, evidence.delta)


def _searched(evidence: Evidence) -> tuple[Result, pac_bayes.Choice]:
    return pac_bayes.certificate(evidence.cached(noisy_scores), quick=not evidence.final)
