"""A trained network with everything needed to use it and to recheck its numbers."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pnnjax.analysis.certification import ASSUMPTIONS, Certification, certify, float64_outputs
from pnnjax.data import DataSettings
from pnnjax.errors import PnnjaxError
from pnnjax.models import PolynomialNetwork
from pnnjax.models.network import architecture
from pnnjax.runs import checkpoints, formats
from pnnjax.runs.config import Config
from pnnjax.runs.folder import RunFolder
from pnnjax.runs.identity import describe_network
from pnnjax.runs.setup import Setup
from pnnjax.training.problem import Problem
from pnnjax.training.tracker import Record, predictions

PathLike = str | os.PathLike[str]


class Run:
    """What `pnnjax.train` and `pnnjax.load` return.

    Attributes:
        config: The complete settings.
        model: The network. It takes the rows that `inputs` returns.
        summary: The final figures, as in summary.json.
        history: One record for each evaluation, as in metrics.jsonl.
        folder: Where the run is stored, if it is.
    """

    def __init__(
        self,
        config: Config,
        model: PolynomialNetwork,
        history: Sequence[Record],
        summary: Record,
        setup: Setup,
        problem: Problem | None,
        folder: Path | None,
    ) -> None:
        self.config, self.model, self.folder = config, model, folder
        self.history, self.summary = list(history), summary
        self._setup, self._problem = setup, problem

    def __repr__(self) -> str:
        shown = ("epoch", "train_error", "test_error", "certificate")
        return f"Run({', '.join(f'{key}={self.summary[key]}' for key in shown)})"

    def inputs(self, data: Any, reader: DataSettings | None = None) -> Any:
        """Map raw rows to the network's inputs, exactly as in training.

        Args:
            data: An array, a data frame, a file or a dataset's name. Columns are matched by
                name where there are names.
            reader: How a file is written, where that cannot be detected.
        """
        encoding = self._setup.encoding
        is_path = isinstance(data, str | os.PathLike)
        x = encoding.read(data, reader) if is_path else encoding.encode(data)
        return self._setup.input_map.apply(x)

    def predict(self, data: Any, reader: DataSettings | None = None) -> Any:
        """The original label of each raw row, or its target in the original units."""
        outputs = float64_outputs(self.model, self.inputs(data, reader))
        setup, direction = self._setup, outputs[0]
        if setup.encoding.classes is None:
            standardised = predictions(outputs, self.summary["log_gain"])
            return setup.target_centre + setup.target_scale * standardised
        chosen = direction.argmax(axis=1) if direction.shape[1] > 1 else direction[:, 0] > 0
        return setup.encoding.decode(chosen.astype(int))

    def certify(self, delta: float | None = None) -> Certification:
        """Recompute the certificates in float64, at the run's δ or another."""
        if self._setup.encoding.classes is None:
            raise PnnjaxError("this run is a regression; its gap bound is in its summary")
        problem = self._rows()
        return certify(
            self.model,
            *problem.counted,
            problem.x_test,
            problem.y_test,
            delta=self.config.delta if delta is None else delta,
            candidates=problem.candidates,
        )

    def export(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write one NPZ file from which anyone can recheck the results with NumPy alone."""
        if Path(path).exists() and not overwrite:
            raise PnnjaxError(f"{path} exists; choose another name, or pass --overwrite")
        problem = self._rows()
        x, y = problem.counted
        arrays = formats.numbered(self.model.matrices) | {
            "degrees": np.array(self.model.degrees, np.int64),
            "p": self.config.p,
            "radii": [layer["radius"] for layer in self.summary["layers"]],
            "model": self.model.name,
            "activation": self.model.activation,
            "operations": describe_network(self.model)["operations"],
            "task": self.summary["task"],
            "delta": self.config.delta,
            # A float, as the divisor can be beyond int64; a power of two stays exact.
            "delta_divisor": float(problem.candidates),
            "x": x,
            "y": y,
            "x_test": problem.x_test,
            "y_test": problem.y_test,
        }
        if problem.classes is None:
            arrays["log_gain"] = self.summary["log_gain"]
        formats.write_arrays(Path(path), arrays)

    def _rows(self) -> Problem:
        if self._problem is None:
            self._problem = RunFolder(self.folder or Path()).problem(self.config, self._setup)
        return self._problem


def summarise(config: Config, setup: Setup, model: PolynomialNetwork, record: Record) -> Record:
    """An evaluation with what is needed to read it on its own."""
    about = {
        "task": config.task,
        "model": config.model,
        "degree": model.degree,
        "parameters": sum(w.size for w in model.matrices),
        "epochs": config.epochs,
        "delta": config.delta,
        "candidates": setup.candidates,
        "benchmark": setup.benchmark,
        "reserved_rows": config.reserved,
        "assumptions": list(ASSUMPTIONS),
        "notes": list(setup.notes),
    }
    warnings = [*setup.warnings, *record.get("warnings", ())]
    return formats.stamp() | about | record | {"warnings": warnings}


def load(path: PathLike) -> Run:
    """Open a run folder. An unfinished run is opened at its last checkpoint."""
    folder = RunFolder(Path(path))
    config = folder.config()
    epochs = checkpoints.saved_epochs(folder.checkpoints)
    if not (folder.finished or epochs):
        raise PnnjaxError(f"{path} has no weights yet; continue it with `pnnjax train --resume`")
    setup, history = folder.setup(), folder.history()
    if folder.finished:
        stored, name, first = folder.read_arrays("weights.npz"), "W{}", 1
    else:
        stored = checkpoints.read(folder.checkpoints / str(epochs[-1]))
        name, first = "params.weights.{}", 0
        history = [record for record in history if record["epoch"] <= epochs[-1]]
    with formats.reading(folder.path):
        kind = architecture(config.model)
        count = len(kind.shapes([1, *config.widths, 1]))
        matrices = [stored[name.format(first + j)] for j in range(count)]
        model = kind(matrices, config.degree, config.activation)
        summary = (
            formats.read_json(folder.path / "summary.json")
            if folder.finished
            else summarise(config, setup, model, history[-1])
        )
    return Run(config, model, history, summary, setup, None, folder.path)
