"""Constraints named by a string, as in a TOML file or on the command line."""

import math
from collections.abc import Callable

from pnnjax.constraints.balls import MixedNormBall, Rescaling, SchattenBall, SpectralBall
from pnnjax.constraints.protocol import Constraint, Unconstrained, require_constraint
from pnnjax.errors import PnnjaxError
from pnnjax.norms import conjugate
from pnnjax.utils.plugins import Spec

_WITH_EXPONENT: dict[str, Callable[..., Constraint]] = {
    "ball": lambda radius, p: MixedNormBall(conjugate(p), p, radius),
    "rescale": lambda radius, p: Rescaling(conjugate(p), p, radius),
    "schatten": lambda radius, p: SchattenBall(p, radius),
}
_NAMED: dict[str, Callable[..., Constraint]] = _WITH_EXPONENT | {
    "spectral": SpectralBall,
    "row-l1": lambda radius: MixedNormBall(1, math.inf, radius),
    "none": lambda radius: Unconstrained(),
}


def resolve_constraint(spec: str, *, p: float, radius: float) -> Constraint:
    """Build the constraint that a string names.

    Args:
        spec: "ball" (the conjugate (q,p) ball), "rescale", "spectral", "schatten", "row-l1",
            "mixed(Q,P)", "none", or an import path, "module:name" or "file.py:name". The
            imported object is called with the radius, and then any arguments, as in
            "mine.py:TopK(k=4)". Importing runs the file's code.
        p: The exponent that "ball", "rescale" and "schatten" use, unless they are given
            their own, as in "schatten(1)".
        radius: The layer's radius.

    Returns:
        The constraint.

    >>> resolve_constraint("ball", p=3, radius=2)
    MixedNormBall(q=1.5, p=3.0, radius=2.0)
    """
    if isinstance(spec, str) and spec.strip().startswith("mixed("):
        return _mixed(spec, radius)
    parsed = Spec.parse(str(spec), "constraint")
    if parsed.source is not None:
        remedy = "make it take the radius alone, or the radius and then those arguments"
        built = parsed.call(parsed.imported(), radius, remedy=remedy)
        return require_constraint(built, f"The result of {spec!r}")
    if parsed.name not in _NAMED:
        raise PnnjaxError(
            f"The constraint {spec!r} is unknown: choose from {', '.join(_NAMED)}, mixed(Q,P), "
            "or name your own as module:name or file.py:name."
        )
    if parsed.name in _WITH_EXPONENT and not parsed.called:
        return _NAMED[parsed.name](radius, p)
    constraint: Constraint = parsed.call(_NAMED[parsed.name], radius)
    return constraint


def _mixed(spec: str, radius: float) -> Constraint:
    try:
        inner, outer = map(float, spec.strip().removeprefix("mixed(").removesuffix(")").split(","))
    except ValueError:
        raise PnnjaxError(
            f"The constraint {spec!r} needs two exponents: write it like 'mixed(2,inf)'."
        ) from None
    return MixedNormBall(inner, outer, radius)
