"""Make every automatic choice for a new run, in order.

A setting that the user left at None is chosen here, from the data and from the other settings.
`decide` is the whole list, and the functions below it are its steps. An objective states its own
preferences through `Objective.input_map`, `defaults` and `choices`, which only this file calls.

The preprocessing is fitted on the reserved rows, which are the training rows that no bound counts.
If the counted rows have to help, as when a target is constant in the reserved rows, the budget
withholds their bounds.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np

from pnnjax.bounds.allowance import allowance
from pnnjax.constraints.base import Unconstrained
from pnnjax.data.datasets import is_named_dataset
from pnnjax.data.encoding import Encoding
from pnnjax.data.features import PIXELWISE
from pnnjax.data.input_map import (
    InputMap,
    channels_are_first,
    constant_for_geometry,
    default_constant,
    default_features,
)
from pnnjax.data.outliers import TargetScale
from pnnjax.data.provenance import Provenance
from pnnjax.data.settings import describe_no_effect
from pnnjax.data.split import Split
from pnnjax.errors import PnnjaxError
from pnnjax.evaluation.budget import Budget
from pnnjax.evaluation.problem import TASKS, Problem, Task
from pnnjax.experiment.calibration_rows import set_calibration_rows
from pnnjax.experiment.regression import choose_fit, suits_smooth_fit
from pnnjax.experiment.request import Request
from pnnjax.experiment.warm_start import (
    INPUT_MAP_SETTINGS,
    UNKNOWN_HISTORY,
    audit_borrowed_columns,
    inherit_margin,
    inherit_provenance,
    require_same_architecture,
    reuse_parents_spec,
    take_model_params,
)
from pnnjax.models.architecture import Architecture
from pnnjax.models.network import Params
from pnnjax.models.operators import Grid
from pnnjax.models.registry import resolve_model
from pnnjax.store.config import Config
from pnnjax.store.run import Run
from pnnjax.store.spec import ARRAYS, RunSpec, image_grid, image_shape
from pnnjax.training.devices import describe_hardware
from pnnjax.training.job import Job, build_job, visible_rows
from pnnjax.training.learner import build_learner, has_room_for_bias
from pnnjax.training.margin_search import choose_margin
from pnnjax.training.objectives import name_objective
from pnnjax.training.objectives.base import FEW_ROWS
from pnnjax.training.objectives.tuning import choose_constant
from pnnjax.training.picking import choose_plan, is_costly, require_blindness
from pnnjax.training.settings import TrainingSettings
from pnnjax.training.step import Learner
from pnnjax.utils.messages import join_values
from pnnjax.utils.plugins import CUSTOM
from pnnjax.utils.settings import Usual, names_in

_WHERE_RADII_ACT = "they act if --margin is a number, or under objective fixed-scale"
_NO_SPREAD = (
    "the target is constant in the reserved rows, so the counted rows had to set its scale; raise "
    "--reserved"
)
# Under `robust`, images of more pixels than this get a wider network.
_FEW_PIXELS, _ROBUST_WIDTH = 256, 1024
_ROBUST_WARP = 0.6
_AUGMENTING = names_in(Config, "follows augment")
# A mirrored garment or animal keeps its class, and a mirrored digit or letter does not.
_SYMMETRIC = ("fashion-mnist", "cifar-10")
_SIDE_PER_SHIFT, _SIDE_PER_WARP, _MIN_WARP = 14, 28, 0.6
# The augmentation under `pick_rows` for these data sets. They are only shifted, because fine
# texture tells their classes apart, and interpolation would blur it.
_WHEN_PICKING: dict[str, dict[str, float]] = {
    "fashion-mnist": {"shift": 1, "rotate": 0, "zoom": 0, "warp": 0},
    "cifar-10": {"shift": 3, "rotate": 0, "zoom": 0, "warp": 0},
}


def decide(request: Request, split: Split | None) -> tuple[RunSpec, Job]:
    """Turn a request into a run that is ready to train. Nothing is written.

    Args:
        request: What the user asked for.
        split: The rows, divided into their parts. None means the stored rows of the run that
            the setting `init` names.

    Returns:
        The spec, which records every choice, and the job that the training loop takes.
    """
    if split is None:
        spec, learner, problem = _keep_parents_choices(request)
    else:
        # 1. The network, and the settings of the map from a row to its input.
        config, learner = choose_network(request, split)
        # 2. That map itself, the budget of δ, and the rows that calibrate the class probabilities.
        spec = _fit_to_rows(request, config, learner, split)
        problem = _map_rows(spec, split)
    hooks = request.hooks(spec.config)  # A fault in these is then reported before any search.
    # 3. A regression's depth and penalty, and then the epochs, the batch size and the rate.
    if spec.config.objective == "smooth-fit":
        spec = choose_fit(request, spec, problem)
        problem = replace(problem, task=spec.task, candidates=spec.budget.training_divisor)
        learner = build_learner(spec.config, request.objects, type(spec.task), None, request.sweep)
    config = _choose_schedule(spec.config, learner, problem)
    # 4. The starting weights, and the constants of the loss, of which the margin may need a search.
    init = _starting_params(request, learner)
    job = build_job(config, learner, problem, spec.budget, hooks, init, request.row_capacity)
    spec = replace(spec, config=config)
    if config.margin == "auto":
        log_gamma, tightness = choose_margin(job)
        job = job.with_constant("log_gamma", log_gamma)
        spec = replace(spec, objective_choices={"margin_tightness": tightness})
    spec = _record_start(spec, job, request.parent)
    # 5. Under `pick_rows`, how many rows each round picks. δ is divided by the plans compared.
    if config.pick_rows:
        plan = choose_plan(job)
        spec = replace(spec, plan=plan, budget=replace(spec.budget, plans=plan.candidates))
        job = job.with_plan(plan, spec.budget)
    return replace(spec, decided=tuple(spec.config.list_decided(request.config))), job


# 1. The network.


def choose_network(request: Request, split: Split) -> tuple[Config, Learner]:
    """Choose the layers, the features, the constant input and the biases, and build the learner."""
    task, rows = TASKS[split.task], len(split.y)
    config, learner = _choose_layers(request, task, rows, split.encoding, split.benchmark)
    config = _choose_whether_to_act(request, config, learner, rows, split.image)
    defaults = {"features": default_features(split), "constant": default_constant(split)}
    row_shape = image_shape(config, split.x.shape[1:])
    defaults |= learner.objective.input_map(row_shape, learner.template.degree)
    if config.augment or config.channels:
        _require_pixels(config.features, "augment" if config.augment else "a convolution")
        if defaults["features"] not in PIXELWISE:
            defaults["features"] = default_features(split)
    config = config.updated(
        reserved=split.reserved,
        features=config.features or defaults["features"],
        constant=config.constant or (None if config.features == "raw" else defaults["constant"]),
    )
    config = make_paths_absolute(config)
    # Biases are added only where they did no worse; docs/results.md has the figures.
    suits_bias = learner.objective.gains_from_bias and not (split.image or config.pick_rows)
    suits_bias = suits_bias or config.objective == "smooth-fit"
    is_open = config.bias is None and request.may_add_bias
    if is_open and suits_bias and config.constant is not None and has_room_for_bias(learner):
        return config.updated(bias=True), replace(learner, bias=True)
    return config, learner


def _choose_layers(
    request: Request, task: type[Task], rows: int, encoding: Encoding, benchmark: str | None
) -> tuple[Config, Learner]:
    """Choose the convolutions, the degree and the augmentation, which follow from a row's shape."""
    config, grid = request.config, image_grid(request.config, encoding.shape)
    if config.pick_rows:
        require_blindness(has_init=bool(config.init))
    architecture = resolve_model(request.objects.get("model", config.model))
    config = _choose_size(config, architecture, grid)
    is_open = task.name == "regression" and config.objective == "accuracy"
    if is_open and suits_smooth_fit(request, rows, encoding.shape):
        config = config.updated(objective="smooth-fit")
    if architecture.is_convolutional:
        config = config.updated(
            channels=config.channels or architecture.default_channels,
            kernel=config.kernel or architecture.default_kernel,
            pool=config.pool or architecture.default_pool,
        )
    learner = build_learner(
        config, {**request.objects, "model": architecture}, task, grid, request.sweep
    )
    config = config.updated(
        task=task.name,
        objective=name_objective(config.objective, config, task),
        degree=config.degree or (2 if learner.template.degrees else None),
        **_choose_augmentation(config, grid, benchmark),
    )
    return config, learner


