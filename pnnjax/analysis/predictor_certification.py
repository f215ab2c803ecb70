"""Certify a trained predictor, with what that gives for a regression."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from pnnjax.analysis.certificates import with_own_certificates
from pnnjax.analysis.certificates.picked_rows import PickedRows
from pnnjax.analysis.certification import ASSUMPTIONS, Certification, Inputs, certify_inputs
from pnnjax.analysis.decisions import float64_outputs
from pnnjax.analysis.intervals import Intervals, Target, errors_in_units, interval_record
from pnnjax.analysis.predictor import Predictor
from pnnjax.bounds.checks import probability
from pnnjax.data.provenance import Provenance
from pnnjax.errors import PnnjaxError
from pnnjax.models.network import Network


@dataclass(frozen=True)
class RegressionCertification:
    """What `certify` found for a regression, in the target's own units.

    Attributes:
        intervals: Its `half_width(coverage)` is the guarantee, or raises with the reason.
        test_rmse: The root mean squared error on the test rows, if there are any.
        test_mae: The mean absolute error on them.
        test_baseline_rmse: That of predicting the mean of the counted rows.
        test_baseline_mae: Likewise.
        assumptions: What the intervals need that cannot be checked from the arrays.
        warnings: Signs that an assumption fails.
    """

    intervals: Intervals
    test_rmse: float | None = None
    test_mae: float | None = None
    test_baseline_rmse: float | None = None
    test_baseline_mae: float | None = None
    assumptions: tuple[str, ...] = ASSUMPTIONS
    warnings: tuple[str, ...] = ()

    def to_dict(self, coverage: float = 0.9) -> dict[str, Any]:
        """Strict JSON, with the `interval` at this coverage as in a summary."""
        lists = {"assumptions": list(self.assumptions), "warnings": list(self.warnings)}
        return interval_record(self.intervals, coverage) | asdict(self) | lists


def certify_predictor(
    predictor: Predictor,
    inputs: Inputs,
    provenance: Provenance,
    certificates: Mapping[str, object] | None,
    picks: PickedRows | None,
    *,
    delta: float,
    candidates: int,
    unused_columns: int,
) -> Certification | RegressionCertification:
    """Certify a classifier or a regression, whichever this is."""
    if predictor.classes is None:
        if certificates:
            raise PnnjaxError("certificates are for classification; leave them out")
        target = Target(*predictor.target)
        return _certify_regression(
            predictor.network, target, inputs, provenance, picks, delta=delta, candidates=candidates
        )
    return certify_inputs(
        predictor.network,
        inputs,
        provenance,
        with_own_certificates(certificates),
        delta=delta,
        candidates=candidates,
        unused_columns=unused_columns,
        picks=picks,
        labels=predictor.classes,
    )


def _certify_regression(
    network: Network,
    target: Target,
    inputs: Inputs,
    provenance: Provenance,
    picks: PickedRows | None,
    *,
    delta: float,
    candidates: int,
) -> RegressionCertification:
    """Measure the test rows. Intervals come from them, or with `picks` from the counted rows."""
    x, y, x_test, y_test, _ = inputs
    delta, errors, ceilings = probability("delta", delta), {}, y_test.astype(float)
    if len(y_test):
        outputs = float64_outputs(network, x_test)
        misses, ceilings = target.residuals(outputs, y_test), target.ceilings(outputs, y_test)
        errors = errors_in_units(misses, y_test, target.scale, y.mean(dtype=float))
    if picks is None:
        intervals = Intervals.held_out(ceilings, provenance, delta)
    else:
        ceilings = target.ceilings(float64_outputs(network, x), y)
        intervals = Intervals.from_picks(ceilings, picks, provenance, delta, candidates)
    return RegressionCertification(
        intervals,
        **{f"test_{key}": value for key, value in errors.items()},
        assumptions=(*ASSUMPTIONS, *provenance.assumptions()),
        warnings=tuple(provenance.warnings(len(y_test))),
    )
