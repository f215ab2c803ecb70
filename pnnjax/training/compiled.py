"""Keep JAX from holding every program that pnnjax has compiled, and leave the caller's alone.

Each takes about 50 MB and a thousand memory mappings, and Linux allows a process 65,530 of those.
JAX frees them with the function that they were compiled from, so pnnjax's functions live here.
"""

import gc
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import jax

MOST_PROGRAMS = 8
_seen: set[Hashable] = set()
_functions: dict[Hashable, Callable[..., Any]] = {}


def jitted(function: Callable[..., Any], *fixed: Hashable) -> Callable[..., Any]:
    """`jax.jit` of the function with its first arguments fixed, until `make_room` drops it."""
    key = function, *fixed
    if (found := _functions.get(key)) is None:
        found = _functions[key] = jax.jit(partial(function, *fixed))
    return found


def make_room(program: Hashable) -> None:
    """Before running this program: if it is new and there are too many, drop all the others."""
    if program not in _seen and len(_seen) >= MOST_PROGRAMS:
        _seen.clear()
        _functions.clear()
        gc.collect()
    _seen.add(program)
