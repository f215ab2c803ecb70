"""A predictor as a polynomial of the raw row, and that polynomial as a formula that can be read.

The input map is affine as a rule, so it can be substituted into the network before that is
multiplied out. A regression's gain, scale and centre then go into the coefficients too.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from pnnjax.analysis.predictor import Predictor
from pnnjax.errors import PnnjaxError
from pnnjax.evaluation.outputs import float64_outputs
from pnnjax.models.expansion import expand_network
from pnnjax.utils.arrays import HostArray

_PROBES = 64
_MAX_DISAGREEMENT = 1e-5


@dataclass(frozen=True, eq=False)
class RawUnits:
    """What a polynomial of the raw row needs, besides its coefficients.

    Attributes:
        encode: Turns the user's rows into numbers.
        classes: The labels, or None in regression.
        sizes: The typical magnitude of each variable.
        probes: Made-up rows with the centre and the spread of the reserved ones.
        values: What the network gives for those, as (probes, outputs), on the polynomial's scale.
        spread: The target's deviation, or for a classifier the typical size of `values`.
    """

    encode: Callable[[Any], HostArray]
    classes: tuple[Any, ...] | None
    sizes: HostArray
    probes: HostArray
    values: HostArray
    spread: float

    def require_agreement(self, values: HostArray) -> None:
        """Refuse a polynomial whose `values` on the probes are not the network's."""
        if not np.allclose(values, self.values, _MAX_DISAGREEMENT, _MAX_DISAGREEMENT * self.spread):
            raise PnnjaxError(
                "in these units the polynomial's terms cancel by more than float64 can hold; take "
                "the mean off columns that lie far from 0, or use a lower depth"
            )


def with_ones(rows: HostArray) -> HostArray:
    """Flatten encoded rows, and append the variable that is always 1."""
    return np.column_stack([rows.reshape(len(rows), -1).astype(float), np.ones(len(rows))])


def expand_in_raw_units(predictor: Predictor) -> tuple[HostArray, HostArray, RawUnits]:
    """Do what `expand_network` does, for the encoded row and a last variable that is always 1."""
    input_map, shape = predictor.input_map, predictor.encoding.shape
    _require_affine(predictor)
    assert input_map.scale is not None
    count, positions = math.prod(shape), input_map.find_positions(shape)
    # The centre is in the order of the inputs, and the positions give that of the row.
    centre = input_map.centre[np.argsort(np.argsort(positions))]
    constant = input_map.constant / math.sqrt(input_map.pixels) or 1.0
    substitution = np.zeros((input_map.size, count + 1))
    substitution[:, -1] = 1  # The constant inputs keep this.
    substitution[positions, np.arange(count)] = input_map.slopes
    substitution[positions, -1] = -input_map.slopes * centre / constant
    factors, coefficients = expand_network(predictor.network, substitution)
    coefficients = coefficients * constant ** np.count_nonzero(factors == count, axis=1)

    deviations = input_map.scale / math.sqrt(count)
    sizes = np.append(np.hypot(centre, deviations), 1)
    probes = centre + deviations * np.random.default_rng(0).uniform(-1.7, 1.7, (_PROBES, count))
    inputs = np.column_stack([probes, np.full(_PROBES, constant)]) @ substitution.T
    direction, log_length = float64_outputs(predictor.network, inputs)
    values = direction * np.exp(log_length)[:, None]
    if predictor.classes is None:
        offset, spread, log_gain, _ = predictor.target
        factor = spread * math.exp(log_gain - factors.shape[1] * math.log(input_map.floor))
    else:
        # Only the signs matter, so the term that is largest on typical rows gets the factor ±1.
        weights = (abs(coefficients) * sizes[factors].prod(axis=1))[:, :-1]
        factor = 1 / (abs(coefficients[:, :-1].flat[weights.argmax()]) or 1)
        offset, spread = 0.0, factor * float(np.median(np.exp(log_length)))
    coefficients = factor * coefficients
    coefficients[:, -1] += offset  # The last monomial is the power of the variable 1.
    units = RawUnits(
        predictor.encoded, predictor.classes, sizes, probes, offset + factor * values, spread
    )
    return factors, coefficients, units


def _require_affine(predictor: Predictor) -> None:
    """Refuse a predictor that is no polynomial of the raw row, and say why."""
    input_map = predictor.input_map
    if input_map.features not in ("none", "raw"):
        why = f"features {input_map.features} comes first; train with features raw"
    elif not input_map.is_affine:
        why = "each image is first scaled to length 1; train with features raw"
    elif input_map.signed is not None:
        why = (
            "some columns were constant in the reserved rows, and give only a sign; raise reserved"
        )
    else:
        return
    raise PnnjaxError(f"the predictor is no polynomial of the raw row, as {why}, or leave raw out")


def write_sum(
    coefficients: HostArray,
    sizes: HostArray,
    name: Callable[[int], str],
    allowed: float,
    max_terms: int,
) -> str:
    """Write one polynomial as text.

    Args:
        coefficients: Of each monomial.
        sizes: The typical magnitude of each monomial.
        name: Writes the monomial of an index.
        allowed: The smallest terms are left out, until their root sum of squares would pass this.
        max_terms: The most terms to write.

    >>> names = ["a * b", "a", "b", "1"]
    >>> write_sum(np.array([2.99987, 1e-4, -1.0002, 5.25]), np.ones(4), names.__getitem__, 0.03, 9)
    '3 * a * b - b + 5.25'
    """
    weights = abs(coefficients) * sizes
    order = np.argsort(weights, kind="stable")
    needed = order[np.sqrt(np.cumsum(weights[order] ** 2)) > allowed]
    text = ""
    for j in np.sort(needed[-max_terms:]):
        digits = min(max(math.ceil(math.log10(10 * weights[j] / (allowed or 1e-300))), 2), 17)
        number = repr(float(f"{abs(coefficients[j]):.{digits}g}")).removesuffix(".0")
        term = " * ".join(part for part in (number, name(j)) if part != "1") or "1"
        text += f" {'-' if coefficients[j] < 0 else '+'} {term}"
    more = f" + … ({len(needed) - max_terms:,} more terms)" if len(needed) > max_terms else ""
    return (text[3:] if text.startswith(" +") else text.replace(" - ", "-", 1) or "0") + more
