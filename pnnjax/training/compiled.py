"""Keep JAX from holding every program that it has compiled.

Each takes about 50 MB and a thousand memory mappings, and Linux allows a process 65,530 of those.
"""

import gc
from collections.abc import Hashable

import jax

MOST_PROGRAMS = 8
_seen: set[Hashable] = set()


def make_room(program: Hashable) -> None:
    """Before running this program: if it is new and there are too many, drop all the others."""
    if program not in _seen and len(_seen) >= MOST_PROGRAMS:
        _seen.clear()
        jax.clear_caches()
        gc.collect()
    _seen.add(program)
