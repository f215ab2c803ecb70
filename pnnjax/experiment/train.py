"""`pnnjax.train`: one run, from its settings to a trained network.

Every run goes the same way:

    Step           What it does                                       What it returns
    make_request   gathers the settings, objects and arrays           a Request
    set_up         makes every automatic choice, by calling `decide`  a RunSpec and a Job
    fit            runs the training loop                             the last State
    finish         writes the summary and the files                   a Run

A resumed run takes its settings, its spec and its state from its folder, and skips `decide`.
"""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

from pnnjax.data import is_named_dataset
from pnnjax.errors import PnnjaxError
from pnnjax.experiment.launch import (
    add_callbacks,
    claim,
    draw_report,
    finish,
    make_schedule,
    set_up,
)
from pnnjax.experiment.request import Arrays, Request, make_request
from pnnjax.report.tensorboard import require_tensorboard
from pnnjax.report.terminal import progress_bar, say
from pnnjax.store.config import Config
from pnnjax.store.folder import RunFolder
from pnnjax.store.loading import open_run
from pnnjax.store.objects import refuse_unnamed_code
from pnnjax.store.run import PathLike, Run
from pnnjax.training.callbacks import Progress
from pnnjax.training.devices import fix_threads, is_writer, run_on_writer, usable_devices
from pnnjax.training.loop import fit


def train(
    x: Any = None,
    y: Any = None,
    *,
    x_test: Any = None,
    y_test: Any = None,
    sample_weight: Any = None,
    config: Config | PathLike | None = None,
    out: PathLike | None = None,
    resume: bool = False,
    progress: bool = False,
    devices: int | None = None,
    tensorboard: bool = False,
    **settings: Any,
) -> Run:
    """Train a norm-constrained polynomial network and track its gap against the bounds.

    Args:
        x: Raw rows: an array, a data frame, or images. Without them the `data` setting is read.
        y: Their labels or targets.
        x_test: Held-out rows; by default a share of `x` is held out.
        y_test: Their labels or targets.
        sample_weight: How much each row of `x` counts in training. Bounds stay unweighted.
        config: A `Config` or a TOML file, which `settings` override.
        out: The folder to store the run in; by default nothing is written.
        resume: Continue the run in `out`, whose settings are then the default.
        progress: Say what was read, and show a progress bar.
        devices: How many devices share each batch; by default all.
        tensorboard: Also write TensorBoard events into the run's folder.
        settings: Any field of `Config`. These also take Python objects:
            `objective`, a function of (model, x, y) with one loss for each row, or an `Objective`;
            `metrics`, a mapping from names to functions of (model, x, y) or to `Metric`s;
            `certificates`, a mapping from names to `Certificate`s;
            `callbacks`, a list of functions of (record, model), which may return True to stop;
            `features`, a function of the rows or a `FeatureMap`;
            `model`, a subclass of `PolynomialNetwork`; `init`, a `Run` or a model;
            `optimizer`, an optax optimiser, used as it is;
            `constraint`, a `Constraint` or a function that makes a `Constraint` from a radius. It
            may also be a list with an object, a function or a name for each matrix.

    Returns:
        The finished run.

    >>> run = train(data="wine", depth=2, width=16, epochs=20, evaluations=1)
    >>> run.summary["train_error"] < 0.05
    True
    """
    folder = None if out is None else RunFolder(Path(out).expanduser())
    if folder is None and (resume or tensorboard):
        raise PnnjaxError("resume and tensorboard need a run folder; give --out")
    is_resuming = folder is not None and resume and folder.started
    base = folder.path / "config.toml" if folder and is_resuming and config is None else config
    arrays = Arrays(x, y, x_test, y_test, sample_weight).or_none()
    is_set_up = folder is not None and is_resuming and folder.is_set_up
    request = make_request(base, settings, arrays, is_resuming=is_set_up)

    if request.config.pick_rows:
        fix_threads()  # This must come before JAX first looks at its devices.
    usable_devices(devices)
    if tensorboard:
        require_tensorboard()
    if folder is not None:
        run_on_writer(lambda: folder.check_usable(resume))
    progress = progress and is_writer()
    if folder is not None and is_resuming:
        if folder.finished:
            say(["The run had already finished."] if progress else [])
            # Unless the caller named the data or the feature map, neither is read or imported.
            features = request.own_features if "features" in settings else None
            data_was_named = config is not None or "data" in settings
            return _open_finished(folder, request, data_was_named, features)
        if config is None:
            refuse_unnamed_code(request.config, settings, f"the run in {folder.path}")
    return run_request(
        request, folder, resume=resume, progress=progress, devices=devices, tensorboard=tensorboard
    )


def run_request(
    request: Request,
    folder: RunFolder | None = None,
    *,
    resume: bool = False,
    progress: bool = False,
    devices: int | None = None,
    tensorboard: bool = False,
) -> Run:
    """Set one run up, train it, and return its results. The arguments are as for `train`."""
    if request.config.pick_rows:
        fix_threads()  # `train` has done so already, but the estimators start here.
    if progress and request.config.pick_rows == "auto" and not (folder and folder.is_set_up):
        say(["Choosing how many samples to pick."])

    # All automatic choices are made here, before anything is written.
    spec, job = set_up(request, folder)

    with ExitStack() as stack:
        state = job.start
        if folder is not None:
            stored = claim(stack, folder, request, spec, job, resume=resume)
            if stored is None:
                return open_run(folder.path, job.learner.architecture, request.own_features)
            state = stored
        unit = "round" if job.plan else "epoch"
        if progress:
            # Nothing about a named data set is in doubt, and the report has all the notes.
            say(spec.notes[:1] if is_named_dataset(spec.config.data) else spec.notes)
            say([f"Resuming after {unit} {state.epoch}."] if state.epoch else [])
        with progress_bar(f"{unit}s", state.epoch, job.epochs, shown=progress) as tick:
            job = add_callbacks(job, folder, tensorboard, Progress(tick))
            (state,) = fit([job], [state], make_schedule([job], devices))
        run = finish(spec, job, state, folder)
        if folder is not None:
            run_on_writer(lambda: draw_report(run, folder))
        return run


def _open_finished(
    folder: RunFolder, request: Request, data_was_named: bool, features: object
) -> Run:
    """Open a run that has finished, after checking that it is the one that was asked for."""
    config = folder.config_to_resume(request.config)
    if request.arrays is not None or (data_was_named and not request.takes_parents_rows):
        folder.same_rows(folder.spec(config), request.split)
    run = open_run(folder.path, request.objects.get("model"), features)
    run.require_figures()
    if run.summary["epochs"] != config.epochs:
        raise PnnjaxError(
            f"{folder.path} finished with epochs = {run.summary['epochs']}, and its config.toml "
            f"now has {config.epochs}; undo that, and train on with --init {folder.path}"
        )
    if is_writer() and not folder.report.exists():
        draw_report(run, folder)
    return run
