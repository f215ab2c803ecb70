"""All that is fitted or decided between a user's data and the network, before training."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from pnnjax.bounds.allowance import allowance
from pnnjax.data import Encoding, Split, is_named_dataset, load_split
from pnnjax.data.input_map import (
    InputMap,
    default_constant,
    default_features,
    kernel_constant,
    spread,
)
from pnnjax.errors import PnnjaxError
from pnnjax.runs.config import Config
from pnnjax.training.plan import Plan, with_schedule
from pnnjax.training.problem import Problem

ARRAYS = "<arrays>"
"""Stands in stored settings for data that was passed from Python."""


def split_seed(config: Config) -> int:
    """The seed of the one permutation that divides the rows."""
    return config.seed if config.split_seed is None else config.split_seed


def read_split(config: Config) -> Split:
    """Read and divide the data that the settings name."""
    if config.data == ARRAYS:
        raise PnnjaxError(
            "this run's data was passed from Python; pass the arrays again, or name a file as data"
        )
    return load_split(config, split_seed(config))


def completed(config: Config, split: Split, plan: Plan) -> Config:
    """The settings with nothing about the input map or the schedule left to decide."""
    regression = split.task == "regression"
    config = with_schedule(config, len(split.x), plan.degree, regression)
    constant = default_constant(split)
    if regression:
        # A wide kernel, under which the ridge penalty favours the terms of low degree.
        constant = kernel_constant(plan.degree, 0.4)
    elif config.objective == "certificate":
        constant = kernel_constant(plan.degree, 3.2)
    paths = {"data_dir": config.data_dir, "test_data": config.test_data}
    if config.data != ARRAYS and not is_named_dataset(config.data):
        paths["data"] = config.data
    return replace(
        config,
        task=split.task,
        reserved=split.reserved,
        degree=config.degree or (2 if plan.degrees else None),
        features=config.features or default_features(split),  # type: ignore[arg-type]
        constant=config.constant or constant,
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

    @classmethod
    def fit(cls, config: Config, split: Split) -> Self:
        """Fit everything on the reserved rows."""
        centre, scale = 0.0, 1.0
        if split.task == "regression":
            targets = split.y[: split.reserved]
            centre = float(targets.mean())
            scale = float(spread(targets, np.float64(centre)))
        return cls(
            split.encoding,
            InputMap.fit(split, p=config.p, features=config.features, constant=config.constant),
            centre,
            scale,
            config.candidates * allowance(split.benchmark),
            split.fingerprint(),
            split.notes,
            (*split.warnings, *config.idle()),
            split.benchmark,
        )

    def problem(self, split: Split) -> Problem:
        """The split's rows as the network sees them."""
        y, y_test = split.y, split.y_test
        if self.encoding.classes is None:
            # The loss is clipped long before this; it only keeps squares inside float32.
            y, y_test = (
                np.clip((part - self.target_centre) / self.target_scale, -1e15, 1e15).astype("f4")
                for part in (y, y_test)
            )
        x, x_test = self.input_map.apply(split.x), self.input_map.apply(split.x_test)
        return self.problem_of(x, y, split.reserved, x_test, y_test)

    def problem_of(self, x: Any, y: Any, reserved: int, x_test: Any, y_test: Any) -> Problem:
        """The problem with these rows, which have been mapped already."""
        classes = None if self.encoding.classes is None else len(self.encoding.classes)
        return Problem(x, y, int(reserved), x_test, y_test, classes, self.candidates)

    def to_dict(self) -> dict[str, Any]:
        """Strict JSON."""
        maps = {"encoding": self.encoding.to_dict(), "input_map": self.input_map.to_dict()}
        return vars(self) | maps

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        """Rebuild the setup from `to_dict`'s record."""
        return cls(
            Encoding.from_dict(stored["encoding"]),
            InputMap.from_dict(stored["input_map"]),
            stored["target_centre"],
            stored["target_scale"],
            stored["candidates"],
            stored["fingerprint"],
            tuple(stored["notes"]),
            tuple(stored.get("warnings", ())),
            stored.get("benchmark"),
        )
