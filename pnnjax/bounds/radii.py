"""The radii that define a class of networks, and the largest output that they allow.

Matrix j has norm at most M_j, its radius, and inputs have norm at most B. The reach a_j bounds the
norm of that matrix's output: a_1 = M_1 B, and a_{j+1} = M_{j+1} a_j^{k_j}. Theorem 4.3 chooses the
radii so that every a_j is 1/2.
"""

import math
from collections.abc import Sequence

from pnnjax.bounds import checks
from pnnjax.errors import PnnjaxError

LN2 = math.log(2)


def checked_degrees(degrees: Sequence[int]) -> tuple[int, ...]:
    """Return the degrees as Python integers, whose product cannot overflow."""
    try:
        degrees = tuple(degrees)
        # Theorem 4.9 passes every prefix of a deep network, so plain values take a short cut.
        if set(map(type, degrees)) == {int} and min(degrees) >= 1:
            return degrees
        return tuple(checks.count("a degree", degree) for degree in degrees)
    except TypeError:
        raise PnnjaxError(f"degrees is {degrees!r}; pass a list, one per hidden layer") from None


def checked_layers(
    radii: Sequence[float], degrees: Sequence[int]
) -> tuple[tuple[float, ...], tuple[int, ...]]:
    """Validate a class's radii and degrees, and return them as tuples of matching lengths."""
    try:
        radii = tuple(radii)
        if not (set(map(type, radii)) == {float} and min(radii) > 0 and sum(radii) < math.inf):
            radii = tuple(checks.positive("a radius", radius) for radius in radii)
    except TypeError:
        raise PnnjaxError(f"radii is {radii!r}; pass a list, one per matrix") from None
    degrees = checked_degrees(degrees)
    if len(radii) != len(degrees) + 1:
        raise PnnjaxError(
            f"{len(radii)} radii do not go with {len(degrees)} degrees; "
            "pass one radius per matrix and one degree per hidden layer"
        )
    return radii, degrees


def theorem_radii(degrees: Sequence[int], input_bound: float = 1.0) -> tuple[float, ...]:
    """Return Theorem 4.3's radii: 1/(2B), then 2^(k-1) after each activation of degree k.

    Args:
        degrees: The degree of each activation, so one fewer than the radii.
        input_bound: B, the largest norm of an input.

    Returns:
        One radius for each matrix.

    >>> theorem_radii([2, 3])
    (0.5, 2.0, 4.0)
    """
    degrees = checked_degrees(degrees)
    if max(degrees, default=1) > 1024:
        raise PnnjaxError(f"degree {max(degrees)} has a radius beyond float64; use at most 1024")
    first = 0.5 / checks.positive("input_bound", input_bound)
    return (first, *(2.0 ** (degree - 1) for degree in degrees))


def log_excess(radii: Sequence[float], degrees: Sequence[int], input_bound: float) -> list[float]:
    """Return each ln(M_j / Theorem 4.3's M_j), which is exactly 0 for the theorem's radii."""
    scaled = 2 * radii[0] * input_bound
    if abs(scaled - 1) <= checks.ROUNDING:
        first = 0.0  # 1/(2B) is seldom a float; its nearest floats stand for it.
    elif 1e-300 < scaled < 1e300:
        first = math.log(scaled)
    else:
        first = LN2 + math.log(radii[0]) + checks.log_or_minus_inf(input_bound)
    later = zip(radii[1:], degrees, strict=True)
    return [first, *(LN2 * (math.log2(radius) - (degree - 1)) for radius, degree in later)]


def unchecked_log_reach(excess: Sequence[float], degrees: Sequence[int]) -> list[float]:
    """Return each ln a_j from the result of `log_excess`, with ±inf where it overflows."""
    # 1/2 is an unstable fixed point of the recursion, so carry ln(2 a_j), which stays at 0.
    doubled = [excess[0]]
    for degree, step in zip(degrees, excess[1:], strict=True):
        doubled.append(degree * doubled[-1] + step)
    return [value - LN2 for value in doubled]


