"""`Result`: a number that records whether it is a proven bound, and under what conditions.

Values are stored as logarithms, because those of a deep network lie far outside float64's range.
"""

import html
import math
import sys
from collections.abc import Mapping
from dataclasses import dataclass, fields
from decimal import ROUND_CEILING, Context
from typing import Any, Literal, Self, get_args

from pnnjax.errors import PnnjaxError, escape_controls

Kind = Literal["bound", "as printed", "rate", "estimate"]

_LN10 = math.log(10)


def plain_value(log_value: float) -> float | None:
    """Return exp(log_value), or None if that would overflow or underflow a normal float."""
    if log_value == -math.inf:
        return 0.0
    if math.log(sys.float_info.min) < log_value < math.log(sys.float_info.max):
        return math.exp(log_value)
    return None


def format_log(log_value: float, *, up: bool = False) -> str:
    """Write exp(log_value) to three significant digits, at any magnitude.

    With `up` it has four digits and is rounded upward, so that a bound stays one.

    Args:
        log_value: A natural logarithm, or -inf.
        up: Round upward.

    Returns:
        The number as text.

    >>> format_log(math.log(0.0158)), format_log(3455.04), format_log(-math.inf)
    ('0.0158', '3.2e+1500', '0')
    """
    if math.isnan(log_value) or log_value == math.inf:
        return str(log_value)
    digits = Context(prec=4, rounding=ROUND_CEILING) if up else Context(prec=3)

    def rounded(number: float) -> float:
        # Twelve digits first, or the trip through a logarithm would turn 0.05 into 0.05001.
        return float(digits.create_decimal(f"{number:.12g}"))

    value = plain_value(log_value)
    if value is not None and value < 1e308:
        return f"{rounded(value):.{digits.prec}g}"
    log10 = log_value / _LN10
    if abs(log10) > 1e9:  # The logarithm no longer determines the leading digits.
        return f"10^({rounded(log10):.{digits.prec}g})"
    exponent = math.floor(log10)
    mantissa, carry = f"{rounded(10 ** (log10 - exponent)):.3e}".split("e")
    return f"{float(mantissa):g}e{exponent + int(carry):+d}"


@dataclass(frozen=True)
class Result:
    """A non-negative number, stored as a logarithm, with its kind and its source.

    Attributes:
        name: What the number is.
        log_value: Its natural logarithm; -inf only for an exact zero.
        kind: "bound" (a theorem whose conditions were checked), "as printed" (the paper's
            formula where it is not known to hold), "rate" (an order of growth times a
            constant that the caller chose) or "estimate" (a measurement).
        source: The statement that it comes from.
        failed: The conditions of that statement that do not hold. A bound has none.
        standard_error: Of an estimate, in the units of the value.
        delta: The probability with which the statement may fail.
        rows: The sample size that it speaks of.
        every_sample: Whether it holds for all samples of that size in the input ball.
        hilbert_ball: Whether it bounds a Euclidean ball of tensors, which makes many
            outputs cheaper in `gap_bound`.
        layer: The layer that it speaks of, counted from 1.
        rows_from: Of a certificate: the rows that it was computed from, "train" or "test".
        predictor: Of a certificate: whose performance it bounds, such as "network".
        quantity: Of a certificate: what it bounds, such as "error".

    >>> print(Result("tensor bound", math.log(0.25), "bound", "docs/proofs.md"))
    tensor bound: 0.25 [bound; docs/proofs.md]
    """

    name: str
    log_value: float
    kind: Kind
    source: str
    failed: tuple[str, ...] = ()
    standard_error: float | None = None
    delta: float | None = None
    rows: int | None = None
    every_sample: bool = False
    hilbert_ball: bool = False
    layer: int | None = None
    rows_from: str | None = None
    predictor: str | None = None
    quantity: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "log_value", float(self.log_value))
        object.__setattr__(self, "failed", tuple(self.failed))
        for field, cast in (("standard_error", float), ("delta", float), ("rows", int)):
            if getattr(self, field) is not None:  # NumPy scalars are not JSON.
                object.__setattr__(self, field, cast(getattr(self, field)))
        if self.kind not in get_args(Kind):
            raise PnnjaxError(f"kind {self.kind!r} is unknown; use one of {get_args(Kind)}")
        if math.isnan(self.log_value):
            raise PnnjaxError(f"the logarithm of {self.name} is NaN; check how it was computed")
        if self.log_value == math.inf:
            raise PnnjaxError(
                f"{self.name} has logarithm {self.log_value}, which float64 cannot carry; "
                "use a smaller depth or degree"
            )
        if self.kind == "bound" and self.failed:
            raise PnnjaxError(
                f"{self.name} is no bound, because {'; '.join(self.failed)}; give it another kind"
            )

    @property
    def log10(self) -> float:
        """The decimal logarithm of the value."""
        return self.log_value / _LN10

    def __float__(self) -> float:
        """Return the value. A bound too small for a float is rounded up, never to zero."""
        value = plain_value(self.log_value)
        if value is not None:
            return value
        if self.log_value < 0 and self.kind != "estimate":
            return sys.float_info.min
        raise PnnjaxError(
            f"{self.name} is {format_log(self.log_value)}, which no float can hold; "
            "use its log_value or log10"
        )

    @property
    def text(self) -> str:
        """The value for printing: a bound is rounded up, and an estimate has its error."""
        error = f" ± {self.standard_error:.2g}" if self.standard_error else ""
        return format_log(self.log_value, up=self.kind == "bound") + error

    def _standing(self) -> str:
        """Describe the kind, the source and any failed conditions, for printing after the value."""
        parts = [self.kind, self.source]
        if self.delta is not None:
            parts.append(f"δ = {self.delta:g}")
        if self.layer is not None:
            parts.append(f"r = {self.layer}")
        return "; ".join(parts + [f"failed: {condition}" for condition in self.failed])

    def __str__(self) -> str:
        return escape_controls(f"{self.name}: {self.text} [{self._standing()}]")

    def _repr_html_(self) -> str:
        name, number, standing = map(html.escape, (self.name, self.text, self._standing()))
        return f"<p>{name}: <strong>{number}</strong><br><small>{standing}</small></p>"

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as a dictionary of strict JSON, with "value" and "log10" added.

        "value" is None outside float range. The logarithms are None for an exact zero.
        """
        zero = self.log_value == -math.inf
        return vars(self) | {
            "value": plain_value(self.log_value),
            "log_value": None if zero else self.log_value,
            "log10": None if zero else self.log10,
            "failed": list(self.failed),
        }

    @classmethod
    def from_dict(cls, record: Mapping[str, Any]) -> Self:
        """Rebuild a result from `to_dict`'s record."""
        missing = [key for key in ("name", "log_value", "kind", "source") if key not in record]
        if missing:
            raise PnnjaxError(f"the record lacks {missing}; pass what Result.to_dict returned")
        known = {field.name: record[field.name] for field in fields(cls) if field.name in record}
        if known["log_value"] is None:
            known["log_value"] = -math.inf
        return cls(**known)