def _choose_size(config: Config, architecture: Architecture, grid: Grid | None) -> Config:
    """Choose the depth and the width, unless the user or the weights of `init` have set them."""
    chosen: dict[str, Any] = {}
    if config.robust and not config.init:
        # Only degree 2 has an exact certificate. The product networks have it at their usual depth.
        if config.model == "cascade":
            is_large = grid is not None and math.prod(grid) > _FEW_PIXELS
            chosen = {"depth": 2} | ({"width": _ROBUST_WIDTH} if is_large else {})
        elif config.model == "conv":
            chosen = {"depth": 1}
            config = config.updated(channels=config.channels or architecture.default_channels[:1])
    if isinstance(config.width, tuple):
        chosen = {}
    sizes = {"depth": config.depth, "width": config.width}.items()
    return config.updated(**{n: chosen.get(n, int(v)) for n, v in sizes if isinstance(v, Usual)})


def _choose_whether_to_act(
    request: Request, config: Config, learner: Learner, rows: int, is_image: bool
) -> Config:
    """Choose the setting `margin`, which decides whether the constraints regularise.

    They do wherever that did no worse; docs/results.md has the figures. The usual ball gains little
    on many rows or in regression, where the search for γ would only cost time.
    """
    acting, idle = learner.objective.usual_margin
    if config.margin is not None or acting is None:
        return config
    if config.complexity_weight != 1:  # The user has chosen a penalty instead.
        return config.updated(margin=idle)
    if request.config.init:  # Its weights have seen the rows that a search would hold out.
        return config.updated(margin=inherit_margin(request.parent, config) or idle)
    is_chosen = config.p != 2 or config.constraint != "ball"
    is_worth_it = is_chosen or (rows < FEW_ROWS and config.task == "classification")
    is_free = all(isinstance(each, Unconstrained) for each in learner.constraints)
    is_deep = is_image and (config.depth > 2 or bool(config.channels))
    can_act = request.may_act and learner.template.is_homogeneous and not config.pick_rows
    acts = can_act and is_worth_it and not (is_free or is_deep)
    return config.updated(margin=acting if acts else idle)


