"""Build a constraint from its name, as a TOML file or the command line gives it."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from pnnjax.constraints.balls import MixedNormBall, Rescaling, SchattenBall, SpectralBall
from pnnjax.constraints.base import Constraint, Unconstrained, require_constraint
from pnnjax.constraints.intersection import Intersection
from pnnjax.constraints.structures import LowRank, NonNegative, Orthogonal, Sparse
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
_STRUCTURES: dict[str, Callable[..., Constraint]] = {
    "non-negative": NonNegative,
    "sparse": Sparse,
    "low-rank": LowRank,
    "orthogonal": Orthogonal,
}
_CHOICES = (*_NAMED, "mixed(Q,P)", "non-negative", "sparse(K)", "low-rank(R)", "orthogonal")


def resolve_constraint(spec: str, *, p: float, radius: float) -> Constraint:
    """Build the constraint that a string names.

    Args:
        spec: It has one of four forms.
            A ball: "ball" (the conjugate (q,p) ball), "rescale", "spectral", "schatten", "row-l1",
            "mixed(Q,P)" or "none".
            A structure inside "ball": "non-negative", "sparse(K)", "low-rank(R)" or "orthogonal".
            For another ball, write "low-rank(4, within='spectral')".
            The `Intersection` of two built-in constraints: "A & B".
            An import path: "module:name", "file.py:name" or "mine.py:TopK(k=4)". Importing runs
            the file's code. The object is called with the radius, and then any arguments.
        p: The exponent that "ball", "rescale" and "schatten" use, unless they are given
            their own, as in "schatten(1)".
        radius: The layer's radius.

    Returns:
        The constraint.

    >>> resolve_constraint("ball", p=3, radius=2)
    MixedNormBall(q=1.5, p=3.0, radius=2.0)
    """
    if is_built_in(spec) and "&" in spec:
        return Intersection(*(_resolve_built_in(part, p, radius) for part in spec.split("&", 1)))
    if isinstance(spec, str) and spec.strip().startswith("mixed("):
        return _resolve_mixed(spec, radius)
    parsed = Spec.parse(str(spec), "constraint")
    if parsed.source is not None:
        remedy = "make it take the radius alone, or the radius and then those arguments"
        built = parsed.call(parsed.imported(), radius, remedy=remedy)
        return require_constraint(built, f"The result of {spec!r}")
    if parsed.name in _STRUCTURES:
        return _resolve_structure(parsed, p, radius)
    if parsed.name not in _NAMED:
        raise PnnjaxError(
            f"The constraint {spec!r} is unknown: choose from {', '.join(_CHOICES)}, "
            "join two of those as 'A & B', or name your own as module:name or file.py:name."
        )
    if parsed.name in _WITH_EXPONENT and not parsed.called:
        return _NAMED[parsed.name](radius, p)
    return parsed.call(_NAMED[parsed.name], radius)


def build_constraint(given: Any, *, p: float, radius: float) -> Constraint:
    """Build one layer's constraint from the value of the `constraint` setting.

    `given` is a name for `resolve_constraint`, a class or function that takes the radius, or a
    constraint, which is used as it is.
    """
    if isinstance(given, str):
        return resolve_constraint(given, p=p, radius=radius)
    is_factory = isinstance(given, type) or (callable(given) and not hasattr(given, "project"))
    return require_constraint(given(radius) if is_factory else given, "constraint")


def is_built_in(given: object) -> bool:
    """Tell whether a value of the `constraint` setting is a name, and involves no user's code."""
    return isinstance(given, str) and ":" not in given


def _resolve_built_in(spec: str, p: float, radius: float) -> Constraint:
    """Resolve a name that is nested in another, where import paths are not allowed."""
    # The check that stored settings import no code unasked would miss a nested import path.
    if not is_built_in(spec):
        raise PnnjaxError(f"{spec!r} is not built in: combine your own constraints in your file.")
    return resolve_constraint(spec.strip(), p=p, radius=radius)


def _resolve_structure(parsed: Spec, p: float, radius: float) -> Constraint:
    """Build a structure such as "sparse(8)", inside the ball that its `within` names."""
    within = _resolve_built_in(str(parsed.keywords.get("within", "ball")), p, radius)
    complete = replace(parsed, keywords=parsed.keywords | {"within": within})
    remedy = "write it like non-negative, sparse(8), low-rank(4) or orthogonal"
    return complete.call(_STRUCTURES[parsed.name], remedy=remedy)


def _resolve_mixed(spec: str, radius: float) -> Constraint:
    """Build the ball that "mixed(Q,P)" names."""
    try:
        inner, outer = map(float, spec.strip().removeprefix("mixed(").removesuffix(")").split(","))
    except ValueError:
        raise PnnjaxError(
            f"The constraint {spec!r} needs two exponents: write it like 'mixed(2,inf)'."
        ) from None
    return MixedNormBall(inner, outer, radius)