def log_reach(
    radii: Sequence[float], degrees: Sequence[int], input_bound: float = 1.0
) -> tuple[float, ...]:
    """Return ln a_j for each layer, where a_j bounds the ℓp norm of that layer's output.

    a_1 = M_1 B and a_{j+1} = M_{j+1} a_j^{k_j}. A first radius within float64 rounding
    (1.4e-14, relatively) of 1/(2B) is read as exactly 1/(2B).

    Args:
        radii: The largest norm of each matrix, first layer first.
        degrees: The degree of each activation, so one fewer than the radii.
        input_bound: B, the largest norm of an input.

    Returns:
        One logarithm for each matrix.

    >>> degrees = [10] * 999
    >>> math.exp(log_reach(theorem_radii(degrees, 0.3), degrees, 0.3)[-1])
    0.5
    """
    radii, degrees = checked_layers(radii, degrees)
    if checks.real("input_bound", input_bound) == 0:
        return (-math.inf,) * len(radii)
    excess = log_excess(radii, degrees, checks.positive("input_bound", input_bound))
    reach = unchecked_log_reach(excess, degrees)
    if not abs(reach[-1]) < 1e305:
        raise PnnjaxError(
            f"at depth {len(radii)} these radii put even the outputs' logarithm beyond float64; "
            "use theorem_radii or a smaller depth"
        )
    return tuple(reach)


def lipschitz_threshold(degree: float) -> float:
    """Return (1/k)^(1/(k-1)), up to which t^k is 1-Lipschitz (Lemma 4.1, Figure 1).

    Args:
        degree: k, at least 1.

    Returns:
        The largest |t| at which the slope is at most 1.

    >>> lipschitz_threshold(2)
    0.5
    """
    k = checks.positive("degree", degree)
    if k < 1:
        raise PnnjaxError(f"degree is {degree}, and t^k is not Lipschitz at 0; use at least 1")
    return math.inf if k == 1 else math.pow(1 / k, 1 / (k - 1))


def lipschitz_failures(
    radii: Sequence[float], degrees: Sequence[int], input_bound: float = 1.0
) -> tuple[str, ...]:
    """Check Lemma 4.1's condition at every activation; return what fails, if anything.

    Args:
        radii: The largest norm of each matrix, first layer first.
        degrees: The degree of each activation, so one fewer than the radii.
        input_bound: B, the largest norm of an input.

    Returns:
        A sentence about the first layer that fails, or nothing.

    >>> lipschitz_failures([0.5, 2.0], [2])
    ()
    >>> lipschitz_failures([0.6, 2.0], [2])
    ("the output of layer 1 can exceed Lemma 4.1's threshold 0.5",)
    """
    radii, degrees = checked_layers(radii, degrees)
    if checks.real("input_bound", input_bound) == 0:
        return ()
    excess = log_excess(radii, degrees, checks.positive("input_bound", input_bound))
    reach = unchecked_log_reach(excess, degrees)
    for layer, (degree, log_output) in enumerate(zip(degrees, reach, strict=False), start=1):
        threshold = lipschitz_threshold(degree)
        if log_output > math.log(threshold):
            return (f"the output of layer {layer} can exceed Lemma 4.1's threshold {threshold:g}",)
    return ()


def radius_failures(
    radii: Sequence[float], degrees: Sequence[int], input_bound: float
) -> tuple[str, ...]:
    """Name the first layer whose radius is above Theorem 4.3's, if there is one."""
    for layer, excess in enumerate(log_excess(radii, degrees, input_bound), start=1):
        if excess > checks.ROUNDING:
            limit = "1/(2B)" if layer == 1 else "2^(k-1)"
            return (f"layer {layer} has norm up to {radii[layer - 1]:.9g}, above {limit}",)
    return ()


def log_product(values: Sequence[float]) -> float:
    """Return the logarithm of a product of non-negative numbers."""
    return math.fsum(map(checks.log_or_minus_inf, values))
