"""Give a prepared run its folder and its callbacks, and store its results when it ends."""

import shlex
from contextlib import ExitStack, suppress
from dataclasses import replace
from importlib import import_module

from pnnjax.errors import PnnjaxError, ReportedWarning, one_line, warn
from pnnjax.report.page import run_page
from pnnjax.report.tensorboard import TensorBoard
from pnnjax.runs import checkpoints
from pnnjax.runs.folder import RunFolder
from pnnjax.runs.formats import FORMAT_VERSION, write_text
from pnnjax.runs.locks import locked
from pnnjax.runs.ownership import require_report
from pnnjax.runs.preparation import PreparedRun
from pnnjax.runs.run import Run
from pnnjax.runs.storage import Storage
from pnnjax.runs.summary import summarise
from pnnjax.training.callbacks import Callback
from pnnjax.training.distributed import by_the_writer, is_writer
from pnnjax.training.job import Job
from pnnjax.training.records import Record, flag_of
from pnnjax.training.state import State


class _LoadPlotting(Callback):
    """Imports what the report needs while the devices are busy, and not after the last step."""

    only_records = True

    def settled(self, state: State) -> None:
        with suppress(Exception):  # `draw_report` meets the same failure, and tells of it.
            for name in ("pnnjax.report.plots", "matplotlib.backends.backend_svg"):
                import_module(name)


def claim(stack: ExitStack, run: PreparedRun, folder: RunFolder, *, resume: bool) -> State | None:
    """Hold the folder's lock on `stack`, and return the state to go on from; None if it is done."""

    def lock() -> None:
        folder.check_usable(resume=True)
        stack.enter_context(locked(folder.path))
        folder.check_usable(resume)
        if folder.started:
            folder.continued(run.config)

    checkpoints.check_path(folder.checkpoints)
    by_the_writer(lock)
    if folder.finished:
        return None
    toml, problem = run.config.to_toml(run.asked), run.job.problem
    starts = run.init, run.job.start.carry.params
    by_the_writer(lambda: folder.begin(toml, run.config.data, run.setup, problem, *starts))
    state = checkpoints.restored(folder.checkpoints, run.job.start, folder.history())
    by_the_writer(lambda: folder.rewind(state.history))
    return state


def with_callbacks(
    run: PreparedRun, folder: RunFolder | None, tensorboard: bool, *more: Callback
) -> Job:
    """Add the callbacks that store and show the run to the user's own."""
    callbacks = [*run.job.callbacks, *more]
    if folder is not None:
        if tensorboard and is_writer():
            callbacks.append(TensorBoard(folder.path / "tensorboard"))
        callbacks += [Storage(folder), _LoadPlotting()]
    return replace(run.job, callbacks=callbacks)


def conclude(run: PreparedRun, state: State, folder: RunFolder | None) -> Run:
    """Store and return the results, or raise the cause of the run's failure."""
    if state.failure:
        kept = f" (the last good checkpoint is in {folder.checkpoints})" if folder else ""
        raise PnnjaxError(state.failure + kept)
    job, params, network = run.job, state.params, run.setup.network
    history = [Record(format_version=FORMAT_VERSION) | record for record in state.history]
    summary = summarise(run.config, run.setup, network, params, history[-1])
    result = Run(
        run.config,
        job.program.build(params),
        params,
        history,
        summary,
        run.setup,
        folder.path if folder else None,
        run.config.decided_from(run.asked),
        problem=job.problem,
        start=job.first_matrices,
        picked=state.picked if job.plan else None,
    )
    if folder is not None:
        by_the_writer(lambda: folder.finish(params, state.picked, network, summary))
        by_the_writer(lambda: draw_report(result, folder))
    flagged = [f"The trained network is {flag_of(summary)}."] if flag_of(summary) else []
    warn([*summary["warnings"], *flagged], ReportedWarning)
    return result


def draw_report(run: Run, folder: RunFolder) -> None:
    """Write the report of a run whose results are stored. A failure to do so is only a warning."""
    try:
        write_text(folder.report, run_page(run), require_report)
    except Exception as error:
        command = shlex.join(["pnnjax", "report", str(folder.path)])
        cause = f"{type(error).__name__}: {one_line(error)}"
        warn(
            [f"The results are stored, but the report failed ({cause}). Redraw it with: {command}"]
        )
