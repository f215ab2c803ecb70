"""One network at one moment, and what every measurement of it shares."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from pnnjax.analysis.certificates.picked_rows import PickedRows
from pnnjax.analysis.decisions import exact_network, float64_outputs, margins_of
from pnnjax.bounds import Result
from pnnjax.constraints import Constraint
from pnnjax.data.provenance import Provenance
from pnnjax.models import PolynomialNetwork
from pnnjax.models.circuit import Circuit
from pnnjax.models.network import HostOutputs, Network
from pnnjax.norms import conjugate, mixed_norm
from pnnjax.training.forward import compiled_outputs
from pnnjax.training.problem import Problem
from pnnjax.training.records import Record, StoredResult
from pnnjax.utils.arrays import HostArray
from pnnjax.utils.blocks import AnyRows


@dataclass(frozen=True, eq=False, kw_only=True)
class Evaluation:
    """One network at one moment, with the rows to measure it on.

    Attributes:
        model: The network.
        problem: The rows. `problem.rows` is the number m that bounds count, and
            `problem.candidates` the N by which they must divide δ.
        final: Whether these are the final figures, which are computed in float64.
        p: The exponent of the (q,p) balls.
        delta: The probability with which each bound may fail.
        record: The built-in figures of this evaluation, as in a line of metrics.jsonl.
    """

    model: PolynomialNetwork
    problem: Problem
    final: bool
    p: float
    delta: float
    radii: tuple[float, ...]
    constraints: tuple[Constraint, ...]
    provenance: Provenance
    log_gain: float = 0.0
    picks: PickedRows | None = None
    record: Record = field(default_factory=Record)
    _outputs: dict[str, HostOutputs] = field(default_factory=dict)

    @cached_property
    def parts(self) -> dict[str, tuple[AnyRows, HostArray]]:
        """(x, y) under "train", and under "validation" and "test" where there are such rows."""
        return self.problem.parts()

    def outputs(self, part: str) -> HostOutputs:
        """Give `model.log_output` on a part's rows, computed once for all metrics."""
        if part not in self._outputs:
            x, block = self.parts[part][0], 256 if self.problem.rows < 4096 else 2048
            self._outputs[part] = (
                float64_outputs(self.exact, x)
                if self.final
                else compiled_outputs(self.model, x, block, self.problem.cached("run", object))
            )
        return self._outputs[part]

    def losses(self, part: str) -> HostArray:
        """Give each row of a part 1 for a mistake and 0 otherwise, or its clipped loss."""
        y = self.parts[part][1]
        return np.asarray(self.problem.task.losses(self.outputs(part), y, self.log_gain))

    def error(self, part: str) -> float:
        return float(np.mean(self.losses(part)))

    def margins(self, part: str) -> HostArray:
        # An output that is not finite counts as a tie.
        return np.nan_to_num(margins_of(self.outputs(part)[0], self.parts[part][1]))

    @cached_property
    def norms(self) -> list[float]:
        """The (q,p) norm of each matrix."""
        q = conjugate(self.p)
        return [float(mixed_norm(np.asarray(w), q, self.p)) for w in self.model.matrices]

    @cached_property
    def exact(self) -> Network:
        return exact_network(self.model)

    @cached_property
    def circuit(self) -> Circuit:
        return self.exact.to_frozen().circuit

    @cached_property
    def log_rescale(self) -> float:
        # `tracking.log_rescale` in float64, with every rounding counted against the margins.
        pairs = zip(self.norms, self.circuit.homogeneity.exponents, strict=True)
        used = [(norm, exponent) for norm, exponent in pairs if exponent]
        if any(norm == 0 for norm, _ in used):
            return 0.0  # The output is zero.
        log_radii = self.circuit.log_radii(self.model.radii_for(self.p))
        return log_radii - math.fsum(e * (math.log(n) + 1e-13) for n, e in used)

    @property
    def shared_delta(self) -> float:
        """δ/N, at which a bound from the training rows must be computed."""
        return self.delta / self.problem.candidates

    def stored(self, bound: Result) -> StoredResult:
        # A bound that was computed at δ/N has paid for the candidates, and so holds at δ.
        is_paid = bound.delta == self.shared_delta
        return (replace(bound, delta=self.delta) if is_paid else bound).to_dict()
