"""Run certificates under the rules that they all share."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from pnnjax.analysis.certificates.base import Certificate, Evidence
from pnnjax.analysis.certificates.picked_rows import PickedRows
from pnnjax.analysis.decisions import in_float64, mistakes
from pnnjax.analysis.geometry import Geometry
from pnnjax.bounds import Result
from pnnjax.bounds.checks import ROUNDING, log_or_minus_inf
from pnnjax.data.provenance import Provenance
from pnnjax.errors import PnnjaxError
from pnnjax.models.network import HostOutputs, Network
from pnnjax.utils.arrays import HostArray
from pnnjax.utils.blocks import AnyRows
from pnnjax.utils.plugins import report_user_errors

RAISED = "raised to the training error"
SEEN_TEST_ROWS = "some test rows repeat rows that the network may have seen"


@dataclass(frozen=True)
class Findings:
    """What the certificates gave, each by its name."""

    bounds: dict[str, Result] = field(default_factory=dict)
    withheld: dict[str, str] = field(default_factory=dict)
    """Why a certificate gave no bound."""
    choices: dict[str, dict[str, float | None]] = field(default_factory=dict)
    log10_rows_needed: dict[str, float | None] = field(default_factory=dict)


def run_certificates(
    certificates: Mapping[str, Certificate],
    network: Network,
    parts: Mapping[str, tuple[AnyRows, HostArray, HostOutputs]],
    *,
    geometry: Callable[[int], Geometry],
    provenance: Provenance,
    delta: float,
    candidates: int,
    final: bool,
) -> Findings:
    """Give each certificate its rows and its share of δ, unless `provenance` rules it out.

    `parts` has (x, y, outputs) under "train", and under "test" if there are test rows.
    """

    def evidence_of(part: str, divisor: int, forfeited: list[int]) -> Evidence:
        x, y, outputs = parts[part]
        wrong = mistakes(outputs[0], y)
        wrong[forfeited] = True
        return Evidence(
            network=network,
            x=x,
            y=y,
            outputs=outputs,
            mistakes=wrong,
            delta=delta / divisor,
            final=final,
            geometry=geometry,
        )

    evidence = {"train": evidence_of("train", candidates, [])}
    if final and "test" in parts:  # Each look at the test rows would cost δ again.
        evidence["test"] = evidence_of(
            "test", provenance.sweep_runs, provenance.forfeited_test_rows
        )
    train_error, found = float(np.mean(evidence["train"].mistakes)), Findings()
    for name, certificate in certificates.items():
        if reason := _ruled_out(certificate, provenance):
            found.withheld[name] = reason
        elif certificate.rows in evidence:
            with (
                report_user_errors(f"The certificate {name!r}", "check its `bound`"),
                in_float64(network),
            ):
                _add(found, name, certificate, evidence[certificate.rows], train_error, delta)
    try:
        for name, bound in found.bounds.items():
            if _must_exceed_training_error(certificates[name]):
                require_above(train_error, bound)
    except PnnjaxError as refusal:
        # The others may rest on the same broken condition.
        spoilt = [name for name in certificates if certificates[name].rows == "train"]
        kept = {name: bound for name, bound in found.bounds.items() if name not in spoilt}
        return Findings(kept, found.withheld | dict.fromkeys(spoilt, str(refusal)))
    return found


def _must_exceed_training_error(kind: Certificate) -> bool:
    return (kind.rows, kind.predictor, kind.quantity) == ("train", "network", "error")


def _ruled_out(certificate: Certificate, provenance: Provenance) -> str | None:
    has_repeats = certificate.rows == "test" and provenance.forfeited_test_rows
    is_spoilt = has_repeats and not certificate.mistakes_only
    is_picked = isinstance(certificate, PickedRows)
    reason = provenance.why_no_bound("picked" if is_picked else certificate.rows)
    return reason or (SEEN_TEST_ROWS if is_spoilt else None)


def _add(
    found: Findings,
    name: str,
    certificate: Certificate,
    evidence: Evidence,
    train_error: float,
    delta: float,
) -> None:
    try:
        if (bound := certificate.bound(evidence)) is None:
            return
        if not (isinstance(bound, Result) and bound.kind == "bound" and bound.delta):
            raise TypeError('it must return a Result of kind "bound", with its delta')
        if bound.delta > evidence.delta:
            raise ValueError(
                f"it used δ = {bound.delta:g}, and evidence.delta is {evidence.delta:g}"
            )
    except PnnjaxError as refusal:
        found.withheld[name] = str(refusal)
        return
    if certificate.quantity == "error" and not _must_exceed_training_error(certificate):
        bound = _at_least(train_error, bound)
    found.bounds[name] = replace(
        bound,
        delta=delta,
        rows=bound.rows or len(evidence.y),
        rows_from=certificate.rows,
        predictor=certificate.predictor,
        quantity=certificate.quantity,
    )
    if choices := certificate.choices(evidence):
        found.choices[name] = dict(choices)
    if bound.log_value >= 0 and certificate.predictor == "network":
        found.log10_rows_needed[name] = certificate.log10_rows_needed(evidence)


def require_above(train_error: float, bound: Result) -> None:
    """Refuse a bound from the training rows that is below their error, as no theorem gives one."""
    if bound.log_value < log_or_minus_inf(train_error) - ROUNDING:
        raise PnnjaxError(
            f"the {bound.name} came out as {bound.text}, below the training error of "
            f"{train_error:.4g}, so one of its conditions fails; check the code of the "
            "model, and of any certificate of your own"
        )


def _at_least(train_error: float, bound: Result) -> Result:
    """Raise a bound on other rows or another predictor to the training error; it still holds."""
    if bound.log_value >= log_or_minus_inf(train_error):
        return bound
    source = f"{bound.source}, {RAISED}"
    return replace(bound, log_value=math.log(train_error) + ROUNDING, source=source)
