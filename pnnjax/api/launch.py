"""Give a prepared run its folder and its callbacks, and store its results when it ends."""

from contextlib import ExitStack
from importlib import import_module

from pnnjax.errors import PnnjaxError, ReportedWarning, warn
from pnnjax.report.page import run_page
from pnnjax.report.tensorboard import TensorBoard
from pnnjax.runs import checkpoints
from pnnjax.runs.folder import RunFolder
from pnnjax.runs.formats import FORMAT_VERSION
from pnnjax.runs.locks import locked
from pnnjax.runs.preparation import Prepared
from pnnjax.runs.run import Run, summarise
from pnnjax.runs.storage import Storage
from pnnjax.training.callbacks import Callback
from pnnjax.training.course import State
from pnnjax.training.distributed import by_the_writer, is_writer
from pnnjax.training.fit import Member


class _LoadPlotting(Callback):
    """Imports what the report needs while the devices are busy, and not after the last step."""

    only_records = True

    def settled(self, state: State) -> None:
        for name in ("pnnjax.report.plots", "matplotlib.backends.backend_svg"):
            import_module(name)


def claim(stack: ExitStack, run: Prepared, folder: RunFolder, *, resume: bool) -> State | None:
    """Hold the folder's lock on `stack`, and return the state to go on from; None if it is done."""

    def lock() -> None:
        folder.check_usable(resume=True)
        stack.enter_context(locked(folder.path))
        folder.check_usable(resume)
        if folder.started:
            folder.continued(run.config)

    by_the_writer(lock)
    if folder.finished:
        return None
    toml, problem = run.config.to_toml(run.asked), run.course.problem
    starts = run.init, run.start.carry.params
    by_the_writer(lambda: folder.begin(toml, run.config.data, run.setup, problem, *starts))
    state = checkpoints.restored(folder.checkpoints, run.start, folder.history())
    by_the_writer(lambda: folder.rewind(state.history))
    return state


def member(run: Prepared, folder: RunFolder | None, tensorboard: bool, *more: Callback) -> Member:
    """The run with the user's callbacks and the built-in ones."""
    callbacks = [*run.callbacks, *more]
    if folder is not None:
        if tensorboard and is_writer():
            callbacks.append(TensorBoard(folder.path / "tensorboard"))
        callbacks += [Storage(folder), _LoadPlotting()]
    return Member(run.course, callbacks)


def conclude(run: Prepared, state: State, folder: RunFolder | None) -> Run:
    """Store and return the results, or raise the cause of the run's failure."""
    if state.failure:
        kept = f" (the last good checkpoint is in {folder.checkpoints})" if folder else ""
        raise PnnjaxError(state.failure + kept)
    course, params, network = run.course, state.params, run.setup.network
    history = [{"format_version": FORMAT_VERSION} | record for record in state.history]
    summary = summarise(run.config, run.setup, network, params, history[-1])
    result = Run(
        run.config,
        course.program.build(params),
        history,
        summary,
        run.setup,
        course.problem,
        folder.path if folder else None,
        params["scalars"],
        run.config.decided_from(run.asked),
        run.start.carry.params["weights"],
    )
    if folder is not None:
        by_the_writer(lambda: folder.finish(params, network, summary, run_page(result)))
    warn(summary["warnings"], ReportedWarning)
    return result
