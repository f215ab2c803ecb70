"""Estimate the Rademacher complexity of the networks whose matrices obey any constraint.

complexity.py takes shortcuts that are valid only for norm balls: it maximises an absolute value,
scales matrices onto the sphere, and reduces a network to one neuron. Under another constraint, each
of those could leave the class. So this search maximises the signed sum Σ ε_i f(x_i) over whole
networks, and moves only by the constraint's own `project`.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from pnnjax.analysis.complexity import NeuronSearch, checked_search_degree, hidden_outputs
from pnnjax.bounds import Result, Sample, checks
from pnnjax.bounds.one_neuron import draw_signs, mean_over_signs, unit_problem
from pnnjax.bounds.radii import checked_layers
from pnnjax.constraints import Constraint, Unconstrained
from pnnjax.constraints.registry import build_constraint
from pnnjax.errors import PnnjaxError
from pnnjax.models.circuit import Circuit, Shape
from pnnjax.models.signals import LogScale
from pnnjax.norms import conjugate, frobenius_norm, mixed_norm
from pnnjax.utils.arrays import HostArray
from pnnjax.utils.plugins import report_user_errors
from pnnjax.utils.settings import one_for_each

# A step's length is a multiple of the matrix's own.
_FIRST_STEP, _MAX_STEP = 0.3, 10.0
_TINY = 1e-30

_Matrices = list[Any]
"""A network's matrices, on the host or on the device."""

_NEURONS, _NEURON_STEPS = 8, 30
# The noise in a start. Without it, equal units would stay equal, and zero units would stay zero.
_NOISE = 0.03
# A user's projection may land a rounding outside the ball that it aims at.
_ROUNDING = 1e-4
_LEAVES_THE_BALLS = "this class leaves the (q,p) balls, so the bounds for them do not cover it"


def constrained_rademacher(
    x: ArrayLike,
    radii: Sequence[float],
    degrees: Sequence[int],
    p: float,
    constraint: Any,
    *,
    width: int | Sequence[int] = 32,
    activation: str = "power",
    draws: int = 16,
    restarts: int = 2,
    steps: int = 50,
    seed: int = 0,
) -> Result:
    """Estimate from below the complexity of the cascades whose matrices obey a constraint.

    It climbs Σ ε_i f(x_i) under the constraint's own `project`, and counts only networks that
    its `contains` accepts. The class need not hold -f with f, so each ε is searched with -ε.

    Args:
        x: The inputs as (rows, features).
        radii: The radius that each layer's constraint is built with, first layer first.
        degrees: The degree of each activation, so one fewer than the radii.
        p: The exponent of the (q,p) balls, from 1 to inf.
        constraint: As for `train`: a name, a class or function of the radius, or an instance,
            for all matrices or for each. The last matrix has one row.
        width: Of all hidden layers, or of each. Unlike a ball's, this complexity depends on it.
        activation: "power" (t^k), "abs" (|t|^k) or "relu" (max(t, 0)^k).
        draws: Random sign vectors. If 2^(m-1) ≤ draws, all sign vectors are used instead.
        restarts: Starts near good single neurons for each sign vector, besides a random one.
        steps: Ascent steps from each start.
        seed: Of the starts, and of the signs, which are those of `estimate_rademacher`.

    Returns:
        A lower estimate. Its `failed` says so if the search left the (q,p) balls.

    >>> round(float(constrained_rademacher([[1.0]], [1.0], [], 2, "non-negative")), 4)
    0.5
    """
    radii, degrees = checked_layers(radii, degrees)
    p, activation = checks.exponent(p), checks.known_activation(activation)
    unit, _ = unit_problem(x, radii, degrees, p)
    given_widths = one_for_each("width", width, len(degrees), "hidden layers")
    widths = [checks.count("width", each) for each in given_widths]
    specs = zip(one_for_each("constraint", constraint, len(radii), "matrices"), radii, strict=True)
    constraints = [build_constraint(spec, p=p, radius=radius) for spec, radius in specs]
    if any(isinstance(each, Unconstrained) for each in constraints):
        raise PnnjaxError(
            "an unconstrained layer makes the complexity infinite; constrain each one"
        )

    rng = np.random.default_rng(checks.count("seed", seed, 0))
    degree = checked_search_degree(degrees)
    signs, exact = draw_signs(len(unit), checks.count("draws", draws, 2), rng)
    neurons = NeuronSearch(unit, p, activation if degrees else "power", _NEURON_STEPS, rng)
    search = _ConstrainedSearch(
        _ConstrainedAscent(constraints, degrees, activation),
        neurons,
        [(after, before) for before, after in pairwise([unit.shape[1], *widths, 1])],
        radii,
        checks.count("restarts", restarts),
        checks.count("steps", steps, 0),
    )
    found, leaves = [], False
    for draw, start in zip(signs, neurons.thin_starts(signs, degree, _NEURONS), strict=True):
        directions = np.asarray(neurons.climb([start[None]], draw[None], (degree,))[1][0])
        for side in (draw, -draw):
            with report_user_errors(
                "Searching under the constraint", "try it with check_constraint"
            ):
                sign, log_size, network = search.find_best(side, directions)
            found.append((sign, log_size))
            norms = np.array([mixed_norm(w, conjugate(p), p) for w in network])
            leaves |= bool((norms > np.multiply(radii, 1 + _ROUNDING)).any())

    sums, log_unit = _in_one_unit(*np.transpose(found))
    log_unit += degree * math.log(Sample.of(x, p).input_bound or 1)
    # One network gives ε and -ε sums that cancel, so the best two give at least 0.
    pairs = np.maximum(sums.reshape(-1, 2).mean(axis=1), 0)
    result = mean_over_signs(
        "lower estimate", "projected ascent", pairs, len(unit), log_unit, exact
    )
    source = f"{result.source} and their negations"
    return replace(result, source=source, failed=(_LEAVES_THE_BALLS,) if leaves else ())


