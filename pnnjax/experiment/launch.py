"""Join a run to its folder: set it up or resume it, take the lock, and store its results."""

import math
import shlex
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from importlib import import_module

from pnnjax.data.split import Split
from pnnjax.errors import PnnjaxError, ReportedWarning, one_line, warn
from pnnjax.evaluation.problem import Problem
from pnnjax.experiment.defaults import decide, make_paths_absolute
from pnnjax.experiment.request import Request, SplitReader
from pnnjax.report.pages import render_run_page
from pnnjax.report.tensorboard import TensorBoard
from pnnjax.store import checkpoints, migrate
from pnnjax.store.checkpoints import Storage
from pnnjax.store.folder import RunFolder
from pnnjax.store.formats import FORMAT_VERSION, locked, require_report, write_text
from pnnjax.store.network import StoredNetwork, check_network
from pnnjax.store.objects import require_objects
from pnnjax.store.run import Run, RunContents
from pnnjax.store.spec import RunSpec, summarise
from pnnjax.training.callbacks import Callback, State
from pnnjax.training.devices import describe_hardware, is_writer, run_on_writer
from pnnjax.training.epochs import Epochs
from pnnjax.training.job import Job, build_job
from pnnjax.training.learner import build_learner
from pnnjax.training.loop import Schedule
from pnnjax.training.objectives import OBJECTIVES
from pnnjax.training.picking import Rounds, require_blindness

_STORED_ROWS = "{} reads otherwise than in an earlier release, so the stored rows are used."


def set_up(
    request: Request, folder: RunFolder | None, read: SplitReader = Request.split
) -> tuple[RunSpec, Job]:
    """Make a run ready to train, by deciding its spec or by reading the one that `folder` has."""
    require_objects(request.config, request.objects)
    if folder is not None and folder.is_set_up:
        return resume(request, folder, read)
    return decide(request, _read_new_rows(request, read))


def _read_new_rows(request: Request, read: SplitReader) -> Split | None:
    """Read the rows of a new run, or return None if it must use those that its parent stored."""
    parent = request.parent
    if request.takes_parents_rows:
        return None
    try:
        return read(request, parent.encoding if parent else None)
    except PnnjaxError:
        is_old = parent is not None and migrate.is_earlier(parent.spec.format_version)
        if not (is_old and request.asks_for_parents_rows):
            raise
    warn([_STORED_ROWS.format(request.config.data)])
    return None


def resume(request: Request, folder: RunFolder, read: SplitReader) -> tuple[RunSpec, Job]:
    """Rebuild the job of a run that has begun. Every choice is read from its folder."""
    config = make_paths_absolute(folder.config_to_resume(request.config))
    request, objects = replace(request, config=config), dict(request.objects)
    spec = folder.audit(folder.spec(config, request.own_features))
    problem = _read_same_rows(request, spec, folder, read)
    objective = migrate.objective_to_resume(config.objective, spec.format_version)
    if objective != config.objective:
        objects["objective"] = OBJECTIVES[objective]
    learner = build_learner(config, objects, type(spec.task), spec.grid, request.sweep)
    learner = replace(learner, has_plain_steps=migrate.is_earlier(spec.format_version))
    init = folder.read_params("init.npz")[0] if config.init else None
    job = build_job(
        config, learner, problem, spec.budget, request.hooks(config), init, request.row_capacity
    )
    # The release that began the run may have drawn other starting weights.
    job = replace(job, first_matrices=folder.start())
    if config.margin == "auto":  # The chosen one was too small for a float.
        job = job.with_constant("log_gamma", spec.objective_choices["log10_margin"] * math.log(10))
    if spec.plan is not None:
        require_blindness(has_init=False)
        if job.hooks.callbacks and not spec.plan.may_be_stopped:
            raise PnnjaxError(
                "this run began without callbacks, so δ has not paid for one that could end it; "
                "resume without them"
            )
        job = job.with_plan(spec.plan, spec.budget)

    model = learner.build_model(job.start.carry.params)
    check_network(folder.path, spec.network, model)
    hardware = describe_hardware()
    if spec.hardware and spec.hardware != hardware:
        spec = replace(spec, hardware={**spec.hardware, "resumed_on": hardware})
    return spec.with_network(model), job


