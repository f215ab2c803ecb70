"""Section 4.2 of the paper: replace one layer by a matrix of rank one, and see what changes.

Layers count from 1. Everything is computed in float64, on copies of the weights.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from pnnjax.bounds import Result, Sample, checks
from pnnjax.bounds.rademacher import PROOFS
from pnnjax.bounds.radii import LN2, log_product, radius_failures
from pnnjax.bounds.sample import as_rows
from pnnjax.errors import PnnjaxError
from pnnjax.models.dense import Cascade, require_plain_cascade
from pnnjax.norms import conjugate, mixed_norm, schatten_norm, spectral_norm, vector_norm
from pnnjax.utils.arrays import HostArray, Matrix

Method = Literal["row", "svd"]


@dataclass(frozen=True)
class RankOneReduction:
    """A network with one layer truncated, and how far its outputs moved.

    Attributes:
        network: The truncated network.
        head: Its layers up to the truncated one, with a single output (Remark 4.4).
        tail: The rest, a function of one variable: `tail(head(x))` is `network(x)`.
        deviation: The largest change of the output over the rows given.
        bounds: What limits that change over the whole input ball. For "row" the keys are
            "theorem" (4.7), "lemma" (4.5) and "sharper"; for "svd", "theorem" (3.1).
    """

    network: Cascade
    head: Cascade
    tail: Cascade
    deviation: Result
    bounds: dict[str, Result]


def _checked_matrices(model: Cascade, layer: int) -> list[HostArray]:
    """Validate a cascade and a layer number, and return float64 copies of its matrices."""
    if not isinstance(model, Cascade):
        raise PnnjaxError(f"a {type(model).__name__} is no chain of layers; pass a Cascade")
    if checks.count("layer", layer) > model.depth:
        raise PnnjaxError(f"layer {layer} does not exist; use 1 to {model.depth}")
    matrices = [np.array(w, np.float64) for w in model.matrices]
    if not all(np.isfinite(w).all() for w in matrices):
        raise PnnjaxError("the network has NaN or infinite weights; pass one that is finite")
    require_plain_cascade(model, "truncating a layer")
    return matrices


def _rank_one_factors(w: HostArray, p: float, method: Method) -> tuple[HostArray, HostArray]:
    """Return a column and a unit row whose product is the rank-one truncation of `w`."""
    if method == "svd":
        left, values, right = np.linalg.svd(w, full_matrices=False)
        return values[0] * left[:, :1], right[:1]
    if method != "row":
        raise PnnjaxError(f"method {method!r} is unknown; use 'row' or 'svd'")
    norms = vector_norm(w, conjugate(p))
    kept = int(norms.argmax())
    column = np.zeros((len(w), 1))
    column[kept] = norms[kept]
    return column, w[[kept]] / (norms[kept] or 1.0)


def rank_one(w: ArrayLike, p: float = 2.0, method: Method = "row") -> HostArray:
    """Keep the row of largest ℓq norm (Lemma 4.4), or with "svd" the top singular triple.

    Args:
        w: A matrix, as (out, in).
        p: The exponent whose conjugate is q.
        method: "row" or "svd".

    Returns:
        A matrix of the same shape and of rank at most one.

    >>> rank_one([[3.0, 4.0], [1.0, 0.0]])
    array([[3., 4.],
           [0., 0.]])
    """
    matrix = as_rows(w, "w", "(out, in)").astype(np.float64)
    column, row = _rank_one_factors(matrix, p, method)
    return np.where(column > 0, matrix, 0.0) if method == "row" else column @ row


def _log_ratios(matrices: Sequence[Matrix], p: float, method: Method = "row") -> list[float]:
    """Return ln of each layer's norm over the norm of its rank-one part; 0 for a zero layer."""
    q = conjugate(p)
    pairs = [
        (schatten_norm(w, p), spectral_norm(w))
        if method == "svd"
        else (mixed_norm(w, q, p), mixed_norm(w, q, math.inf))
        for w in matrices
    ]
    return [math.log(max(whole / part, 1.0)) if part else 0.0 for whole, part in pairs]


def thinnest_layer(model: Cascade, p: float = 2.0, layers: int | None = None) -> Result:
    """Return Lemma 4.6's bound (M/Γ)^(1/r) on the least ‖W_j‖_{q,p} / ‖W_j‖_{q,∞} with j ≤ r.

    r is `layers`, by default the depth; M and Γ are the network's own products of those two
    norms. The result's `layer` is the j that attains the least ratio.

    Args:
        model: The network.
        p: The exponent of the (q,p) norms.
        layers: r.

    Returns:
        The bound on that ratio.
    """
    if layers is None:
        layers = getattr(model, "depth", 1)
    ratios = _log_ratios(_checked_matrices(model, layers), p)
    layer = int(np.argmin(ratios[:layers])) + 1
    return Result("norm ratio", sum(ratios) / layers, "bound", "Lemma 4.6", layer=layer)


def _log_deviation(model: Cascade, other: Cascade, x: HostArray, p: float) -> float:
    """Return ln max ‖model(x_i) - other(x_i)‖_p, however small both outputs are."""
    with np.errstate(over="ignore"):
        (first, first_log), (second, second_log) = model.log_output(x), other.log_output(x)
    top = np.maximum(first_log, second_log)
    top = np.where(top == -np.inf, 0.0, top)
    change = first * np.exp(first_log - top)[:, None] - second * np.exp(second_log - top)[:, None]
    with np.errstate(divide="ignore"):
        return float((top + np.log(vector_norm(change, p))).max())


