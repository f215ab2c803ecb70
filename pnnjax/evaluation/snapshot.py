"""One network at one moment, with the outputs that all measurements of it share."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from pnnjax.data.input_map import LazyInputs
from pnnjax.evaluation.budget import Budget
from pnnjax.evaluation.intervals import OutputScale
from pnnjax.evaluation.outputs import exact_network, float64_outputs
from pnnjax.evaluation.problem import Problem, Regression, RowScores
from pnnjax.evaluation.robustness import Certifier
from pnnjax.evaluation.verified import ScoreFunction
from pnnjax.models.circuit import Circuit
from pnnjax.models.network import FrozenNetwork, HostOutputs, Network
from pnnjax.norms import conjugate, mixed_norm
from pnnjax.utils.arrays import HostArray
from pnnjax.utils.blocks import AnyRows, by_full_blocks

if TYPE_CHECKING:
    from pnnjax.models import PolynomialNetwork

# With fewer counted rows the blocks are short, as most of a long one would be padding.
_MANY_ROWS = 4096


@dataclass(frozen=True, eq=False, kw_only=True)
class Evaluation:
    """One network at one moment, with the rows to measure it on.

    Attributes:
        problem: The rows. `problem.rows` is the number m that bounds count, and
            `problem.candidates` the N by which they must divide δ.
        final: Whether these are the final figures, which are computed in float64.
        p: The exponent of the (q,p) balls.
        record: The built-in figures of this evaluation, as in a line of metrics.jsonl.
    """

    network: Network
    problem: Problem
    budget: Budget
    final: bool = True
    p: float = 2.0
    # The exponent that suits the network's constraint, if it is known.
    geometry: float | None = None
    # In regression, the logarithm of the factor from the output to the standardised prediction.
    log_gain: float = 0.0
    # Under `pick_rows`, the indices of the picked rows among the counted ones.
    picked: HostArray | None = None
    # All evaluations of one run have the same token, and share what depends on the model's code.
    run_token: Hashable = field(default_factory=object)
    # The network's operations, if they cannot have changed since they were recorded.
    known_circuit: Circuit | None = None
    # Under `robust` in training: runs the network on a block of inputs that it has attacked.
    run_under_attack: Callable[[HostArray, HostArray], HostOutputs] | None = None
    record: dict[str, Any] = field(default_factory=dict)
    _outputs: dict[str, HostOutputs] = field(default_factory=dict)
    _scores: dict[str, RowScores] = field(default_factory=dict)
    _certified: dict[str, HostArray] = field(default_factory=dict)

    @property
    def model(self) -> "PolynomialNetwork":
        """The network."""
        # Only `certify` passes a frozen network, and it asks for no model.
        return cast("PolynomialNetwork", self.network)

    @property
    def delta(self) -> float:
        """The probability with which each bound may fail."""
        return self.budget.delta

    @property
    def shared_delta(self) -> float:
        """δ/N, at which a bound from the training rows must be computed."""
        return self.budget.training_delta

    @cached_property
    def parts(self) -> dict[str, tuple[AnyRows, HostArray]]:
        """(x, y) under "train", and under "validation" and "test" where there are such rows."""
        return self.problem.parts()

    def outputs(self, part: str) -> HostOutputs:
        """Give `model.log_output` on a part's rows, computed once for all metrics."""
        if part not in self._outputs:
            self._outputs[part] = self._run_network(self.parts[part][0])
        return self._outputs[part]

    def set_outputs(self, part: str, outputs: HostOutputs) -> None:
        """Internal: take the outputs on a part's rows from a caller that has computed them."""
        self._outputs[part] = outputs

    def scores(self, part: str) -> RowScores:
        """Internal: give each row's loss and margin, computed once."""
        if part not in self._scores:
            y = self.parts[part][1]
            self._scores[part] = self.problem.task.score(self.outputs(part), y, self.log_gain)
        return self._scores[part]

    def losses(self, part: str) -> HostArray:
        """Give each row of a part 1 for a mistake and 0 otherwise, or its clipped loss."""
        return np.array(self.scores(part).losses)  # A copy, which a user's metric may change.

    def error(self, part: str) -> float:
        """Internal: give the mean of `losses`."""
        return float(np.mean(self.scores(part).losses))

    @property
    def output_scale(self) -> OutputScale:
        """Internal: in regression, the map from the output to the prediction."""
        task = cast(Regression, self.problem.task)
        return OutputScale(task.centre, task.scale, self.log_gain, task.limits)

    def attacked_outputs(self, x: AnyRows, y: HostArray, block: int = 256) -> HostOutputs:
        """Internal: give the outputs after the objective's attack, `block` rows at a time."""
        run = self.run_under_attack
        assert run is not None
        indices = np.arange(len(y))
        return by_full_blocks(lambda j: run(x[j], y[j]), indices, max_rows=block, threads=False)

    @cached_property
    def certifier(self) -> Certifier:
        """Internal: under `robust`, what certifies rows against the run's threat."""
        assert self.problem.threat is not None
        return Certifier(self.exact, self.problem.threat)

    @cached_property
    def test_radii(self) -> HostArray:
        """Internal: under `robust`, the distance within which each test row keeps its label."""
        return self.certifier.find_radii(*self.raw_rows("test"))

    def certified(self, part: str) -> HostArray:
        """Internal: under `robust`, mark the rows of a part that no attack can make wrong."""
        if part not in self._certified:
            radii = self.test_radii if part == "test" else None
            self._certified[part] = self.certifier.certify(*self.raw_rows(part), radii)
        return self._certified[part]

    def raw_rows(self, part: str) -> tuple[HostArray, HostArray]:
        """Internal: under `robust`, give a part's encoded rows and their classes."""
        x, y = self.parts[part]
        return np.asarray(cast(LazyInputs, x).raw), y

    @cached_property
    def norms(self) -> list[float]:
        """The (q,p) norm of each matrix."""
        q = conjugate(self.p)
        return [float(mixed_norm(np.asarray(w), q, self.p)) for w in self.network.matrices]

    @cached_property
    def exact(self) -> Network:
        """Internal: the network in float64. Its circuit is recorded here, once."""
        if self.known_circuit is not None:
            return FrozenNetwork.of(self.known_circuit, self.network.matrices)
        return exact_network(self.network)

    @property
    def circuit(self) -> Circuit | None:
        """Internal: the network's operations, or None if it goes beyond those of a `Signal`."""
        return self.exact.circuit if isinstance(self.exact, FrozenNetwork) else None

    @cached_property
    def score_function(self) -> ScoreFunction:
        """Internal: the network divided by its tensor norm, which takes one Gram recursion."""
        return ScoreFunction(self.exact)

    def _run_network(self, x: AnyRows) -> HostOutputs:
        """Run the network in float64 for the final figures, and otherwise compiled in float32."""
        if self.final:
            return float64_outputs(self.exact, x)
        from pnnjax.evaluation.compiled import compiled_outputs  # `certify` never imports JAX.

        max_rows = 256 if self.problem.rows < _MANY_ROWS else 2048
        return compiled_outputs(self.model, self.circuit, x, max_rows, self.run_token)
