"""What a sweep returns, and how its results are looked at."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Any

from pnnjax.report.frames import build_frame, rank_correlations, shorten_paths
from pnnjax.report.seed_table import SeedTable, write_table
from pnnjax.store.loading import open_run
from pnnjax.store.outcomes import outcomes_in
from pnnjax.store.run import PathLike
from pnnjax.utils.files import remove_titles, save_figure


@dataclass(frozen=True)
class Sweep:
    """What `pnnjax.sweep` returns.

    Attributes:
        folder: Where the sweep is stored.
        rows: One record for each run, as in results.csv.
        best: The run with the least certificate, which like every run's has paid δ/N for the N
            runs of the grid. It is None while runs are pending, or if none has a certificate.
    """

    folder: Path
    rows: list[dict[str, Any]]
    best: dict[str, Any] | None

    def frame(self, history: bool = False) -> Any:
        """Return the results as a tidy pandas frame.

        Args:
            history: Give a row to each evaluation, and not only to each run's last.

        Returns:
            The columns `run`, each varied setting, `status`, `epoch`, and one for each figure.
            A run that has not finished has one row, with no figures.
        """
        return self._frame(self._labels, history)

    def _frame(self, labels: Sequence[dict[str, Any]], history: bool) -> Any:
        records = [
            open_run(self.folder / row["run"]).history if row["status"] == "done" else []
            for row in self.rows
        ]
        return build_frame(labels, records if history else [own[-1:] for own in records])

    def correlations(self, gap: str = "error_gap") -> Any:
        """Kendall's rank correlation of each measure and bound with the measured gap.

        Args:
            gap: The column of `frame` to rank by; by default test error minus training error.

        Returns:
            A pandas frame with a row for each measure. The column `overall` is over all runs. That
            of a varied setting is the mean over the groups of runs that differ in it alone.
        """
        return rank_correlations(self.frame(), self._varied, gap)

    def plot(
        self,
        x: str | None = None,
        y: str | Sequence[str] | None = None,
        path: PathLike | None = None,
        *,
        titles: bool = True,
    ) -> Any:
        """Plot the results against a setting, as means over seeds in a band of their range.

        Args:
            x: A varied setting, "epoch", or another column of `frame`. By default the varied
                setting with the most values. The other settings label the curves.
            y: One or more columns of `frame`. By default the gap and the errors under their bounds.
                A column of logarithms is drawn as its values, on a logarithmic axis.
            path: A file to save the plot as, which ends in .pdf, .svg or .png.
            titles: Put a title over each plot.

        Returns:
            A Matplotlib figure.
        """
        from pnnjax.report.sweep_plots import choose_axis, draw_comparison

        x = x or choose_axis(self.frame(), self._varied)
        frame = self._frame(shorten_paths(self._labels), history=x == "epoch")
        figure = draw_comparison(frame, self._varied, x, y)
        if not titles:
            remove_titles(figure)
        if path is not None:
            save_figure(figure, path)
        return figure

    def table(
        self, columns: str | Sequence[str] | None = None, path: PathLike | None = None
    ) -> Any:
        """Give the mean and the standard deviation over seeds, for each other setting.

        Args:
            columns: One or more columns of `frame`; by default the errors and the certificate.
            path: A file to write it to, which ends in .tex, .md or .csv.

        Returns:
            A pandas frame of the varied settings, `seeds`, NAME_mean and NAME_std for each column,
            and `notes`, which counts the runs that diverged, failed or learned nothing.
        """
        import pandas

        table = SeedTable.from_outcomes(outcomes_in(self.folder), columns)
        if path is not None:
            write_table(table, Path(path).expanduser())
        header, rows = table.as_numbers()
        return pandas.DataFrame(rows, columns=header)

    @property
    def _labels(self) -> list[dict[str, Any]]:
        return [{key: row[key] for key in ("run", *self._varied, "status")} for row in self.rows]

    @property
    def _varied(self) -> list[str]:
        return list(takewhile(lambda key: key != "status", self.rows[0]))[1:]
