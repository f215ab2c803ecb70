"""Read and write the files of one run. docs/formats.md describes each of them.

The order of writing shows how far a run has come. config.toml is first, setup.json is the last file
before training, and summary.json is the last of the results. Each is written atomically.
"""

import functools
import json
import os
import re
import shutil
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from pnnjax.data import Encoding, Split, is_named_dataset
from pnnjax.data.encoding import SchemaError
from pnnjax.data.input_map import LazyInputs
from pnnjax.data.sources import read_dataset
from pnnjax.data.split import RowSet, divide
from pnnjax.data.streamed import StreamedRows, read_archive
from pnnjax.errors import PnnjaxError, warn
from pnnjax.evaluation.problem import TASKS, Problem
from pnnjax.evaluation.records import Record
from pnnjax.models.network import Params
from pnnjax.store import formats, migrate
from pnnjax.store.config import Config, is_stored_config, read_toml
from pnnjax.store.formats import BEFORE_SETUP, LOCK, RUN_FILES, array_names, is_report
from pnnjax.store.network import Description
from pnnjax.store.spec import RunSpec
from pnnjax.utils.arrays import HostArray
from pnnjax.utils.blocks import AnyRows
from pnnjax.utils.files import PARTIAL, unfinished_target
from pnnjax.utils.messages import join_values
from pnnjax.utils.settings import names_in

# These settings may change when a run is resumed. The data may have moved or been saved anew, as
# its fingerprint identifies it.
_FREE_ON_RESUMING = (*names_in(Config, "path"), "text_encoding", "callbacks")
# What the file browsers of macOS and Windows leave in a folder that they have shown.
_BROWSERS_FILES = re.compile(r"\.DS_Store|\._.*|\.localized|Thumbs\.db|desktop\.ini", re.IGNORECASE)

_INPUT_KEYS = ("x", "x_test", "x_validation")
_VALIDATION_KEYS = ("x_validation", "y_validation", "weight_validation")
_SPARSE_PARTS = ("data", "indices", "indptr")


def is_vacant(folder: Path) -> bool:
    """Tell whether a folder is absent, or holds nothing that writing a run could destroy."""
    if folder.exists() and not folder.is_dir():
        return False
    return all(map(_can_be_ignored, folder.glob("*")))


def _can_be_ignored(path: Path) -> bool:
    """Tell whether a file is a file browser's, half-written by pnnjax, or pnnjax's lock.

    Taking the lock empties its file, so a lock file with contents must be the user's.
    """
    if _BROWSERS_FILES.fullmatch(path.name):
        return True
    return path.suffix == PARTIAL or (path.name == LOCK and not path.stat().st_size)


def saved_epochs(directory: Path) -> list[int]:
    """List the epochs that have a checkpoint. Orbax gives a folder its name once it is complete."""
    return sorted(int(path.name) for path in directory.glob("*") if path.name.isdecimal())


def fresh_folder(parent: Path, stem: str) -> Path:
    """Create and return the first of stem, stem-2, stem-3 … that does not exist."""
    number = 1
    while True:
        path = parent / (stem if number == 1 else f"{stem}-{number}")
        with suppress(FileExistsError):
            path.mkdir(parents=True)
            return path
        number += 1


