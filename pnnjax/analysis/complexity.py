"""Measure the empirical Rademacher complexity that `pnnjax.bounds` bounds from above.

The complexity is (1/m) E sup_f Σ ε_i f(x_i), over random signs ε_i. `exact_rademacher` lists all
sign vectors, in the few cases where the supremum has a closed form. `estimate_rademacher` samples
sign vectors, and searches for the supremum by gradient ascent.

The search works in balls of radius 1, and the result is scaled afterwards. It represents a network
by its hidden matrices alone, the last of which has one row. By Lemma 4.1 the supremum needs no
more, and the output matrix is then only a sign.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from pnnjax.bounds import Result, checks, neuron_complexity
from pnnjax.bounds.one_neuron import (
    MAX_STEP,
    all_signs,
    closed_form_suprema,
    draw_signs,
    mean_over_signs,
    unit_problem,
)
from pnnjax.bounds.radii import checked_layers
from pnnjax.errors import PnnjaxError
from pnnjax.models.signals import Plain
from pnnjax.norms import conjugate, namespace, vector_norm
from pnnjax.utils.arrays import Array

_MAX_ENUMERATED_ROWS = 20
# Past this degree float32 cannot tell a row's power from its neighbour's.
_MAX_SEARCHED_DEGREE = 2**20
# Entries of the largest array that one batch of sign vectors may need.
_BATCH_ENTRIES = 2**22
_MAX_CANDIDATES = 1024


def exact_rademacher(
    x: ArrayLike, radii: Sequence[float], degrees: Sequence[int], p: float
) -> Result:
    """Compute the complexity exactly, over all sign vectors, where the supremum has a closed form.

    That is a norm at depth 1, and a largest absolute eigenvalue for degrees [2] at p = 2.
    `x` may have up to 20 rows.

    Args:
        x: The inputs as (rows, features), with B their largest ℓp norm.
        radii: The largest norm of each matrix, first layer first.
        degrees: The degree of each activation, so one fewer than the radii.
        p: The exponent of the inputs' norm, from 1 to inf.

    Returns:
        The complexity, with a standard error of 0.

    >>> round(float(exact_rademacher(np.eye(4), [0.5], [], p=2)), 12)
    0.25
    """
    radii, degrees = checked_layers(radii, degrees)
    p = checks.exponent(p)
    unit, reach = unit_problem(x, radii, degrees, p)
    if degrees and (degrees, p) != ((2,), 2):
        raise PnnjaxError(
            f"degrees {list(degrees)} at p = {p:g} have no closed form; use estimate_rademacher"
        )
    if len(unit) > _MAX_ENUMERATED_ROWS:
        raise PnnjaxError(
            f"{len(unit)} rows have too many sign vectors to list; "
            f"pass at most {_MAX_ENUMERATED_ROWS}, or use estimate_rademacher"
        )
    signs = all_signs(len(unit))
    if degrees:
        # The same inner products, in at most m columns.
        sums = closed_form_suprema(np.linalg.qr(unit.T).R.T, signs, 2)
    else:
        parts = min(len(signs), 1 + len(signs) * unit.size // _BATCH_ENTRIES)
        sums = np.concatenate([vector_norm(b @ unit, p) for b in np.array_split(signs, parts)])
    found = mean_over_signs("exact complexity", "", sums, len(unit), reach, exact=True)
    return replace(found, source="all sign vectors")


def estimate_rademacher(
    x: ArrayLike,
    radii: Sequence[float],
    degrees: Sequence[int],
    p: float,
    *,
    activation: str = "power",
    draws: int = 64,
    restarts: int = 8,
    steps: int = 50,
    width: int = 4,
    seed: int = 0,
) -> Result:
    """Estimate the complexity from below, by projected ascent for each of many sign vectors.

    Every value averaged is attained by a network of the class, so the search can only fall
    short. At p = 2 with t^k it is `bounds.neuron_complexity`, where width cannot help.

    Args:
        x: The inputs as (rows, features), with B their largest ℓp norm.
        radii: The largest norm of each matrix, first layer first.
        degrees: The degree of each activation, so one fewer than the radii.
        p: The exponent of the inputs' norm, from 1 to inf.
        activation: "power" (t^k), "abs" (|t|^k) or "relu" (max(t, 0)^k).
        draws: Random sign vectors. If m rows have 2^(m-1) ≤ draws, all sign vectors are used
            instead and the standard error is 0. It is None where no float can hold it.
        restarts: Width-one starts for each sign vector, most of them from rows of `x`.
        steps: Ascent steps from each start.
        width: Of a second search, from the width-one optima. Width cannot help below depth 3,
            and 1 skips that search.
        seed: Of the signs and the starts.

    Returns:
        An estimate with its standard error.

    >>> round(float(estimate_rademacher(np.eye(4), [0.5, 2.0], [2], p=2)), 4)
    0.125
    """
    radii, degrees = checked_layers(radii, degrees)
    p, activation = checks.exponent(p), checks.known_activation(activation)
    draws, restarts = checks.count("draws", draws, 2), checks.count("restarts", restarts)
    steps, width = checks.count("steps", steps, 0), checks.count("width", width)
    degree = checked_search_degree(degrees)
    if p == 2 and activation == "power":
        search_options = {"draws": draws, "restarts": restarts, "steps": steps, "seed": seed}
        found = neuron_complexity(x, radii, degrees, activation=activation, **search_options)
        # An eigenvalue may be rounded up, and this estimate is from below.
        return replace(found, name="lower estimate", log_value=found.log_value - 1e-12)
    unit, reach = unit_problem(x, radii, degrees, p)
    rng = np.random.default_rng(checks.count("seed", seed, 0))
    signs, exact = draw_signs(len(unit), draws, rng)

    search = NeuronSearch(unit, p, activation if degrees else "power", steps, rng)
    starts = search.thin_starts(signs, degree, restarts)
    size = min(len(signs), max(1, _BATCH_ENTRIES // (restarts * max(unit.shape))))
    sums = np.empty(len(signs))
    for first in range(0, len(signs), size):
        batch = np.arange(first, first + size) % len(signs)  # One shape, so one compilation.
        # A chain of single units is one unit of the whole degree.
        best, thin = search.climb([starts[batch]], signs[batch], (degree,))
        if len(radii) > 2 and width > 1:
            wide = search.wide_starts(thin, len(radii), width)
            best = np.maximum(best, search.climb(wide, signs[batch], degrees)[0])
        sums[batch] = best
    return mean_over_signs("lower estimate", "ascent", sums, len(unit), reach, exact)


def checked_search_degree(degrees: Sequence[int]) -> int:
    """Return the network's total degree, and refuse one that is too high for a float32 search."""
    if (degree := math.prod(degrees)) > _MAX_SEARCHED_DEGREE:
        raise PnnjaxError(
            f"the polynomial's degree is 2^{math.log2(degree):.4g}, too high for a float32 search; "
            f"keep the product of the degrees within {_MAX_SEARCHED_DEGREE}"
        )
    return degree


