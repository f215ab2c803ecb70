"""From the settings and the size of the images to an architecture and its hidden sizes."""

import math
from dataclasses import replace
from typing import Any

from pnnjax.errors import PnnjaxError
from pnnjax.models.architecture import Architecture
from pnnjax.models.base import model_name
from pnnjax.models.operators import Grid
from pnnjax.training.settings import TrainingSettings
from pnnjax.utils.settings import one_for_each


def image_settings(architecture: Architecture, settings: TrainingSettings) -> dict[str, Any]:
    """Give `channels`, `kernel` and `pool` their defaults; a dense network has none of them."""
    if not architecture.is_convolutional:
        return {}
    return {
        "channels": settings.channels or architecture.default_channels,
        "kernel": settings.kernel or architecture.default_kernel,
        "pool": settings.pool or architecture.default_pool,
    }


def with_layout(
    architecture: Architecture, settings: TrainingSettings, grid: Grid | None
) -> Architecture:
    """Fit the architecture to images of this size. `grid` is None for a table."""
    model = model_name(architecture.kind)
    if not architecture.is_convolutional:
        for name in ("channels", "kernel", "pool"):
            if getattr(settings, name):
                raise PnnjaxError(
                    f"{name} applies only to a convolutional model, and the model is {model}; "
                    "leave it out, or give --model conv"
                )
        return architecture
    if grid is None:
        raise PnnjaxError(
            f"model {model} needs images, and this data is a table; use --model cascade, or give x "
            "the shape (rows, height, width)"
        )
    chosen = image_settings(architecture, settings)
    pools = one_for_each("pool", chosen["pool"], len(chosen["channels"]), "channels entries")
    return replace(architecture, layout=architecture.on(grid, chosen["kernel"], pools).layout)


def hidden_sizes(architecture: Architecture, settings: TrainingSettings) -> tuple[int, ...]:
    """List the hidden layers' widths or channels, with the constant unit of `bias`."""
    sizes = settings.widths
    if architecture.is_convolutional:
        sizes = architecture.hidden_sizes(image_settings(architecture, settings)["channels"], sizes)
    return tuple(size + bool(settings.bias) for size in sizes)


def pixels_of(architecture: Architecture) -> int:
    """Count the pixels of an image; a dense network has one."""
    return 1 if architecture.layout is None else math.prod(architecture.layout.grid)
