"""Write reports on request."""

from collections.abc import Sequence
from pathlib import Path

from pnnjax.errors import PnnjaxError
from pnnjax.report.page import comparison_page, is_report, run_page
from pnnjax.runs.formats import write_text
from pnnjax.runs.run import PathLike, Run


def write_report(runs: Run | Sequence[Run], path: PathLike) -> None:
    """Write a self-contained HTML page for one run, or one that compares several.

    It replaces an earlier report, but no other file.
    """
    runs, path = [runs] if isinstance(runs, Run) else runs, Path(path)
    if not runs:
        raise PnnjaxError("there is no run to report on; give one or more")
    if path.exists() and not is_report(path.read_bytes()):
        raise PnnjaxError(f"{path} exists and is not a pnnjax report; choose another name")
    write_text(path, run_page(runs[0]) if len(runs) == 1 else comparison_page(runs))
