"""`pnnjax export`."""

from pathlib import Path
from typing import Annotated

from tyro.conf import arg

from pnnjax.runs.loading import load_plain


def export(
    run: Annotated[Path, arg(metavar="RUN")],
    file: Annotated[Path, arg(metavar="FILE.npz")],
    /,
    overwrite: bool = False,
    model: str | None = None,
    predictor: bool = False,
) -> None:
    """Write a run's weights and rows to one file that NumPy alone can recheck.

    That file holds your data and cannot predict. To hand a model to someone, give --predictor.

    Args:
        run: A run's folder.
        file: The NPZ file to write.
        overwrite: Replace the file if it exists.
        model: For a run of your own architecture: its file, or file.py:name.
        predictor: Write a file that predicts raw rows, and holds none of the run's.
    """
    opened = load_plain(run, model)
    opened.export(file, overwrite=overwrite, predictor=predictor)
    print(f"Wrote {file}, with the weights after epoch {opened.summary['epoch']}.")
    if not predictor:
        print("It holds the run's rows and cannot predict; --predictor writes the opposite.")
