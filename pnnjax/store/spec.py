"""A `RunSpec` is everything that was decided or fitted for a run before its first step.

config.toml and setup.json store it, so resuming a run reads these decisions and makes none.
`summarise` adds the gist of it to the run's last record, which gives summary.json.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

import msgspec
import numpy as np

from pnnjax.bounds.allowance import describe_divisors
from pnnjax.data.encoding import Encoding
from pnnjax.data.input_map import InputMap, LazyInputs, channels_are_first, with_channels_last
from pnnjax.data.outliers import zero_outlier_weights
from pnnjax.data.provenance import Provenance
from pnnjax.data.split import RowSet, Split
from pnnjax.data.threat import Threat
from pnnjax.evaluation.budget import ASSUMPTIONS, PICKING_ASSUMPTIONS, Budget
from pnnjax.evaluation.intervals import OutputScale
from pnnjax.evaluation.problem import Problem, Task, make_task
from pnnjax.evaluation.records import Record
from pnnjax.models.network import Params
from pnnjax.store import formats
from pnnjax.store.config import Config
from pnnjax.store.formats import FORMAT_VERSION
from pnnjax.store.network import Description, describe_network
from pnnjax.training.settings import Plan
from pnnjax.utils.arrays import HostArray
from pnnjax.utils.blocks import AnyRows, LazyRows
from pnnjax.utils.memory import explain_memory_errors
from pnnjax.utils.plugins import CUSTOM

if TYPE_CHECKING:
    from pnnjax.models import PolynomialNetwork


ARRAYS = "<arrays>"
"""Stands in stored settings for data that was passed from Python."""
MAX_CALIBRATION_ROWS = 2000

# Smaller inputs are mapped once, which is faster than mapping them in every epoch.
_MAX_MAPPED_BYTES = 2**28
# These fields go into setup.json as they are.
_PLAIN_FIELDS = (
    *("target_centre", "target_scale", "target_range", "calibration_rows", "overconfident"),
    *("fingerprint", "test_fingerprint", "benchmark", "weighted", "weightless_rows"),
    *("notes", "warnings", "objective_choices", "network", "shapes", "network_digest"),
    *("prediction_limits", "hardware", "format_version"),
)

UNWEIGHTED = "Training weighted the rows, but every error and bound is about the unweighted error."
_WITHIN_RANGE = "An attack on a row whose numbers lie from {:g} to {:g} keeps them in that range."
_WEIGHTLESS = (
    "Rows of weight zero are left out, so errors and bounds say nothing of rows like them."
)


@dataclass(frozen=True, eq=False, kw_only=True)
class RunSpec:
    """The decided settings of a run, the maps into and out of its network, and its budget.

    Attributes:
        config: The settings, with every automatic choice filled in.
        decided: The names of the settings that pnnjax chose.
        budget: The δ of the run's bounds, and all that it is divided by.
        plan: Under `pick_rows`, how the run picks its rows.
        encoding: The map from the user's columns and labels to numbers.
        input_map: The map from those numbers into the unit ℓp ball.
        target_centre: In regression, what is subtracted from the target.
        target_scale: What the result is then divided by.
        target_range: In regression, the range outside which a target is an outlier, and is not
            trained on.
        prediction_limits: In regression, any range to which standardised predictions are clipped.
        calibration_rows: The indices of the rows that the probabilities are fitted on, as in
            `Problem`. None means the first rows, without keeping them out of training.
        overconfident: Whether the starting weights may have been trained on those rows.
        learned: A hash of each row that the weights or their ancestors are trained on, if known.
        fingerprint: A hash of all the rows, by which a resumed run recognises its data.
        test_fingerprint: A hash of the test rows alone.
        benchmark: The name of the data set, if it has an allowance.
        weighted: Whether the rows came with sample weights.
        weightless_rows: Whether rows of weight zero were left out.
        notes: What the user is told about how the data was read.
        warnings: What the user is warned of.
        objective_choices: The result of `Objective.choices`.
        network: The description of the network that the checkpoints belong to.
        shapes: The shapes of its matrices.
        network_digest: A hash of the settings that define it. While those are unchanged, its stored
            circuit can stand in for the model.
        hardware: What decided the rounding when the run began, if that was recorded.
        format_version: The format of the release that began the run.
    """

    config: Config
    decided: tuple[str, ...] = ()
    budget: Budget
    plan: Plan | None = None

    encoding: Encoding
    input_map: InputMap
    target_centre: float = 0.0
    target_scale: float = 1.0
    target_range: tuple[float, float] | None = None
    prediction_limits: tuple[float, float] | None = None
    calibration_rows: tuple[int, ...] | None = None
    overconfident: bool = False
    learned: HostArray | None = None

    fingerprint: str
    test_fingerprint: str | None = None
    benchmark: str | None = None
    weighted: bool = False
    weightless_rows: bool = False
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()

    objective_choices: Mapping[str, Any] = field(default_factory=dict)
    network: Description = field(default_factory=dict)
    shapes: tuple[tuple[int, ...], ...] = ()
    network_digest: str | None = None
    hardware: Mapping[str, Any] | None = None
    format_version: int = FORMAT_VERSION

    @property
    def task(self) -> Task:
        """The task, with its classes or the scale of its target."""
        scale = self.target_centre, self.target_scale, self.prediction_limits
        return make_task(self.encoding.classes, *scale)

    def output_scale(self, log_gain: float) -> OutputScale:
        """Give the map from a regression's output to its prediction, for this gain."""
        return OutputScale(self.target_centre, self.target_scale, log_gain, self.prediction_limits)

    @property
    def grid(self) -> tuple[int, int] | None:
        """The height and width of the images, or None for a table."""
        return image_grid(self.config, self.encoding.shape)

    def with_features(self, code: object) -> Self:
        """Attach the code of the user's own feature map, which is not stored, if it is given."""
        return self if code is None else replace(self, input_map=self.input_map.with_code(code))

    def with_network(self, model: "PolynomialNetwork") -> Self:
        """Record the description and the shapes of the network that the run trains."""
        return replace(
            self,
            network=describe_network(model),
            shapes=tuple(w.shape for w in model.matrices),
            network_digest=self.config.network_digest,
        )

    def with_provenance(self, provenance: Provenance) -> Self:
        """Replace what the budget knows about the rows."""
        return replace(self, budget=replace(self.budget, provenance=provenance))

    @explain_memory_errors(
        "mapping the rows to inputs", "use fewer (--subset), or simpler --features"
    )
    def map_split(self, split: Split) -> Problem:
        """Map the rows of a split to the network's inputs and targets."""
        config, input_map, targets = self.config, self.input_map, self.task.targets
        is_large = 4 * len(split.x) * input_map.size > max(_MAX_MAPPED_BYTES, split.x.nbytes)
        can_wait = split.image and input_map.is_pixelwise
        on_device = bool(
            config.augment or config.channels or (can_wait and (is_large or config.robust))
        )
        is_streamed = isinstance(split.x, LazyRows) or isinstance(split.x_test, LazyRows)

        def inputs(x: Any) -> AnyRows:
            # A certificate under attack needs the raw rows.
            is_lazy = on_device or is_streamed or config.robust
            return LazyInputs(x, input_map, on_device) if is_lazy else input_map.apply(x)

        weight, validation = split.weight, split.validation
        if self.target_range:
            weight = zero_outlier_weights(
                split.y, split.weight, self.target_range, row_by_row=bool(config.pick_rows)
            )
        if validation is not None:
            validation = RowSet(inputs(validation.x), targets(validation.y), validation.weight)
        return self.make_problem(
            train=RowSet(inputs(split.x), targets(split.y), weight),
            reserved=split.reserved,
            validation=validation,
            test=RowSet(inputs(split.x_test), targets(split.y_test)),
            raw_test=split.x_test,
        )

    def make_problem(
        self,
        *,
        train: RowSet,
        reserved: int,
        validation: RowSet | None,
        test: RowSet,
        raw_test: AnyRows | None,
    ) -> Problem:
        """Put rows that are mapped already together with what this spec knows about them."""
        calibration_rows, epsilon = self.calibration_rows, self.config.robust
        held_back = () if calibration_rows is None or validation else calibration_rows
        if calibration_rows is None:
            available = len(validation.y) if validation else reserved
            calibration_rows = tuple(range(min(available, MAX_CALIBRATION_ROWS)))
        return Problem(
            x=train.x,
            y=train.y,
            reserved=reserved,
            x_test=test.x,
            y_test=test.y,
            task=self.task,
            candidates=self.budget.training_divisor,
            image=len(self.encoding.shape) > 1,
            threat=Threat(self.encoding, self.input_map, epsilon) if epsilon else None,
            weight=train.weight,
            validation=validation,
            convolutional=self.input_map.pixels > 1,
            has_constant=self.input_map.has_constant,
            raw_test=raw_test,
            unused_columns=self.encoding.unused_columns,
            calibration_rows=calibration_rows,
            held_back=held_back,
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the contents of setup.json. The settings and `learned` have files of their own."""
        return {
            "encoding": self.encoding.to_dict(),
            "input_map": self.input_map.to_dict(),
            "candidates": self.budget.training_divisor,
            "provenance": self.budget.provenance.to_dict(),
            "plan": self.plan and asdict(self.plan),
            **{name: getattr(self, name) for name in _PLAIN_FIELDS},
        }

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any], config: Config, decided: Sequence[str]) -> Self:
        """Rebuild a spec from the result of `to_dict` and the run's settings."""
        plain = {name: stored[name] for name in _PLAIN_FIELDS}
        plain |= {name: tuple(value) for name, value in plain.items() if isinstance(value, list)}
        plain["shapes"] = tuple(map(tuple, stored["shapes"]))
        plan = msgspec.convert(stored["plan"], Plan | None)
        budget = Budget.from_divisor(
            config.delta,
            Provenance.from_dict(stored["provenance"]),
            stored["candidates"],
            candidates=config.candidates,
            plans=plan.candidates if plan else 1,
        )
        return cls(
            config=config,
            decided=tuple(decided),
            budget=budget,
            plan=plan,
            encoding=Encoding.from_dict(stored["encoding"]),
            input_map=InputMap.from_dict(stored["input_map"]),
            **plain,
        )


def image_shape(config: Config, row_shape: tuple[int, ...]) -> tuple[int, ...]:
    """Return the shape of a row, with any channels last."""
    return with_channels_last(row_shape, channels_are_first(row_shape, config.channel_order))


def image_grid(config: Config, row_shape: tuple[int, ...]) -> tuple[int, int] | None:
    """Return the height and width of rows that are images, or None for a table."""
    shape = image_shape(config, row_shape)
    return (shape[0], shape[1]) if len(shape) > 1 else None


def summarise(spec: RunSpec, params: Params, record: Record) -> Record:
    """Add to a run's last record all that is needed to read it on its own."""
    config, network, provenance = spec.config, spec.network, spec.budget.provenance
    about: Record = {
        "task": spec.task.name,
        "model": network["model"] if config.model == CUSTOM else config.model,
        "degree": network["degree"] if network.get("polynomial", True) else None,
        "bias": bool(config.bias),
        "objective": config.objective,
        "parameters": sum(w.size for w in (*params["weights"], *params["extras"].values())),
        "epochs": config.epochs,
        "delta": config.delta,
        "candidates": spec.budget.training_divisor,
        "sweep_runs": provenance.sweep_runs,
        "benchmark": spec.benchmark,
        "reserved_rows": config.reserved,
        "assumptions": list_assumptions(spec),
        "notes": list(spec.notes),
    }
    if spec.hardware:
        about["hardware"] = {key: spec.hardware[key] for key in ("device", "processor")}
    if spec.objective_choices:
        about["objective_choices"] = dict(spec.objective_choices)
    if plan := spec.plan:
        about["picking"] = {"rule": plan.rule, "rounds": plan.rounds, "plans": plan.candidates}
    warnings = [*spec.warnings, *provenance.warnings(record.get("test_rows", 0))]
    return formats.stamp() | about | record | {"warnings": warnings}


def list_assumptions(spec: RunSpec) -> list[str]:
    """List all that the bounds of a run assume, and that no check can confirm."""
    budget = spec.budget
    lines = [*ASSUMPTIONS, *(PICKING_ASSUMPTIONS if spec.plan else ())]
    lines += budget.provenance.assumptions()
    if spec.benchmark:
        settings, plans = budget.candidates * budget.allowance, budget.plans if spec.plan else None
        lines.append(describe_divisors(spec.benchmark, settings, plans=plans))
    if spec.config.robust and np.isfinite(ends := spec.input_map.input_range or np.inf).any():
        lines.append(_WITHIN_RANGE.format(*np.ravel(ends)))
    if spec.weighted or spec.config.class_weight:
        lines.append(UNWEIGHTED)
    if spec.weightless_rows:
        lines.append(_WEIGHTLESS)
    return lines


def recover_images(x: AnyRows, spec: RunSpec) -> HostArray | None:
    """Recover some rows' images, in grey or with three channels last, if their pixels are kept."""
    if isinstance(x, LazyInputs):
        images = np.asarray(x.raw, float)
    elif spec.input_map.is_pixelwise:  # These have had the mean image taken off.
        images = x[:, : len(spec.input_map.centre)].reshape(-1, *spec.encoding.shape)
    else:
        return None
    if images.ndim == 3:
        return images
    images = np.moveaxis(images, 1, 3) if spec.input_map.channels_first else images
    return images if images.shape[3] == 3 else images.mean(axis=3)