def _read_same_rows(
    request: Request, spec: RunSpec, folder: RunFolder, read: SplitReader
) -> Problem:
    """Read the data of a resumed run again, and refuse it if it has changed."""
    if request.takes_parents_rows:
        return folder.problem(spec)
    try:
        split = folder.same_rows(spec, partial(read, request))
    except PnnjaxError:
        # The release that began the run may have read the same file by other rules.
        if not (migrate.is_earlier(spec.format_version) and folder.has_rows):
            raise
        warn([_STORED_ROWS.format(spec.config.data)])
        return folder.problem(spec)
    return spec.map_split(split)


def claim(
    stack: ExitStack, folder: RunFolder, request: Request, spec: RunSpec, job: Job, *, resume: bool
) -> State | None:
    """Take the folder's lock until `stack` closes, and write what precedes training.

    Returns:
        The state to train from, or None if another process has finished the run in the meantime.
    """

    def lock() -> None:
        folder.check_usable(resume=True)
        stack.enter_context(locked(folder.path))
        folder.check_usable(resume)
        if folder.started:
            folder.config_to_resume(spec.config)

    checkpoints.check_path(folder.checkpoints)
    run_on_writer(lock)
    if folder.finished:
        return None
    start = job.start.carry.params
    run_on_writer(lambda: folder.begin(spec, request.config, job.problem, job.init, start))
    state = checkpoints.restore(folder.checkpoints, job.start, folder.history())
    run_on_writer(lambda: folder.rewind(state.history))
    return state


def add_callbacks(
    job: Job, folder: RunFolder | None, tensorboard: bool, *more: Callback, in_sweep: bool = False
) -> Job:
    """Add the callbacks that store and show the run to the user's own."""
    callbacks = [*job.hooks.callbacks, *more]
    if folder is not None:
        if tensorboard and is_writer():
            callbacks.append(TensorBoard(folder.path / "tensorboard"))
        callbacks.append(Storage(folder, in_sweep))
        callbacks += [] if in_sweep else [_LoadPlotting()]
    return replace(job, hooks=replace(job.hooks, callbacks=callbacks))


def make_schedule(jobs: Sequence[Job], devices: int | None, places: int | None = None) -> Schedule:
    """Return the schedule that trains these jobs: rounds of picking, or else epochs."""
    return Rounds(jobs[0]) if jobs[0].plan else Epochs(jobs, devices, places)


def finish(spec: RunSpec, job: Job, state: State, folder: RunFolder | None) -> Run:
    """Store and return the results of a run, or raise the cause of its failure."""
    if state.failure:
        kept = f" (the last good checkpoint is in {folder.checkpoints})" if folder else ""
        raise PnnjaxError(state.failure + kept)
    params, picked = state.params, state.picked if job.plan else None
    history = [{"format_version": FORMAT_VERSION} | record for record in state.history]
    summary = summarise(spec, params, history[-1])
    run = Run(
        RunContents(spec, summary, history),
        StoredNetwork.from_model(job.learner.build_model(params), params),
        folder.path if folder else None,
        picked,
        job.problem,
        job.first_matrices,
    )
    if folder is not None:
        run_on_writer(lambda: folder.finish(params, picked, spec.network, summary))
    flag = run.measurements.flag
    flagged = [f"The trained network is {flag}."] if flag else []
    warn([*summary["warnings"], *flagged], ReportedWarning)
    return run


def draw_report(run: Run, folder: RunFolder) -> None:
    """Write the report of a run whose results are stored. A failure to do so is only a warning."""
    try:
        write_text(folder.report, render_run_page(run), require_report)
    except Exception as error:
        command = shlex.join(["pnnjax", "report", str(folder.path)])
        cause = f"{type(error).__name__}: {one_line(error)}"
        line = f"The results are stored, but the report failed ({cause}). Redraw it with: {command}"
        warn([line])


class _LoadPlotting(Callback):
    """Imports what the report needs while the devices are busy, and not after the last step."""

    only_records = True

    def settled(self, state: State) -> None:
        with suppress(Exception):  # `draw_report` meets the same failure, and tells of it.
            for name in ("pnnjax.report.run_plots", "matplotlib.backends.backend_svg"):
                import_module(name)
