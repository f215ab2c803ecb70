"""The settings that only images have, checked against the data and given their defaults."""

from typing import Any

from pnnjax.data.features import PIXELWISE
from pnnjax.data.input_map import channels_are_first, with_channels_last
from pnnjax.errors import PnnjaxError
from pnnjax.models.operators import Grid
from pnnjax.runs.config import Config
from pnnjax.utils.settings import names_in

# A mirrored garment or animal keeps its class, and a mirrored digit or letter does not.
_SYMMETRIC = ("fashion-mnist", "cifar-10")
_SIDE_PER_SHIFT, _SIDE_PER_WARP, _LEAST_WARP = 14, 28, 0.6
# On these, fine texture tells the classes apart, and interpolation blurs it.
_WHEN_PICKING: dict[str, dict[str, float]] = {
    "fashion-mnist": {"shift": 1, "rotate": 0, "zoom": 0, "warp": 0},
    "cifar-10": {"shift": 3, "rotate": 0, "zoom": 0, "warp": 0},
}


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
    """Give the amounts of augmentation their defaults, if images are to be augmented."""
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
    if config.shift and config.shift >= min(grid):
        raise PnnjaxError(
            f"shift {config.shift} would move an image of {grid[0]} x {grid[1]} pixels out of its "
            "frame; use a smaller one"
        )
    shift = min(grid) // _SIDE_PER_SHIFT
    defaults: dict[str, Any] = {"shift": max(1, shift), "flip": benchmark in _SYMMETRIC}
    if config.pick_rows:  # Few rows need more variety, and a distortion moves small images enough.
        warp = round(max(_LEAST_WARP, min(grid) / _SIDE_PER_WARP), 1)
        defaults |= {"shift": shift, "rotate": 10.0, "zoom": 0.12, "warp": warp}
        defaults |= _WHEN_PICKING.get(benchmark or "", {})
    given = config.chosen()
    return {"augment": True} | {name: given.get(name, value) for name, value in defaults.items()}


def require_pixels(features: str | None, purpose: str) -> None:
    if features not in (None, *PIXELWISE):
        raise PnnjaxError(
            f"{purpose} needs the pixels, which features {features} does not keep; use features "
            f"{' or '.join(PIXELWISE)}"
        )
