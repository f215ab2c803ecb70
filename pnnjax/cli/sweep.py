"""`pnnjax sweep`."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tyro.conf import Positional

from pnnjax.cli.notices import printed_with_the_result
from pnnjax.cli.parsing import MachineFlags, parse
from pnnjax.cli.process import compiling
from pnnjax.errors import PnnjaxError
from pnnjax.report.sentences import flagged_runs
from pnnjax.report.tables import certificate_text
from pnnjax.report.terminal import say


@dataclass(frozen=True, kw_only=True)
class Flags(MachineFlags):
    """Train every point of a grid. Run it again to continue where it stopped."""

    file: Positional[Path]
    """A TOML file: settings, then a [grid] table with a list of values for each to vary."""
    out: Path | None = None
    """The sweep's folder; by default sweeps/ and the file's name."""
    index: int = 0
    """For a job array: train the runs whose number is this, modulo --count."""
    count: int = 1
    """The size of the job array."""
    together: int | None = None
    """The most runs to train at once under vmap; by default as is fastest and fits in memory."""


@printed_with_the_result()
def run(arguments: Sequence[str]) -> None:
    """Sweep, then print how it went."""
    flags = parse(Flags, "sweep", arguments)
    from pnnjax.experiment.sweep import sweep  # Not before, so that --help does not wait for JAX.

    speaks = flags.join()
    with compiling():
        result = sweep(
            flags.file,
            flags.out or Path("sweeps") / flags.file.stem,
            index=flags.index,
            count=flags.count,
            together=flags.together,
            progress=True,
            devices=flags.devices,
            tensorboard=flags.tensorboard,
        )
    if not speaks:
        return
    states = Counter(row["status"] for row in result.rows)
    lines = ["Runs: " + ", ".join(f"{number} {state}" for state, number in states.items()) + "."]
    if best := result.best:
        value = certificate_text(best["certificate"])
        baseline = best["baseline_error"]
        lines.append(
            f"Least certificate: {value} ({best['run']}), at δ = {best['delta']:g} after paying "
            f"δ/{len(result.rows)} for the choice. The baseline is {baseline:.2%}."
        )
    lines += flagged_runs([row["flag"] for row in result.rows if "flag" in row])
    for warning in dict.fromkeys(row["warnings"] for row in result.rows if "warnings" in row):
        lines.append(f"Warning: {warning}")
    lines.append("The bounds assume independent rows; each run's report lists all the assumptions.")
    say([*lines, f"Results: {result.folder / 'results.csv'}"])
    say([f"To plot them: pnnjax report {result.folder}"])
    if failed := [row for row in result.rows if row["status"] == "failed"]:
        raise PnnjaxError(f"{len(failed)} failed, first {failed[0]['run']}: {failed[0]['failure']}")
