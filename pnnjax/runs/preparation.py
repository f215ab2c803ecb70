"""From a request to a run that is ready for `fit`, with every check made and nothing written."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from pnnjax.analysis.certificates import with_own_certificates
from pnnjax.data import Split, is_named_dataset
from pnnjax.data.feature_maps import PIXELWISE
from pnnjax.data.input_map import default_constant, default_features
from pnnjax.data.unused import no_effect
from pnnjax.errors import PnnjaxError, warn
from pnnjax.models.network import Params
from pnnjax.runs.ancestry import (
    with_ancestry,
    with_calibration_rows,
    with_parents_calibration_rows,
)
from pnnjax.runs.config import Config
from pnnjax.runs.description import check_network, describe_network
from pnnjax.runs.folder import RunFolder
from pnnjax.runs.formats import FORMAT_VERSION
from pnnjax.runs.images import augmentation, grid_of, image_shape, require_pixels
from pnnjax.runs.migration import objective_then, with_provenance
from pnnjax.runs.objects import entries_of, require_objects
from pnnjax.runs.picking import require_blindness, with_plan
from pnnjax.runs.request import Request
from pnnjax.runs.run import Run
from pnnjax.runs.setup import ARRAYS, Setup
from pnnjax.training.architectures import image_settings
from pnnjax.training.callbacks import as_callback
from pnnjax.training.job import Job, with_defaults
from pnnjax.training.measurements import measure
from pnnjax.training.metrics import as_metrics
from pnnjax.training.objectives import OBJECTIVES
from pnnjax.training.objectives.kernel_width import narrowed_constant
from pnnjax.training.problem import Problem
from pnnjax.training.program import Program
from pnnjax.training.tasks import TASKS

_STORED_ROWS = "{} reads otherwise than in an earlier release, so the stored rows are used."
_WHERE_RADII_ACT = "they act under objective fixed-scale, or paper with a margin"

Reader = Callable[[Request], Split]


@dataclass(frozen=True, eq=False)
class PreparedRun:
    """A run before its first step."""

    asked: Config
    config: Config
    """The same, with all that was left open decided."""
    setup: Setup
    job: Job
    init: Params | None


def prepare(
    request: Request, folder: RunFolder | None, read: Reader = Request.split
) -> PreparedRun:
    """Decide all that was left open. A run that `folder` has begun keeps what it decided."""
    asked, objects = request.config, dict(request.objects)
    require_objects(asked, objects)
    begun = folder if folder is not None and folder.is_set_up else None
    config = asked if begun is None else begun.continued(asked)
    if (
        begun
        and (then := objective_then(config.objective, begun.format_version)) != config.objective
    ):
        objects["objective"] = OBJECTIVES[then]
    request = replace(request, config=config, objects=objects)
    config, program, setup, problem = _rows(request, begun, read)
    if setup.known_provenance.assume_independent:  # Perhaps from the parent.
        config = config.updated(assume_independent=True)
    if config.pick_rows:
        require_blindness(config)
    if not problem.has_constant and (config.bias or program.template.needs_constant):
        raise PnnjaxError(
            f"{'bias' if config.bias else 'a sum of signals of different degrees'} needs a "
            "constant input, and features raw has none by default; give one, as in --constant 0.5"
        )
    config = config.updated(augment=bool(config.augment), bias=bool(config.bias))
    config = with_defaults(config, program, problem)

    init = None
    if begun is not None and config.init:
        init, _ = begun.read_params("init.npz")
    elif request.parent is not None:
        init = request.parent.params
    job = Job.of(config, program, problem, setup.known_provenance, init)
    model = program.build(job.start.carry.params)
    network = describe_network(model)
    if begun is not None:
        check_network(begun.path, setup.network, model)
        # The release that began the run may have drawn another start.
        job = replace(job, first_matrices=begun.start())
    elif request.parent is not None:
        _require_same_architecture(request.parent, network | {"bias": config.bias})
    shapes = tuple(w.shape for w in model.matrices)
    setup = replace(setup, network=network, shapes=shapes, network_digest=config.network_digest)
    if begun is None and model.is_homogeneous and program.objective.cancels_radii(config):
        reason = f"objective {config.objective} cancels the radii; {_WHERE_RADII_ACT}"
        cancelled = no_effect(config, ("radii", "radius_scale"), reason)
        setup = replace(setup, warnings=(*setup.warnings, *cancelled))
    job = _with_hooks(job, config, objects)
    if config.pick_rows:
        setup, job = with_plan(setup, job)
    return PreparedRun(asked, config, setup, job, init)


def _with_hooks(job: Job, config: Config, objects: Mapping[str, object]) -> Job:
    """Add the user's metrics, certificates and callbacks."""
    if config.certificates and config.task != "classification":
        raise PnnjaxError("certificates are for classification; leave them out, or use a metric")
    job = replace(
        job,
        metrics=as_metrics(entries_of("metrics", config, objects)),
        certificates=with_own_certificates(entries_of("certificates", config, objects)),
    )
    if config.metrics or config.certificates:  # Tried now, so that a faulty one leaves no run.
        measure(job.evaluation(job.start.carry.params, final=False), job.certificates, job.metrics)
    callbacks = entries_of("callbacks", config, objects).values()
    return replace(job, callbacks=tuple(map(as_callback, callbacks)))


