"""The typed result of one evaluation. `records` converts it to the dictionary that users see."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from pnnjax.bounds.result import Result
from pnnjax.data.provenance import Provenance
from pnnjax.evaluation.budget import Withheld
from pnnjax.evaluation.intervals import ErrorsInUnits, Intervals
from pnnjax.evaluation.outputs import Calibration
from pnnjax.evaluation.per_class import PerClassResult


@dataclass(frozen=True)
class PartErrors:
    """How the network does on the training, the validation or the test rows.

    Attributes:
        rows: How many rows there are.
        error: The share that is misclassified or tied, or in regression the mean clipped loss.
        baseline: The same for a constant answer, if it is known.
        r2: In regression, the coefficient of determination, unless the target is constant.
    """

    rows: int
    error: float
    baseline: float | None = None
    r2: float | None = None


@dataclass(frozen=True)
class LayerNorm:
    """One matrix's norm, its radius, and whether it satisfies its constraint."""

    norm: float
    radius: float
    feasible: bool


@dataclass(frozen=True)
class MarginQuantile:
    """The training margin at the quantile `q`, as its sign and the logarithm of its size."""

    q: float
    sign: int
    log10: float | None


@dataclass(frozen=True)
class MeasuredLosses:
    """The mean losses whose difference is the gap. A classifier's are ramp losses at a margin γ."""

    train: float
    test: float | None
    log10_gamma: float | None = None

    @property
    def gap(self) -> float | None:
        """The test loss minus the training loss, if there are test rows."""
        return None if self.test is None else self.test - self.train


@dataclass(frozen=True)
class ClassBound:
    """A bound that holds for a whole class of networks, in its three stages.

    Attributes:
        complexity: The bound on the Rademacher complexity of the class.
        gap: The bound on the gap that follows from it.
        error: The bound on the true error, which is the training loss plus that.
        losses: The losses that were measured at the same γ.
        log10_rows_needed: If the bound is vacuous, about how many rows would bring it below 1.
        log10_complexity_over_margin: For a classifier, log10 of the complexity over the median of
            the positive margins. It is no bound, but unlike one it moves smoothly.
    """

    complexity: Result
    gap: Result
    error: Result
    losses: MeasuredLosses
    log10_rows_needed: float | None = None
    log10_complexity_over_margin: float | None = None


@dataclass(frozen=True)
class GapMeasurements:
    """The measured gap and the class bounds on it.

    Attributes:
        losses: The losses behind the reported gap.
        level: As in `TrackedGap`. It is None for a regression that belongs to no class.
        bounds: Each class bound by name.
        withheld: The reason, if there are no class bounds.
        margin_quantiles: For a classifier, the spread of the training margins.
    """

    losses: MeasuredLosses
    level: int | None = None
    bounds: Mapping[str, ClassBound] = field(default_factory=dict)
    withheld: Withheld | None = None
    margin_quantiles: Sequence[MarginQuantile] = ()


@dataclass(frozen=True)
class CertifiedBound:
    """The bound that a certificate gave, with its `choices` and `log10_rows_needed`."""

    result: Result
    choices: Mapping[str, float | None] = field(default_factory=dict)
    log10_rows_needed: float | None = None


@dataclass(frozen=True)
class Robustness:
    """The accuracies on the test rows, when each may move by `epsilon` in ℓ2.

    Attributes:
        epsilon: The setting `robust`.
        clean: Without an attack.
        attacked: Under PGD within the input range. Only a finished run has it.
        certified: Proved against every attack within the input range.
        certified_on_ball: Proved against every attack, whatever the range.
        curve: The last of those, at evenly spaced distances from 0 to twice `epsilon`.
        why_loose: The reason why the radii are not exact, or why there are none.
        lowest: The lower end of the input range, if it has one.
        highest: Its upper end, likewise.
    """

    epsilon: float
    clean: float
    attacked: float | None = None
    certified: float | None = None
    certified_on_ball: float | None = None
    curve: Sequence[float] = ()
    why_loose: str | None = None
    lowest: float | None = None
    highest: float | None = None


@dataclass(frozen=True)
class ClassifierMeasurements:
    """What is measured for a classifier alone. All but the first are known only at the end.

    Attributes:
        classes_predicted: How many different classes the network gives to the counted rows.
        seen_test_rows: How many test rows a held-out bound counts as mistakes, for being repeats.
        per_class: Each class's recall and precision, with their bounds.
        confusion: [true class, predicted class, count] for each pair that occurs in the test rows.
        calibration: The scale of the logits. Only a finished run has it.
        test_auc: The area under the ROC curve on the test rows. Only a finished run has it.
        robustness: Under the setting `robust`, the accuracies under attack.
    """

    classes_predicted: int | None = None
    seen_test_rows: int = 0
    per_class: Sequence[PerClassResult] = ()
    confusion: Sequence[Sequence[int]] = ()
    calibration: Calibration | None = None
    test_auc: float | None = None
    robustness: Robustness | None = None


