"""The classifier that adds the posterior's noise to the scores, and its certificate."""

from collections.abc import Mapping

import numpy as np

from pnnjax.analysis.certificates.base import Certificate, Evidence
from pnnjax.analysis.certificates.pac_bayes import noisy_scores
from pnnjax.analysis.decisions import predicted_classes
from pnnjax.analysis.geometry import Geometry
from pnnjax.analysis.verified import ScoreFunction
from pnnjax.bounds import Result, pac_bayes
from pnnjax.errors import PnnjaxError
from pnnjax.utils.arrays import HostArray

# docs/proofs.md says why.
NO_RANDOMISED = (
    "the columns in use were chosen by the training rows, which its noise does not allow for"
)


class Randomised(Certificate):
    predictor = "randomised classifier"

    def bound(self, evidence: Evidence) -> Result | None:
        if not evidence.final:
            return None
        if evidence.geometry(1).unused_columns:
            raise PnnjaxError(NO_RANDOMISED)
        return evidence.cached(_searched)[0]

    def choices(self, evidence: Evidence) -> Mapping[str, float | None]:
        return evidence.cached(_searched)[1].to_dict()


def _searched(evidence: Evidence) -> tuple[Result, pac_bayes.Choice]:
    return pac_bayes.randomised_certificate(evidence.cached(noisy_scores))


def randomised_classes(
    score: ScoreFunction,
    geometry: Geometry,
    choice: Mapping[str, float],
    x: HostArray,
    rng: np.random.Generator,
) -> HostArray:
    """Pick each row's largest entry of μ s(x) + √v(x) Z, with fresh standard normal Z."""
    scores, _ = score(x)
    spread = np.ones((len(x), 1))
    if choice["strength"]:
        column = int(np.argmin(abs(geometry.directions.strengths - choice["strength"])))
        spread = np.sqrt(geometry.variances_of(x)[:, [column]])
    return predicted_classes(choice["mu"] * scores + spread * rng.normal(size=scores.shape))
