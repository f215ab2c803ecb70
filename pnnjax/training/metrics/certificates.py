"""The bounds on the true error of this one network."""

import math

import numpy as np

from pnnjax.analysis.certification import (
    guarded_held_out,
    require_above,
    rival_gaps,
    score_bounds,
    verified_gaps,
)
from pnnjax.analysis.verified import ScoreFunction
from pnnjax.errors import PnnjaxError
from pnnjax.models.signals import Array
from pnnjax.training.metrics.base import Evaluation, Metric, Record


class Certificates(Metric):
    """Those from the training rows at every evaluation, and the held-out bound at the last."""

    tasks = ("classification",)

    def measure(self, evaluation: Evaluation) -> Record:
        record, problem = evaluation.record, evaluation.problem
        withheld = {"no_held_out": evaluation.no_held_out} if evaluation.no_held_out else {}
        try:
            score = ScoreFunction(evaluation.model)
            if evaluation.final:
                gaps = verified_gaps(score, *problem.counted)
            else:
                gaps = _float32_gaps(evaluation, score)
            bounds, posterior = score_bounds(
                gaps, evaluation.delta, problem.candidates, quick=not evaluation.final
            )
            require_above(record["train_error"], *bounds.values())
        except PnnjaxError as refusal:
            return {"certificate": None, "no_certificate": str(refusal)} | withheld
        if evaluation.final and record["test_rows"] and not withheld:
            bounds["held_out"] = guarded_held_out(
                record["test_error"], record["test_rows"], record["train_error"], evaluation.delta
            )
        return {
            "certificate": float(bounds["certificate"]),
            "certificates": {name: evaluation.stored(bound) for name, bound in bounds.items()},
            "posterior": posterior._asdict(),
        } | withheld


def _float32_gaps(evaluation: Evaluation, score: ScoreFunction) -> Array:
    (x, y), (direction, log_length) = evaluation.parts["train"], evaluation.outputs("train")
    log_input = np.log(np.einsum("ij,ij->i", x, x), dtype=np.float64) / 2
    log_score = log_length - score.log_norm - score.degree * log_input
    gaps = rival_gaps(direction * np.exp(np.minimum(log_score, 50))[:, None], y)
    if not abs(gaps).max() <= (1 if gaps.ndim == 1 else math.sqrt(2)) + 1e-3:
        raise PnnjaxError("float32 cannot resolve the scores; see the final evaluation")
    return gaps
