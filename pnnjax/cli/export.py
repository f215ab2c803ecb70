"""`pnnjax export`."""

from pathlib import Path
from typing import Annotated

from tyro.conf import arg

from pnnjax.report.terminal import say
from pnnjax.store.loading import open_run


def export(
    run: Annotated[Path, arg(metavar="RUN")],
    file: Annotated[Path, arg(metavar="FILE.npz")],
    /,
    overwrite: bool = False,
    model: str | None = None,
    features: str | None = None,
    with_rows: bool = False,
) -> None:
    """Write a run's network to one file that predicts, and holds none of your rows.

    Args:
        run: A run's folder.
        file: The NPZ file to write.
        overwrite: Replace an earlier export of that name.
        model: Your own architecture's file, or file.py:name, if the run has no record of it.
        features: Your own feature map as file.py:name, if the run's rows were streamed.
        with_rows: Add all of the run's rows, which `pnnjax certify` needs.
    """
    opened = open_run(run, model, features)
    opened.export(file, overwrite=overwrite, rows=with_rows)
    epoch = opened.unfinished_at
    weights = "the final weights" if epoch is None else f"the weights after epoch {epoch}"
    rows = "all of the run's rows" if with_rows else "no rows; --with-rows adds them for certify"
    say([f"Wrote {file}, with {weights} and {rows}."])
