"""Estimate the Rademacher complexity of the class that a constraint defines.

The search over the balls may take absolute values, scale onto the sphere and keep to one neuron.
Each of those can leave another class, so here the sum is signed and every matrix is a real one.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike

from pnnjax.analysis.complexity import NeuronSearch, searched_degree
from pnnjax.analysis.constrained_ascent import ConstrainedAscent, Point
from pnnjax.bounds import Result, Sample, checks
from pnnjax.bounds.radii import checked_layers
from pnnjax.bounds.signs import drawn_signs, mean_over_signs, unit_problem
from pnnjax.constraints import Unconstrained
from pnnjax.constraints.resolve import constraint_from
from pnnjax.errors import PnnjaxError
from pnnjax.models.circuit import Circuit, Shape
from pnnjax.models.signals import LogScale
from pnnjax.norms import conjugate, mixed_norm
from pnnjax.utils.arrays import HostArray
from pnnjax.utils.plugins import reported
from pnnjax.utils.settings import one_for_each

Network = list[Any]
"""A network's matrices, on the host or on the device."""

_NEURONS, _NEURON_STEPS = 8, 30
# Without noise, equal units would never part, and units at zero would stay there.
_NOISE = 0.03
# A user's projection may land a rounding outside the ball that it aims at.
_ROUNDING = 1e-4
_LEAVES_THE_BALLS = "this class leaves the (q,p) balls, so the bounds for them do not cover it"


@dataclass(frozen=True, eq=False)
class _Search:
    ascent: ConstrainedAscent
    neurons: NeuronSearch
    shapes: Sequence[Shape]
    radii: Sequence[float]
    restarts: int
    steps: int

    @cached_property
    def _climb(self) -> Callable[..., Point]:
        return jax.jit(self.ascent.climb)

    def best(self, signs: HostArray, directions: HostArray) -> tuple[float, float, Network]:
        """Return the sign and the log size of the largest sum found, and the member that has it."""
        given = signs.astype(np.float32), jax.device_put(self.neurons.x.astype(np.float32))
        starts = list(self._neuron_starts(signs, directions))
        tried = (self._climb(start, *given, 0) for start in starts)
        # Mirror images often tie, and one of each is enough.
        by_rank = {_rank(float(t.sign), round(float(t.log_size), 2)): t.matrices for t in tried}
        chosen: list[Network] = [
            by_rank[rank] for rank in sorted(by_rank, reverse=True)[: self.restarts]
        ]
        chosen.append(self._scaled([self.neurons.rng.normal(size=s) for s in self.shapes]))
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

    def _neuron_starts(self, signs: HostArray, directions: HostArray) -> Iterator[Network]:
        """Give each neuron and its mirror image, in a single unit and spread over all units."""
        rng, degree = self.neurons.rng, math.prod(self.ascent.degrees)
        for direction in (*directions, *-directions):
            values = self.neurons.outputs(direction, degree)[:, 0]
            for spread in (False, True):
                units = [np.ones(n) if spread else np.eye(1, n)[0] for n, _ in self.shapes]
                network = [np.outer(b, a) for a, b in pairwise([direction[0], *units])]
                network[-1] *= np.sign(signs @ values) or 1
                noise = (rng.normal(size=w.shape) * np.sqrt(np.mean(w**2)) for w in network)
                yield self._scaled([w + _NOISE * n for w, n in zip(network, noise, strict=True)])

    def _scaled(self, network: Network) -> Network:
        p = self.neurons.p
        norms = (mixed_norm(w, conjugate(p), p) or 1 for w in network)
        triples = zip(network, self.radii, norms, strict=True)
        return [(w * radius / norm).astype(np.float32) for w, radius, norm in triples]

    def _is_member(self, network: Network) -> bool:
        pairs = zip(self.ascent.constraints, network, strict=True)
        return all(np.isfinite(w).all() and constraint.contains(w) for constraint, w in pairs)

    def _correlation(self, network: Network, signs: HostArray) -> tuple[float, float]:
        """Compute the sign and the log size of Σ ε_i f(x_i), in float64."""
        circuit = Circuit.chain(self.ascent.degrees, self.ascent.activation)
        matrices = [np.asarray(w, np.float64) for w in network]
        direction, log_length = circuit.run(LogScale(self.neurons.x), matrices).polar()
        values, log_unit = _in_one_unit(np.asarray(direction[:, 0]), np.asarray(log_length))
        total = float(signs @ values)
        return float(np.sign(total)), log_unit + checks.log_or_minus_inf(abs(total))


def _rank(sign: float, log_size: float) -> tuple[float, float]:
    """Order numbers that are given as sign × exp(log_size). NaN comes last."""
    if math.isnan(sign):
        return -2.0, 0.0
    return sign, sign * log_size if sign else 0.0


def _in_one_unit(signs: HostArray, log_sizes: HostArray) -> tuple[HostArray, float]:
    """Write sign × exp(log_size) as multiples of the largest, and give that one's logarithm."""
    log_sizes = np.where(signs != 0, log_sizes, -np.inf)
    log_unit = float(log_sizes.max()) if signs.any() else 0.0
    return signs * np.exp(log_sizes - log_unit), log_unit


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
    widths = [
        checks.count("width", w)
        for w in one_for_each("width", width, len(degrees), "hidden layers")
    ]
    specs = zip(one_for_each("constraint", constraint, len(radii), "matrices"), radii, strict=True)
    constraints = [constraint_from(spec, p=p, radius=radius) for spec, radius in specs]
    if any(isinstance(each, Unconstrained) for each in constraints):
        raise PnnjaxError(
            "an unconstrained layer makes the complexity infinite; constrain each one"
        )

    rng, degree = np.random.default_rng(checks.count("seed", seed, 0)), searched_degree(degrees)
    signs, exact = drawn_signs(len(unit), checks.count("draws", draws, 2), rng)
    neurons = NeuronSearch(unit, p, activation if degrees else "power", _NEURON_STEPS, rng)
    search = _Search(
        ConstrainedAscent(constraints, degrees, activation),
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
            with reported("Searching under the constraint", "try it with check_constraint"):
                sign, log_size, network = search.best(side, directions)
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
