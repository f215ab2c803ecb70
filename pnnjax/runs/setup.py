"""All that is fitted or decided between a user's data and the network, before training."""

import math
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any, Self

import numpy as np

from pnnjax.bounds.allowance import allowance
from pnnjax.data import Encoding, Split
from pnnjax.data.features import PIXELWISE
from pnnjax.data.input_map import InputMap, LazyInputs, channels_are_first
from pnnjax.data.provenance import Provenance
from pnnjax.data.split import ValidationRows
from pnnjax.data.target_scale import TargetScale, zero_outlier_weights
from pnnjax.data.wording import join_values
from pnnjax.runs.calibration_rows import MOST_VALIDATION_ROWS
from pnnjax.runs.config import Config
from pnnjax.runs.description import Description
from pnnjax.runs.formats import FORMAT_VERSION
from pnnjax.runs.images import grid_of
from pnnjax.training.picking.plan import Plan
from pnnjax.training.problem import Problem
from pnnjax.training.tasks import Task, task_of
from pnnjax.utils.arrays import HostArray
from pnnjax.utils.blocks import LazyRows
from pnnjax.utils.memory import advising

ARRAYS = "<arrays>"
"""Stands in stored settings for data that was passed from Python."""

INPUT_KEYS = ("x", "x_test", "x_validation")
VALIDATION_KEYS = ("x_validation", "y_validation", "weight_validation")
# Smaller inputs are mapped once, which is faster than mapping them in every epoch.
_MOST_MAPPED_BYTES = 2**28
_NO_SPREAD = (
    "the target is constant in the reserved rows, so the counted rows had to set its scale; raise "
    "--reserved"
)


def fitted_input_map(config: Config, split: Split, code: object) -> InputMap:
    shape = split.encoding.shape
    return InputMap.fit(
        split,
        p=config.p,
        features=config.features,
        constant=config.constant,
        pixels=math.prod(grid_of(config, shape) or ()) if config.channels else 1,
        channels_first=channels_are_first(shape, config.channel_order),
        code=code,
    )


def _with_text_encoding(setup: Mapping[str, Any]) -> dict[str, Any]:
    """Give a stored setup's encoding. Before format 4, only a note told of Windows-1252."""
    was_guessed = any(re.match(r"Decoded .* as windows-1252", note) for note in setup["notes"])
    return {"text_encoding": "cp1252" if was_guessed else None, **setup["encoding"]}


def _notes_on(input_map: InputMap, encoding: Encoding) -> list[str]:
    """Say what the input map has decided that a user might not expect."""
    if len(encoding.shape) == 3:
        order = "first" if input_map.channels_first else "last"
        return [f"The images have their channels {order}; --channel-order changes that."]
    if input_map.limits is None or input_map.is_own:
        return []
    names = encoding.names or range(1, encoding.shape[0] + 1)
    constant = [names[j] for j in np.flatnonzero(input_map.limits[0] == input_map.limits[1])]
    outcome = "Left out" if input_map.signed is None else "Used only by the sign of any change"
    reason = "as constant in the reserved rows (see --reserved)"
    return [f"{outcome}, {reason}: column {join_values(constant, 6)}."] if constant else []