def _choose_augmentation(
    config: Config, grid: Grid | None, benchmark: str | None
) -> dict[str, Any]:
    """Choose whether images are augmented, and by how much."""
    if config.robust and config.augment is None and benchmark == "mnist":
        # Degree 2 has little room to spare for moved images, and gained only from this slight warp.
        slight = {"augment": True, "shift": 0, "flip": False, "warp": _ROBUST_WARP}
        return slight | {n: v for n, v in config.non_defaults().items() if n in _AUGMENTING}
    suits = grid is not None and config.features in (None, *PIXELWISE) and not config.robust
    is_implied = suits or config.non_defaults().keys() & _AUGMENTING
    if not (config.augment or (config.augment is None and config.pick_rows and is_implied)):
        return {"augment": False}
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
        warp = round(max(_MIN_WARP, min(grid) / _SIDE_PER_WARP), 1)
        defaults |= {"shift": shift, "rotate": 10.0, "zoom": 0.12, "warp": warp}
        defaults |= _WHEN_PICKING.get(benchmark or "", {})
    given = config.non_defaults()
    return {"augment": True} | {name: given.get(name, value) for name, value in defaults.items()}


def _require_pixels(features: str | None, purpose: str) -> None:
    """Refuse a feature map that does not keep the pixels, which `purpose` needs."""
    if features not in (None, *PIXELWISE):
        raise PnnjaxError(
            f"{purpose} needs the pixels, which features {features} does not keep; use features "
            f"{' or '.join(PIXELWISE)}"
        )


def make_paths_absolute(config: Config) -> Config:
    """Make the paths to the data absolute, so that the run can be used from any folder."""
    paths = {"data_dir": config.data_dir, "test_data": config.test_data}
    if config.data != ARRAYS and not is_named_dataset(config.data):
        paths["data"] = config.data
    absolute = {name: Path(path).expanduser().absolute() for name, path in paths.items() if path}
    return config.updated(**absolute)


# 2. The maps into and out of the network.


