"""`pnnjax train`."""

import contextlib
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path

from pnnjax.cli.notices import printed_with_the_result
from pnnjax.cli.parsing import MachineFlags, parse
from pnnjax.cli.process import compiling
from pnnjax.cli.signals import continue_with
from pnnjax.cli.train_help import SHORT_HELP
from pnnjax.errors import PnnjaxError
from pnnjax.report import answers, sentences, tables
from pnnjax.report.terminal import say, show
from pnnjax.store.config import Config
from pnnjax.store.folder import fresh_folder


@dataclass(frozen=True, kw_only=True)
class _Files:
    config: Path | None = None
    """A TOML file of settings, which flags override."""
    out: Path | None = None
    """The run's folder; by default a new one under runs/."""
    resume: bool = False
    """Continue the run in --out from its last checkpoint."""


@dataclass(frozen=True, kw_only=True)
class Flags(MachineFlags, Config, _Files):
    """Train a norm-constrained polynomial network and track its gap against the bounds."""

    assume_independent: bool = False
    """Your word that the rows are honest independent draws, even if they repeat, come in order or
    hold the target. Without it such data gets no bound."""
    bias: bool = False
    """Give each hidden layer biases, as one more unit that is constant. Every bound still holds. By
    default only a classifier of a table has them, under objective accuracy."""
    augment: bool = False
    """Move each image at random whenever it is trained on; by default only with --pick-rows."""

    def __post_init__(self) -> None:
        """The settings are checked once the flags have been laid over the file's."""


def run(arguments: Sequence[str]) -> None:
    """Train, then print the results."""
    if {"-h", "--help"} & set(arguments):
        print(SHORT_HELP)
        return
    flags = parse(Flags, "train", ["--help"] if "--help-all" in arguments else arguments)
    from pnnjax.experiment.train import train  # Not before, so that --help does not wait for JAX.

    typed = {word[2:].split("=")[0].replace("-", "_") for word in arguments if word[:2] == "--"}
    names = [f.name for f in fields(Config) if {f.name, f"no_{f.name}"} & typed]
    speaks = flags.join()
    if flags.out is None and (flags.resume or flags.distributed or flags.coordinator):
        raise PnnjaxError("resuming, and several processes, need a named folder; give --out")
    had_runs = Path("runs").exists()
    out = flags.out or fresh_folder(Path("runs"), "run")
    made = [] if flags.out else [out] if had_runs else [out, out.parent]
    additions = [
        *([] if flags.out else ["--out", str(out)]),
        *([] if flags.resume else ["--resume"]),
    ]
    continue_with("train", *arguments, *additions)
    try:
        with printed_with_the_result(), compiling():
            result = train(
                config=flags.config,
                out=out,
                resume=flags.resume,
                progress=True,
                devices=flags.devices,
                tensorboard=flags.tensorboard,
                **{name: getattr(flags, name) for name in names},
            )
    except PnnjaxError:
        for unused in made:
            with contextlib.suppress(OSError):
                unused.rmdir()
        raise
    except OSError as error:
        named = "" if flags.out else f" --out {shlex.quote(str(out))}"
        error.add_note(f", then continue with --resume{named}")
        raise
    if speaks:
        summary = result.summary
        say(["", *sentences.opening(summary), ""])
        show(answers.units_table(summary))
        show(tables.ladder(summary))
        show(answers.class_table(summary, answers.CLASSES_IN_A_TERMINAL))
        show(tables.metrics_table(summary))
        say([*answers.class_remarks(summary), *sentences.remarks(summary)])
        say(sentences.conditions(summary, "the report"))
        report = out.expanduser() / "report.html"
        say([f"Report: {report}"] if report.exists() else [])
