"""A certificate is a bound for one trained classifier. Here are its interface and the built-ins.

To add one, subclass `Certificate` and enter an instance in `CERTIFICATES`. `HeldOut` is a short
example. `run_certificates`, in guarantees.py, calls each one. Under `pick_rows` it also adds
`PickedRows`, which alone gets the budget's share for picked rows. docs/proofs.md has the proofs.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal, TypeVar

import numpy as np

from pnnjax.bounds import pac_bayes
from pnnjax.bounds.counting import compression_bound, held_out_bound
from pnnjax.bounds.from_scores import rival_gaps
from pnnjax.bounds.gap import Margins, best_error_bound, log10_rows_at_these_margins
from pnnjax.bounds.rademacher import tensor_ball_bound
from pnnjax.bounds.result import Result
from pnnjax.bounds.sample import Sample
from pnnjax.errors import PnnjaxError
from pnnjax.evaluation.outputs import count_classes, predicted_classes
from pnnjax.evaluation.verified import Geometry, ScoreFunction
from pnnjax.models.network import HostOutputs, Network
from pnnjax.utils.arrays import HostArray
from pnnjax.utils.blocks import AnyRows, by_blocks
from pnnjax.utils.plugins import resolve_plugin

T = TypeVar("T")

NO_RANDOMISED = (
    "the columns in use were chosen by the training rows, which its noise does not allow for"
)
_ROUNDED_UP = 1e-10


@dataclass(frozen=True, eq=False, kw_only=True)
class Evidence:
    """A classifier, and the rows that a certificate has asked for. All arrays are NumPy's.

    Attributes:
        network: It has `matrices`, each (out, in), and `log_output(x)`, both in float64.
            If your proof needs the matrices alone to determine the output, call its `to_frozen()`,
            which raises `PnnjaxError` otherwise.
        x: The network's inputs, (rows, features). Streamed rows are read when they are indexed.
        y: Their classes, from 0, as (rows,).
        outputs: `log_output(x)`: the directions (rows, outputs) and the log-lengths (rows,).
        mistakes: For each row, whether it is misclassified or tied.
        delta: The probability with which the bound may fail. It is this certificate's share of
            the run's δ, and already allows for candidates and sweeps, so use it as it is.
        final: Whether `outputs` are in float64. During training they are from float32.
    """

    network: Network
    x: AnyRows
    y: HostArray
    outputs: HostOutputs
    mistakes: HostArray
    delta: float
    final: bool
    # These two are costly, so they are computed on demand. Given a degree, `geometry` returns the
    # directions of the PAC-Bayes prior, and each row's length and noise variance.
    geometry: Callable[[int], Geometry]
    # This returns the score function s(x) = f(x) / (‖T‖ ‖x‖^D), for the tensor T and the degree D.
    score_function: Callable[[], ScoreFunction]
    _cache: dict[object, Any] = field(default_factory=dict, repr=False)

    @property
    def classes(self) -> int:
        """The number of classes, of which these rows may lack some."""
        return count_classes(self.outputs[0])

    def cached(self, compute: Callable[["Evidence"], T]) -> T:
        """Return `compute(self)`, which runs once for all the certificates that ask for it."""
        if compute not in self._cache:
            self._cache[compute] = compute(self)
        return self._cache[compute]


class Certificate:
    """A bound that holds for one trained classifier.

    A subclass defines `bound`, and sets the attributes that say what is bounded. It is called only
    if its rows allow a bound, and is handed its share of δ.

    Attributes:
        rows: "train" for the counted training rows, or "test" for the held-out rows.
        predictor: Whose performance is bounded: "network", or a few words for another predictor.
        quantity: What is bounded from above: "error", or a few words for another quantity.
        mistakes_only: Whether the bound reads nothing but `mistakes`, and grows with them. A test
            row that repeats any other row then counts as a mistake, and the bound is still given.
        under_attack: Whether `mistakes` is to mark each row whose label is not certified against
            the attacks of the setting `robust`. Without that setting, the certificate is skipped.
    """

    rows: ClassVar[Literal["train", "test"]] = "train"
    predictor: ClassVar[str] = "network"
    quantity: ClassVar[str] = "error"
    mistakes_only: ClassVar[bool] = False
    under_attack: ClassVar[bool] = False

    def bound(self, evidence: Evidence) -> Result | None:
        """Compute the bound, as a `Result` of kind "bound" with `delta=evidence.delta`.

        Raise `PnnjaxError` with the reason if a condition fails. Return None to skip this
        evaluation, as a costly bound may until `evidence.final` is true.
        """
        raise NotImplementedError("define `bound`")

    def choices(self, evidence: Evidence) -> Mapping[str, float | None]:
        """Give the numbers that the bound was computed with, for whoever rechecks it."""
        return {}

    def log10_rows_needed(self, evidence: Evidence) -> float | None:
        """At the last evaluation, estimate log10 of the rows that a vacuous bound would need."""
        return None


class HeldOut(Certificate):
    """The Clopper–Pearson bound from the mistakes on the test rows. It holds for any model."""

    rows = "test"
    mistakes_only = True

    def bound(self, evidence: Evidence) -> Result:
        return held_out_bound(int(evidence.mistakes.sum()), len(evidence.y), evidence.delta)


@dataclass(frozen=True, eq=False)
class PickedRows(Certificate):
    """The sample compression bound of a network that trained only on rows that it picked.

    Attributes:
        picked: The indices of those rows among the counted ones.
        stops: The value of `Budget.stops`, which is only stored beside the bound.
    """

    picked: HostArray
    stops: int = 1

    def bound(self, evidence: Evidence) -> Result:
        size = len(compression_set(self.picked, evidence.mistakes))
        return compression_bound(size, len(evidence.y), evidence.delta)

    def choices(self, evidence: Evidence) -> Mapping[str, float | None]:
        size = len(compression_set(self.picked, evidence.mistakes))
        return {"picked_rows": len(self.picked), "compression_size": size, "stops": self.stops}


class RobustHeldOut(HeldOut):
    """The held-out bound on the share of rows that some attack makes the network get wrong."""

    quantity, under_attack = "error under attack", True

    def bound(self, evidence: Evidence) -> Result:
        return replace(super().bound(evidence), name="Held-out bound under attack")


class RobustPickedRows(PickedRows):
    """The sample compression bound on that share."""

    quantity, under_attack = "error under attack", True

    def bound(self, evidence: Evidence) -> Result:
        return replace(super().bound(evidence), name="Picked-rows certificate under attack")


class TensorMargin(Certificate):
    """The margin bound, with the network's measured tensor norm in place of the radii."""

    def bound(self, evidence: Evidence) -> Result:
        log_value = best_error_bound(*evidence.cached(_margin_problem)).log_value + _ROUNDED_UP
        source = "margins over the measured tensor norm (docs/certificates.md)"
        return Result("Tensor margin bound", log_value, "bound", source, delta=evidence.delta)

    def log10_rows_needed(self, evidence: Evidence) -> float | None:
        return log10_rows_at_these_margins(*evidence.cached(_margin_problem), p=2.0)


