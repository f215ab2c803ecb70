"""One run, from settings or arrays to a trained network."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from pnnjax.api.launch import claim, conclude, draw_report, with_callbacks
from pnnjax.data.features import FEATURES
from pnnjax.errors import PnnjaxError
from pnnjax.report.tensorboard import require_tensorboard
from pnnjax.report.terminal import progress_bar, say
from pnnjax.runs.config import Config
from pnnjax.runs.folder import RunFolder
from pnnjax.runs.loading import open_run
from pnnjax.runs.objects import refuse_unnamed_code
from pnnjax.runs.preparation import prepare
from pnnjax.runs.request import Arrays, Request
from pnnjax.runs.run import PathLike, Run
from pnnjax.training.arithmetic import fix_threads
from pnnjax.training.callbacks import Progress
from pnnjax.training.distributed import by_the_writer, is_writer
from pnnjax.training.fit import fit
from pnnjax.training.sharding import usable_devices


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
            `callbacks`, a list of functions of (record, model), of which True ends the run;
            `features`, a function of the rows or a `FeatureMap`;
            `model`, a subclass of `PolynomialNetwork`; `init`, a `Run` or a model;
            `optimizer`, an optax optimiser, used as it is; and `constraint`, a `Constraint`, a
            function from a radius to one, or a list with one of those or a name for each matrix.

    Returns:
        The finished run.

    >>> run = train(data="wine", depth=2, width=16, epochs=20, evaluations=1)
    >>> run.summary["train_error"] < 0.05
    True
    """
    folder = None if out is None else RunFolder(Path(out).expanduser())
    if folder is None and (resume or tensorboard):
        raise PnnjaxError("resume and tensorboard need a run folder; give --out")
    resuming = folder if folder is not None and resume and folder.started else None
    base = resuming.path / "config.toml" if resuming and config is None else config
    arrays = Arrays(x, y, x_test, y_test, sample_weight).or_none()
    begun = resuming is not None and resuming.is_set_up
    request = Request.of(base, settings, arrays, warm_start=not begun)
    if request.config.pick_rows:
        fix_threads()
    usable_devices(devices)
    if tensorboard:
        require_tensorboard()
    if folder is not None:
        by_the_writer(lambda: folder.check_usable(resume))
    progress = progress and is_writer()
    own_features = None if settings.get("features") in tuple(FEATURES) else settings.get("features")
    if resuming is not None and resuming.finished:
        say(["The run had already finished."] if progress else [])
        return _finished(resuming, request, config is not None or "data" in settings, own_features)
    if resuming is not None and config is None:
        refuse_unnamed_code(request.config, settings, f"the run in {resuming.path}")

    if progress and request.config.pick_rows == "auto" and not begun:
        say(["Trying how many rows to pick."])
    run = prepare(request, resuming)
    with ExitStack() as stack:
        state = run.job.start if folder is None else claim(stack, run, folder, resume=resume)
        if state is None:
            return open_run(
                Path(out or "").expanduser(), run.job.program.architecture, own_features
            )
        unit = "round" if run.job.plan else "epoch"
        resumed = [f"Resuming after {unit} {state.epoch}."] if state.epoch else []
        say([*run.setup.notes, *resumed] if progress else [])
        with progress_bar(f"{unit}s", state.epoch, run.job.epochs, shown=progress) as tick:
            job = with_callbacks(run, folder, tensorboard, Progress(tick))
            (state,) = fit([job], [state], devices)
        return conclude(run, state, folder)


def _finished(folder: RunFolder, request: Request, data_was_named: bool, features: object) -> Run:
    """Open the stored run, if it is the one that was asked for. Nothing is imported."""
    config = folder.continued(request.config)
    if request.arrays is not None or (data_was_named and not request.takes_parents_rows):
        folder.same_rows(config.data, lambda like: replace(request, like=like).split())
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
