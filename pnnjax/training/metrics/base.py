"""What every metric provides, and what it is given. The built-in ones use nothing else."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from pnnjax.analysis.decisions import float64_outputs
from pnnjax.bounds import Result
from pnnjax.constraints import Constraint
from pnnjax.data.provenance import Provenance
from pnnjax.models import PolynomialNetwork
from pnnjax.models.signals import Array, Homogeneity
from pnnjax.norms import conjugate, mixed_norm
from pnnjax.training.evaluator import compiled_outputs
from pnnjax.training.problem import Problem
from pnnjax.training.records import Record
from pnnjax.training.tasks import Outputs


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
        record: What the metrics before this one have found.
    """

    model: PolynomialNetwork
    problem: Problem
    final: bool
    p: float
    delta: float
    radii: tuple[float, ...]
    constraints: tuple[Constraint, ...]
    log_gain: float = 0.0
    log_input_norms: Mapping[str, Array] | None = None
    provenance: Provenance
    record: Record = field(default_factory=dict)
    _outputs: dict[str, Outputs] = field(default_factory=dict)

    @cached_property
    def parts(self) -> dict[str, tuple[Array, Array]]:
        """(x, y) under "train", and under "validation" and "test" where there are such rows."""
        return self.problem.parts()

    def outputs(self, part: str) -> Outputs:
        """`model.log_output` on a part's rows, computed once for all metrics."""
        if part not in self._outputs:
            x, block = self.parts[part][0], 256 if self.problem.rows < 4096 else 2048
            self._outputs[part] = (
                float64_outputs(self.model, x)
                if self.final
                else compiled_outputs(self.model, x, block)
            )
        return self._outputs[part]

    def losses(self, part: str) -> Array:
        """For each row of a part, 1 for a mistake and 0 otherwise, or its clipped loss."""
        return self.problem.task.losses(self.outputs(part), self.parts[part][1], self.log_gain)

    @cached_property
    def norms(self) -> list[float]:
        """The (q,p) norm of each matrix."""
        q = conjugate(self.p)
        return [float(mixed_norm(np.asarray(w), q, self.p)) for w in self.model.matrices]

    @cached_property
    def homogeneity(self) -> Homogeneity:
        # From the circuit, as a subclass may use the names `degree` and `exponents` for its own.
        return self.model.circuit().homogeneity

    @cached_property
    def log_rescale(self) -> float:
        # The log of the factor on the output when each layer is scaled to its default radius.
        # That puts any network into the class of the bounds, and changes no predicted class.
        pairs = zip(self.norms, self.homogeneity.exponents, strict=True)
        used = [(norm, exponent) for norm, exponent in pairs if exponent]
        if any(norm == 0 for norm, _ in used):
            return 0.0  # The output is zero.
        # Each norm is rounded up, as its exponent multiplies any error in it.
        return self.model.log_radii(self.p) - math.fsum(e * (math.log(n) + 1e-13) for n, e in used)

    @property
    def shared_delta(self) -> float:
        """δ/N, at which a bound from the training rows must be computed."""
        return self.delta / self.problem.candidates

    def stored(self, result: Result) -> Record:
        # A result at the user's δ, which the candidates have shared.
        return (result if result.delta is None else replace(result, delta=self.delta)).to_dict()


class Metric:
    """Something that is measured at each evaluation. Define `score`, or `measure` for more.

    Attributes:
        tasks: The tasks that it suits.
    """

    tasks: ClassVar[tuple[str, ...]] = ("classification", "regression")

    def score(self, model: PolynomialNetwork, x: Array, y: Array) -> Any:
        """One number for these rows."""
        raise NotImplementedError("define `score` or `measure`")

    def measure(self, evaluation: Evaluation) -> Mapping[str, Any]:
        """Numbers by name; by default the `score` of each part.

        A `pnnjax.bounds.Result` with a `delta` counts as a bound, and joins the certificates in
        the record and the report. It is withheld whenever one of pnnjax's own would be.
        """
        model = evaluation.model.in_float64() if evaluation.final else evaluation.model
        parts = evaluation.parts.items()
        return {part: self.score(model, np.asarray(x), y) for part, (x, y) in parts}