class PacBayes(Certificate):
    """The PAC-Bayes bound on the error of the network itself."""

    def bound(self, evidence: Evidence) -> Result:
        return evidence.cached(_search_pac_bayes)[0]

    def choices(self, evidence: Evidence) -> Mapping[str, float | None]:
        return evidence.cached(_search_pac_bayes)[1].to_dict()

    def log10_rows_needed(self, evidence: Evidence) -> float | None:
        return pac_bayes.log10_rows_for_certificate(evidence.cached(_add_noise))


class Randomised(Certificate):
    """The PAC-Bayes bound for the classifier that adds the posterior's noise to the scores."""

    predictor = "randomised classifier"

    def bound(self, evidence: Evidence) -> Result | None:
        if not evidence.final:
            return None
        if evidence.geometry(1).unused_columns:
            raise PnnjaxError(NO_RANDOMISED)
        return evidence.cached(_search_randomised)[0]

    def choices(self, evidence: Evidence) -> Mapping[str, float | None]:
        return evidence.cached(_search_randomised)[1].to_dict()


CERTIFICATES: dict[str, Certificate] = {
    "tensor_margin": TensorMargin(),
    "certificate": PacBayes(),
    "randomised": Randomised(),
    "held_out": HeldOut(),
    "robust_held_out": RobustHeldOut(),
}
"""The certificates that every classifier gets, by the name under which they are stored."""
BUILT_IN_CERTIFICATES = (*CERTIFICATES, "robust_certificate")
"""Their names, and that of the certificate under attack of a run that picks its rows."""

SUITED = "suited_tensor"
"""The name of the tensor bound at the p that suits a run's constraint, if that is not the run's."""
CLASS_BOUNDS = ("tensor", SUITED, "repaired", "peeling", "printed", "fourth_moment")
"""The names of the built-in class bounds, which no certificate may take."""