@dataclass(frozen=True)
class NeuronSearch:
    """A search of the unit balls for the networks that correlate best with vectors of signs.

    Attributes:
        x: The inputs, scaled to ℓp norm at most 1.
        p: The exponent of the balls.
        activation: "power", "abs" or "relu".
        steps: The number of ascent steps from each start.
        rng: The source of the random starts.
    """

    x: Array
    p: float
    activation: str
    steps: int
    rng: np.random.Generator

    def outputs(self, neurons: Array, degree: int) -> Array:
        """Evaluate σ(w·x) for each row w of `neurons`, as (rows of x, neurons)."""
        return Plain(self.x).linear(neurons).power(degree, self.activation).values

    def correlation(self, network: Sequence[Array], draw: Array, degrees: Sequence[int]) -> float:
        """Compute |Σ ε_i f(x_i)| for one sign vector, in float64.

        The matrices are first scaled onto their spheres, so a member of the class attains the
        value.
        """
        signal = Plain(self.x)
        for w, degree in zip(network, degrees, strict=True):
            unit = onto_sphere(np.asarray(w, np.float64), self.p)
            signal = signal.linear(unit).power(degree, self.activation)
        return abs(float(draw @ signal.values[:, 0]))

    def climb(
        self, starts: list[Array], signs: Array, degrees: tuple[int, ...]
    ) -> tuple[Array, Array]:
        """Ascend from every start.

        Returns:
            Each sign vector's best correlation, and the first matrix that each start reached.
        """
        reached, values = ascend(
            [w.astype(np.float32) for w in starts],
            signs.astype(np.float32),
            self.x.astype(np.float32),
            self.steps,
            degrees=degrees,
            p=self.p,
            activation=self.activation,
        )
        matrices = [np.asarray(w) for w in reached]
        sums = [
            self.correlation([w[draw, best] for w in matrices], signs[draw], degrees)
            for draw, best in enumerate(np.asarray(values).argmax(axis=1))
        ]
        return np.array(sums), matrices[0]

    def thin_starts(self, signs: Array, degree: int, restarts: int) -> Array:
        """Choose starting neurons: the data rows and axes that fit each draw best, and random ones.

        At a high degree a neuron responds only to rows near it, so random starts alone find
        nothing.
        """
        features = self.x.shape[1]
        candidate_count = min(_MAX_CANDIDATES, max(restarts, 2 * _BATCH_ENTRIES // len(self.x)))
        # Random tie-breaks, as normalised rows all have the same norm.
        lengths = vector_norm(self.x, self.p) + 1e-5 * self.rng.random(len(self.x))
        rows = norming_direction(self.x[np.argsort(-lengths)[:candidate_count]], self.p)
        columns = np.argsort(-vector_norm(self.x, 2.0, axis=0))[:candidate_count]
        candidates = np.concatenate([rows, columns[:, None] == np.arange(features)])
        if self.activation == "relu":
            candidates = np.concatenate([candidates, -candidates])
        outputs = self.outputs(candidates, degree)
        chosen = np.argsort(-np.abs(signs @ outputs), axis=1)[:, : restarts - restarts // 4]
        starts = self.rng.normal(size=(len(signs), restarts, features))
        starts[:, : chosen.shape[1]] = candidates[chosen]
        return starts[:, :, None, :]

    def wide_starts(self, thin: Array, depth: int, width: int) -> list[Array]:
        """Build starting networks whose first layers each hold `width` of the best neurons."""
        draws, restarts, _, features = thin.shape
        count = -(-restarts // width)
        first = thin[:, np.arange(count * width) % restarts].reshape(draws, count, width, features)
        # Without noise, rows that reached the same optimum would stay equal.
        first = first + 0.1 * np.abs(first).mean() * self.rng.normal(size=first.shape)
        heights = [width] * (depth - 3) + [1]
        return [first, *(self.rng.normal(size=(draws, count, h, width)) for h in heights)]


def norming_direction(v: Array, p: float) -> Array:
    """For each row v, return a w of unit ℓq norm with w·v = ‖v‖_p; zero for a zero row."""
    xp = namespace(v)
    if p == 1:
        return xp.sign(v)
    norm = vector_norm(v, p, keepdims=True)
    if p == math.inf:
        largest = abs(v) == norm
        return xp.sign(v) * largest / xp.maximum(xp.sum(largest, axis=-1, keepdims=True), 1)
    return xp.sign(v) * (abs(v) / xp.where(norm > 0, norm, 1)) ** (p - 1)


def onto_sphere(w: Array, p: float) -> Array:
    """Scale a matrix to ‖W‖_{q,p} = 1. A zero matrix stays zero."""
    norm = vector_norm(vector_norm(w, conjugate(p)), p)
    return w / namespace(w).where(norm > 0, norm, 1)


def _steepest(gradient: Array, p: float) -> Array:
    """Return the point of the unit (q,p) ball that lies farthest along the gradient."""
    lengths = norming_direction(vector_norm(gradient, p), conjugate(p))
    return lengths[:, None] * norming_direction(gradient, p)


def hidden_outputs(
    matrices: Sequence[Array], x: Array, degrees: Sequence[int], activation: str, log_scale: Array
) -> tuple[Array, Array]:
    """Run the hidden layers of a cascade, rescaling each so that float32 does not underflow.

    `LogScale` keeps one scale for each row. Here all rows share one, so their outputs can be summed
    as they are.

    Args:
        matrices: One matrix for each of the degrees.
        x: The inputs, as (rows, features).
        degrees: The degree of each activation.
        activation: "power", "abs" or "relu".
        log_scale: Zero, in the precision in which the scale is to be accumulated.

    Returns:
        The last layer's outputs divided by their common scale, and the logarithm of that scale.
    """
    for w, degree in zip(matrices, degrees, strict=True):
        z = Plain(x).linear(w).power(1, activation).values
        peak = jnp.maximum(jnp.abs(jax.lax.stop_gradient(z)).max(), 1e-30)
        x = (z / peak) ** degree
        log_scale = degree * (log_scale + jnp.log(peak))
    return x, log_scale


def _log_correlation(
    matrices: Sequence[Array], signs: Array, x: Array, degrees: Sequence[int], activation: str
) -> Array:
    """Compute ln |Σ ε_i f(x_i)| for a network whose last hidden layer has one unit."""
    outputs, log_scale = hidden_outputs(matrices, x, degrees, activation, jnp.zeros(()))
    return log_scale + jnp.log(jnp.abs(signs @ outputs[:, 0]))


@partial(jax.jit, static_argnames=("degrees", "p", "activation"))
def ascend(
    starts: list[Array],
    signs: Array,
    x: Array,
    steps: int,
    *,
    degrees: tuple[int, ...],
    p: float,
    activation: str,
) -> tuple[list[Array], Array]:
    """Climb from every start, and return the networks reached and their log correlations.

    Each of `starts` is (draws, restarts, out, in), and `signs` is (draws, rows). A step moves
    toward the steepest point of each ball and projects back to the sphere. It is kept, and the
    next one lengthened, only if it gains, so no learning rate depends on the degree or on p.
    """
    evaluate = jax.value_and_grad(partial(_log_correlation, degrees=degrees, activation=activation))

    def climb(start: list[Array], draw: Array) -> tuple[list[Array], Array]:
        def step(_: Array, state: Any) -> Any:
            (matrices, value, gradients), length = state
            trial = [
                onto_sphere((1 - length) * w + length * _steepest(gradient, p), p)
                for w, gradient in zip(matrices, gradients, strict=True)
            ]
            outcome = (trial, *evaluate(trial, draw, x))
            gained = outcome[1] > value
            kept = jax.tree.map(partial(jnp.where, gained), outcome, state[0])
            return kept, jnp.minimum(length * jnp.where(gained, 1.5, 0.3), MAX_STEP)

        # With a zero gradient the first step only evaluates the start.
        initial = (start, jnp.array(-jnp.inf), [jnp.zeros_like(w) for w in start])
        (matrices, value, _), _ = jax.lax.fori_loop(0, steps + 1, step, (initial, jnp.array(0.3)))
        return matrices, value

    return jax.vmap(jax.vmap(climb, in_axes=(0, None)))(starts, signs)
