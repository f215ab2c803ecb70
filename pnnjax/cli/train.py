"""The commands that train: `pnnjax train` and `pnnjax sweep`.

Each imports the trainer only when it runs, so that `--help` does not wait for JAX.
"""

import contextlib
import shlex
from collections import Counter
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pnnjax.cli.flags import Command
from pnnjax.cli.process import cache_if_own_process, extend_resume_command, hide_reported_warnings
from pnnjax.errors import PnnjaxError
from pnnjax.report import sentences, tables
from pnnjax.report.answers import answer_questions
from pnnjax.report.terminal import say, say_under, show
from pnnjax.report.wording import format_certificate
from pnnjax.store.config import Config

if TYPE_CHECKING:
    from pnnjax.experiment.sweep_results import Sweep
    from pnnjax.store.run import Run

_MAX_TABLE_ROWS = 100


@dataclass(frozen=True, kw_only=True)
class MachineFlags:
    """The flags that say where training runs. They change no result beyond rounding."""

    devices: int | None = None
    """How many devices to spread the work over; all by default."""
    tensorboard: bool = False
    """Also write TensorBoard events into each run's folder."""
    distributed: bool = False
    """Join the other processes that Slurm or MPI started."""
    coordinator: str | None = None
    """HOST:PORT of process 0, to join other processes by hand."""
    processes: int | None = None
    """With --coordinator: how many processes there are."""
    process_id: int | None = None
    """With --coordinator: this one's number, from 0."""
    peer_timeout: int | None = None
    """Seconds of silence after which another process counts as dead; 100 by default."""

    def join_processes(self) -> bool:
        """Connect to the job's other processes, if any, and return whether this one prints."""
        from pnnjax.training.devices import connect, is_writer

        by_hand = (self.coordinator, self.processes, self.process_id)
        if not self.distributed and all(value is None for value in by_hand):
            return True  # Asking JAX would start it, before its threads have been chosen.
        connect(self.coordinator, self.processes, self.process_id, self.peer_timeout or 100)
        return is_writer()


def train(
    *,
    config: Path | None = None,
    out: Path | None = None,
    resume: bool = False,
    verbose: bool = False,
    **flags: Any,
) -> None:
    """Train a norm-constrained polynomial network, and track its gap against the bounds.
    With no flags it trains on the digits that scikit-learn ships.

    Args:
        config: A TOML file of settings, which flags override.
        out: The run's folder; by default a new one under runs/.
        resume: Continue the run in --out from its last checkpoint.
        verbose: Also print every bound, each class's recall, and how δ was divided.
    """
    from pnnjax.experiment.train import train as train_run
    from pnnjax.store.folder import fresh_folder

    settings = {
        field.name: flags.pop(field.name) for field in fields(Config) if field.name in flags
    }
    machine = MachineFlags(**flags)
    prints = machine.join_processes()
    if out is None and (resume or machine.distributed or machine.coordinator):
        raise PnnjaxError("resuming, and several processes, need a named folder; give --out")

    new_folders: list[Path] = []
    out_flag: list[str] = []  # What a command that resumes must add, to name the folder.
    if out is None:
        had_runs = Path("runs").exists()
        out = fresh_folder(Path("runs"), "run")
        new_folders = [out] if had_runs else [out, out.parent]
        out_flag = ["--out", str(out)]
    if not resume:
        extend_resume_command(*out_flag, "--resume")
    try:
        with hide_reported_warnings(), cache_if_own_process():
            run = train_run(
                config=config,
                out=out,
                resume=resume,
                progress=True,
                devices=machine.devices,
                tensorboard=machine.tensorboard,
                **settings,
            )
    except PnnjaxError:
        for folder in new_folders:
            with contextlib.suppress(OSError):
                folder.rmdir()  # It stays if anything was written to it.
        raise
    except OSError as error:
        error.add_note(f", then continue with {shlex.join(['--resume', *out_flag])}")
        raise
    if prints:
        _print_run(run, out.expanduser() / "report.html", verbose)


def _print_run(run: "Run", report: Path, verbose: bool) -> None:
    """Print the answers to three questions about a finished run, and the path of its report."""
    data = sentences.ReportData.from_run(run)
    found = data.found
    for question, lines in answer_questions(run).items():
        say_under(question, lines)
    if verbose:
        say([""])
        show(tables.tabulate_regression(found))
        show(tables.tabulate_errors(found))
        show(tables.tabulate_classes(found, tables.MAX_CLASSES_IN_TERMINAL))
    show(tables.tabulate_metrics(found))
    if verbose:
        say([*sentences.list_class_remarks(data), *sentences.list_remarks(data)])
        say(sentences.state_conditions(run, "the report"))
    else:
        say(sentences.list_own_bounds(found))
    say(sentences.list_warnings(data))
    if report.exists():
        say([f"Plots and details: {report}"])


