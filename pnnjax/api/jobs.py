"""Drive runs from their settings to their results, storing each step of the way."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax

from pnnjax.data import Split
from pnnjax.errors import PnnjaxError
from pnnjax.report.page import run_page
from pnnjax.report.tensorboard import log_scalars
from pnnjax.runs import checkpoints
from pnnjax.runs.config import Config
from pnnjax.runs.folder import RunFolder, locked
from pnnjax.runs.formats import FORMAT_VERSION
from pnnjax.runs.run import Run, summarise
from pnnjax.runs.setup import Setup, completed
from pnnjax.training.distributed import by_the_writer, is_writer
from pnnjax.training.plan import Plan
from pnnjax.training.session import Ensemble, Session
from pnnjax.training.tracker import Record

# A checkpoint takes about a tenth of a second, which is more than a small run's epoch.
_SECONDS_BETWEEN_CHECKPOINTS = 1.0


@dataclass(eq=False)
class Job:
    """One run on its way. Without a folder it lives in memory alone."""

    config: Config
    setup: Setup
    session: Session
    folder: RunFolder | None
    history: list[Record]
    tensorboard: bool = False
    failure: str | None = None
    saved_at: float = -float("inf")

    def evaluate(self) -> None:
        """Measure the run and store what is due, or note why it cannot go on."""
        session, folder = self.session, self.folder
        if cause := session.failure():
            kept = f" (the last good checkpoint is in {folder.checkpoints})" if folder else ""
            self.failure = cause + kept
            return
        if self.history and self.history[-1]["epoch"] == session.epoch:
            return  # Resumed here.
        record = {"format_version": FORMAT_VERSION} | session.measure()
        self.history.append(record)
        if folder is None:
            return
        if is_writer():
            folder.append(record)
            if self.tensorboard:
                log_scalars(folder.path / "tensorboard", record)
        # Processes checkpoint together, so their own clocks cannot decide when.
        due = time.monotonic() - self.saved_at > _SECONDS_BETWEEN_CHECKPOINTS
        due = due or jax.process_count() > 1 or session.epoch == session.epochs
        if due:
            checkpoints.save(folder.checkpoints, session)
            self.saved_at = time.monotonic()

    def finish(self) -> Run:
        """Store and return the results."""
        if self.failure:
            raise PnnjaxError(self.failure)
        model, path = self.session.model, self.folder.path if self.folder else None
        summary = summarise(self.config, self.setup, model, self.history[-1])
        problem = self.session.problem
        run = Run(self.config, model, self.history, summary, self.setup, problem, path)
        if folder := self.folder:
            by_the_writer(lambda: folder.finish(model.matrices, summary, run_page(run)))
        return run


def open_job(
    stack: ExitStack,
    config: Config,
    plan: Plan,
    split: Split,
    out: Path | None,
    *,
    resume: bool,
    optimizer: Any = None,
    tensorboard: bool = False,
) -> Job | None:
    """Prepare a run, holding its folder's lock on `stack`. None means that it has finished."""
    asked, config = config, completed(config, split, plan)
    setup = Setup.fit(config, split)
    folder = None if out is None else RunFolder(out)
    if folder is not None:

        def claim() -> None:
            folder.check_usable(resume=True)
            stack.enter_context(locked(folder.path))
            folder.check_usable(resume)
            if folder.started:
                folder.check_same(config, setup)

        by_the_writer(claim)
        if folder.finished:
            return None
        if (folder.path / "setup.json").exists():
            setup = folder.setup()
    problem = setup.problem(split)
    job = Job(config, setup, Session(problem, config, plan, optimizer), folder, [], tensorboard)
    if folder is not None:
        by_the_writer(lambda: folder.begin(config.to_toml(asked), config.data, setup, problem))
        checkpoints.restore(folder.checkpoints, job.session)
        # A record is written before its checkpoint, and later ones will be measured again.
        saved = max(checkpoints.saved_epochs(folder.checkpoints), default=-1)
        job.history = [record for record in folder.history() if record["epoch"] <= saved]
        by_the_writer(lambda: folder.rewind(job.history))
    return job


def train_together(
    jobs: Sequence[Job], devices: int | None, on_epoch: Callable[[], None] = lambda: None
) -> None:
    """Train jobs of one program, shape, schedule and epoch until each ends or fails."""
    ensemble = Ensemble([job.session for job in jobs], devices)
    first = jobs[0].session
    for milestone in [epoch for epoch in first.milestones if epoch >= first.epoch]:
        ensemble.advance(milestone, on_epoch)
        for job in jobs:
            if job.failure is None:
                job.evaluate()
        if all(job.failure for job in jobs):
            return
