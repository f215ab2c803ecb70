"""One evaluation of a run: errors, margins, norms, the gap and every bound on it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from pnnjax.analysis.certification import (
    baseline_error,
    certify_quietly,
    float64_outputs,
    margins,
    require_above,
    rival_gaps,
    score_bounds,
)
from pnnjax.analysis.verified import ScoreFunction
from pnnjax.bounds import (
    Result,
    Sample,
    error_bound,
    gap_bound,
    margin_level,
    ramp_loss,
    regression_gap_bound,
)
from pnnjax.bounds.independence import repeat_warnings
from pnnjax.errors import PnnjaxError
from pnnjax.models import PolynomialNetwork
from pnnjax.models.signals import Array
from pnnjax.norms import conjugate, mixed_norm
from pnnjax.training.evaluator import Outputs, compiled_outputs
from pnnjax.training.plan import Plan
from pnnjax.training.problem import Problem

Record = dict[str, Any]

QUANTILES = (0.1, 0.25, 0.5, 0.75, 0.9)
CLIP = 3.0
"""Regression's loss is min(1, (error / CLIP)²), with errors in standard deviations."""

_LN10 = math.log(10)


@dataclass(frozen=True, eq=False)
class Tracker:
    """Measures the networks of one run."""

    problem: Problem
    plan: Plan
    p: float
    delta: float

    def measure(self, model: PolynomialNetwork, log_gain: float | None, *, final: bool) -> Record:
        """One line of the metrics. The final one is computed in float64."""
        x, _ = self.problem.counted
        block = 256 if len(x) < 4096 else 2048
        train, test = (
            None
            if not len(rows)
            else float64_outputs(model, rows)
            if final
            else compiled_outputs(model, rows, block)
            for rows in (x, self.problem.x_test)
        )
        norms = [float(mixed_norm(w, conjugate(self.p), self.p)) for w in model.matrices]
        layers = zip(model.matrices, norms, self.plan.radii, self.plan.constraints, strict=True)
        record: Record = {
            "precision": "float64" if final else "float32",
            "rows": self.problem.rows,
            "test_rows": len(self.problem.y_test),
            "layers": [
                {"norm": norm, "radius": radius, "feasible": bool(constraint.contains(w))}
                for w, norm, radius, constraint in layers
            ],
        }
        if final:
            record["warnings"] = list(repeat_warnings(x, self.problem.x_test))
        try:
            classes, log_rescale = model.class_bounds(self._sample), _log_rescale(norms, model)
            model.circuit()
        except PnnjaxError as refusal:
            classes, log_rescale, record["no_bounds"] = {}, 0.0, str(refusal)
        if log_gain is not None:
            return record | self._regression(classes, train, test, log_gain, log_rescale)
        record |= self._classification(classes, train, test, log_rescale)
        try:
            return record | self._certificates(model, train, final)
        except PnnjaxError as refusal:
            return record | {"certificate": None, "no_certificate": str(refusal)}

    @cached_property
    def _sample(self) -> Sample:
        x, _ = self.problem.counted
        if self.problem.classes is None:
            return Sample.of(x, self.p, input_bound=1.0)
        # Every input has norm 1, so the worst case costs nothing and sharpens the sampling term.
        return Sample.worst_case(len(x), x.shape[1], self.p)

    def _stored(self, **results: Result) -> Record:
        """Results at the user's δ, which the candidates have shared."""
        return {
            key: (result if result.delta is None else replace(result, delta=self.delta)).to_dict()
            for key, result in results.items()
        }

    def _classification(
        self, classes: dict[str, Result], train: Any, test: Outputs | None, log_rescale: float
    ) -> Record:
        def signed_logs(outputs: Outputs, y: Array) -> Outputs:
            margin = margins(rival_gaps(outputs[0], y))
            with np.errstate(divide="ignore"):
                return np.sign(margin), np.log(abs(margin)) + outputs[1] + log_rescale

        margin = signed_logs(train, self.problem.counted[1])
        level = margin_level(*margin)
        ramp = ramp_loss(*margin, level)
        record: Record = {
            "train_error": float(np.mean(margin[0] <= 0)),
            "test_error": None,
            "baseline_error": baseline_error(self.problem.counted[1]),
            "train_ramp_loss": ramp,
            "test_ramp_loss": None,
            "gap": None,
            "level": level,
            "log10_gamma": -level * math.log10(2),
            "margin_quantiles": _quantiles(*margin),
            "bounds": {},
        }
        if test is not None:
            test_margin = signed_logs(test, self.problem.y_test)
            record["test_error"] = float(np.mean(test_margin[0] <= 0))
            record["test_ramp_loss"] = ramp_loss(*test_margin, level)
            record["gap"] = record["test_ramp_loss"] - ramp
        share = self.delta / self.problem.candidates
        for name, complexity in classes.items():
            gap = gap_bound(complexity, level=level, outputs=self.problem.outputs, delta=share)
            record["bounds"][name] = self._ladder(complexity, gap, ramp)
        return record

    def _ladder(self, complexity: Result, gap: Result, train_loss: float) -> Record:
        error = error_bound(train_loss, gap)
        stored = self._stored(complexity=complexity, gap=gap, error=error)
        return stored | {"vacuous": error.log_value >= 0}

    def _certificates(self, model: PolynomialNetwork, train: Any, final: bool) -> Record:
        problem, (x, y) = self.problem, self.problem.counted
        if final:
            arrays = (x, y, problem.x_test, problem.y_test)
            found = certify_quietly(model, *arrays, delta=self.delta, candidates=problem.candidates)
            results = {"tensor_margin": found.tensor_margin, "certificate": found.certificate}
            results |= {"held_out": found.held_out} if found.held_out else {}
            mu, theta = found.mu, found.theta
        else:
            log_score = train[1] - ScoreFunction(model).log_norm - model.degree * self._log_lengths
            gaps = rival_gaps(train[0] * np.exp(np.minimum(log_score, 50))[:, None], y)
            if not abs(gaps).max() <= (1 if gaps.ndim == 1 else math.sqrt(2)) + 1e-3:
                raise PnnjaxError("float32 cannot resolve the scores; see the final evaluation")
            certificate, tensor_margin, (mu, theta) = score_bounds(
                gaps, self.delta, problem.candidates, quick=True
            )
            require_above(float(np.mean(margins(gaps) <= 0)), certificate, tensor_margin)
            results = {"tensor_margin": tensor_margin, "certificate": certificate}
        return {
            "certificate": float(results["certificate"]),
            "certificates": self._stored(**results),
            "posterior": {"mu": mu, "theta": theta},
        }

    @cached_property
    def _log_lengths(self) -> Array:
        x, _ = self.problem.counted
        return np.log(np.einsum("ij,ij->i", x, x, dtype=np.float64)) / 2

    def _regression(
        self,
        classes: dict[str, Result],
        train: Any,
        test: Outputs | None,
        log_gain: float,
        log_rescale: float,
    ) -> Record:
        record: Record = {"certificate": None, "gap": None, "log_gain": log_gain, "bounds": {}}
        record["baseline_error"] = float(
            np.minimum((self.problem.counted[1] / CLIP) ** 2, 1).mean()
        )
        parts = (("train", train, self.problem.counted[1]), ("test", test, self.problem.y_test))
        for part, outputs, y in parts:
            record |= {f"{part}_error": None, f"{part}_r2": None}
            if outputs is not None:
                squares = (predictions(outputs, log_gain) - y) ** 2
                record[f"{part}_error"] = float(np.minimum(squares / CLIP**2, 1).mean())
                record[f"{part}_r2"] = float(1 - squares.mean() / y.var()) if np.ptp(y) else None
        if test is not None:
            record["gap"] = record["test_error"] - record["train_error"]
        # The prediction is 2^level times a network of the class, shrunk by the rest of the gain.
        level = record["level"] = max(1, math.ceil((log_gain - log_rescale) / math.log(2) + 1e-9))
        for name, complexity in classes.items():
            gap = regression_gap_bound(
                complexity,
                log_lipschitz=level * math.log(2) + math.log(2 / CLIP),
                loss_cap=1.0,
                weight=1 / (level * (level + 1)),
                delta=self.delta / self.problem.candidates,
            )
            record["bounds"][name] = self._ladder(complexity, gap, record["train_error"])
        return record


def predictions(outputs: Outputs, log_gain: float) -> Array:
    """A regression network's standardised predictions."""
    return outputs[0][:, 0] * np.exp(np.minimum(outputs[1] + log_gain, 100))


def _log_rescale(norms: Sequence[float], model: PolynomialNetwork) -> float:
    """The log of the factor on the output when each layer is scaled to its default radius.

    That puts any network into the class of the bounds, and changes no predicted class.
    """
    if min(norms) == 0:
        return 0.0
    # Each norm is rounded up, as its exponent multiplies any error in it.
    pairs = zip(norms, model.exponents, strict=True)
    return model.log_reach() - math.fsum(e * (math.log(norm) + 1e-13) for norm, e in pairs)


def _quantiles(sign: Array, log_margin: Array) -> list[Record]:
    order = np.lexsort((sign * np.where(sign == 0, 0, log_margin), sign))
    rows = (order[round(share * (len(order) - 1))] for share in QUANTILES)
    return [
        {"q": q, "sign": int(sign[i]), "log10": float(log_margin[i] / _LN10) if sign[i] else None}
        for q, i in zip(QUANTILES, rows, strict=True)
    ]
