"""Validation of the arguments that the formulas share.

Each check returns its argument as a plain Python value, or raises `PnnjaxError` with a message that
begins with the argument's name.
"""

import math
import operator
from typing import Any

from pnnjax.errors import PnnjaxError
from pnnjax.norms import checked_exponent

ACTIVATIONS = ("power", "abs", "relu")

# Two float64 computations of one norm may differ by this much, relatively.
ROUNDING = 2.0**-46


def real(name: str, value: Any) -> float:
    """Return `value` as a float that is not NaN. Text is refused, even if it spells a number."""
    try:
        number = math.nan if isinstance(value, str | bytes) else float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if math.isnan(number):
        raise PnnjaxError(f"{name} is {value!r}, which is not a number; pass one float")
    return number


def positive(name: str, value: Any) -> float:
    """Return `value` as a finite float above 0."""
    number = real(name, value)
    if not 0 < number < math.inf:
        raise PnnjaxError(f"{name} is {value}, which is out of range; use a finite number above 0")
    return number


def probability(name: str, value: Any) -> float:
    """Return `value` as a float strictly between 0 and 1."""
    number = real(name, value)
    if not 0 < number < 1:
        raise PnnjaxError(f"{name} is {value}, which is out of range; use a number in (0, 1)")
    return number


def count(name: str, value: Any, least: int = 1) -> int:
    """Return `value` as a Python integer of at least `least`."""
    try:
        whole = int(value) if isinstance(value, float) and value.is_integer() else value
        number = operator.index(whole)
    except TypeError:
        number = least - 1
    if number < least:
        shown = repr(value) if isinstance(value, str) else value
        raise PnnjaxError(f"{name} is {shown}, which is out of range; use an integer ≥ {least}")
    return number


def exponent(p: Any) -> float:
    """Return the exponent of a norm as a float in [1, inf]."""
    # Settings and stored files spell infinity as text.
    return checked_exponent(math.inf if isinstance(p, str) and p == "inf" else real("p", p))


def known_activation(activation: str) -> str:
    """Return `activation` if it is one of `ACTIVATIONS`, for which the bounds are proved."""
    if activation not in ACTIVATIONS:
        raise PnnjaxError(f"activation {activation!r} is unknown; use one of {ACTIVATIONS}")
    return activation


def log_or_minus_inf(value: float) -> float:
    """Return the logarithm of a number that may be 0."""
    return math.log(value) if value > 0 else -math.inf