def _fit_to_rows(request: Request, config: Config, learner: Learner, split: Split) -> RunSpec:
    """Fit the input map and the target's scale on the reserved rows, and set up the budget."""
    input_map = fit_input_map(config, split, request.objects.get("features"))
    is_constant_open = request.config.constant is None and config.constant
    if is_constant_open and learner.geometry > 2 and learner.objective.follows_geometry(config):
        constant = constant_for_geometry(input_map, split.x[: split.reserved], learner.geometry)
        config, is_constant_open = config.updated(constant=constant), False
        input_map = fit_input_map(config, split, request.objects.get("features"))
    notes = [*split.notes, *_input_map_notes(input_map, split.encoding)]
    provenance = split.provenance
    target = TargetScale(0.0, 1.0, None)
    if split.encoding.classes is None:
        # Without a constant input, the network could not add the centre back.
        target = TargetScale.fit(split.y[: split.reserved], input_map.has_constant)
        if target.range is None and np.ptp(split.y):
            target = TargetScale.fit(split.y, input_map.has_constant)
            provenance = provenance.merge(Provenance(no_training_bounds=_NO_SPREAD))
        notes += target.notes(split.y, row_by_row=bool(config.pick_rows))
    elif is_constant_open and learner.objective.pays_for_norm and not split.image:
        # The constant sets the width of the kernel, which the classes may need narrower.
        reserved, counted = slice(split.reserved), len(split.y) - split.reserved
        x, y = input_map.apply(split.x[reserved]), split.y[reserved]
        constant = choose_constant(x, y, input_map.constant, learner.template.degree, counted)
        config = config.updated(constant=constant)
        input_map = replace(input_map, constant=constant)

    data_choices = allowance(split.benchmark) * split.tasks_open
    spec = RunSpec(
        config=config,
        budget=Budget(config.delta, provenance, config.candidates, data_choices),
        encoding=split.encoding,
        input_map=input_map,
        target_centre=target.centre,
        target_scale=target.scale,
        target_range=target.range,
        fingerprint=split.fingerprint(),
        test_fingerprint=split.test_fingerprint(),
        benchmark=split.benchmark,
        weighted=split.weight is not None,
        weightless_rows=bool(split.weightless_rows),
        notes=tuple(notes),
        warnings=(*split.doubts, *config.describe_unused()),
    )
    spec = _add_history(spec, request)
    if request.parent is not None:
        borrowed = audit_borrowed_columns(spec, split, request.parent)
        spec = replace(spec, budget=spec.budget.merge(borrowed))
    return set_calibration_rows(spec, split, request.parent)


def _keep_parents_choices(request: Request) -> tuple[RunSpec, Learner, Problem]:
    """Take steps 1 and 2 for a run on the rows that its parent stored, which are mapped already."""
    parent = cast(Run, request.parent)
    theirs = parent.spec
    rows, task = parent.problem, type(theirs.task)
    config, learner = _choose_layers(request, task, len(rows.y), theirs.encoding, theirs.benchmark)
    config = _choose_whether_to_act(request, config, learner, len(rows.y), rows.image)
    spec = reuse_parents_spec(config, parent, request.own_features)
    spec = _add_history(spec, request)
    return spec, learner, replace(parent.problem, candidates=spec.budget.training_divisor)


def _add_history(spec: RunSpec, request: Request) -> RunSpec:
    """Tell the budget about the run's sweep, and about the weights that it starts from."""
    budget = spec.budget.merge(request.provenance)
    if "init" in request.objects:
        budget = budget.merge(Provenance(no_held_out=UNKNOWN_HISTORY))
    spec = replace(spec, budget=budget)
    return spec if request.parent is None else inherit_provenance(spec, request.parent)


def fit_input_map(config: Config, split: Split, code: object) -> InputMap:
    """Fit the map into the unit ℓp ball on the reserved rows. `code` is a user's feature map."""
    shape = split.encoding.shape
    fit = partial(
        InputMap.fit,
        split,
        p=config.p,
        features=config.features,
        constant=config.constant,
        pixels=math.prod(image_grid(config, shape) or ()) if config.channels else 1,
        channels_first=channels_are_first(shape, config.channel_order),
        code=code,
        affine=bool(config.robust),
        input_range=cast(tuple[float, float] | None, config.input_range),
    )
    if config.has_own_features:
        return fit()
    return split.cached("input map", tuple(fit.keywords.values()), fit)


def _map_rows(spec: RunSpec, split: Split) -> Problem:
    """Map the rows, or reuse them if the previous run of a sweep mapped this split alike."""
    config = spec.config
    if config.has_own_features:
        return spec.map_split(split)
    names = (*INPUT_MAP_SETTINGS, "augment", "channels", "pick_rows")
    key = [getattr(config, name) for name in names], spec.calibration_rows, spec.budget
    return split.cached("inputs", key, partial(spec.map_split, split))


def _input_map_notes(input_map: InputMap, encoding: Encoding) -> list[str]:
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


# 3. The schedule.


