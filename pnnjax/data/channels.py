"""Which axis of an image holds its channels."""

from pnnjax.errors import PnnjaxError

_USUAL_CHANNELS = (1, 3)


def channels_are_first(row_shape: tuple[int, ...], stated: str | None) -> bool:
    """Decide where the channels are: as stated, else the end of size 1 or 3, else the odd side."""
    if len(row_shape) < 3:
        if stated is not None:
            raise PnnjaxError(
                f"channel_order needs rows of three axes, and these have shape {row_shape}; "
                "leave it out"
            )
        return False
    if stated is not None:
        return stated == "first"
    first, middle, last = row_shape
    if (first in _USUAL_CHANNELS) != (last in _USUAL_CHANNELS):
        return first in _USUAL_CHANNELS
    if (first == middle) != (middle == last):
        return middle == last
    return first < last


def with_channels_last(row_shape: tuple[int, ...], channels_first: bool) -> tuple[int, ...]:
    return (*row_shape[1:], row_shape[0]) if channels_first else row_shape
