"""The files that the runs of a sweep share: grid.json, results.csv and sweep.json.

Every run of a sweep divides δ by the number of runs. So the grid is recorded in grid.json, and a
sweep is continued only with that same grid.
"""

import math
import time
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from pnnjax.data.datasets import has_own_test_rows
from pnnjax.errors import PnnjaxError
from pnnjax.experiment.grid import GridPoint
from pnnjax.report.frames import as_cell
from pnnjax.report.outcomes import Outcome, SweepReader
from pnnjax.store import formats, migrate
from pnnjax.store.config import Config
from pnnjax.store.folder import RunFolder, is_vacant
from pnnjax.store.formats import locked
from pnnjax.store.loading import open_run, read_grid

_MIN_LOCK_SECONDS = 600
# While runs train, results.csv is rewritten so rarely that it takes at most this share of the time.
_MAX_SHARE_FOR_RESULTS = 0.1
_STATUSES = {"done": "done", "diverged": "failed", "failed": "failed", "unfinished": "pending"}


class SweepFolder:
    """The folder of one sweep, which the tasks of a job array share.

    Args:
        path: The folder.
        points: All the runs.
        tuned: The values of each tuned setting, as from `label_values`.
    """

    def __init__(
        self, path: Path, points: Sequence[GridPoint], tuned: Mapping[str, Sequence[Any]]
    ) -> None:
        self.path, self.points = path, points
        self._tuned = {name: list(map(_as_json, values)) for name, values in tuned.items()}
        self._next_update = 0.0

    @cached_property
    def reader(self) -> SweepReader:
        """Reads the runs' outcomes, once the folder has been claimed."""
        return SweepReader(self.path)

    @property
    def _lock_seconds(self) -> float:
        """How long to wait for another task, which may be reading every run and certifying one."""
        return _MIN_LOCK_SECONDS + len(self.points)

    def run(self, point: GridPoint) -> RunFolder:
        """Return the folder of a point's run."""
        return RunFolder(self.path / point.name)

    def claim(self) -> None:
        """Write grid.json, or if it exists, refuse a grid that differs from it."""
        runs = [
            _describe_settings(point.request.config) | {"rows_sha256": point.fingerprint}
            for point in self.points
        ]
        record = self.path / "grid.json"
        if not (is_vacant(self.path) or record.exists()):
            raise PnnjaxError(
                f"{self.path} is not an empty folder or a sweep; choose another --out"
            )
        with locked(self.path, self._lock_seconds):
            if not record.exists():
                labels = {point.name: _object_labels(point) for point in self.points}
                labels = {name: own for name, own in labels.items() if own}
                contents = {"runs": runs, "labels": labels, "tune": self._tuned}
                formats.write_json(record, formats.stamp() | contents)
        recorded = read_grid(self.path)
        stored = recorded["runs"]
        # The hash of the rows shows whether a change of the text encoding matters.
        unchecked = {"text_encoding", *recorded["unchecked"]}
        changes = [
            f"{key} was {old.get(key)} and is now {new.get(key)}"
            for old, new in zip(stored, runs, strict=False)
            for key in sorted((old | new).keys() - unchecked)
            if old.get(key) != new.get(key)
        ]
        if len(stored) != len(runs):
            changes = [f"it had {len(stored)} runs, not {len(runs)}"]
        if list(recorded["tune"]) != list(self._tuned):
            changes = [f"it tuned {', '.join(recorded['tune']) or 'nothing'}"]
        if changes:
            raise PnnjaxError(f"{self.path} holds another sweep ({changes[0]}); choose a new --out")

    def note_failure(self, point: GridPoint, cause: str) -> None:
        """Store the reason why a point's run failed, beside its folder."""
        formats.write_text(self._failure(point), cause)

    def note_divergence(self, point: GridPoint) -> None:
        """Mark a run as having failed because its loss or its weights stopped being finite."""
        self._failure(point).with_suffix(".diverged").touch()

    def forget_failure(self, point: GridPoint) -> None:
        """Mark a run that is being tried again as pending, for other processes."""
        self._failure(point).unlink(missing_ok=True)
        self._failure(point).with_suffix(".diverged").unlink(missing_ok=True)

    def update_results(self) -> None:
        """Rewrite results.csv while runs are training, so that a stopped sweep leaves it behind."""
        began = time.monotonic()
        if began >= self._next_update:
            with locked(self.path, self._lock_seconds):
                self.write_results()
            self._next_update = began + (time.monotonic() - began) / _MAX_SHARE_FOR_RESULTS

    def write_results(self) -> list[dict[str, Any]]:
        """Write results.csv, with a row for each run, and return the rows. Hold the lock for it."""
        rows = self.list_rows(self.reader.read())
        header = list(dict.fromkeys(key for row in rows for key in row))
        table = formats.csv_text(header, ([row.get(key) for key in header] for row in rows))
        formats.write_text(self.path / "results.csv", table)
        return rows

    def collect(self) -> None:
        """Write results.csv, and sweep.json with the best run."""
        with locked(self.path, self._lock_seconds):
            rows = self.write_results()
            summary = formats.stamp() | {"runs": len(rows), "best": self._best(rows)}
            formats.write_json(self.path / "sweep.json", summary)

    def read_best(self) -> dict[str, Any] | None:
        """Read the run with the smallest certificate, as `collect` found it."""
        return formats.read_json(self.path / "sweep.json")["best"]

    def list_rows(self, outcomes: Sequence[Outcome]) -> list[dict[str, Any]]:
        """Give each run its row of results.csv: its settings, and its figures or its failure."""
        rows = []
        for point, outcome in zip(self.points, outcomes, strict=True):
            row = {"run": point.name, **point.varied, "status": _STATUSES[outcome.status]}
            if self._tuned:
                row["chosen"] = outcome.is_reported and outcome.status == "done"
                row["range_ends"] = " ".join(outcome.range_ends)
            if outcome.failure is not None:
                row["failure"] = outcome.failure
            if outcome.status == "done":
                row |= {**outcome.figures, "delta": outcome.about["delta"]}
            if outcome.about.get("warnings"):
                row["warnings"] = " ".join(outcome.about["warnings"])
            rows.append(row)
        return rows

    def _failure(self, point: GridPoint) -> Path:
        return self.path / f"{point.name}.failed"

    def _best(self, rows: Sequence[dict[str, Any]]) -> dict[str, Any] | None:
        """Find the run with the smallest certificate, and recheck it; None while any is pending."""
        if any(row["status"] == "pending" for row in rows):
            return None
        values = {
            point: self._certificate(point, row)
            for point, row in zip(self.points, rows, strict=True)
            if row["status"] == "done"
        }
        certified = {point: value for point, value in values.items() if value is not None}
        if not certified:
            return None
        best = min(certified, key=certified.__getitem__)
        certification = self._certify(best)
        return {
            "run": best.name,
            "certificate": float(certification.bounds["certificate"]),
            "baseline_error": certification.baseline_error,
            "delta": best.request.config.delta,
        }

    def _certificate(self, point: GridPoint, row: dict[str, Any]) -> float | None:
        """Give a run's certificate, recomputed if the stored one did not allow for the sweep."""
        is_withheld = "certificate" in row and row["certificate"] is None
        classifies, folder = "log10_gamma" in row, self.run(point)
        if is_withheld and classifies and migrate.lacks_sweep_certificate(folder.format_version):
            certification = self._certify(point).bounds.get("certificate")
            return None if certification is None else float(certification)
        return row.get("certificate")

    def _certify(self, point: GridPoint) -> Any:
        """Recompute the certificates of a point's run."""
        model = point.request.objects.get("model", point.request.config.model)
        return open_run(self.run(point).path, model).certify()


def _as_json(value: Any) -> Any:
    """Keep a finite number, and write any other value as text."""
    is_number = type(value) in (int, float) and math.isfinite(value)
    return value if is_number else str(as_cell(value))


def _object_labels(point: GridPoint) -> dict[str, str]:
    """Name the Python objects among a point's values, which its stored settings cannot."""
    varied = point.varied.items()
    return {name: str(as_cell(value)) for name, value in varied if name in point.request.objects}


def _describe_settings(config: Config) -> dict[str, str]:
    """Write the settings that differ from their defaults as text, for grid.json.

    Defaults are left out, so that adding a setting to pnnjax does not make it another sweep.
    """
    if config.augment is False and not config.pick_rows:  # That is what its default comes to.
        config = config.updated(augment=None)
    if config.test_fraction == Config().test_share and not has_own_test_rows(config.data):
        config = config.updated(test_fraction=None)  # Likewise.
    return {name: str(value) for name, value in config.non_defaults().items()}
