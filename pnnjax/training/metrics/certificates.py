"""The bounds on the true error of this one network."""

import math

import numpy as np

from pnnjax.analysis.certification import NO_RANDOMISED
from pnnjax.analysis.score_bounds import (
    held_out_bounds,
    score_bounds,
    verified_gaps,
)
from pnnjax.analysis.verified import ScoreFunction
from pnnjax.bounds.from_scores import rival_gaps
from pnnjax.errors import PnnjaxError
from pnnjax.models.signals import Array
from pnnjax.training.metrics.base import Evaluation, Metric
from pnnjax.training.records import Record
from pnnjax.utils.blocks import by_blocks


class Certificates(Metric):
    """Those from the training rows."""

    tasks = ("classification",)

    def measure(self, evaluation: Evaluation) -> Record:
        record, problem = evaluation.record, evaluation.problem
        try:
            score = ScoreFunction(evaluation.model)
            if evaluation.final:
                gaps, errors = verified_gaps(score, *problem.counted)
            else:
                gaps, errors = _float32_gaps(evaluation, score), 0.0
            found = score_bounds(
                score,
                gaps,
                errors,
                problem.geometry(score.degree),
                train_error=record["train_error"],
                delta=evaluation.delta,
                candidates=problem.candidates,
                quick=not evaluation.final,
            )
        except PnnjaxError as refusal:
            absent: Record = dict.fromkeys(("certificate", "randomised_certificate"))
            return absent | {"no_certificate": str(refusal)}
        bounds = found.bounds
        measured = {
            "certificate": float(bounds["certificate"]),
            "certificates": {name: bound.to_dict() for name, bound in bounds.items()},
            "choices": found.choices,
            "posterior": found.posterior._asdict(),
            "log10_rows_needed": record.get("log10_rows_needed", {}) | found.log10_rows_needed,
        }
        if found.randomised is not None and found.isotropic is not None:
            measured["isotropic_certificate"] = float(found.isotropic)
            if problem.unused_columns:
                measured |= {"randomised_certificate": None, "no_randomised": NO_RANDOMISED}
            else:
                measured["randomised_certificate"] = float(found.randomised)
                measured["randomised"] = found.randomised.to_dict()
        return measured


class HeldOut(Metric):
    """The bound from the test rows, at the last evaluation. It holds for any model."""

    tasks = ("classification",)

    def measure(self, evaluation: Evaluation) -> Record:
        record, provenance = evaluation.record, evaluation.provenance
        if provenance.no_held_out:
            return {"no_held_out": provenance.no_held_out}
        if not (evaluation.final and record["test_rows"]):
            return {}
        is_mistake = evaluation.losses("test")
        found = held_out_bounds(provenance, is_mistake, record["train_error"], evaluation.delta)
        stored = {name: bound.to_dict() for name, bound in found.items()}
        return {
            "certificates": record.get("certificates", {}) | stored,
            "seen_test_rows": len(provenance.forfeited_test_rows),
        }


def _float32_gaps(evaluation: Evaluation, score: ScoreFunction) -> Array:
    (_, y), (direction, log_length) = evaluation.parts["train"], evaluation.outputs("train")
    log_score = log_length - score.log_norm - score.degree * evaluation.problem.log_lengths
    gaps = by_blocks(rival_gaps, direction, y)
    gaps *= np.exp(np.minimum(log_score, 50)).reshape(-1, *[1] * (gaps.ndim - 1))
    if not np.maximum(gaps.max(), -gaps.min()) <= (1 if gaps.ndim == 1 else math.sqrt(2)) + 1e-3:
        raise PnnjaxError("float32 cannot resolve the scores; see the final evaluation")
    return gaps
