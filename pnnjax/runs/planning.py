"""Find a run's rows, and decide the input map and the program that suit them."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from pnnjax.data import Split, is_named_dataset
from pnnjax.data.features import PIXELWISE
from pnnjax.data.input_map import default_constant, default_features
from pnnjax.errors import PnnjaxError, warn
from pnnjax.runs.ancestry import (
    with_ancestry,
    with_borrowed_columns,
    with_calibration_rows,
    with_parents_calibration_rows,
)
from pnnjax.runs.config import Config
from pnnjax.runs.folder import RunFolder
from pnnjax.runs.formats import FORMAT_VERSION
from pnnjax.runs.images import augmentation, grid_of, image_shape, require_pixels
from pnnjax.runs.migration import with_provenance
from pnnjax.runs.request import Request
from pnnjax.runs.run import Run
from pnnjax.runs.setup import ARRAYS, Setup
from pnnjax.training.architectures import image_settings
from pnnjax.training.objectives.kernel_width import narrowed_constant
from pnnjax.training.problem import Problem
from pnnjax.training.program import Program
from pnnjax.training.tasks import TASKS

_STORED_ROWS = "{} reads otherwise than in an earlier release, so the stored rows are used."


Reader = Callable[[Request], Split]


def planned(request: Request, split: Split) -> tuple[Config, Program]:
    """Decide the input map's settings and the biases, and build the program."""
    grid = grid_of(request.config, split.encoding.shape)
    program = Program.of(request.config, request.objects, TASKS[split.task], grid)
    config = _with_input_defaults(request.config, split, program)
    if config.bias is None and request.may_get_bias and _suits_bias(config, split, program):
        config = config.updated(bias=True)
        program = Program.of(config, request.objects, TASKS[split.task], grid)
    return config, program


def _suits_bias(config: Config, split: Split, program: Program) -> bool:
    """Tell whether this is a case in which biases did no worse; docs/results.md has the figures."""
    return (
        program.objective.gains_from_bias
        and not (split.image or config.pick_rows)
        and config.constant is not None
        and program.has_room_for_bias
    )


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


def rows_and_program(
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
        if not (parent and parent.is_of_an_earlier_format and request.asks_for_parents_rows):
            raise
        warn([_STORED_ROWS.format(request.config.data)])
        return _parents_rows(request, parent)
    config, program = planned(request, split)
    setup = Setup.fit(config, split, request.objects.get("features"))
    is_open = request.config.constant is None and config.constant and not split.image
    if is_open and program.objective.pays_for_norm and split.task == "classification":
        config, setup = _with_narrowed_kernel(config, setup, split, program.template.degree)
    setup = with_borrowed_columns(with_ancestry(setup, request), split, request.parent)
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
        format_version=FORMAT_VERSION,
        warnings=tuple(request.config.idle()),
        notes=tuple(dict.fromkeys([*setup.notes, "The rows are those that init stored."])),
    )
    setup = with_parents_calibration_rows(with_ancestry(setup, request), parent)
    problem = replace(problem, candidates=setup.candidates)
    return request.config.updated(**kept), program, setup, problem