def _choose_schedule(config: Config, learner: Learner, problem: Problem) -> Config:
    """Fill the settings that are still open with the objective's defaults."""
    if not problem.has_constant and (config.bias or learner.template.needs_constant):
        raise PnnjaxError(
            f"{'bias' if config.bias else 'a sum of signals of different degrees'} needs a "
            "constant input, and features raw has none by default; give one, as in --constant 0.5"
        )
    config = config.updated(bias=bool(config.bias))
    is_sparse = learner.geometry > 2 and learner.objective.follows_geometry(config)
    if is_sparse and config.smoothing is None and "smoothing" in learner.objective.reads:
        # The rule for smoothing treats all columns alike, and would miss a curve in a few of them.
        config = config.updated(smoothing=0.0)
    visible = visible_rows(config, problem)
    defaults = learner.objective.defaults(config, visible, learner.template.degree)
    if config.pick_rows:
        defaults |= _picking_schedule(config, visible, problem.rows)
    if config.steps:
        defaults["epochs"] = _count_epochs(config, defaults, len(problem.y))
    if config.optimizer == CUSTOM:
        defaults["learning_rate"] = None
    if config.optimizer == "adamw":
        defaults.setdefault("weight_decay", 0.01)
    if unknown := [name for name in defaults if not hasattr(config, name)]:
        raise PnnjaxError(f"the objective's default {unknown[0]!r} is not a setting; remove it")
    still_open = {name: value for name, value in defaults.items() if getattr(config, name) is None}
    return config.updated(**still_open)


def _count_epochs(config: Config, defaults: Mapping[str, Any], rows: int) -> int:
    """Turn the setting `steps` into epochs, and refuse a setting `epochs` that disagrees."""
    per_epoch = math.ceil(rows / (config.batch_size or defaults.get("batch_size") or rows))
    epochs = math.ceil((config.steps or 1) / per_epoch)
    if config.epochs not in (None, epochs):
        raise PnnjaxError(
            f"steps = {config.steps:,} takes {epochs:,} epochs, and epochs = {config.epochs:,} was "
            "given too; give only one of them"
        )
    return epochs


def _picking_schedule(settings: TrainingSettings, reserved: Problem, rows: int) -> dict[str, Any]:
    """Choose the rounds and their steps from the reserved rows, and the number of counted ones.

    docs/allowance.md says how these numbers were found.
    """
    if settings.objective == "smooth-fit":
        # It trains on the reserved rows too, so the picks matter less, and no plan is searched for.
        rounds = {"epochs": 40, "round_steps": 200, "final_steps": 2000}
        return rounds | {"batch_size": 32, "pick_rule": "worst"}
    if is_costly(reserved, rows):
        # Without distortions, long training learns the picked rows by heart.
        is_distorted = settings.rotate or settings.zoom or settings.warp
        steps, final = (300, 6000) if is_distorted else (100, 1000)
        schedule = {"epochs": 40, "round_steps": steps, "final_steps": final, "batch_size": 64}
        rate = {"learning_rate": 0.025} if settings.optimizer.startswith("adam") else {}
        return schedule | rate | {"pick_rule": "boundary"}
    steps = settings.round_steps or (50 if rows < FEW_ROWS else 200)
    schedule = {"round_steps": steps, "final_steps": 20 * steps, "batch_size": 64}
    if settings.pick_rows == "auto":
        return schedule | {"epochs": 150}
    rule = "boundary" if reserved.image and rows >= FEW_ROWS else "hash"
    return schedule | {"epochs": min(settings.pick_rows or 1, 60), "pick_rule": rule}


# 4. The start.


def _starting_params(request: Request, learner: Learner) -> Params | None:
    """Return the parameters that `init` supplies, or None for a random start."""
    if request.parent is not None:
        return request.parent.params
    if "init" in request.objects:
        return take_model_params(request.objects["init"], learner)
    return None


def _record_start(spec: RunSpec, job: Job, parent: Run | None) -> RunSpec:
    """Record the network, the hardware, and what the objective chose from the starting weights."""
    config, objective = spec.config, job.learner.objective
    model = job.learner.build_model(job.start.carry.params)
    spec = spec.with_network(model)
    if parent is not None:
        require_same_architecture(parent, spec)
    warnings = list(spec.warnings)
    if objective.cancels_radii(config) and model.is_homogeneous:
        reason = f"objective {config.objective} cancels the radii; {_WHERE_RADII_ACT}"
        warnings += describe_no_effect(config, ("radii", "radius_scale"), reason)
    choices = objective.choices(config, model, job.hyper.constants)
    searched = spec.objective_choices if config.margin == "auto" else {}
    settings = {key: value for key, value in choices.items() if key in vars(config)}
    return replace(
        spec,
        config=config.updated(**settings),
        objective_choices={**choices, **searched},
        warnings=tuple(warnings),
        hardware=describe_hardware(),
    )