@dataclass(frozen=True, eq=False)
class Setup:
    """The maps into and out of the network, and what identifies the data."""

    encoding: Encoding
    input_map: InputMap
    target_centre: float
    target_scale: float
    candidates: int
    """The N of δ/N: the setting, times any allowance, open tasks, runs of a sweep and plans."""
    fingerprint: str
    notes: tuple[str, ...]
    warnings: tuple[str, ...] = ()
    benchmark: str | None = None
    test_fingerprint: str | None = None
    weighted: bool = False
    """Whether the rows came with sample weights."""
    provenance: Provenance | None = None
    """None in a run of format 1 or 2, until `migration.with_provenance` has worked it out."""
    calibration_rows: tuple[int, ...] | None = None
    """As in `Problem`. None in a run of format 1 or 2, which held no rows back."""
    learned: HostArray | None = None
    """The keys of the rows that the weights or their ancestors learn from; learned.npz has them."""
    plan: Plan | None = None
    """How the run picks its rows, if it does."""
    objective_choices: Mapping[str, Any] = field(default_factory=dict)
    """What `Objective.choices` gave."""
    network: Description = field(default_factory=dict)
    """What the checkpoints' weights belong to; empty in format 1."""
    shapes: tuple[tuple[int, ...], ...] = ()
    """Those of its matrices."""
    network_digest: str | None = None
    """Of the settings that chose it. While they are the same, its circuit stands for the model."""
    target_range: tuple[float, float] | None = None
    """In regression, the range outside which a target is wild, and is not trained on."""
    hardware: Mapping[str, Any] | None = None
    """What decided the arithmetic when the run began; None before format 4."""
    format_version: int = FORMAT_VERSION
    """That of the release that fitted it."""

    @classmethod
    def fit(cls, config: Config, split: Split, code: object = None) -> Self:
        """Fit everything on the reserved rows. `code` is a feature map that was an object."""
        input_map = fitted_input_map(config, split, code)
        notes, provenance = [*split.notes, *_notes_on(input_map, split.encoding)], split.provenance
        target = TargetScale(0.0, 1.0, None)
        if split.encoding.classes is None:
            # Without a constant input, the network could not add the centre back.
            target = TargetScale.fit(split.y[: split.reserved], input_map.has_constant)
            if target.range is None and np.ptp(split.y):
                target = TargetScale.fit(split.y, input_map.has_constant)
                provenance = provenance.joined(Provenance(no_training_bounds=_NO_SPREAD))
            notes += target.notes(split, row_by_row=bool(config.pick_rows))
        return cls(
            split.encoding,
            input_map,
            target.centre,
            target.scale,
            config.candidates * allowance(split.benchmark) * split.tasks_open,
            split.fingerprint(),
            tuple(notes),
            (*split.doubts, *config.idle()),
            split.benchmark,
            split.test_fingerprint(),
            split.weight is not None,
            provenance,
            target_range=target.range,
        )

    @property
    def known_provenance(self) -> Provenance:
        assert self.provenance is not None
        return self.provenance

    def with_provenance(self, provenance: Provenance) -> Self:
        """Take this record, and divide δ by its sweep's runs in place of those of the old one."""
        own = self.candidates // (self.provenance or Provenance()).sweep_runs
        return replace(self, provenance=provenance, candidates=own * provenance.sweep_runs)

    def with_features(self, code: object) -> Self:
        """Attach the user's own feature map, if one is given."""
        return self if code is None else replace(self, input_map=self.input_map.with_code(code))

    @property
    def plans(self) -> int:
        """The factor of `candidates` that pays for the choice of how to pick rows."""
        return self.plan.candidates if self.plan else 1

    @property
    def task(self) -> Task:
        return task_of(self.encoding, self.target_centre, self.target_scale)

    @advising("mapping the rows to inputs", "use fewer (--subset), or simpler --features")
    def problem(self, split: Split, config: Config) -> Problem:
        """Map the split's rows to the network's inputs."""
        is_large = 4 * len(split.x) * self.input_map.size > max(_MOST_MAPPED_BYTES, split.x.nbytes)
        can_wait = split.image and self.input_map.features in PIXELWISE
        raw = bool(config.augment or config.channels or (can_wait and is_large))
        streamed = isinstance(split.x, LazyRows) or isinstance(split.x_test, LazyRows)

        def inputs(x: Any) -> Any:
            return x if raw or streamed else self.input_map.apply(x)

        targets, weight = self.task.targets, split.weight
        if self.target_range:
            weight = zero_outlier_weights(
                split, self.target_range, row_by_row=bool(config.pick_rows)
            )
        rows = {"x": inputs(split.x), "y": targets(split.y), "weight": weight}
        rows |= {"x_test": inputs(split.x_test), "y_test": targets(split.y_test)}
        if (part := split.validation) is not None:
            mapped = (inputs(part.x), targets(part.y), part.weight)
            rows |= dict(zip(VALIDATION_KEYS, mapped, strict=True))
        rows |= {"reserved": split.reserved, "raw_test": split.x_test}
        return self.problem_of(rows | {"raw": raw, "streamed": streamed})

    def problem_of(self, rows: Mapping[str, Any]) -> Problem:
        """Build the problem from these rows, which have the names of rows.npz."""
        if rows.get("raw") or rows.get("streamed"):
            on_device, names = bool(rows.get("raw")), set(INPUT_KEYS) & set(rows)
            lazy = {name: LazyInputs(rows[name], self.input_map, on_device) for name in names}
            rows = {**rows, **lazy, "raw_test": rows["x_test"]}
        calibrating = self.calibration_rows
        held_back = () if calibrating is None or "x_validation" in rows else calibrating
        if calibrating is None:
            available = len(rows["y_validation"]) if "x_validation" in rows else rows["reserved"]
            calibrating = tuple(range(min(available, MOST_VALIDATION_ROWS)))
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
            validation=ValidationRows._make(map(rows.get, VALIDATION_KEYS))
            if "x_validation" in rows
            else None,
            convolutional=self.input_map.pixels > 1,
            has_constant=self.input_map.has_constant,
            raw_test=rows.get("raw_test"),
            unused_columns=self.encoding.unused_columns,
            calibration_rows=calibrating,
            held_back=held_back,
        )

    def to_dict(self) -> dict[str, Any]:
        """Strict JSON."""
        maps = {"encoding": self.encoding.to_dict(), "input_map": self.input_map.to_dict()}
        stored = {key: value for key, value in vars(self).items() if key != "learned"}
        stored["plan"] = self.plan and asdict(self.plan)
        return stored | maps | {"provenance": self.known_provenance.to_dict()}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        """Rebuild the setup from `to_dict`'s record, of this format or an earlier one."""
        known = {entry.name: stored[entry.name] for entry in fields(cls) if entry.name in stored}
        rebuilt: dict[str, Any] = {
            "encoding": Encoding.from_dict(_with_text_encoding(stored)),
            "input_map": InputMap.from_dict(stored["input_map"]),
            "notes": tuple(stored["notes"]),
            "shapes": tuple(map(tuple, stored.get("shapes", ()))),
            "warnings": tuple(stored.get("warnings", ())),
        }
        if "provenance" in stored:
            rebuilt["provenance"] = Provenance.from_dict(stored["provenance"])
        if plan := stored.get("plan"):
            rebuilt["plan"] = Plan(
                **{"is_repeatable": False} | plan | {"totals": tuple(plan["totals"])}
            )
        if stored.get("calibration_rows") is not None:
            rebuilt["calibration_rows"] = tuple(stored["calibration_rows"])
        if stored.get("target_range"):
            rebuilt["target_range"] = tuple(stored["target_range"])
        return cls(**known | rebuilt)
