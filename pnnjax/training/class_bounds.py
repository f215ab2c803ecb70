"""A record's gap, and the bounds on it that follow from the radii alone."""

import math
from collections.abc import Mapping

import jax
import numpy as np

from pnnjax.analysis.certificates.findings import require_above
from pnnjax.bounds import Result, error_bound, gap_bound, regression_gap_bound
from pnnjax.bounds.gap import (
    PER_HALVING,
    GapTerms,
    Margins,
    log10_rows_at_these_margins,
    log10_rows_needed,
)
from pnnjax.errors import PnnjaxError
from pnnjax.training import compiled
from pnnjax.training.evaluation import Evaluation
from pnnjax.training.records import ClassBound, Quantile, Record
from pnnjax.training.tracking import (
    Ramp,
    complexities,
    margins_from,
    regression_level,
    track_margins,
)
from pnnjax.utils.arrays import HostArray, Scalar

QUANTILES = (0.1, 0.25, 0.5, 0.75, 0.9)
# On fewer rows, NumPy runs the kernel hundreds of times while XLA would compile it.
_FEWEST_COMPILED_ROWS = 4096


def margin_bounds(evaluation: Evaluation) -> Record:
    """Record a classifier's margins, its gap in ramp loss, and each class bound on that gap."""
    try:
        found = complexities(evaluation.model, evaluation.problem, evaluation.p)
        return _margin_record(evaluation, found, _rescaled_lengths(evaluation))
    except PnnjaxError as refusal:
        lengths = {part: np.asarray(evaluation.outputs(part)[1]) for part in evaluation.parts}
        return _margin_record(evaluation, {}, lengths) | {"no_bounds": str(refusal)}


def regression_bounds(evaluation: Evaluation) -> Record:
    """Record a regression's gap in clipped loss, and each class bound on it."""
    train = evaluation.error("train")
    measured = evaluation.error("test") - train if "test" in evaluation.parts else None
    bounds: dict[str, ClassBound] = {}
    needed: dict[str, float | None] = {}
    try:
        found = complexities(evaluation.model, evaluation.problem, evaluation.p)
        level, log_lipschitz = regression_level(evaluation.log_gain - evaluation.log_rescale)
        for name, complexity in found.items():
            gap = regression_gap_bound(
                complexity,
                log_lipschitz=float(log_lipschitz),
                loss_cap=1.0,
                weight=1 / (int(level) * (int(level) + 1)),
                delta=evaluation.shared_delta,
            )
            bounds[name] = _stored(evaluation, complexity, gap, train) | {"measured_gap": measured}
            if bounds[name]["vacuous"]:
                needed[name] = log10_rows_needed(train, gap, evaluation.p)
    except PnnjaxError as refusal:
        return {"gap": measured, "level": None, "bounds": {}, "no_bounds": str(refusal)}
    return {"gap": measured, "level": int(level), "bounds": bounds, "log10_rows_needed": needed}


def _rescaled_lengths(evaluation: Evaluation) -> dict[str, HostArray]:
    """Take ln of each output's length, with the network and its inputs scaled into their balls."""
    degree, log_inputs = evaluation.circuit.degree, evaluation.problem.log_input_norms or {}
    return {
        part: np.asarray(evaluation.outputs(part)[1])
        + evaluation.log_rescale
        - float(degree) * log_inputs.get(part, 0.0)
        for part in evaluation.parts
    }


def _margin_record(
    evaluation: Evaluation, found: Mapping[str, Result], log_lengths: Mapping[str, HostArray]
) -> Record:
    outputs, delta = evaluation.problem.task.outputs, evaluation.shared_delta
    margins = {part: evaluation.margins(part) for part in ("train", "test") if part in log_lengths}
    train = margins_from(margins["train"], log_lengths["train"])
    test = margins_from(margins["test"], log_lengths["test"]) if "test" in margins else None
    terms = {name: GapTerms.of(each, delta, outputs=outputs) for name, each in found.items()}
    on_host = evaluation.final or evaluation.problem.rows < _FEWEST_COMPILED_ROWS
    median, ramps = (track_margins if on_host else _compiled_tracking)(train, test, terms)
    bounds: dict[str, ClassBound] = {}
    needed: dict[str, float | None] = {}
    for name, complexity in found.items():
        ramp = ramps[name]
        gap = gap_bound(
            complexity, level=int(ramp.step), outputs=outputs, delta=delta, per_halving=PER_HALVING
        )
        bounds[name] = _stored(evaluation, complexity, gap, float(ramp.train)) | {
            "log10_gamma": float(ramp.log10_gamma),
            "train_ramp_loss": float(ramp.train),
            "test_ramp_loss": _number(ramp.test),
            "measured_gap": _number(ramp.gap),
        }
        if bounds[name]["vacuous"]:
            needed[name] = log10_rows_at_these_margins(
                train, complexity, outputs, delta, evaluation.p
            )
    return {
        "train_ramp_loss": float(median.train),
        "test_ramp_loss": _number(median.test),
        "gap": _number(median.gap),
        "level": int(median.step) // PER_HALVING,
        "log10_gamma": float(median.log10_gamma),
        "margin_quantiles": _quantiles(margins["train"], log_lengths["train"]),
        "bounds": bounds,
        "log10_rows_needed": needed,
    }


def _compiled_tracking(
    train: Margins, test: Margins | None, terms: Mapping[str, GapTerms]
) -> tuple[Ramp, dict[str, Ramp]]:
    """Run `track_margins` in float32, padded so that runs of a similar size compile once."""

    def padded(margins: Margins) -> Margins:
        size = 2 ** math.ceil(math.log2(len(margins.logs)))
        logs = np.pad(margins.logs, (0, size - len(margins.logs)), constant_values=-np.inf)
        return Margins(logs, margins.rows)

    arguments = jax.tree.map(np.float32, (padded(train), test and padded(test), terms))
    track = compiled.jitted(track_margins, (), compiled.shapes_of(*arguments))
    return jax.tree.map(float, track(*arguments))


def _stored(evaluation: Evaluation, complexity: Result, gap: Result, loss: float) -> ClassBound:
    error = error_bound(loss, gap)
    require_above(evaluation.error("train"), error)
    return {
        "complexity": complexity.to_dict(),
        "gap": evaluation.stored(gap),
        "error": evaluation.stored(error),
        "vacuous": error.log_value >= 0,
    }


def _number(value: Scalar | None) -> float | None:
    return None if value is None else float(value)


def _quantiles(margin: HostArray, log_length: HostArray) -> list[Quantile]:
    with np.errstate(divide="ignore"):
        sign, log_margin = np.sign(margin), np.log(abs(margin)) + log_length
    order = np.lexsort((sign * np.where(sign == 0, 0, log_margin), sign))
    rows = (order[round(share * (len(order) - 1))] for share in QUANTILES)
    log10 = log_margin / math.log(10)
    return [
        {"q": q, "sign": int(sign[i]), "log10": float(log10[i]) if sign[i] else None}
        for q, i in zip(QUANTILES, rows, strict=True)
    ]
