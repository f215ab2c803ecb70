"""Type aliases for arrays. JAX is imported only for type checking, as it is slow to load."""

from typing import TYPE_CHECKING, Annotated, Any, TypeAlias

from numpy.typing import NDArray

HostArray: TypeAlias = NDArray[Any]
"""A NumPy array."""

if TYPE_CHECKING:
    import jax

    Array: TypeAlias = HostArray | jax.Array
    """A NumPy or JAX array. NumPy input is computed by NumPy, so float64 stays float64."""
else:
    Array = HostArray

Matrix: TypeAlias = Annotated[Array, "out in"]
Rows: TypeAlias = Annotated[Array, "rows features"]
PerRow: TypeAlias = Annotated[Array, "rows"]
Scalar: TypeAlias = Annotated[Array, ""] | float
