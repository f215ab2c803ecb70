"""All that is fitted or decided between a user's data and the network, before training."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from pnnjax.bounds.allowance import allowance
from pnnjax.data import Encoding, Split, is_named_dataset
from pnnjax.data.channels import channels_are_first
from pnnjax.data.features import PIXELWISE
from pnnjax.data.input_map import InputMap, default_constant, default_features, spread
from pnnjax.data.lazy import LazyInputs, held
from pnnjax.data.split import Part
from pnnjax.runs.config import Config
from pnnjax.runs.images import augmentation, grid_of, image_shape, require_pixels
from pnnjax.training.architectures import image_settings
from pnnjax.training.problem import Problem
from pnnjax.training.program import Program
from pnnjax.training.tasks import TASKS, Task, task_of

ARRAYS = "<arrays>"
"""Stands in stored settings for data that was passed from Python."""

_VALIDATION_KEYS = ("x_validation", "y_validation", "weight_validation")
# Smaller inputs are mapped once, which is faster than mapping them in every epoch.
_MOST_MAPPED_BYTES = 2**28


def split_seed(config: Config) -> int:
    """The seed of the one permutation that divides the rows."""
    return config.seed if config.split_seed is None else config.split_seed


def with_input_defaults(config: Config, split: Split, program: Program) -> Config:
    """The settings with nothing about the task, the division or the input map left to decide."""
    defaults: dict[str, Any] = {
        "features": default_features(split),
        "constant": default_constant(split),
    }
    defaults |= program.objective.input_map(image_shape(config, split.x.shape[1:]), program.degree)
    for_images = image_settings(program.architecture, config)
    for_images |= augmentation(config, split.encoding.shape, split.benchmark)
    if for_images:
        require_pixels(config.features, "augment" if config.augment else "a convolution")
        if defaults["features"] not in PIXELWISE:
            defaults["features"] = default_features(split)
    paths = {"data_dir": config.data_dir, "test_data": config.test_data}
    if config.data != ARRAYS and not is_named_dataset(config.data):
        paths["data"] = config.data
    return replace(
        config,
        task=split.task,
        objective=TASKS[split.task].aliases.get(config.objective, config.objective),
        reserved=split.reserved,
        degree=config.degree or (2 if program.degrees else None),
        features=config.features or defaults["features"],
        constant=config.constant or defaults["constant"],
        **for_images,
    ).updated(**{key: Path(path).expanduser().absolute() for key, path in paths.items() if path})


@dataclass(frozen=True, eq=False)
class Setup:
    """The maps into and out of the network, and what identifies the data."""

    encoding: Encoding
    input_map: InputMap
    target_centre: float
    target_scale: float
    candidates: int
    fingerprint: str
    notes: tuple[str, ...]
    warnings: tuple[str, ...] = ()
    benchmark: str | None = None
    test_fingerprint: str | None = None
    weighted: bool = False
    """Whether the rows came with sample weights."""
    no_held_out: str | None = None
    """Why the test rows give no bound, if they do not."""
    network: dict[str, Any] = field(default_factory=dict)
    """What the checkpoints' weights belong to; empty in format 1."""
    shapes: tuple[tuple[int, ...], ...] = ()
    """Those of its matrices."""

    @classmethod
    def fit(cls, config: Config, split: Split) -> Self:
        """Fit everything on the reserved rows."""
        centre, scale = 0.0, 1.0
        if split.encoding.classes is None:
            targets = split.y[: split.reserved]
            centre = float(targets.mean())
            scale = float(spread(targets, np.float64(centre)))
        shape = split.encoding.shape
        input_map = InputMap.fit(
            split,
            p=config.p,
            features=config.features,
            constant=config.constant,
            pixels=math.prod(grid_of(config, shape) or ()) if config.channels else 1,
            channels_first=channels_are_first(shape, config.channel_order),
        )
        order = "first" if input_map.channels_first else "last"
        note = f"The images have their channels {order}; --channel-order changes that."
        return cls(
            split.encoding,
            input_map,
            centre,
            scale,
            config.candidates * allowance(split.benchmark),
            split.fingerprint(),
            (*split.notes, note) if len(shape) == 3 else split.notes,
            (*split.warnings, *config.idle()),
            split.benchmark,
            split.test_fingerprint(),
            split.weight is not None,
        )

    @property
    def task(self) -> Task:
        return task_of(self.encoding, self.target_centre, self.target_scale)

    def problem(self, split: Split, config: Config) -> Problem:
        """The split's rows as the network sees them."""
        is_large = 4 * len(split.x) * self.input_map.size > max(_MOST_MAPPED_BYTES, split.x.nbytes)
        can_wait = split.image and self.input_map.features in PIXELWISE
        raw = bool(config.augment or config.channels or (can_wait and is_large))
        inputs: Any = np.asarray if raw else self.input_map.apply
        targets = self.task.targets
        rows = {"x": inputs(split.x), "y": targets(split.y), "weight": split.weight}
        rows |= {"x_test": inputs(split.x_test), "y_test": targets(split.y_test)}
        if (part := split.validation) is not None:
            mapped = (inputs(part.x), targets(part.y), part.weight)
            rows |= dict(zip(_VALIDATION_KEYS, mapped, strict=True))
        return self.problem_of(
            rows | {"reserved": split.reserved, "raw": raw, "raw_test": split.x_test}
        )

    def problem_of(self, rows: Mapping[str, Any]) -> Problem:
        """The problem with these rows, which are named as `rows_of` names them."""
        if rows.get("raw"):
            names = {"x", "x_test", "x_validation"} & set(rows)
            rows = {**rows, **{name: LazyInputs(rows[name], self.input_map) for name in names}}
        return Problem(
            rows["x"],
            rows["y"],
            int(rows["reserved"]),
            rows["x_test"],
            rows["y_test"],
            self.task,
            self.candidates,
            image=len(self.encoding.shape) > 1,
            weight=rows.get("weight"),
            validation=Part._make(map(rows.get, _VALIDATION_KEYS))
            if "x_validation" in rows
            else None,
            convolutional=self.input_map.pixels > 1,
            raw_test=rows.get("raw_test"),
            unused_columns=(self.encoding.sparse_width or 0) - len(self.encoding.sparse_columns),
        )

    def to_dict(self) -> dict[str, Any]:
        """Strict JSON."""
        maps = {"encoding": self.encoding.to_dict(), "input_map": self.input_map.to_dict()}
        return vars(self) | maps

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        """Rebuild the setup from `to_dict`'s record, of this format or an earlier one."""
        known = {entry.name: stored[entry.name] for entry in fields(cls) if entry.name in stored}
        rebuilt: dict[str, Any] = {
            "encoding": Encoding.from_dict(stored["encoding"]),
            "input_map": InputMap.from_dict(stored["input_map"]),
            "notes": tuple(stored["notes"]),
            "shapes": tuple(map(tuple, stored.get("shapes", ()))),
            "warnings": tuple(stored.get("warnings", ())),
        }
        return cls(**known | rebuilt)


def rows_of(problem: Problem) -> dict[str, Any]:
    """A problem's arrays under their stored names."""
    rows = {
        name: getattr(problem, name)
        for name in ("x", "y", "reserved", "x_test", "y_test", "weight", "raw_test")
    }
    rows |= dict(zip(_VALIDATION_KEYS, problem.validation or (), strict=False))
    rows["raw"] = isinstance(problem.x, LazyInputs)
    return {name: held(array) for name, array in rows.items() if array is not None}
