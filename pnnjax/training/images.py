"""From a batch of raw images to the network's inputs, inside the compiled epoch."""

from dataclasses import dataclass, field, fields

import jax
import jax.numpy as jnp
import numpy as np

from pnnjax.data.input_map import InputMap
from pnnjax.data.lazy import device_map
from pnnjax.training.settings import TrainingSettings
from pnnjax.utils.arrays import Array
from pnnjax.utils.blocks import AnyRows

_FITTED = ["centre", "scale", "constant", "floor"]
# Traced, so that runs whose reserved rows differ still share one program.
jax.tree_util.register_dataclass(
    InputMap, _FITTED, [entry.name for entry in fields(InputMap) if entry.name not in _FITTED]
)


def in_float32(input_map: InputMap) -> InputMap:
    rounded: InputMap = jax.tree.map(np.float32, input_map)
    return rounded


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ImagePipeline:
    """Augments a batch of raw images, and maps it to the network's inputs."""

    input_map: InputMap
    seed: Array
    shift: int = field(metadata={"static": True})
    flip: bool = field(metadata={"static": True})

    @staticmethod
    def of(x: AnyRows, settings: TrainingSettings) -> "ImagePipeline | None":
        """Return None for inputs that are mapped on the host."""
        if (input_map := device_map(x)) is None:
            return None
        shift, flip = (settings.shift or 0, bool(settings.flip)) if settings.augment else (0, False)
        return ImagePipeline(in_float32(input_map), np.array(settings.seed, np.uint32), shift, flip)

    def __call__(self, raw: Array, rows: Array, step: Array) -> Array:
        """Augment and map a batch. A row's draw depends on the seed, the step and its number."""
        if self.shift or self.flip:
            key = jax.random.fold_in(jax.random.key(self.seed, impl="threefry2x32"), step)
            raw = jax.vmap(lambda image, row: self._moved(image, jax.random.fold_in(key, row)))(
                raw, rows
            )
        return self.input_map.traced(raw)

    def _moved(self, image: Array, key: Array) -> Array:
        """Shift and flip one image. The edge's pixels fill the gap, which suits any background."""
        draws = jax.random.randint(key, (3,), 0, jnp.array([2 * self.shift + 1] * 2 + [2]))
        vertical = int(self.input_map.channels_first)
        for j, axis in enumerate((vertical, vertical + 1)):
            last = image.shape[axis] - 1
            places = jnp.arange(last + 1) + draws[j] - self.shift
            if self.flip and axis > vertical:
                places = jnp.where(draws[2] == 1, last - places, places)
            image = jnp.take(image, places.clip(0, last), axis=axis, mode="clip")
        return image