@dataclass(frozen=True)
class RunFolder:
    """The folder of one run, which need not exist yet."""

    path: Path

    @property
    def checkpoints(self) -> Path:
        """The folder of the checkpoints."""
        return self.path / "checkpoints"

    @property
    def report(self) -> Path:
        """The path of the HTML report."""
        return self.path / "report.html"

    @property
    def started(self) -> bool:
        """Whether the run has written its settings."""
        return (self.path / "config.toml").is_file()

    @property
    def is_set_up(self) -> bool:
        """Whether the run has written all that precedes training."""
        return self.started and (self.path / "setup.json").is_file()

    @property
    def format_version(self) -> int:
        """The format of the release that began the run."""
        return int(formats.read_json(self.path / "setup.json")["format_version"])

    @property
    def finished(self) -> bool:
        """Whether the run has written all its results."""
        return (self.path / "summary.json").is_file()

    def check_usable(self, resume: bool) -> None:
        """Refuse a folder in which training would overwrite something."""
        if self.started and not resume:
            raise PnnjaxError(
                f"{self.path} already holds a run; continue it with --resume, "
                "or choose another --out"
            )
        if not (self.started or is_vacant(self.path)):
            raise PnnjaxError(f"{self.path} is not an empty folder or a run; choose another --out")
        if self.started and not self.finished and (foreign := self._find_foreign_files()):
            raise PnnjaxError(
                f"{self.path} holds {join_values(foreign)}, which pnnjax did not write for this "
                "run and would replace; move them away, or choose another --out"
            )

    def _find_foreign_files(self) -> list[str]:
        """List the user's files whose names training has still to write."""
        present = [name for name in RUN_FILES if (self.path / name).exists()]
        if not self.is_set_up:
            own = [name for name in BEFORE_SETUP if array_names(self.path / name)]
            own += ["config.toml"] if is_stored_config(self.path / "config.toml") else []
            return [name for name in present if name not in own]
        foreign = []
        if "weights.npz" in present and "W1" not in array_names(self.path / "weights.npz"):
            foreign.append("weights.npz")
        if "report.html" in present and not is_report(self.report):
            foreign.append("report.html")
        return foreign

    def config_to_resume(self, asked: Config) -> Config:
        """Return the stored settings, after checking that `asked` does not contradict them.

        The settings that may change on resuming, such as paths, are taken from `asked`.
        """
        stored, decided, changes = self.config(), self.decided(), []
        free = list(_FREE_ON_RESUMING)
        if self.is_set_up and migrate.may_be_renamed(stored.model, self.format_version):
            free.append("model")  # Its operations are still checked.
        # A setting that pnnjax decided may be left open. A user's feature map must be named again.
        open_ended = {*decided, *migrate.ALWAYS_DECIDED}
        open_ended -= {"features"} if stored.has_own_features else set()
        aliases = {**TASKS[stored.task].aliases} if stored.task else {}
        if stored.objective in ("robust", "smooth-fit"):  # The default objective led to these.
            aliases["accuracy"] = stored.objective
        for name, default in ((f.name, f.default) for f in fields(stored) if f.name not in free):
            old, new = getattr(stored, name), getattr(asked, name)
            is_alias = name == "objective" and aliases.get(old, old) == aliases.get(new, new)
            is_open = name in open_ended and new in (default, "auto")
            if not (old == new or is_alias or is_open):
                changes.append(f"{name} was {old!r} and is now {new!r}")
        if changes:
            longer = asked.epochs not in (None, stored.epochs)
            remedy = f"train on with --init {self.path}" if longer else "start a new run"
            raise PnnjaxError(
                f"cannot resume {self.path}: {', '.join(changes)}; "
                f"restore the old settings, or {remedy} in another --out"
            )
        moved = {name: getattr(asked, name) for name in free if name != "init"}
        return stored.updated(**moved)

    def same_rows(self, spec: RunSpec, read: Callable[[Encoding], Split]) -> Split:
        """Call `read` with the run's encoding, and refuse the rows unless they are the run's."""
        lacking = ""
        with suppress(SchemaError):
            split = read(spec.encoding)
            if split.fingerprint() == spec.fingerprint:
                return split
            if spec.weighted and split.weight is None:
                lacking = ", which had a sample_weight"
        raise PnnjaxError(
            f"cannot resume {self.path}: the rows of data {spec.config.data} are not those of "
            f"{self.config().data} then{lacking}; restore the old data, or start a new run in "
            "another --out"
        )

    def begin(
        self, spec: RunSpec, asked: Config, problem: Problem, init: Params | None, start: Params
    ) -> None:
        """Write what precedes training, and clear away what an interrupted writer left.

        `asked` has the settings before any automatic choice, `init` the parameters of a warm start,
        and `start` those of the first step.
        """
        for partial in self.path.glob(f".*{PARTIAL}"):
            if unfinished_target(partial) in RUN_FILES:
                partial.unlink()
        for partial in self.checkpoints.glob("*orbax-checkpoint-tmp*"):
            shutil.rmtree(partial)
        if self.is_set_up:
            if "resumed_on" in (spec.hardware or ()):
                stored = formats.read_json(self.path / "setup.json")
                formats.write_json(self.path / "setup.json", stored | {"hardware": spec.hardware})
            return
        formats.write_text(self.path / "config.toml", spec.config.to_toml(asked))
        if spec.input_map.is_own or not is_named_dataset(spec.config.data):
            # A user's file or code may change or go; a named dataset can be read again.
            formats.write_arrays(self.path / "rows.npz", rows_to_arrays(problem))
        if init is not None:
            self._write_params("init.npz", init, spec.network)
        if spec.learned is not None:
            formats.write_arrays(self.path / "learned.npz", {"keys": spec.learned})
        formats.write_arrays(self.path / "start.npz", formats.name_matrices(start["weights"]))
        formats.write_json(self.path / "setup.json", formats.stamp() | spec.to_dict())

    def finish(
        self, params: Params, picked: HostArray | None, network: Description, summary: Record
    ) -> None:
        """Write the final weights, and then the summary, which marks the run as finished."""
        self.flush_history()
        more = {"picked": picked} if picked is not None else {}
        self._write_params("weights.npz", params, network, **more)
        formats.write_json(self.path / "summary.json", summary)

    def read_params(self, name: str) -> tuple[Params, Description]:
        """Read the parameters in a file, and the description of their network if it has one."""
        arrays = self.read_arrays(name)
        network = json.loads(arrays["network"].item()) if "network" in arrays else {}
        return formats.gather_params(arrays), network

    def start(self) -> tuple[Any, ...] | None:
        """Read the matrices before the first step, if they were stored."""
        is_stored = (self.path / "start.npz").exists()
        return self.read_params("start.npz")[0]["weights"] if is_stored else None

    def learned(self) -> Any:
        """Read the hashes of the rows that the weights were trained on, if they were stored."""
        is_stored = (self.path / "learned.npz").exists()
        return self.read_arrays("learned.npz")["keys"] if is_stored else None

    def _write_params(self, name: str, params: Params, network: Description, **more: Any) -> None:
        """Write parameters to an NPZ file, with the description of their network."""
        arrays = formats.name_matrices(params["weights"]) | {"network": json.dumps(network)} | more
        arrays |= {f"scalars.{key}": value for key, value in params["scalars"].items()}
        arrays |= {f"extras.{key}": value for key, value in params["extras"].items()}
        formats.write_arrays(self.path / name, arrays)

    def config(self) -> Config:
        """Read the run's settings."""
        if not self.started:
            raise PnnjaxError(f"{self.path} is not a run; give a folder that `pnnjax train` wrote")
        return Config.from_toml(self.path / "config.toml")

    def decided(self) -> list[str]:
        """Read the names of the settings that pnnjax chose for this run."""
        return read_toml(self.path / "config.toml")[1]

    def spec(self, config: Config | None = None, features: object = None) -> RunSpec:
        """Read the run's spec. One of an earlier format allows no bound until `audit` has run.

        `config` replaces the stored settings, and `features` is the code of a user's feature map.
        """
        config, decided = config or self.config(), self.decided()
        with formats.reading(self.path / "setup.json"):
            stored = migrate.upgrade_setup(formats.read_json(self.path / "setup.json"))
            spec = RunSpec.from_dict(stored, config, decided)
        return spec.with_features(features)

    def audit(self, spec: RunSpec, load_rows: Callable[[], Problem] | None = None) -> RunSpec:
        """Give the spec of a run of an earlier format its true budget, by checking its rows."""
        if not migrate.is_earlier(spec.format_version):
            return spec
        old_run = migrate.OldRun(
            folder=self.path,
            setup=formats.read_json(self.path / "setup.json"),
            settings=spec.config,
            row_seed=spec.config.row_seed,
            had_init=bool(spec.config.init),
            encoding=spec.encoding,
            input_map=spec.input_map,
            load_rows=load_rows or functools.partial(self.problem, spec),
        )
        audited = RunSpec.from_dict(migrate.audit_setup(old_run), spec.config, spec.decided)
        return replace(spec, budget=audited.budget, warnings=audited.warnings)

    @property
    def has_rows(self) -> bool:
        """Whether the run stored its rows, as it does unless they are a named data set's."""
        return (self.path / "rows.npz").exists()

    def problem(self, spec: RunSpec) -> Problem:
        """Load the run's rows, or read them again from their source."""
        config = spec.config
        if self.has_rows:
            return rows_from_arrays(self.read_arrays("rows.npz"), spec)
        if not is_named_dataset(config.data) and not Path(config.data).exists():
            raise PnnjaxError(f"{self.path / 'rows.npz'} is missing; restore it from a copy")
        split = divide(read_dataset(config), config, config.row_seed, spec.encoding)
        if split.fingerprint() != spec.fingerprint:
            raise PnnjaxError(
                f"the rows of {config.data} are no longer those that {self.path} was trained on; "
                "restore the files, or correct data_dir or undo another change in its config.toml"
            )
        return spec.map_split(split)

    def history(self) -> list[Record]:
        """Read the intact records in metrics.jsonl, and warn if any are damaged or lost."""
        records, complaint = self._read_history()
        warn([complaint] if complaint else [])
        return records

    def _read_history(self) -> tuple[list[Record], str | None]:
        """Return the intact records, and a warning if any are damaged or lost."""
        path = self.path / "metrics.jsonl"
        try:
            # What follows the last line break was cut off while it was being written.
            lines = path.read_bytes().split(b"\n")[:-1]
        except OSError:
            lines = []
        records, damaged = [], []
        for number, line in enumerate(lines, start=1):
            try:
                records.append(check_record(json.loads(line)))
            except ValueError:
                damaged.append(number)
        if damaged:
            numbers = join_values(damaged, 3)
            return records, f"{path} is damaged in line {numbers}, which was left out."
        if not records and (self.finished or any(self.checkpoints.glob("[0-9]*"))):
            return records, f"{path} is missing or empty, so the earlier evaluations are lost."
        return records, None

    def summary(self) -> Record:
        """Read summary.json, and check that it is complete."""
        with formats.reading(self.path / "summary.json"):
            return check_record(formats.read_json(self.path / "summary.json"), is_summary=True)

    def rewind(self, history: Sequence[Record]) -> None:
        """Replace metrics.jsonl by these records. If it was damaged, a copy of it is kept."""
        path = self.path / "metrics.jsonl"
        if self._read_history()[1] and path.is_file():
            shutil.copyfile(path, self.path / "metrics.damaged.jsonl")
        formats.write_text(path, "".join(map(_format_line, history)))

    def append(self, record: Record) -> None:
        """Add a record to metrics.jsonl."""
        with (self.path / "metrics.jsonl").open("ab") as file:
            file.write(_format_line(record).encode())

    def flush_history(self) -> None:
        """Wait until the records are on the disk, as they must be before any weights of theirs."""
        with (self.path / "metrics.jsonl").open("ab") as file:
            os.fsync(file.fileno())

    def read_arrays(self, name: str) -> dict[str, Any]:
        """Read one of the run's NPZ files, without its version stamp."""
        path = self.path / name
        with formats.reading(path):
            stored = read_archive(path)
            formats.check_version(stored["format_version"].item(), path)
        return {key: array for key, array in stored.items() if key not in formats.stamp()}


