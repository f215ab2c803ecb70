"""`Sweep`: the results of a sweep, as frames, tables and plots."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path
from typing import Any

from pnnjax.bounds import checks
from pnnjax.report.frames import (
    build_frame,
    find_rows_needed,
    frame_from_rows,
    rank_correlations,
    shorten_paths,
)
from pnnjax.report.outcomes import Outcome, describe_range_ends
from pnnjax.report.seed_table import SeedTable, write_table
from pnnjax.store.loading import open_run
from pnnjax.store.run import PathLike
from pnnjax.utils.files import remove_titles, save_figure


@dataclass(frozen=True)
class Sweep:
    """What `pnnjax.sweep` returns.

    If the sweep has a table `[tune]`, its frames, tables and plots show the run that was chosen for
    each point and seed. `rows` has all the runs.

    Attributes:
        folder: Where the sweep is stored.
        rows: One record for each run, as in results.csv.
        best: The run with the smallest certificate. Every run's δ is divided by the number of runs,
            so it still holds. This is None while runs are pending, or if none has a certificate.
        tuned: The names of the tuned settings.
    """

    folder: Path
    rows: list[dict[str, Any]]
    best: dict[str, Any] | None
    tuned: tuple[str, ...]
    # What became of each run, in the order of `rows`.
    _outcomes: Sequence[Outcome] = field(repr=False)

    def frame(self, history: bool = False) -> Any:
        """Return the results as a tidy pandas frame.

        Args:
            history: Give a row to each evaluation, and not only to each run's last.

        Returns:
            The columns `run`, each varied setting, `status`, `epoch`, and one for each figure.
            Under tuning, `range_ends` names the settings that lay at an end of their range.
            A run that has not finished has one row, with no figures.
        """
        return self._frame(self._labels, history)

    def _frame(self, labels: Sequence[dict[str, Any]], history: bool) -> Any:
        """Build the frame, with `labels` as the first columns of each run."""
        if history:
            histories = (
                open_run(self.folder / label["run"]).history if label["status"] == "done" else []
                for label in labels
            )
            return build_frame(labels, histories)
        pairs = zip(labels, self._reported, strict=True)
        return frame_from_rows({**label, **outcome.figures} for label, outcome in pairs)

    def rows_needed(
        self, error: float = 0.1, column: str = "test_error", *, interpolate: bool = False
    ) -> Any:
        """Find the least number m of rows that reaches an error, for each group of runs.

        The sweep must vary `subset` or `teacher_rows`. A group is the runs that differ only in that
        and in their seeds. At each m it is judged by the median over its seeds.

        Args:
            error: The error to reach.
            column: The column of `frame` that must reach it, such as "tensor_error_bound".
            interpolate: Estimate where the error is crossed between two sizes, on a logarithmic
                axis of m.

        Returns:
            A pandas frame of the other varied settings, `rows_needed`, the error there, and
            `most_rows_tried`. If no size reaches the error, `rows_needed` is NaN. Here m counts the
            rows that the bounds count, and the reserved and validation rows come on top.
        """
        error = checks.real("error", error)
        return find_rows_needed(self.frame(), self._varied, error, column, interpolate)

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
        figure = draw_comparison(frame, self._varied, x, y, describe_range_ends(self._outcomes))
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
            and `notes`, which counts the runs that diverged, failed or learned nothing, and those
            whose tuned values lay at an end of their range.
        """
        import pandas

        table = self.seed_table(columns)
        if path is not None:
            write_table(table, Path(path).expanduser())
        header, rows = table.as_numbers()
        return pandas.DataFrame(rows, columns=header)

    def seed_table(self, columns: str | Sequence[str] | None = None) -> SeedTable:
        """Internal: average these columns over the seeds."""
        return SeedTable.from_outcomes(self._outcomes, columns)

    @property
    def _reported(self) -> list[Outcome]:
        """The outcomes that frames and plots show."""
        return [outcome for outcome in self._outcomes if outcome.is_reported]

    @property
    def _labels(self) -> list[dict[str, Any]]:
        """The name, the varied settings and the status of each run that is shown."""
        keys = ["run", *self._varied, *self.tuned, "status"]
        keys += ["range_ends"] if self.tuned else []
        pairs = zip(self.rows, self._outcomes, strict=True)
        return [{key: row[key] for key in keys} for row, outcome in pairs if outcome.is_reported]

    @property
    def _varied(self) -> list[str]:
        """The names of the grid's settings, which stand between "run" and "status" in a row."""
        _, *names = takewhile(lambda key: key != "status", self.rows[0])
        return [name for name in names if name not in self.tuned]
