"""Measure the empirical Rademacher complexity that `pnnjax.bounds` bounds from above."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from pnnjax.analysis.ascent import ascend, norming_direction, onto_sphere
from pnnjax.bounds import Result, checks, neuron_complexity
from pnnjax.bounds.one_neuron import closed_form_suprema
from pnnjax.bounds.radii import checked_layers
from pnnjax.bounds.signs import all_signs, drawn_signs, mean_over_signs, unit_problem
from pnnjax.errors import PnnjaxError
from pnnjax.models.signals import Plain
from pnnjax.norms import vector_norm
from pnnjax.utils.arrays import Array

_MOST_ENUMERATED_ROWS = 20
# Past this degree float32 cannot tell a row's power from its neighbour's.
_LARGEST_SEARCHED_DEGREE = 2**20
# Entries of the largest array that one batch of sign vectors may need.
_BATCH_ENTRIES = 2**22
_MOST_CANDIDATES = 1024


def exact_rademacher(
    x: ArrayLike, radii: Sequence[float], degrees: Sequence[int], p: float
) -> Result:
    """Return the complexity itself, over all sign vectors, where the supremum has a closed form.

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
    if len(unit) > _MOST_ENUMERATED_ROWS:
        raise PnnjaxError(
            f"{len(unit)} rows have too many sign vectors to list; "
            f"pass at most {_MOST_ENUMERATED_ROWS}, or use estimate_rademacher"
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


def searched_degree(degrees: Sequence[int]) -> int:
    if (degree := math.prod(degrees)) > _LARGEST_SEARCHED_DEGREE:
        raise PnnjaxError(
            f"the polynomial's degree is 2^{math.log2(degree):.4g}, too high for a float32 search; "
            f"keep the product of the degrees within {_LARGEST_SEARCHED_DEGREE}"
        )
    return degree


@dataclass(frozen=True)
class NeuronSearch:
    """The search of the unit balls, for a batch of sign vectors at a time."""

    x: Array
    p: float
    activation: str
    steps: int
    rng: np.random.Generator

    def outputs(self, neurons: Array, degree: int) -> Array:
        return Plain(self.x).linear(neurons).power(degree, self.activation).values

    def correlation(self, network: Sequence[Array], draw: Array, degrees: Sequence[int]) -> float:
        """Evaluate in float64 and inside the balls, so that a member of the class attains it."""
        signal = Plain(self.x)
        for w, degree in zip(network, degrees, strict=True):
            unit = onto_sphere(np.asarray(w, np.float64), self.p)
            signal = signal.linear(unit).power(degree, self.activation)
        return abs(float(draw @ signal.values[:, 0]))

    def climb(
        self, starts: list[Array], signs: Array, degrees: tuple[int, ...]
    ) -> tuple[Array, Array]:
        """Return each draw's best correlation, and the first matrices that all starts reached."""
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
        """Return first-layer rows: the data rows and axes that fit each draw best, and noise.

        At a high degree a network answers to a few rows only, and a random start finds none.
        """
        features = self.x.shape[1]
        most = min(_MOST_CANDIDATES, max(restarts, 2 * _BATCH_ENTRIES // len(self.x)))
        # Random tie-breaks, as normalised rows all have the same norm.
        lengths = vector_norm(self.x, self.p) + 1e-5 * self.rng.random(len(self.x))
        rows = norming_direction(self.x[np.argsort(-lengths)[:most]], self.p)
        columns = np.argsort(-vector_norm(self.x, 2.0, axis=0))[:most]
        candidates = np.concatenate([rows, columns[:, None] == np.arange(features)])
        if self.activation == "relu":
            candidates = np.concatenate([candidates, -candidates])
        outputs = self.outputs(candidates, degree)
        chosen = np.argsort(-np.abs(signs @ outputs), axis=1)[:, : restarts - restarts // 4]
        starts = self.rng.normal(size=(len(signs), restarts, features))
        starts[:, : chosen.shape[1]] = candidates[chosen]
        return starts[:, :, None, :]

    def wide_starts(self, thin: Array, depth: int, width: int) -> list[Array]:
        """Return networks whose first layers gather the width-one optima, `width` to a network."""
        draws, restarts, _, features = thin.shape
        count = -(-restarts // width)
        first = thin[:, np.arange(count * width) % restarts].reshape(draws, count, width, features)
        # Without noise, rows that met at one optimum would never part.
        first = first + 0.1 * np.abs(first).mean() * self.rng.normal(size=first.shape)
        heights = [width] * (depth - 3) + [1]
        return [first, *(self.rng.normal(size=(draws, count, h, width)) for h in heights)]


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
    degree = searched_degree(degrees)
    if p == 2 and activation == "power":
        search_options = {"draws": draws, "restarts": restarts, "steps": steps, "seed": seed}
        found = neuron_complexity(x, radii, degrees, activation=activation, **search_options)
        # An eigenvalue may be rounded up, and this estimate is from below.
        return replace(found, name="lower estimate", log_value=found.log_value - 1e-12)
    unit, reach = unit_problem(x, radii, degrees, p)
    rng = np.random.default_rng(checks.count("seed", seed, 0))
    signs, exact = drawn_signs(len(unit), draws, rng)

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
