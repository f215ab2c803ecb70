"""The settings that only images have, checked against the data and given their defaults."""

from typing import Any

from pnnjax.data.channels import channels_are_first, with_channels_last
from pnnjax.data.feature_maps import PIXELWISE
from pnnjax.errors import PnnjaxError
from pnnjax.models.operators import Grid
from pnnjax.runs.config import Config
from pnnjax.utils.settings import names_in

# A mirrored garment or animal keeps its class, and a mirrored digit or letter does not.
_SYMMETRIC = ("fashion-mnist", "cifar-10")
_SIDE_PER_SHIFT = 14


def image_shape(config: Config, row_shape: tuple[int, ...]) -> tuple[int, ...]:
    """Return the shape of a row, with any channels last."""
    return with_channels_last(row_shape, channels_are_first(row_shape, config.channel_order))


def grid_of(config: Config, row_shape: tuple[int, ...]) -> Grid | None:
    """Return the images' height and width; None for a table."""
    shape = image_shape(config, row_shape)
    return (shape[0], shape[1]) if len(shape) > 1 else None


def augmentation(
    config: Config, row_shape: tuple[int, ...], benchmark: str | None
) -> dict[str, Any]:
    """Give `shift` and `flip` their defaults, if `augment` is set."""
    grid = grid_of(config, row_shape)
    suits = grid is not None and config.features in (None, *PIXELWISE)
    is_implied = suits or config.chosen().keys() & names_in(config, "follows augment")
    if not (config.augment or (config.augment is None and config.pick_rows and is_implied)):
        return {}
    if grid is None:
        raise PnnjaxError(
            "augment shifts images, and this data is a table; leave it out, or give x the shape "
            "(rows, height, width)"
        )
    shift = max(1, min(grid) // _SIDE_PER_SHIFT) if config.shift is None else config.shift
    if config.shift and shift >= min(grid):
        raise PnnjaxError(
            f"shift {shift} would move an image of {grid[0]} x {grid[1]} pixels out of its "
            "frame; use a smaller one"
        )
    flip = benchmark in _SYMMETRIC if config.flip is None else config.flip
    return {"augment": True, "shift": shift, "flip": flip}


def require_pixels(features: str | None, purpose: str) -> None:
    if features not in (None, *PIXELWISE):
        raise PnnjaxError(
            f"{purpose} needs the pixels, which features {features} does not keep; use features "
            f"{' or '.join(PIXELWISE)}"
        )
