"""Augment a batch of raw images and map it to the network's inputs, inside the compiled step."""

import math
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.ndimage import map_coordinates

from pnnjax.data.input_map import InputMap, device_map
from pnnjax.evaluation.compiled import in_float32
from pnnjax.training.settings import TrainingSettings
from pnnjax.utils.arrays import Array
from pnnjax.utils.blocks import AnyRows

# A warp moves a square grid of this many points to a side, and the pixels between them follow.
_KNOTS = 5
# The share of images that are rotated, zoomed and warped.
_DISTORTED_SHARE = 0.7


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ImagePipeline:
    """The random transformations of a run's images, followed by its input map.

    Attributes:
        input_map: The map from pixels into the unit ball, in float32.
        seed: The run's seed.
        shift: The largest shift along each axis, in pixels.
        flip: Whether half of the images are mirrored from left to right.
        distortion: The largest rotation in radians, zoom and warp; None if all three are zero.
    """

    input_map: InputMap
    seed: Array
    shift: int = field(metadata={"static": True})
    flip: bool = field(metadata={"static": True})
    distortion: Array | None = None

    @staticmethod
    def for_rows(x: AnyRows, settings: TrainingSettings) -> "ImagePipeline | None":
        """Build the pipeline for these inputs, or return None if they are mapped on the host."""
        if (input_map := device_map(x)) is None:
            return None
        amounts = [math.radians(settings.rotate or 0), settings.zoom or 0, settings.warp or 0]
        return ImagePipeline(
            in_float32(input_map),
            np.array(settings.seed, np.uint32),
            settings.shift or 0,
            bool(settings.flip),
            np.array(amounts, np.float32) if any(amounts) else None,
        )

    def __call__(self, raw: Array, rows: Array, step: Array) -> Array:
        """Augment and map a batch. `rows` has a number for each image, which seeds its draws.

        The draws depend only on that number, the run's seed and the step, so resuming repeats them.
        """
        if self.shift or self.flip or self.distortion is not None:
            key = jax.random.fold_in(jax.random.key(self.seed, impl="threefry2x32"), step)
            raw = jax.vmap(
                lambda image, row: self._augment_image(image, jax.random.fold_in(key, row))
            )(raw, rows)
        return jax.lax.optimization_barrier(self.input_map.traced(raw))

    def _augment_image(self, image: Array, key: Array) -> Array:
        """Shift, flip and distort one image. Pixels from outside the frame repeat its edge."""
        draws = jax.random.randint(key, (3,), 0, jnp.array([2 * self.shift + 1] * 2 + [2]))
        vertical = int(self.input_map.channels_first)
        for j, axis in enumerate((vertical, vertical + 1)):
            last = image.shape[axis] - 1
            indices = jnp.arange(last + 1) + draws[j] - self.shift
            if self.flip and axis > vertical:
                indices = jnp.where(draws[2] == 1, last - indices, indices)
            image = jnp.take(image, indices.clip(0, last), axis=axis, mode="clip")
        if self.distortion is None:
            return image
        planes = jnp.moveaxis(jnp.atleast_3d(image), (vertical, vertical + 1), (0, 1))
        # Interpolation blurs, so some images are left as sharp as those that will be predicted.
        amounts = self.distortion * jax.random.bernoulli(
            jax.random.fold_in(key, 2), _DISTORTED_SHARE
        )
        distorted = _distort_image(planes, jax.random.fold_in(key, 1), *amounts)
        return jnp.moveaxis(distorted, (0, 1), (vertical, vertical + 1)).reshape(image.shape)


def _distort_image(image: Array, key: Array, angle: Array, zoom: Array, warp: Array) -> Array:
    """Rotate, zoom and warp an image of (height, width, channels) about its middle."""
    height, width, _ = image.shape
    draws = jax.random.uniform(key, (3 + 2 * _KNOTS**2,), minval=-1)
    cos, sin = jnp.cos(angle * draws[0]), jnp.sin(angle * draws[0])
    down = (jnp.arange(height)[:, None] - (height - 1) / 2) * (1 + zoom * draws[1])
    across = (jnp.arange(width) - (width - 1) / 2) * (1 + zoom * draws[2])
    knots = warp * draws[3:].reshape(2, _KNOTS, _KNOTS)
    moves = _interpolation_weights(height) @ knots @ _interpolation_weights(width).T
    rows = cos * down - sin * across + moves[0] + (height - 1) / 2
    columns = sin * down + cos * across + moves[1] + (width - 1) / 2
    # Without the barriers XLA would work all this out again for each of a pixel's uses.
    image, rows, columns = jax.lax.optimization_barrier((image.astype(float), rows, columns))

    def sample(plane: Array) -> Array:
        return map_coordinates(plane, [rows, columns], order=1, mode="nearest")

    return jax.lax.optimization_barrier(jax.vmap(sample, in_axes=2, out_axes=2)(image))


def _interpolation_weights(pixels: int) -> Array:
    """Return weights of shape (pixels, knots) that interpolate linearly along one side."""
    indices = np.linspace(0, _KNOTS - 1, pixels)[:, None]
    return np.maximum(1 - abs(indices - np.arange(_KNOTS)), 0).astype(np.float32)