class _AscentPoint(NamedTuple):
    """A network during the ascent.

    Its Σ ε_i f(x_i) is sign · exp(log_size). `uphill` holds each matrix's normalised gradient.
    """

    matrices: list[Array]
    sign: Array
    log_size: Array
    uphill: list[Array]

    def beats(self, other: "_AscentPoint") -> Array:
        """Say whether this network's signed sum is larger than the other's."""
        is_further = self.sign * (self.log_size - other.log_size) > 0
        return jnp.where(self.sign == other.sign, is_further, self.sign > other.sign)


@dataclass(frozen=True, eq=False)
class _ConstrainedAscent:
    """Projected gradient ascent over one-output cascades, with a constraint for each matrix."""

    constraints: Sequence[Constraint]
    degrees: Sequence[int]
    activation: str

    def climb(self, start: list[Array], signs: Array, x: Array, steps: int) -> _AscentPoint:
        """Project the start, and take `steps` projected steps from it.

        A step is kept, and the next one lengthened, only if it raises the sum.
        """

        def step(_: Array, state: tuple[_AscentPoint, Array]) -> tuple[_AscentPoint, Array]:
            best, length = state
            pairs = zip(best.matrices, best.uphill, strict=True)
            moved = [w + length * frobenius_norm(w) * uphill for w, uphill in pairs]
            trial = self._project_and_measure(moved, signs, x)
            gained = trial.beats(best)
            kept = jax.tree.map(partial(jnp.where, gained), trial, best)
            return kept, jnp.minimum(length * jnp.where(gained, 1.5, 0.3), _MAX_STEP)

        # Any point beats a sign of -2, so the first step only projects and measures the start.
        unmeasured = _AscentPoint(start, jnp.float32(-2), jnp.float32(0), [0 * w for w in start])
        state = (unmeasured, jnp.float32(_FIRST_STEP))
        point: _AscentPoint = jax.lax.fori_loop(0, steps + 1, step, state)[0]
        return point

    def _project_and_measure(self, matrices: list[Array], signs: Array, x: Array) -> _AscentPoint:
        """Project each matrix, and compute the network's sum and gradients there."""
        pairs = zip(self.constraints, matrices, strict=True)
        matrices = [jnp.asarray(constraint.project(w), w.dtype) for constraint, w in pairs]
        evaluate = jax.value_and_grad(self._correlation, has_aux=True)
        (total, log_scale), slopes = evaluate(matrices, signs, x)
        uphill = [slope / jnp.maximum(frobenius_norm(slope), _TINY) for slope in slopes]
        return _AscentPoint(matrices, jnp.sign(total), log_scale + jnp.log(jnp.abs(total)), uphill)

    def _correlation(self, matrices: list[Array], signs: Array, x: Array) -> tuple[Array, Array]:
        """Return Σ ε_i f(x_i) divided by a scale that prevents underflow, and ln of the scale."""
        *hidden, last = matrices
        zero = jnp.zeros((), x.dtype)
        outputs, log_scale = hidden_outputs(hidden, x, self.degrees, self.activation, zero)
        return jnp.asarray(signs @ outputs @ last[0]), jnp.asarray(log_scale)


