"""`jax.jit` with a bounded cache, so that a long sweep does not keep all that it has compiled.

An epoch takes about 50 MB and a thousand memory mappings, and Linux allows a process 65,530 of
those. JAX frees an executable with the function that it came from, so each shape gets its own.
"""

from collections.abc import Callable, Hashable
from functools import lru_cache, partial
from typing import Any

import jax
import numpy as np

from pnnjax.training.arithmetic import REPEATABLE_OPTIONS


# A run takes five entries, of which one is large.
@lru_cache(maxsize=32)
def jitted(
    function: Callable[..., Any],
    static: tuple[Hashable, ...],
    shapes: Hashable,
    repeatable: bool = False,
) -> Any:
    """Return `jax.jit(partial(function, *static))`, to be called on arguments of these shapes.

    With `repeatable` it is compiled to round alike on other machines.
    """
    options = REPEATABLE_OPTIONS if repeatable else None
    return jax.jit(partial(function, *static), compiler_options=options)


def shapes_of(*tree: object) -> Hashable:
    leaves, structure = jax.tree.flatten(tree)
    return structure, tuple(map(np.shape, leaves))
