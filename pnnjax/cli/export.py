"""`pnnjax export`."""

from pathlib import Path
from typing import Annotated

from tyro.conf import arg

from pnnjax.runs.loading import load


def export(
    run: Annotated[Path, arg(metavar="RUN")],
    file: Annotated[Path, arg(metavar="FILE.npz")],
    /,
    overwrite: bool = False,
    model: str | None = None,
) -> None:
    """Write a run's weights and rows to one file that NumPy alone can recheck.

    Args:
        run: A run's folder.
        file: The NPZ file to write.
        overwrite: Replace the file if it exists.
        model: For a run of your own architecture: its file, or file.py:name.
    """
    opened = load(run, model)
    opened.export(file, overwrite=overwrite)
    print(f"Wrote {file}, with the weights after epoch {opened.summary['epoch']}.")
