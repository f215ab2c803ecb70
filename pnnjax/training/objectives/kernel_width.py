"""Choose the input constant of a table from its reserved rows, which no bound counts.

A network of degree D is linear in the features of the kernel (x·x')^D, and the constant sets how
wide that kernel is. Under one too wide for the classes, every network that tells them apart has so
large a norm that a constant answer certifies better, and training for a bound ends there.
"""

import math

import numpy as np

from pnnjax.utils.arrays import HostArray

_MOST_ROWS = 600
_NARROWINGS = (1, 2, 4, 8, 16)
_LEAST_CONSTANT = 0.5
# A unit of squared norm costs a certificate about as much as this many mistakes.
_PRICE = 6.0
# The objective's own constant is kept unless another does better by this factor.
_CLEARLY_BETTER = 0.8


def narrowed_constant(x: HostArray, y: HostArray, constant: float, degree: int, rows: int) -> float:
    """Lower `constant` if kernel ridge regression on the reserved rows clearly gains by it.

    `x` has their inputs under that constant, and `rows` is the number of counted rows.
    """
    x, y = x[:_MOST_ROWS].astype(float), y[:_MOST_ROWS]
    scaled = x[:, :-1] / x[:, -1:] * constant / math.sqrt(1 - constant**2)
    # The logarithm of the constant is proportional to the kernel's rate of decay.
    tried = [constant, *(max(constant**n, _LEAST_CONSTANT) for n in _NARROWINGS[1:])]
    tried = [c for c in dict.fromkeys(tried) if c <= constant]
    costs = [_cost(scaled, y, c, degree, rows) for c in tried]
    return tried[int(np.argmin(costs))] if min(costs) < _CLEARLY_BETTER * costs[0] else constant


def _cost(scaled: HostArray, y: HostArray, constant: float, degree: int, rows: int) -> float:
    """Add the leave-one-out error of kernel ridge regression to the price of its norm."""
    lifted = np.c_[scaled * math.sqrt(1 - constant**2), np.full(len(y), constant)]
    unit = lifted / np.linalg.norm(lifted, axis=1, keepdims=True)
    kernel = np.clip(unit @ unit.T, -1, 1) ** float(degree)
    one_hot, price = y[:, None] == np.unique(y), _PRICE / rows
    targets = math.sqrt(2) * (one_hot - one_hot.mean(axis=1, keepdims=True))
    inverse = np.linalg.inv(kernel + price * len(y) * np.eye(len(y)))
    weights = inverse @ targets
    left_out = targets - weights / np.diag(inverse)[:, None]
    error = np.mean(left_out.argmax(axis=1) != one_hot.argmax(axis=1))
    # Two rows' worth, so that a mistake or two on few rows cannot decide.
    return float(error + price * np.sum(weights * (kernel @ weights)) + 2 / len(y))