@dataclass(frozen=True)
class RegressionMeasurements:
    """What is measured for a regression alone.

    Attributes:
        log_gain: The logarithm of the factor from the output to the standardised prediction.
        test_errors: The errors on the test rows in the target's units, if there are such rows.
        intervals: At the end, the widths of the prediction intervals.
    """

    log_gain: float
    test_errors: ErrorsInUnits | None = None
    intervals: Intervals | None = None


@dataclass(frozen=True)
class MetricResults:
    """The numbers from the user's own metrics. Their bounds go among the certificates.

    Attributes:
        values: The numbers by the metric's name, and then by part or by the metric's own keys.
        from_test_rows: The names of the metrics whose `measure` read the test rows.
        withheld: The reason, if a metric returned a bound that cannot be shown.
    """

    values: Mapping[str, Mapping[str, float | None]] = field(default_factory=dict)
    from_test_rows: Sequence[str] = ()
    withheld: Withheld | None = None


@dataclass(frozen=True, kw_only=True)
class Measurements:
    """Everything that one evaluation found.

    Attributes:
        final: Whether it was computed in float64, as the last evaluation of a run is.
        errors: The errors under "train", and under "validation" and "test" if there are such rows.
        task: What only a classifier has, or only a regression.
        certificates: Each certificate's bound, or the reason why it gave none.
        gap: The gap and the class bounds. `certify` does not measure them.
        layers: The norm of each matrix.
        test_loss: The objective on the test rows, if its scale is fixed.
        failed_checks: The checks that the data failed. With any, there is no bound.
        picked_rows: Under `pick_rows`, how many rows have been picked.
        compression_size: Under `pick_rows`, how many rows the guarantee counts.
        weights_digest: A hash that ties a compression bound or an interval to these weights.
        metrics: The user's own.
        measures: At the end of a run, the complexity measures from the literature.
    """

    final: bool
    errors: Mapping[str, PartErrors]
    task: ClassifierMeasurements | RegressionMeasurements
    certificates: Mapping[str, CertifiedBound | Withheld] = field(default_factory=dict)
    gap: GapMeasurements | None = None
    layers: Sequence[LayerNorm] = ()
    test_loss: float | None = None
    failed_checks: Sequence[str] = ()
    picked_rows: int | None = None
    compression_size: int | None = None
    weights_digest: str | None = None
    metrics: MetricResults = field(default_factory=MetricResults)
    measures: Mapping[str, float | str | None] = field(default_factory=dict)

    @property
    def certified(self) -> dict[str, CertifiedBound]:
        """The certificates that gave a bound, by name."""
        found = self.certificates.items()
        return {name: each for name, each in found if isinstance(each, CertifiedBound)}

    @property
    def choices(self) -> dict[str, Mapping[str, float | None]]:
        """The numbers that each certificate was computed with, for those that report any."""
        return {name: each.choices for name, each in self.certified.items() if each.choices}

    @property
    def withheld(self) -> dict[str, str]:
        """The reason why each of the other certificates gave none, by name."""
        found = self.certificates.items()
        return {name: each.reason for name, each in found if isinstance(each, Withheld)}

    @property
    def flag(self) -> str | None:
        """A few words that say that the network has learned nothing, if that is so."""
        if isinstance(self.task, ClassifierMeasurements) and self.task.classes_predicted == 1:
            return "constant"
        for part in ("train", "test"):
            own = self.errors.get(part)
            if own is not None and own.baseline is not None and own.error >= own.baseline:
                return "no better than the baseline"
        return None

    @property
    def unit(self) -> str:
        """What the run counts its progress in: "epoch", or under `pick_rows` "round"."""
        return "epoch" if self.picked_rows is None else "round"


@dataclass(frozen=True, kw_only=True)
class Position:
    """Where a run stood at one evaluation, and what the training loop had decided by then.

    Attributes:
        epoch: How many epochs, or rounds of picking, were done.
        step: How many steps were done.
        loss: The objective's mean over the last epoch; None before the first.
        final: Whether this was the run's last evaluation.
        ended_by: At the last evaluation: "epochs", "patience" or "callback".
        best_epoch: With validation rows, the epoch whose weights have done best on them.
        best_score: The validation score of those weights.
        read_test_metrics: Whether a callback has read any figure from the test rows.
        no_held_out: Why these weights can get no held-out bound, if the record gives a reason.
    """

    epoch: int
    step: int = 0
    loss: float | None = None
    final: bool = False
    ended_by: str | None = None
    best_epoch: int | None = None
    best_score: float = math.inf
    read_test_metrics: bool = False
    no_held_out: str | None = None

    @property
    def provenance(self) -> Provenance:
        """A provenance that records whether the test rows had a say in when the run stopped."""
        chose_the_end = self.ended_by == "callback" and self.read_test_metrics
        reason = self.no_held_out or (STOPPED_BY_TEST_ROWS if chose_the_end else None)
        return Provenance(no_held_out=reason)


STOPPED_BY_TEST_ROWS = "a callback that had read test figures chose where the run ended"