def _log_last_factor(spread: float, layer: int, p: float) -> float:
    """Return ln (2 p ln(M/Γ) / r)^(1/p), whose limit at p = inf is 0."""
    return 0.0 if p == math.inf else checks.log_or_minus_inf(2 * spread / layer * p) / p


def _row_bounds(model: Cascade, sample: Sample, layer: int) -> dict[str, Result]:
    """Bound the change from keeping one row of a layer, in three ways; see `RankOneReduction`."""
    p, q, matrices = sample.p, conjugate(sample.p), list(model.matrices)
    norms = [float(mixed_norm(w, q, p)) for w in matrices]
    rows = np.sort(vector_norm(matrices[layer - 1], q))
    residual = float(vector_norm(rows[:-1], p))
    failed = radius_failures(norms, model.degrees, sample.input_bound) if min(norms) else ()
    log_scale = log_product((*norms, sample.input_bound))
    log_share = checks.log_or_minus_inf(residual / (norms[layer - 1] or 1.0))

    # ln(M/Γ) rounds to 0 when the other rows are tiny, but ρ^p / p is always below it.
    spread = sum(_log_ratios(matrices, p))
    log_last = max(_log_last_factor(spread, layer, p), log_share + math.log(2 / layer) / p)

    # Padded, because the degrees multiply any rounding in a measured norm.
    reach = checks.log_or_minus_inf(sample.input_bound)
    for norm, degree in zip(norms, (1, *model.degrees), strict=True):
        reach = degree * reach + checks.log_or_minus_inf(norm) + checks.ROUNDING
    log_sharper = math.log(math.prod(model.degrees[layer - 1 :])) + reach + log_share
    if not failed:
        halvings = sum(degree - 1 for degree in model.degrees[: layer - 1])
        log_sharper = min(log_sharper, log_scale + log_share - halvings * LN2)

    def paper(source: str, log_factor: float) -> Result:
        kind: Literal["bound", "as printed"] = "as printed" if failed else "bound"
        return Result("deviation", log_scale + log_factor, kind, source, failed, layer=layer)

    return {
        "theorem": paper("Theorem 4.7", log_last),
        "lemma": paper("Lemma 4.5", checks.log_or_minus_inf(residual / (rows[-1] or 1.0))),
        "sharper": Result("deviation", log_sharper, "bound", PROOFS, layer=layer),
    }


def _svd_bounds(model: Cascade, input_bound: float, layer: int, p: float) -> dict[str, Result]:
    """Evaluate Theorem 3.1's formula for the change from keeping a layer's top singular triple."""
    matrices = list(model.matrices)
    log_scale = log_product([*(float(spectral_norm(w)) for w in matrices), input_bound])
    log_value = log_scale + _log_last_factor(sum(_log_ratios(matrices, p, "svd")), layer, p)
    failed = ("it is proved for some layer up to r, and for 1-Lipschitz activations",)
    return {"theorem": Result("deviation", log_value, "as printed", "Theorem 3.1", failed)}


def reduce_layer(
    model: Cascade,
    x: ArrayLike,
    layer: int,
    p: float = 2.0,
    *,
    method: Method = "row",
    input_bound: float | None = None,
) -> RankOneReduction:
    """Truncate one layer to rank one, and measure the change beside its bounds (Theorem 4.7).

    Args:
        model: The network. M and Γ in the bounds are the products of its own norms.
        x: The rows on which the change is measured.
        layer: The layer r to truncate, from 1.
        p: For "row", the norm of inputs and outputs. For "svd" those are Euclidean, and p is
            the Schatten exponent.
        method: "row" (Lemma 4.4) or "svd" (Theorem 3.1).
        input_bound: B, by default the largest norm of a row.

    Returns:
        The truncated network, its two halves, the measured change and the bounds on it.

    >>> model = Cascade([[[0.4, 0.0], [0.0, 0.3]], [[1.0, 1.0]]], degrees=2)
    >>> reduction = reduce_layer(model, np.eye(2), layer=1)
    >>> [round(float(r), 3) for r in (reduction.deviation, reduction.bounds["theorem"])]
    [0.09, 0.668]
    """
    matrices, p = _checked_matrices(model, layer), checks.exponent(p)
    layer, x = int(layer), as_rows(x).astype(np.float64)
    if x.shape[1] != matrices[0].shape[1]:
        raise PnnjaxError(
            f"x has {x.shape[1]} columns but the network takes {matrices[0].shape[1]}; "
            "pass the network's own inputs, after any input map"
        )
    if model.degree > 10**290:
        raise PnnjaxError(
            f"at depth {model.depth} even the outputs' logarithm can be beyond float64; "
            "use a smaller depth or degree"
        )
    before, w, after = matrices[: layer - 1], matrices[layer - 1], matrices[layer:]
    column, row = _rank_one_factors(w, p, method)
    whole = model.with_matrices(matrices)
    network = model.with_matrices([*before, rank_one(w, p, method), *after])
    sample = Sample.of(x, p if method == "row" else 2.0, input_bound)
    if method == "row":
        bounds = _row_bounds(whole, sample, layer)
    else:
        bounds = _svd_bounds(whole, sample.input_bound, layer, p)
    log_change = _log_deviation(whole, network, x, sample.p)
    source = "largest over the rows"
    return RankOneReduction(
        network,
        head=Cascade([*before, row], model.degrees[: layer - 1], model.activation),
        tail=Cascade([column, *after], model.degrees[layer - 1 :], model.activation),
        deviation=Result("deviation", log_change, "estimate", source, rows=len(x), layer=layer),
        bounds=bounds,
    )