def resolve_certificates(given: Mapping[str, object] | None) -> dict[str, Certificate]:
    """Return the built-in certificates and the user's: instances, classes or `file.py:name`."""
    if not isinstance(given, Mapping | None):
        raise PnnjaxError('certificates is no mapping; give it as {"name": MyCertificate()}')
    certificates = dict(CERTIFICATES)
    for name, entry in (given or {}).items():
        found = resolve_plugin(entry, "certificate", inputs=0)
        if name in (*BUILT_IN_CERTIFICATES, *CLASS_BOUNDS):
            raise PnnjaxError(f"the bound {name!r} exists; give your certificate another name")
        if not (isinstance(found, Certificate) and found.rows in ("train", "test")):
            raise PnnjaxError(
                f"the certificate {name!r} cannot be used; give a subclass of pnnjax.Certificate "
                'whose `rows` is "train" or "test"'
            )
        certificates[name] = found
    return certificates


def compression_set(picked: HostArray, mistakes: HostArray) -> HostArray:
    """List the indices of the rows that were picked or are misclassified, in increasing order."""
    return np.union1d(picked, np.flatnonzero(mistakes))


def randomised_classes(
    score: ScoreFunction,
    geometry: Geometry,
    choice: Mapping[str, float],
    x: HostArray,
    rng: np.random.Generator,
) -> HostArray:
    """Predict with the randomised classifier: the largest entry of μ s(x) + √v(x) Z.

    Here s is the score function, v is the variance of the noise at x, and Z is fresh standard
    normal noise. `choice` has the certificate's μ and the strength of its prior.
    """
    scores, _ = score(x)
    spread = np.ones((len(x), 1))
    if choice["strength"]:
        column = int(np.argmin(abs(geometry.directions.strengths - choice["strength"])))
        spread = np.sqrt(geometry.compute_variances(x)[:, [column]])
    return predicted_classes(choice["mu"] * scores + spread * rng.normal(size=scores.shape))


def _score_gaps(evidence: Evidence) -> tuple[HostArray, HostArray | float]:
    """Compute how far each row's own score is above each rival's, and a bound on the rounding.

    During training the gaps come from the float32 outputs, and no rounding is allowed for.
    """
    score = evidence.score_function()
    if evidence.final:
        return score.gaps(evidence.x, evidence.y)
    direction, log_length = evidence.outputs
    log_inputs = score.degree * evidence.geometry(score.degree).log_lengths
    gaps = by_blocks(rival_gaps, direction, evidence.y)
    lengths = np.exp(np.minimum(log_length - score.log_norm - log_inputs, 50))
    gaps *= lengths.reshape(-1, *[1] * (gaps.ndim - 1))
    if not np.maximum(gaps.max(), -gaps.min()) <= (1 if gaps.ndim == 1 else math.sqrt(2)) + 1e-3:
        raise PnnjaxError("float32 cannot resolve the scores; see the final evaluation")
    return gaps, 0.0


def _margin_problem(evidence: Evidence) -> tuple[Margins, Result, int, float]:
    """Gather the margins, complexity, number of outputs and δ for the tensor margin bound."""
    gaps, errors = evidence.cached(_score_gaps)
    least = gaps - errors if gaps.ndim == 1 else (gaps - errors).min(axis=1)
    margins = Margins.of(np.sign(least), np.log(np.where(least > 0, least, 1)))
    # A score is linear in the unit vector (x/‖x‖)^{⊗D}, with coefficients of norm at most 1. Its
    # complexity then depends on neither the dimension nor the degree, so we pass 1 for both.
    complexity = tensor_ball_bound(Sample.worst_case(len(gaps), 1, 2.0), 1, 0.0)
    return margins, complexity, evidence.outputs[0].shape[1], evidence.delta


def _add_noise(evidence: Evidence) -> pac_bayes.NoisyScores:
    """Pair the score gaps with the prior's noise, which is fitted to the reserved rows."""
    score = evidence.score_function()
    gaps, errors = evidence.cached(_score_gaps)
    geometry = evidence.geometry(score.degree)
    directions = geometry.directions
    has_directions = len(directions.spectrum) > 0
    costs = directions.mean_costs(*score(geometry.anchors)) if has_directions else np.ones(1)
    variances = geometry.variances
    return pac_bayes.NoisyScores(gaps, errors, directions, variances, costs, evidence.delta)


def _search_pac_bayes(evidence: Evidence) -> tuple[Result, pac_bayes.Choice]:
    return pac_bayes.certificate(evidence.cached(_add_noise), quick=not evidence.final)


def _search_randomised(evidence: Evidence) -> tuple[Result, pac_bayes.Choice]:
    return pac_bayes.randomised_certificate(evidence.cached(_add_noise))
