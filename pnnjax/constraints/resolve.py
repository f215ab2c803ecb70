"""Constraints named by a string, as in a TOML file or on the command line."""

import hashlib
import importlib
import math
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

from pnnjax.constraints.balls import MixedNormBall, Rescaling, SchattenBall, SpectralBall
from pnnjax.constraints.protocol import Constraint, Unconstrained, require_constraint
from pnnjax.errors import PnnjaxError
from pnnjax.norms import conjugate

_NAMED: dict[str, Callable[[float, float], Constraint]] = {
    "ball": lambda p, radius: MixedNormBall(conjugate(p), p, radius),
    "rescale": lambda p, radius: Rescaling(conjugate(p), p, radius),
    "spectral": lambda _, radius: SpectralBall(radius),
    "schatten": SchattenBall,
    "row-l1": lambda _, radius: MixedNormBall(1, math.inf, radius),
    "none": lambda _, __: Unconstrained(),
}


def resolve_constraint(spec: str, *, p: float, radius: float) -> Constraint:
    """Build the constraint that a string names.

    Args:
        spec: "ball" (the conjugate (q,p) ball), "rescale", "spectral", "schatten", "row-l1",
            "mixed(Q,P)", "none", or an import path, "module:name" or "file.py:name". The
            imported object is called with the radius. Importing runs the file's code.
        p: The exponent that "ball", "rescale" and "schatten" use.
        radius: The layer's radius.

    >>> resolve_constraint("ball", p=3, radius=2)
    MixedNormBall(q=1.5, p=3.0, radius=2.0)
    """
    text = spec.strip() if isinstance(spec, str) else ""
    if text in _NAMED:
        return _NAMED[text](p, radius)
    if ":" in text:
        return _imported(text, radius)
    if mixed := re.fullmatch(r"mixed\((.*),(.*)\)", text):
        try:
            inner, outer = (float(exponent) for exponent in mixed.groups())
        except ValueError:
            raise PnnjaxError(
                f"The constraint {spec!r} needs two exponents: write it like 'mixed(2,inf)'."
            ) from None
        return MixedNormBall(inner, outer, radius)
    raise PnnjaxError(
        f"The constraint {spec!r} is unknown: choose from {', '.join(_NAMED)}, mixed(Q,P), "
        "or name your own as module:name or file.py:name."
    )


def _imported(spec: str, radius: float) -> Constraint:
    source, _, name = spec.rpartition(":")
    with _reported(f"Importing {source!r} for the constraint {spec!r}", "check the path and file"):
        module = _load_file(Path(source)) if source.endswith(".py") else _load_module(source)
    if not hasattr(module, name):
        raise PnnjaxError(
            f"{source!r} defines no {name!r}: name a class or function of it that takes the radius."
        )
    with _reported(f"Calling {spec!r} with the radius {radius}", "make it take the radius alone"):
        constraint = getattr(module, name)(radius)
    return require_constraint(constraint, f"The result of {spec!r}")


@contextmanager
def _reported(action: str, remedy: str) -> Iterator[None]:
    """Turn whatever the user's code raises into one line."""
    try:
        yield
    except Exception as error:
        cause = " ".join(str(error).split())
        raise PnnjaxError(
            f"{action} failed ({type(error).__name__}: {cause}): {remedy}."
        ) from error


@contextmanager
def _searching(folder: Path) -> Iterator[None]:
    # Last, so that a stray file in the folder cannot stand in for an installed package.
    sys.path.append(str(folder))
    importlib.invalidate_caches()
    try:
        yield
    finally:
        del sys.path[-1 - sys.path[::-1].index(str(folder))]


def _load_module(name: str) -> ModuleType:
    with _searching(Path.cwd()):
        return importlib.import_module(name)


def _load_file(path: Path) -> ModuleType:
    path = path.expanduser().resolve()
    source = path.read_bytes()
    # One module for each version of a file: all layers share a class, and an edit takes effect.
    name = "_pnnjax_constraint_" + hashlib.sha256(bytes(path) + source).hexdigest()[:16]
    if name not in sys.modules:
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = str(path)
        try:
            with _searching(path.parent):
                exec(compile(source, path, "exec"), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
