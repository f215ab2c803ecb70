"""Helpers that know nothing about networks or bounds.

`attach`, below, lets a package import its public names lazily.
"""

from collections.abc import Callable

import lazy_loader


def attach(
    package: str, file: str
) -> tuple[Callable[[str], object], Callable[[], list[str]], list[str]]:
    """Make a package import each name in its .pyi file on first use.

    Work that needs only NumPy then does not wait for JAX to load.

    Returns:
        The package's `__getattr__`, `__dir__` and `__all__`.
    """
    load, list_names, names = lazy_loader.attach_stub(package, file)

    def load_or_explain(name: str) -> object:
        try:
            return load(name)
        except AttributeError as error:
            if name not in names:
                raise
            # Python would report a failed import's AttributeError as an absent name.
            raise ImportError(
                f"{package}.{name} cannot be imported ({error}); if that is from JAX or Flax, "
                "install pnnjax again, to get releases of the two that work together"
            ) from error

    return load_or_explain, list_names, names