def _format_line(record: Record) -> str:
    return json.dumps({"format_version": formats.FORMAT_VERSION} | record, allow_nan=False) + "\n"


_EVERY_RECORD: dict[str, Any] = {
    **dict.fromkeys(("epoch", "rows", "test_rows"), int),
    **dict.fromkeys(("test_error", "gap", "certificate"), Real | None),
    "precision": str,
    "train_error": Real,
    "bounds": dict,
    "layers": list,
}
_SUMMARY: dict[str, Any] = {
    **dict.fromkeys(("task", "model"), str),
    **dict.fromkeys(("parameters", "epochs", "candidates"), int),
    "degree": int | None,
    **dict.fromkeys(("assumptions", "notes"), list),
    "delta": Real,
}


def check_record(record: Any, *, is_summary: bool = False) -> Record:
    """Raise ValueError unless a stored record has the keys that every record has."""
    if not isinstance(record, dict):
        raise ValueError("it is no JSON object")
    wanted = _EVERY_RECORD | (_SUMMARY if is_summary else {})
    if "train_r2" in record or record.get("task") == "regression":
        wanted["log_gain"] = Real
    lacking = [key for key, kind in wanted.items() if not isinstance(record.get(key, ...), kind)]
    if lacking:
        raise ValueError(f"it lacks {', '.join(lacking[:4])}")
    return record