def sweep(
    file: Path,
    *,
    out: Path | None = None,
    index: int = 0,
    count: int = 1,
    together: int | None = None,
    track_certificates: bool = False,
    **flags: Any,
) -> None:
    """Train every point of a grid. Run it again to continue where it stopped.

    Args:
        file: A TOML file: settings, then a [grid] table with a list of values for each to vary,
            and perhaps a [tune] table of values to choose among on validation rows.
        out: The sweep's folder; by default sweeps/ and the file's name.
        index: For a job array: train the runs whose number is this, modulo --count.
        count: The size of the job array.
        together: The most runs to train at once under vmap; by default as is fastest and fits in
            memory.
        track_certificates: Compute the certificates at every evaluation, and not only the last.
    """
    from pnnjax.experiment.sweep import sweep as train_grid

    machine = MachineFlags(**flags)
    prints = machine.join_processes()
    with hide_reported_warnings():
        with cache_if_own_process():
            result = train_grid(
                file,
                out or Path("sweeps") / file.stem,
                index=index,
                count=count,
                together=together,
                track_certificates=track_certificates,
                progress=True,
                devices=machine.devices,
                tensorboard=machine.tensorboard,
            )
        if not prints:
            return
        _print_sweep(result)
    if failed := [row for row in result.rows if row["status"] == "failed"]:
        raise PnnjaxError(f"{len(failed)} failed, first {failed[0]['run']}: {failed[0]['failure']}")


def _print_sweep(result: "Sweep") -> None:
    """Print the test errors by setting, the least certificate among the runs, and any warnings."""
    states = Counter(row["status"] for row in result.rows)
    say(["Runs: " + ", ".join(f"{number} {state}" for state, number in states.items()) + "."])
    lines = []
    if any(row.get("chosen", row["status"] == "done") for row in result.rows):
        table = result.seed_table().as_text()
        show(table._replace(rows=table.rows[:_MAX_TABLE_ROWS]))
        if len(table.rows) > _MAX_TABLE_ROWS:
            lines.append(
                f"These are the first {_MAX_TABLE_ROWS} of {len(table.rows):,} rows. For all of "
                f"them: pnnjax report {result.folder} --out table.md"
            )
    if result.tuned:
        lines.append(
            f"Each seed shows the {' and '.join(result.tuned)} of least validation error. The "
            "column `chosen` of results.csv marks those runs."
        )
    if (best := result.best) and best["certificate"] < 1:
        value = format_certificate(best["certificate"])
        baseline = best["baseline_error"]
        lines.append(
            f"Least certificate: {value} ({best['run']}), at δ = {best['delta']:g} after paying "
            f"δ/{len(result.rows)} for the choice. The baseline is {baseline:.2%}."
        )
    lines += sentences.count_flagged_runs([row["flag"] for row in result.rows if "flag" in row])
    for warning in dict.fromkeys(row["warnings"] for row in result.rows if "warnings" in row):
        lines.append(f"Warning: {warning}")
    lines.append(
        "The bounds assume independent rows. For one run's page, with all the assumptions: "
        f"pnnjax report {result.folder / result.rows[0]['run']}"
    )
    say([*lines, f"Results: {result.folder / 'results.csv'}"])
    say([f"To plot them: pnnjax report {result.folder}"])


# The flags of `pnnjax train --help`. Their spellings and fixed defaults come from the settings. So
# does the text where it is None; the other docstrings are too long for one screen.
_COMMON_FLAGS: dict[str, dict[str, str | None]] = {
    "Data": {
        "data": "A file, or a name from `pnnjax datasets`.",
        "data_dir": "Where a named dataset's files are, if not downloaded.",
        "target": "What to predict. (default: the last column)",
        "ignore": None,
        "classes": "Keep or merge classes; 0-4,5-9 makes two groups.",
        "subset": "Count only this many training rows.",
        "test_data": "A separate file of test rows.",
        "test_fraction": "The share of rows to hold out. (default: 0.2, or the dataset's own test "
        "rows)",
        "validation_fraction": "The share that picks the best weights.",
    },
    "Network": {
        "model": "cascade (the paper's), ccp, ncp, conv, conv-ccp, mlp, or FILE.py:NAME.",
        "depth": "The number of matrices.",
        "width": "Of all hidden layers, or of each.",
        "degree": "The power of all activations, or each. (default: 2)",
        "bias": "Biases. (default: for classifying a table)",
    },
    "Constraints": {
        "p": "The p of the (q,p) balls, from 1 to inf.",
        "radii": None,
        "constraint": "ball, spectral, row-l1, non-negative, sparse(K), low-rank(R), orthogonal, "
        "none, or FILE.py:NAME; for all matrices, or for each.",
        "margin": "The larger, the more they regularise; or auto, or none.",
    },
    "Training": {
        "objective": "accuracy, certificate, bound, paper, fixed-scale, or FILE.py:NAME.",
        "epochs": "Passes over the rows. (default: to suit the data)",
        "batch_size": "Rows in a step. (default: likewise)",
        "learning_rate": "The peak rate. (default: to suit the objective)",
        "seed": "Of the weights and the split.",
    },
    "Guarantees": {
        "pick_rows": "Train on rows that the network picks, and certify it by counting them.",
        "robust": "Train against l2 attacks of this size, and certify.",
        "delta": "The chance that a bound fails.",
        "candidates": "How many settings you compared on these rows.",
        "assume_independent": "State that the rows are independent, even if a check fails.",
    },
    "Files": {
        "config": None,
        "out": None,
        "resume": None,
        "init": "Start from another run's weights.",
        "verbose": "Also print every bound, and each class's recall.",
    },
}
_EPILOGUE = """\
Examples:
  pnnjax train --data mnist --classes 3,8 --depth 2 --objective bound
  pnnjax train --data mine.csv --target price --out runs/mine

`pnnjax train --help-all` lists every flag, including those for reading files,
convolutions, augmentation, extensions and several devices."""

TRAIN = Command(train, (Config, MachineFlags), common_flags=_COMMON_FLAGS, epilogue=_EPILOGUE)
SWEEP = Command(sweep, (MachineFlags,))
