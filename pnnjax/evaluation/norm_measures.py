"""Complexity measures from the literature: products of norms, path norms, and rates.

They serve to compare trained networks, and none is a bound. docs/inspecting.md defines each.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from pnnjax.bounds import Result, Sample, bartlett_rate, golowich_rate, neyshabur_rate
from pnnjax.errors import PnnjaxError
from pnnjax.evaluation.problem import RowScores
from pnnjax.evaluation.snapshot import Evaluation
from pnnjax.evaluation.verified import require_gram_memory
from pnnjax.models.circuit import Circuit
from pnnjax.models.network import FrozenNetwork
from pnnjax.models.signals import Gram, LogScale
from pnnjax.norms import conjugate, frobenius_norm, largest_singular_value, mixed_norm
from pnnjax.utils.arrays import HostArray, Matrix

_OVER_MARGIN = ("spectral_product", "frobenius_product", "mixed_product", "path_norm")
_RATES = ("neyshabur", "bartlett", "golowich")
MEASURES = (
    "margin",
    *(f"{name}{suffix}" for name in _OVER_MARGIN for suffix in ("", "_over_margin")),
    *("two_one_over_margin", "tensor_norm", "tensor_norm_over_margin", "distance_from_start"),
    *_RATES,
)
_MARGIN_QUANTILE = 0.1


Logs = Iterator[tuple[str, float]]


def _log_small_margin(scores: RowScores) -> float:
    """Return ln of the tenth percentile of the positive margins, or NaN if there are none."""
    if scores.margins is None or not np.any(scores.margins > 0):
        return math.nan
    is_right = scores.margins > 0
    logs = np.log(scores.margins[is_right]) + scores.log_lengths[is_right]
    return float(np.quantile(logs, _MARGIN_QUANTILE, method="lower"))


def compute_measures(evaluation: Evaluation, start: Sequence[Matrix] | None) -> dict[str, Any]:
    """Compute every measure in `MEASURES` for one network.

    Args:
        evaluation: The network and its rows.
        start: The matrices before the first step, if they are known.

    Returns:
        `log10_NAME` and `NAME_kind` for each measure. Both are None where it does not apply.
    """
    model, problem, p = evaluation.exact, evaluation.problem, evaluation.p
    log_gamma = _log_small_margin(evaluation.scores("train"))
    longest = 1.0 if p == 2 else math.exp(problem.geometry(1).log_lengths.max())
    sample = Sample.worst_case(problem.rows, problem.x.shape[1], 2, longest)
    with np.errstate(divide="ignore", invalid="ignore"):
        spectral = np.array(
            [largest_singular_value(w, may_iterate=True) for w in map(np.asarray, model.matrices)]
        )
        norms = {
            "spectral_product": spectral,
            "frobenius_product": np.array([frobenius_norm(w) for w in model.matrices]),
            "mixed_product": np.array([mixed_norm(w, conjugate(p), p) for w in model.matrices]),
        }
        logs = {name: np.log(each).sum() for name, each in norms.items()} | {"margin": log_gamma}
        if start is not None:
            moves = [frobenius_norm(w - w0) for w, w0 in zip(model.matrices, start, strict=True)]
            logs["distance_from_start"] = np.log(math.hypot(*moves))
        # A network without a circuit, or without a tensor, stops at the measures that need one.
        with suppress(PnnjaxError):
            logs.update(_measure_circuit(model.to_frozen(), norms, log_gamma))
        with suppress(PnnjaxError):
            circuit, radii = model.to_frozen().circuit, evaluation.model.radii_for(2.0)
            logs.update(_compute_rates(circuit, radii, norms, log_gamma, sample))
    record: dict[str, Any] = {}
    for name in MEASURES:
        log = logs.get(name, math.nan)
        is_defined = math.isfinite(log)
        record[f"log10_{name}"] = float(log / math.log(10)) if is_defined else None
        record[f"{name}_kind"] = ("rate" if name in _RATES else "estimate") if is_defined else None
    return record


def _measure_circuit(model: FrozenNetwork, norms: dict[str, HostArray], log_gamma: float) -> Logs:
    """Yield the name and the logarithm of each measure that needs the network's circuit.

    The tensor norm comes last, and raises `PnnjaxError` if the network has none.
    """
    exponents = np.array(model.circuit.homogeneity.exponents, float)
    for name, each in norms.items():
        yield f"{name}_over_margin", exponents @ np.log(each) - log_gamma

    spectral = norms["spectral_product"]
    ratios = np.array([mixed_norm(w, 2, 1) for w in model.matrices]) / spectral
    spread = 1.5 * np.log(np.sum(ratios ** (2 / 3)))
    yield "two_one_over_margin", exponents @ np.log(spectral) + spread - log_gamma

    ones, squared = LogScale(np.ones(model.count_inputs())), [w**2 for w in model.matrices]
    direction, log_length = model.propagate(ones, squared).polar()
    log_paths = (np.log(direction.sum()) + log_length) / 2
    yield from (("path_norm", log_paths), ("path_norm_over_margin", log_paths - log_gamma))

    model.circuit.homogeneity.require_polynomial("a tensor norm")
    require_gram_memory(model, "a tensor norm")
    log_tensor = float(model.propagate(Gram(inputs=model.count_inputs())).log_norm())
    yield from (("tensor_norm", log_tensor), ("tensor_norm_over_margin", log_tensor - log_gamma))


def _compute_rates(
    circuit: Circuit,
    default_radii: Sequence[float],
    norms: dict[str, HostArray],
    log_gamma: float,
    sample: Sample,
) -> Logs:
    """Yield the name and the logarithm of each rate, if the network is a dense chain.

    The rates assume 1-Lipschitz activations, so each matrix is first scaled to its default radius.
    """
    degrees = circuit.chain_degrees
    if degrees is None:
        return
    radii = np.array(default_radii)
    radii[0] /= sample.input_bound
    factors = radii / norms["frobenius_product"]
    log_gamma += np.array(circuit.homogeneity.exponents, float) @ np.log(factors)
    spectral = (norms["spectral_product"] * factors).tolist()
    floor = math.prod(spectral)
    found: tuple[Result, ...] = (
        neyshabur_rate(sample, radii.tolist(), degrees, 2),
        bartlett_rate(sample, spectral, degrees, 2),
        golowich_rate(sample, radii.tolist(), degrees, 2, spectral_radii=spectral, floor=floor),
    )
    yield from ((name, r.log_value - log_gamma) for name, r in zip(_RATES, found, strict=True))
