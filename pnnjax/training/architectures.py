"""From the settings and the size of the images to an architecture and its hidden sizes."""

from typing import Any, TypeVar

from pnnjax.errors import PnnjaxError
from pnnjax.models.convolutional import PlainImageNetwork
from pnnjax.models.network import Network
from pnnjax.models.operators import Grid
from pnnjax.training.settings import TrainingSettings, one_for_each

N = TypeVar("N", bound=Network)


def image_settings(kind: type[Network], settings: TrainingSettings) -> dict[str, Any]:
    """`channels`, `kernel` and `pool` with their defaults; nothing for a dense network."""
    if not issubclass(kind, PlainImageNetwork):
        return {}
    return {
        "channels": settings.channels or kind.default_channels,
        "kernel": settings.kernel or kind.default_kernel,
        "pool": settings.pool or kind.default_pool,
    }


def laid_out(kind: type[N], settings: TrainingSettings, grid: Grid | None) -> type[N]:
    """The architecture for images of this size. `grid` is None for a table."""
    if not issubclass(kind, PlainImageNetwork):
        for name in ("channels", "kernel", "pool"):
            if getattr(settings, name):
                raise PnnjaxError(
                    f"{name} applies only to a convolutional model, and the model is "
                    f"{kind.own_name()}; leave it out, or give --model conv"
                )
        return kind
    if grid is None:
        raise PnnjaxError(
            f"model {kind.own_name()} needs images, and this data is a table; use --model "
            "cascade, or give x the shape (rows, height, width)"
        )
    chosen = image_settings(kind, settings)
    pools = one_for_each("pool", chosen["pool"], len(chosen["channels"]), "channels entries")
    return kind.on(grid, chosen["kernel"], pools)


def hidden_sizes(kind: type[Network], settings: TrainingSettings) -> tuple[int, ...]:
    if not issubclass(kind, PlainImageNetwork):
        return settings.widths
    return kind.hidden_sizes(image_settings(kind, settings)["channels"], settings.widths)