@dataclass(frozen=True, eq=False)
class _ConstrainedSearch:
    """The search for one sign vector, which picks starts, ascends, and checks the results."""

    ascent: _ConstrainedAscent
    neurons: NeuronSearch
    shapes: Sequence[Shape]
    radii: Sequence[float]
    restarts: int
    steps: int

    @cached_property
    def _climb(self) -> Callable[..., _AscentPoint]:
        return jax.jit(self.ascent.climb)

    def find_best(self, signs: HostArray, directions: HostArray) -> tuple[float, float, _Matrices]:
        """Search from good single neurons, `directions`, and from one random network.

        Returns:
            The sign and ln of the size of the largest sum found, and the network that attains it.
        """
        given = signs.astype(np.float32), jax.device_put(self.neurons.x.astype(np.float32))
        starts = list(self._neuron_starts(signs, directions))
        tried = (self._climb(start, *given, 0) for start in starts)
        # Mirror images often tie, and one of each is enough.
        by_rank = {_rank(float(t.sign), round(float(t.log_size), 2)): t.matrices for t in tried}
        best_ranks = sorted(by_rank, reverse=True)[: self.restarts]
        chosen: list[_Matrices] = [by_rank[rank] for rank in best_ranks]
        chosen.append(self._scale_to_radii([self.neurons.rng.normal(size=s) for s in self.shapes]))
        reached = (jax.device_get(self._climb(s, *given, self.steps).matrices) for s in chosen)
        members = [network for network in reached if self._is_member(network)]
        if not members:
            raise PnnjaxError(
                "`contains` accepts none of the matrices that `project` gave; check the constraint "
                "with pnnjax.constraints.check_constraint"
            )
        found = [(*self._correlation(network, signs), network) for network in members]
        sign, log_size, network = max(found, key=lambda entry: _rank(*entry[:2]))
        zeroed = [*network[:-1], 0 * network[-1]]
        if sign < 0 and self._is_member(zeroed):
            return 0.0, -math.inf, zeroed
        return sign, log_size, network

    def _neuron_starts(self, signs: HostArray, directions: HostArray) -> Iterator[_Matrices]:
        """Yield networks built on each direction and its negative, in one unit or in all units."""
        rng, degree = self.neurons.rng, math.prod(self.ascent.degrees)
        for direction in (*directions, *-directions):
            values = self.neurons.outputs(direction, degree)[:, 0]
            for spread in (False, True):
                units = [np.ones(n) if spread else np.eye(1, n)[0] for n, _ in self.shapes]
                network = [np.outer(b, a) for a, b in pairwise([direction[0], *units])]
                network[-1] *= np.sign(signs @ values) or 1
                noise = (rng.normal(size=w.shape) * np.sqrt(np.mean(w**2)) for w in network)
                yield self._scale_to_radii(
                    [w + _NOISE * n for w, n in zip(network, noise, strict=True)]
                )

    def _scale_to_radii(self, network: _Matrices) -> _Matrices:
        """Scale each matrix so that its (q,p) norm is its radius, in float32."""
        p = self.neurons.p
        norms = (mixed_norm(w, conjugate(p), p) or 1 for w in network)
        triples = zip(network, self.radii, norms, strict=True)
        return [(w * radius / norm).astype(np.float32) for w, radius, norm in triples]

    def _is_member(self, network: _Matrices) -> bool:
        """Say whether every matrix is finite, and is accepted by its constraint."""
        pairs = zip(self.ascent.constraints, network, strict=True)
        return all(np.isfinite(w).all() and constraint.contains(w) for constraint, w in pairs)

    def _correlation(self, network: _Matrices, signs: HostArray) -> tuple[float, float]:
        """Compute the sign and the log size of Σ ε_i f(x_i), in float64."""
        circuit = Circuit.chain(self.ascent.degrees, self.ascent.activation)
        matrices = [np.asarray(w, np.float64) for w in network]
        direction, log_length = circuit.run(LogScale(self.neurons.x), matrices).polar()
        values, log_unit = _in_one_unit(np.asarray(direction[:, 0]), np.asarray(log_length))
        total = float(signs @ values)
        return float(np.sign(total)), log_unit + checks.log_or_minus_inf(abs(total))


def _rank(sign: float, log_size: float) -> tuple[float, float]:
    """Return a sort key for the number sign · exp(log_size). NaN ranks lowest."""
    if math.isnan(sign):
        return -2.0, 0.0
    return sign, sign * log_size if sign else 0.0


def _in_one_unit(signs: HostArray, log_sizes: HostArray) -> tuple[HostArray, float]:
    """Write numbers sign · exp(log_size) as multiples of the largest, and return its logarithm."""
    log_sizes = np.where(signs != 0, log_sizes, -np.inf)
    log_unit = float(log_sizes.max()) if signs.any() else 0.0
    return signs * np.exp(log_sizes - log_unit), log_unit
