"""A sweep's files: its grid, its runs, and the table of their results."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pnnjax.data.datasets import has_own_test_rows
from pnnjax.errors import PnnjaxError
from pnnjax.evaluation.records import Record
from pnnjax.experiment.grid import GridPoint
from pnnjax.report.frames import as_cell, flatten_record
from pnnjax.store import formats, migrate
from pnnjax.store.config import Config
from pnnjax.store.folder import RunFolder, is_vacant
from pnnjax.store.loading import open_run
from pnnjax.store.outcomes import read_grid
from pnnjax.store.ownership import locked

_LEAST_PATIENCE = 600


@dataclass(frozen=True)
class SweepFolder:
    """Reads and writes one sweep. The tasks of a job array share it."""

    path: Path
    points: Sequence[GridPoint]

    @property
    def _patience(self) -> float:
        """Seconds to wait for another task, which may be reading every run and certifying one."""
        return _LEAST_PATIENCE + len(self.points)

    def run(self, point: GridPoint) -> RunFolder:
        return RunFolder(self.path / point.name)

    def claim(self) -> None:
        """Record the grid, or check that it is the one recorded: N must not change."""
        runs = [_chosen(m.request.config) | {"rows_sha256": m.fingerprint} for m in self.points]
        record = self.path / "grid.json"
        if not (is_vacant(self.path) or record.exists()):
            raise PnnjaxError(
                f"{self.path} is not an empty folder or a sweep; choose another --out"
            )
        with locked(self.path, self._patience):
            if not record.exists():
                labels = {m.name: own for m in self.points if (own := _object_labels(m))}
                formats.write_json(record, formats.stamp() | {"runs": runs, "labels": labels})
        recorded = read_grid(self.path)
        stored = recorded["runs"]
        # The hash of the rows shows whether a change of the text encoding matters.
        unchecked = {"text_encoding", *recorded["unchecked"]}
        changes = [f"it had {len(stored)} runs, not {len(runs)}"] * (len(stored) != len(runs)) + [
            f"{key} was {old.get(key)} and is now {new.get(key)}"
            for old, new in zip(stored, runs, strict=False)
            for key in sorted((old | new).keys() - unchecked)
            if old.get(key) != new.get(key)
        ]
        if changes:
            raise PnnjaxError(f"{self.path} holds another sweep ({changes[0]}); choose a new --out")

    def note_failure(self, point: GridPoint, cause: str) -> None:
        formats.write_text(self._failure(point), cause)

    def note_divergence(self, point: GridPoint) -> None:
        """Mark a run as having failed because its loss or its weights stopped being finite."""
        self._failure(point).with_suffix(".diverged").touch()

    def forget_failure(self, point: GridPoint) -> None:
        """Mark a run that is being tried again as pending, for other processes."""
        self._failure(point).unlink(missing_ok=True)
        self._failure(point).with_suffix(".diverged").unlink(missing_ok=True)

    def collect(self) -> None:
        """Write the table of all runs as they stand, and name the best."""
        with locked(self.path, self._patience):
            rows = self._rows()
            header = list(dict.fromkeys(key for row in rows for key in row))
            table = formats.csv_text(header, ([row.get(key) for key in header] for row in rows))
            formats.write_text(self.path / "results.csv", table)
            summary = formats.stamp() | {"runs": len(rows), "best": self._best(rows)}
            formats.write_json(self.path / "sweep.json", summary)

    def read(self) -> tuple[list[dict[str, Any]], dict[str, Any] | None]:
        """Read the table's rows, and the best run."""
        return self._rows(), formats.read_json(self.path / "sweep.json")["best"]

    def _failure(self, point: GridPoint) -> Path:
        return self.path / f"{point.name}.failed"

    def _rows(self) -> list[dict[str, Any]]:
        return [{"run": m.name, **m.varied, **self._outcome(m)} for m in self.points]

    def _outcome(self, point: GridPoint) -> dict[str, Any]:
        if not self.run(point).finished:
            if self._failure(point).exists():
                return {"status": "failed", "failure": self._failure(point).read_text("utf-8")}
            return {"status": "pending"}
        try:
            summary = self._summary(point)
        except PnnjaxError as error:
            return {"status": "failed", "failure": str(error)}
        warnings = {"warnings": " ".join(summary["warnings"])} if summary.get("warnings") else {}
        return {"status": "done"} | flatten_record(summary) | {"delta": summary["delta"]} | warnings

    def _summary(self, point: GridPoint) -> Record:
        run = open_run(self.run(point).path)
        run.require_figures()
        return run.summary

    def _best(self, rows: Sequence[dict[str, Any]]) -> dict[str, Any] | None:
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
        paid = self._certify(best)
        return {
            "run": best.name,
            "certificate": float(paid.bounds["certificate"]),
            "baseline_error": paid.baseline_error,
            "delta": best.request.config.delta,
        }

    def _certificate(self, point: GridPoint, row: dict[str, Any]) -> float | None:
        """Give a run's certificate, recomputed if the stored one did not allow for the sweep."""
        is_withheld = "certificate" in row and row["certificate"] is None
        classifies, folder = "log10_gamma" in row, self.run(point)
        if is_withheld and classifies and migrate.lacks_sweep_certificate(folder.format_version):
            paid = self._certify(point).bounds.get("certificate")
            return None if paid is None else float(paid)
        return row.get("certificate")

    def _certify(self, point: GridPoint) -> Any:
        model = point.request.objects.get("model", point.request.config.model)
        return open_run(self.run(point).path, model).certify()


def _object_labels(point: GridPoint) -> dict[str, str]:
    """Name the Python objects among a point's values, which its stored settings cannot."""
    varied = point.varied.items()
    return {name: str(as_cell(value)) for name, value in varied if name in point.request.objects}


def _chosen(config: Config) -> dict[str, str]:
    """List the settings that differ from their defaults, so that a new one changes no record."""
    if config.augment is False and not config.pick_rows:  # That is what its default comes to.
        config = config.updated(augment=None)
    if config.test_fraction == Config().test_share and not has_own_test_rows(config.data):
        config = config.updated(test_fraction=None)  # Likewise.
    return {name: str(value) for name, value in config.chosen().items()}
