"""`Sample`: the sizes and norms of the inputs, which is all that most bounds need of them."""

import math
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pnnjax.bounds import checks
from pnnjax.errors import PnnjaxError
from pnnjax.norms import vector_norm
from pnnjax.utils.blocks import LazyRows, blocks, spans

# A higher power of a ratio below 1 is smaller still, so capping the degree keeps every bound.
MAX_DEGREE = 10**300


def as_rows(x: ArrayLike, name: str = "x", axes: str = "(rows, features)") -> NDArray[Any]:
    """Return `x` as a finite, non-empty 2-D array."""
    try:
        rows = np.asarray(x)
        if rows.dtype.kind not in "biufc":
            rows = rows.astype(np.float64)
    except (TypeError, ValueError):
        raise PnnjaxError(f"{name} is not a table of numbers; pass a {axes} array") from None
    if rows.ndim != 2 or rows.size == 0:
        raise PnnjaxError(f"{name} has shape {rows.shape}; pass a non-empty {axes} array")
    if rows.dtype.kind == "c" or not np.isfinite(rows).all():
        raise PnnjaxError(f"{name} holds NaN, infinite or complex values; remove or replace them")
    return rows


@dataclass(frozen=True, eq=False)
class Sample:
    """A summary of inputs in an ℓp ball. Build it with `of` or `worst_case`.

    Every bound takes an array as well; a `Sample` spares it the pass over the rows.

    Attributes:
        rows: The sample size m.
        features: The input dimension n.
        p: The exponent of the ball.
        input_bound: Its radius B.

    >>> Sample.of([[3.0, 4.0], [1.0, 0.0]], p=2).input_bound
    5.0
    """

    rows: int
    features: int
    p: float
    input_bound: float
    # ln(‖c‖_p / B) for the columns' ℓ2 norms c, and each ln(‖x_i‖_p / B) (None: all are 0).
    _log_columns: float = field(repr=False)
    _log_ratios: NDArray[np.float64] | None = field(repr=False)

    @classmethod
    def of(cls, x: ArrayLike, p: float, input_bound: float | None = None) -> Self:
        """Summarise the rows of `x`. B is their largest ℓp norm unless it is given."""
        p, rows = checks.exponent(p), x if isinstance(x, LazyRows) else as_rows(x)
        norms, columns = np.empty(len(rows)), np.zeros(rows.shape[1])
        for span, stored in zip(spans(rows), blocks(rows), strict=True):
            block = stored.astype(np.float64)
            norms[span] = vector_norm(block, p)
            columns = np.hypot(columns, vector_norm(block, 2.0, axis=0))
        largest, column_norm = float(norms.max()), float(vector_norm(columns, p))
        if not math.isfinite(largest + column_norm):
            raise PnnjaxError("the norms of x overflow float64; divide x by its largest entry")
        bound = largest if input_bound is None else checks.positive("input_bound", input_bound)
        if largest > bound * (1 + checks.ROUNDING):
            raise PnnjaxError(
                f"row {norms.argmax()} has ℓ{p:g} norm {largest!r}, above input_bound {bound!r}; "
                "scale the rows into the ball or leave input_bound out"
            )
        # Rounded up, because the degree multiplies any error in a norm.
        ratios = np.clip(norms / (bound or 1.0) * (1 + checks.ROUNDING), 1e-300, 1.0)
        log_ratios = np.where(norms > 0, np.log(ratios), -np.inf)
        log_columns = checks.log_or_minus_inf(column_norm) - math.log(bound or 1.0)
        return cls(len(rows), rows.shape[1], p, bound, log_columns, log_ratios)

    @classmethod
    def worst_case(cls, rows: int, features: int, p: float, input_bound: float = 1.0) -> Self:
        """Build the worst sample of this shape in the ball, whose bounds hold for all others."""
        rows, features = checks.count("rows", rows), checks.count("features", features)
        p, bound = checks.exponent(p), checks.positive("input_bound", input_bound)
        log_columns = math.log(rows) / 2 + max(1 / p - 1 / 2, 0) * math.log(min(rows, features))
        return cls(rows, features, p, bound, log_columns, None)

    @property
    def every_sample(self) -> bool:
        """Whether this is a worst case rather than particular rows."""
        return self._log_ratios is None


def as_sample(x: ArrayLike | Sample, p: float) -> Sample:
    """Return `x` as a `Sample` in the ℓp norm."""
    if not isinstance(x, Sample):
        return Sample.of(x, p)
    if x.p != checks.exponent(p):
        raise PnnjaxError(f"the sample was measured at p = {x.p:g}, not {p}; build it with that p")
    return x


def log_column_norm(sample: Sample) -> float:
    """Return ln(‖c‖_p / B), where c holds the ℓ2 norms of the columns."""
    return sample._log_columns


def log_row_norm(sample: Sample, order: float, degree: int = 1) -> float:
    """Return ln ‖u‖_order, where u_i = (‖x_i‖_p / B)^degree."""
    if sample._log_ratios is None:
        return math.log(sample.rows) / order
    logs = float(min(degree, MAX_DEGREE)) * sample._log_ratios
    top = float(logs.max())
    if top == -math.inf:
        return top
    return top + math.log(vector_norm(np.exp(logs - top), order))