def planned(request: Request, split: Split) -> tuple[Config, Program]:
    """Decide the input map's settings, and build the program."""
    grid = grid_of(request.config, split.encoding.shape)
    program = Program.of(request.config, request.objects, TASKS[split.task], grid)
    return _with_input_defaults(request.config, split, program), program


def _with_input_defaults(config: Config, split: Split, program: Program) -> Config:
    """Decide all that is left open about the task, the split and the input map."""
    defaults: dict[str, Any] = {
        "features": default_features(split),
        "constant": default_constant(split),
    }
    defaults |= program.objective.input_map(
        image_shape(config, split.x.shape[1:]), program.template.degree
    )
    for_images = image_settings(program.architecture, config)
    for_images |= augmentation(config, split.encoding.shape, split.benchmark)
    if for_images:
        require_pixels(config.features, "augment" if "augment" in for_images else "a convolution")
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
        degree=config.degree or (2 if program.template.degrees else None),
        features=config.features or defaults["features"],
        constant=config.constant or (None if config.features == "raw" else defaults["constant"]),
        **for_images,
    ).updated(**{key: Path(path).expanduser().absolute() for key, path in paths.items() if path})


def _rows(
    request: Request, begun: RunFolder | None, read: Reader
) -> tuple[Config, Program, Setup, Problem]:
    if request.parent is not None and request.takes_parents_rows:
        return _parents_rows(request, request.parent)
    if begun is not None:
        return _rows_again(request, begun, read)
    try:
        split = read(request)
    except PnnjaxError:
        parent = request.parent
        if not (parent and parent.predates_format_3 and request.asks_for_parents_rows):
            raise
        warn([_STORED_ROWS.format(request.config.data)])
        return _parents_rows(request, parent)
    config, program = planned(request, split)
    setup = Setup.fit(config, split, request.objects.get("features"))
    is_open = request.config.constant is None and config.constant and not split.image
    if is_open and program.objective.pays_for_norm and split.task == "classification":
        config, setup = _with_narrowed_kernel(config, setup, split, program.template.degree)
    setup = with_ancestry(setup, request)
    setup = with_calibration_rows(setup, split, request.parent)
    return config, program, setup, setup.problem(split, config)


def _with_narrowed_kernel(
    config: Config, setup: Setup, split: Split, degree: int
) -> tuple[Config, Setup]:
    usual, reserved = setup.input_map, slice(split.reserved)
    x, rows = usual.apply(split.x[reserved]), len(split.y) - split.reserved
    constant = narrowed_constant(x, split.y[reserved], usual.constant, degree, rows)
    return config.updated(constant=constant), replace(
        setup, input_map=replace(usual, constant=constant)
    )


def _with_own_features(stored: Setup, request: Request) -> Setup:
    named = request.config.features if stored.input_map.is_own else None
    return stored.with_features(request.objects.get("features", named))


def _rows_again(
    request: Request, begun: RunFolder, read: Reader
) -> tuple[Config, Program, Setup, Problem]:
    config, stored = request.config, _with_own_features(begun.setup(), request)
    setup = with_provenance(stored, config, begun.path, partial(begun.problem, config, stored))
    try:
        split = begun.same_rows(config.data, lambda like: read(replace(request, like=like)))
    except PnnjaxError:
        # The release that began the run may have read the same file by other rules.
        if begun.format_version == FORMAT_VERSION or not (begun.path / "rows.npz").exists():
            raise
        warn([_STORED_ROWS.format(config.data)])
        grid = grid_of(config, setup.encoding.shape)
        program = Program.of(config, request.objects, type(setup.task), grid)
        return config, program, setup, begun.problem(config, setup)
    config, program = planned(request, split)
    return config, program, setup, setup.problem(split, config)


def _parents_rows(request: Request, parent: Run) -> tuple[Config, Program, Setup, Problem]:
    theirs, problem = parent.setup_and_rows()
    theirs = _with_own_features(theirs, request)
    grid = grid_of(request.config, theirs.encoding.shape)
    program = Program.of(request.config, request.objects, type(problem.task), grid)
    kept = {name: getattr(parent.config, name) for name in ("task", "reserved", "degree")}
    kept |= image_settings(program.architecture, request.config)
    kept |= augmentation(request.config, theirs.encoding.shape, theirs.benchmark)
    word = bool(request.config.assume_independent)
    own = replace(theirs.known_provenance, assume_independent=word, sweep_runs=1)
    setup, paid = theirs.with_provenance(own), parent.config.candidates * theirs.plans
    setup = replace(
        setup,
        candidates=setup.candidates // paid * request.config.candidates,
        plan=None,
        warnings=tuple(request.config.idle()),
        notes=tuple(dict.fromkeys([*setup.notes, "The rows are those that init stored."])),
    )
    setup = with_parents_calibration_rows(with_ancestry(setup, request), parent)
    problem = replace(problem, candidates=setup.candidates)
    return request.config.updated(**kept), program, setup, problem


def _require_same_architecture(parent: Run, wanted: dict[str, object]) -> None:
    found = parent.description | {"bias": bool(parent.config.bias)}
    if key := next((key for key in wanted if found.get(key) != wanted[key]), None):
        raise PnnjaxError(
            f"init has another architecture: its {key} is {found.get(key)!r}, and this run's is "
            f"{wanted[key]!r}; leave that setting out, or start from another run"
        )