def rows_to_arrays(problem: Problem) -> dict[str, Any]:
    """Convert a run's rows to the arrays of rows.npz.

    Inputs that are mapped lazily are stored unmapped, and sparse ones as the parts of a CSR matrix.
    """
    rows = {name: getattr(problem, name) for name in ("x", "y", "reserved", "x_test", "y_test")}
    rows |= dict(zip(_VALIDATION_KEYS, problem.validation or (), strict=False))
    rows["weight"] = problem.weight
    if not isinstance(problem.x, LazyInputs):
        rows["raw_test"] = problem.raw_test
    else:
        rows["raw" if problem.x.on_device else "streamed"] = True
        for name in [name for name in _INPUT_KEYS if name in rows]:
            raw = rows[name] = rows[name].raw
            if isinstance(raw, StreamedRows) and raw.is_sparse:
                matrix = rows.pop(name).as_sparse()
                rows |= {f"{name}.{part}": getattr(matrix, part) for part in _SPARSE_PARTS}
                rows[f"{name}.shape"] = matrix.shape
    return {name: array for name, array in rows.items() if array is not None}


def rows_from_arrays(arrays: Mapping[str, Any], spec: RunSpec) -> Problem:
    """Rebuild the problem from the result of `rows_to_arrays`."""
    rows = dict(arrays)
    if rows.get("raw") or rows.get("streamed"):
        on_device = bool(rows.get("raw"))
        for name in _INPUT_KEYS:
            if f"{name}.shape" in rows or name in rows:
                rows[name] = LazyInputs(_raw_rows(rows, name), spec.input_map, on_device)
        rows["raw_test"] = rows["x_test"].raw
    has_validation = "x_validation" in rows
    return spec.make_problem(
        train=RowSet(rows["x"], rows["y"], rows.get("weight")),
        reserved=int(rows["reserved"]),
        validation=RowSet._make(map(rows.get, _VALIDATION_KEYS)) if has_validation else None,
        test=RowSet(rows["x_test"], rows["y_test"]),
        raw_test=rows.get("raw_test"),
    )


def _raw_rows(arrays: Mapping[str, Any], name: str) -> AnyRows:
    """Read unmapped rows, which stay sparse or on disk if they were."""
    if name in arrays:
        return StreamedRows.of(arrays[name]) or arrays[name]
    from scipy.sparse import csr_array

    parts = tuple(arrays[f"{name}.{part}"] for part in _SPARSE_PARTS)
    matrix = csr_array(parts, shape=tuple(arrays[f"{name}.shape"]))
    return StreamedRows(matrix, np.arange(matrix.shape[0]))
