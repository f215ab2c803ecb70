"""What became of each run of a sweep, read from its folder alone."""

import ast
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pnnjax.errors import PnnjaxError
from pnnjax.evaluation.records import Record
from pnnjax.store import formats, migrate
from pnnjax.store.folder import RunFolder
from pnnjax.store.loading import open_run
from pnnjax.store.run import Run
from pnnjax.utils.plugins import CUSTOM


class Outcome(NamedTuple):
    settings: dict[str, str | tuple[str, ...]]
    """Those that were asked for and differ from their defaults, as text."""
    status: Literal["done", "diverged", "failed", "unfinished"]
    summary: Record | None = None


def is_sweep(folder: Path) -> bool:
    return (folder / "grid.json").exists()


def read_grid(sweep: Path) -> dict[str, Any]:
    """Read a sweep's grid.json."""
    return migrate.upgrade_grid(formats.read_json(sweep / "grid.json"))


def outcomes_in(sweep: Path) -> list[Outcome]:
    """List every point of the grid, including those that left no weights."""
    grid, outcomes = read_grid(sweep), []
    for number, stored in enumerate(grid["runs"]):
        member = sweep / f"run-{number:03d}"
        asked = {name: _as_text(value) for name, value in stored.items() if name != "rows_sha256"}
        settings = asked | grid["labels"].get(member.name, {})
        outcomes.append(_outcome(member, settings, grid["format_version"]))
    # A default that a sweep decides for all its runs, and another sweep may decide otherwise.
    is_biased = any(
        o.summary.get("bias") for o in outcomes if o.summary and "bias" not in o.settings
    )
    return [each._replace(settings={"bias": str(is_biased), **each.settings}) for each in outcomes]


def outcome_of(run: Run) -> Outcome:
    chosen = run.config.chosen().items()
    asked = {name: _as_text(str(value)) for name, value in chosen if name not in run.decided}
    asked["bias"] = str(bool(run.config.bias))
    if run.unfinished_at is not None:
        return Outcome(asked | object_labels(run), "unfinished")
    return Outcome(asked | object_labels(run), "done", run.summary)


def object_labels(run: Run) -> dict[str, Any]:
    """Give the sweep's names for the Python objects that the run's settings all call "custom"."""
    has_objects = CUSTOM in str(run.config.chosen())  # A large grid takes a while to read.
    if not (has_objects and run.folder and is_sweep(run.folder.parent)):
        return {}
    labels = read_grid(run.folder.parent)["labels"]
    return dict(labels.get(run.folder.name, {}))


def _outcome(member: Path, settings: dict[str, Any], version: int) -> Outcome:
    if RunFolder(member).finished:
        try:
            (run := open_run(member)).require_figures()
        except PnnjaxError:
            return Outcome(settings, "failed")
        return Outcome(settings, "done", run.summary)
    if not (note := member.with_suffix(".failed")).exists():
        return Outcome(settings, "unfinished")
    is_marked = member.with_suffix(".diverged").exists()
    diverged = is_marked or migrate.failed_by_diverging(note.read_text("utf-8"), version)
    return Outcome(settings, "diverged" if diverged else "failed")


def _as_text(stored: str) -> str | tuple[str, ...]:
    """Take apart a list of settings, which was stored as Python prints it."""
    try:
        return tuple(map(str, ast.literal_eval(stored))) if stored.startswith("(") else stored
    except (ValueError, SyntaxError, TypeError):
        return stored
