"""One run, from settings or arrays to a trained network."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

from pnnjax.api.jobs import open_job, train_together
from pnnjax.data import split_arrays
from pnnjax.errors import PnnjaxError
from pnnjax.report.tensorboard import require_tensorboard
from pnnjax.report.terminal import progress_bar, say
from pnnjax.runs.config import Config
from pnnjax.runs.folder import RunFolder
from pnnjax.runs.run import PathLike, Run, load
from pnnjax.runs.setup import ARRAYS, read_split, split_seed
from pnnjax.training.distributed import by_the_writer, is_writer
from pnnjax.training.plan import Plan
from pnnjax.training.settings import CUSTOM
from pnnjax.training.sharding import usable_devices


def train(
    x: Any = None,
    y: Any = None,
    *,
    x_test: Any = None,
    y_test: Any = None,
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
        config: A `Config` or a TOML file, which `settings` override.
        out: The folder to store the run in; by default nothing is written.
        resume: Continue the run in `out`, whose settings are then the default.
        progress: Say what was read, and show a progress bar.
        devices: How many devices share each batch; by default all.
        tensorboard: Also write TensorBoard events into the run's folder.
        settings: Any field of `Config`. Here `optimizer` may also be an optax optimiser, used
            as it is, and `constraint` a `Constraint`, a function from a radius to one, or a
            list with one of those or a name for each matrix.

    >>> run = train(data="wine", depth=2, width=16, epochs=20, evaluations=1)
    >>> run.summary["train_error"] < 0.05
    True
    """
    folder = None if out is None else RunFolder(Path(out).expanduser())
    if folder is None and (resume or tensorboard):
        raise PnnjaxError("resume and tensorboard need a run folder; give --out")
    if config is None:
        config = folder.path / "config.toml" if folder and resume and folder.started else Config()
    optimizer, constraint = _take_objects(settings)
    if x is not None:
        if "data" in settings:
            raise PnnjaxError(f"both arrays and data = {settings['data']!r} were given; give one")
        settings["data"] = ARRAYS
    elif not (y is None and x_test is None and y_test is None):
        raise PnnjaxError("y or a test set was given without x; give x, or only the data setting")
    if isinstance(config, Config):
        config = config.updated(**settings)
    else:
        config = Config.from_toml(config, **settings)
    plan = Plan.of(config, constraint)
    usable_devices(devices)
    if tensorboard:
        require_tensorboard()
    if folder is not None:
        by_the_writer(lambda: folder.check_usable(resume))

    if x is None:
        split = read_split(config)
    else:
        split = split_arrays(x, y, config, split_seed(config), x_test, y_test)
    progress = progress and is_writer()
    with ExitStack() as stack:
        path = folder.path if folder else None
        job = open_job(
            stack,
            config,
            plan,
            split,
            path,
            resume=resume,
            optimizer=optimizer,
            tensorboard=tensorboard,
        )
        if job is None:
            say(["The run had already finished."] if progress else [])
            return load(path or "")
        session = job.session
        resumed = [f"Resuming after epoch {session.epoch}."] if session.epoch else []
        say([*split.notes, *resumed] if progress else [])
        with progress_bar("epochs", session.epoch, session.epochs, shown=progress) as tick:
            train_together([job], devices, tick)
        return job.finish()


def _take_objects(settings: dict[str, Any]) -> tuple[Any, Any]:
    """Replace an optimiser or constraint that TOML cannot hold by a placeholder."""
    optimizer = constraint = None
    if not isinstance(settings.get("optimizer", ""), str):
        optimizer, settings["optimizer"] = settings["optimizer"], CUSTOM
        if not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
            raise PnnjaxError(
                f"optimizer = {optimizer!r} is not an optimiser; give a name such as 'adam', "
                "or a built one such as optax.adam(1e-3)"
            )
    given = settings.get("constraint", "")
    if not all(isinstance(c, str) for c in (given if isinstance(given, list | tuple) else [given])):
        constraint, settings["constraint"] = given, CUSTOM
    return optimizer, constraint
