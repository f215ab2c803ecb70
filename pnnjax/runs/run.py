"""A trained network with everything needed to use it and to recheck its numbers."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from pnnjax.analysis.calibration import Calibration
from pnnjax.analysis.certification import (
    ASSUMPTIONS,
    NO_RANDOMISED,
    Certification,
    Inputs,
    certify_inputs,
)
from pnnjax.analysis.decisions import float64_outputs
from pnnjax.analysis.polynomial import Polynomial
from pnnjax.analysis.predictor import Predictor
from pnnjax.analysis.randomised import randomised_classes
from pnnjax.analysis.verified import ScoreFunction
from pnnjax.bounds.allowance import allowance_note
from pnnjax.bounds.checks import count
from pnnjax.data import DataSettings, Encoding
from pnnjax.data.provenance import Provenance
from pnnjax.errors import PnnjaxError, ReportedWarning, warn
from pnnjax.models.network import Network, Params
from pnnjax.runs import formats, migration
from pnnjax.runs.config import Config
from pnnjax.runs.export import arrays_to_certify
from pnnjax.runs.folder import RunFolder
from pnnjax.runs.ownership import refuse_names_in_use, refuse_to_overwrite, require_export
from pnnjax.runs.predictor_file import predictor_arrays
from pnnjax.runs.setup import Setup
from pnnjax.training.problem import Problem
from pnnjax.training.records import Record, is_final
from pnnjax.utils.plugins import CUSTOM

UNWEIGHTED = "Training weighted the rows, but every error and bound is about the unweighted error."
_WEIGHTLESS = (
    "Rows of weight zero are left out, so errors and bounds say nothing of rows like them."
)

PathLike = str | os.PathLike[str]


class Run:
    """What `pnnjax.train` and `pnnjax.load` return.

    Attributes:
        config: The complete settings.
        model: The network. It takes the rows that `inputs` returns.
        summary: The final figures, as in summary.json.
        history: One record for each evaluation, as in metrics.jsonl.
        folder: Where the run is stored, if it is.
        classes: The labels, in the order of the columns of `predict_proba`; None in regression.
    """

    def __init__(
        self,
        config: Config,
        model: Network | Callable[[], Network],
        history: Sequence[Record],
        summary: Record,
        setup: Setup,
        problem: Problem | None,
        folder: Path | None,
        scalars: Mapping[str, Any] | None = None,
        decided: Sequence[str] = (),
        start: Sequence[Any] | None = None,
    ) -> None:
        self.config, self.folder, self.decided = config, folder, tuple(decided)
        self._stored_history, self._stored_summary = list(history), summary
        self._model, self._scalars = model, dict(scalars or {})
        self._setup, self._problem, self._start = setup, problem, start

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A run that was pickled in format 1 or 2 has its figures under their public names.
        if "_stored_summary" not in state:
            state["_stored_history"] = state.pop("history")
            state["_stored_summary"] = state.pop("summary")
        vars(self).update(state)

    @cached_property
    def summary(self) -> Record:
        return migration.reviewed(self._stored_summary, self.reviewed_setup)

    @cached_property
    def history(self) -> list[Record]:
        return [migration.reviewed(record, self.reviewed_setup) for record in self._stored_history]

    @cached_property
    def reviewed_setup(self) -> Setup:
        # With all that has seen the rows. For an old format that takes a pass over them.
        setup = migration.with_provenance(self._setup, self.config, self.folder, self._rows)
        # A callback can let the test rows choose, which only the last record knows of.
        ending = Provenance(no_held_out=self._stored_summary.get("no_held_out"))
        return setup.with_provenance(setup.known_provenance.joined(ending))

    @property
    def predates_format_3(self) -> bool:
        return self._setup.provenance is None

    def learned_keys(self) -> Any:
        # Those of the rows that the weights have learned from, or None if that is not known.
        return self._setup.learned if self.folder is None else RunFolder(self.folder).learned()

    @property
    def unfinished_at(self) -> int | None:
        # The epoch that the weights are from, if the run has not ended.
        return None if is_final(self._stored_summary) else int(self._stored_summary["epoch"])

    @property
    def model(self) -> Network:
        # A user's architecture may not be at hand, and reports do not need it.
        if not isinstance(self._model, Network):
            self._model = self._model()
        return self._model

    @model.setter
    def model(self, model: Network) -> None:
        self._model = model

    @property
    def params(self) -> Params:
        model = self.model
        return {"weights": model.matrices, "scalars": self._scalars, "extras": model.extras()}

    @property
    def classes(self) -> tuple[Any, ...] | None:
        return self._setup.encoding.classes

    @property
    def encoding(self) -> Encoding:
        return self._setup.encoding

    @property
    def _predictor(self) -> Predictor:
        setup = self._setup
        if self.classes is None:
            self.require_figures()  # They hold the gain.
        target = setup.target_centre, setup.target_scale, self._stored_summary.get("log_gain", 0.0)
        return Predictor(self.model, setup.encoding, setup.input_map, target, self._calibration)

    def require_figures(self) -> None:
        if "lost" in self._stored_summary:
            raise PnnjaxError(self._stored_summary["lost"])

    def _calibration(self) -> Calibration:
        if "calibration" in self._stored_summary:
            return Calibration(**self._stored_summary["calibration"])
        from pnnjax.training.metrics.measures import calibration_of

        return calibration_of(self.model, self._rows())

    def setup_and_rows(self) -> tuple[Setup, Problem]:
        return self.reviewed_setup, self._rows()

    def __repr__(self) -> str:
        shown = ("epoch", "train_error", "test_error", "certificate")
        return f"Run({', '.join(f'{key}={self.summary[key]}' for key in shown)})"

    def inputs(self, data: Any, reader: DataSettings | None = None) -> Any:
        """Map raw rows to the network's inputs, exactly as in training.

        Args:
            data: An array, a data frame, a file or a dataset's name. Columns are matched by
                name where there are names.
            reader: How a file is written, where that cannot be detected.

        Returns:
            A float32 array of (rows, features).
        """
        return self._predictor.inputs(data, reader)

    def encoded(self, data: Any, reader: DataSettings | None = None) -> Any:
        """Raw rows as numbers in the data's units, with categories one-hot and gaps filled.

        Args:
            data: An array, a data frame, a file or a dataset's name, as for `inputs`.
            reader: How a file is written, where that cannot be detected.

        Returns:
            An array that `logits` takes once it is a JAX array.
        """
        return self._predictor.encoded(data, reader)

    def predict(
        self,
        data: Any,
        reader: DataSettings | None = None,
        *,
        randomised: bool = False,
        seed: int | None = None,
    ) -> Any:
        """The original label of each raw row, or its target in the original units.

        Args:
            data: An array, a data frame, a file or a dataset's name, as for `inputs`.
            reader: How a file is written, where that cannot be detected.
            randomised: Use the classifier of the randomised certificate, which adds noise.
            seed: Of that noise; by default it is fresh at each call.

        Returns:
            An array with one entry for each row.
        """
        if seed is not None and not randomised:
            raise PnnjaxError("seed applies only to the randomised classifier; ask for that too")
        if randomised and self._setup.encoding.classes is None:
            raise PnnjaxError("a regression has no randomised classifier; leave randomised out")
        if not randomised:
            return self._predictor.predict(data, reader)
        if self._setup.encoding.sparse_columns:
            raise PnnjaxError(
                f"there is no randomised classifier, as {NO_RANDOMISED}; leave it out"
            )
        x = self.inputs(data, reader)
        # Only a finished run of this format has stored the noise that its certificate is for.
        choice = (
            self.summary.get("choices", {}).get("randomised")
            or self.certify().choices["randomised"]
        )
        score = ScoreFunction(self.model)
        rng = np.random.default_rng(None if seed is None else count("seed", seed, 0))
        classes = randomised_classes(score, self._rows().geometry(score.degree), choice, x, rng)
        return self._setup.encoding.decode(classes)

    def predict_proba(self, data: Any, reader: DataSettings | None = None) -> Any:
        """The softmax of `logits`, whose scale was fitted on rows that were not trained on.

        Args:
            data: An array, a data frame, a file or a dataset's name, as for `inputs`.
            reader: How a file is written, where that cannot be detected.

        Returns:
            An array of (rows, classes), in the order of `classes`.
        """
        return self._predictor.predict_proba(data, reader)

    def logits(self, data: Any, reader: DataSettings | None = None) -> Any:
        """Scores on the scale of log-probabilities, of which the largest is the predicted class.

        Args:
            data: As for `inputs`, or a JAX array of numbers. JAX can then compile and
                differentiate this in reverse mode, unless `features` is other than none or sqrt.
            reader: How a file is written, where that cannot be detected.

        Returns:
            An array of (rows, classes), in the order of `classes`.
        """
        return self._predictor.logits(data, reader)

    def measures(self) -> dict[str, Any]:
        """Norms, margins and rates from the literature, for the trained weights.

        Returns:
            For each measure, `log10_NAME` and `NAME_kind`. Both are None where it does not apply.
        """
        from pnnjax.training.metrics.measures import measures_of

        problem = self._rows()
        start = self._start if self.folder is None else RunFolder(self.folder).start()
        outputs = float64_outputs(self.model, problem.counted[0])
        return measures_of(self.model, outputs, problem, self.config.p, start)

    def polynomial(self) -> Polynomial:
        """The network multiplied out, if it has at most 5 million monomials.

        Returns:
            Its coefficients, with the variables' names.
        """
        return Polynomial.of(self._predictor)

    def robustness(
        self, epsilon: float, x: Any = None, y: Any = None, *, steps: int = 40, seed: int = 0
    ) -> dict[str, Any]:
        """Accuracy when each row may be moved by up to `epsilon`.

        Args:
            epsilon: In the data's own units, such as pixel values from 0 to 255.
            x: Raw rows, as for `inputs`; by default the test rows.
            y: Their labels.
            steps: Of the PGD attack.
            seed: Of its random start.

        Returns:
            The accuracies `clean`, `fgsm_l2`, `pgd_l2` and `certified_l2`, and the same for
            `linf`; each row's certified radius, as `radii_l2` and `radii_linf`; and
            `log10_lipschitz`, a bound on the network's slope in ℓ2, on the unit ℓp ball.
        """
        from pnnjax.analysis.robustness import robustness

        predictor = self._predictor
        predictor.require_classes("robustness")
        if (x is None) != (y is None):
            raise PnnjaxError("only one of x and y was given; give both or neither")
        if x is not None:
            raw = predictor.encoded(x)
            return robustness(predictor, raw, predictor.indices(y, len(raw)), epsilon, steps, seed)
        problem = self._rows()
        if problem.raw_test is None or not len(problem.y_test):
            raise PnnjaxError(
                "this run holds no raw test rows; give some as x, with their labels y"
            )
        return robustness(predictor, problem.raw_test, problem.y_test, epsilon, steps, seed)

    def certify(
        self, delta: float | None = None, *, assume_independent: bool = False
    ) -> Certification:
        """Recompute the certificates in float64, at the run's δ or another.

        Args:
            delta: The probability with which each bound may fail.
            assume_independent: Give your word for the rows now, if the run did not have it.

        Returns:
            The bounds and the measured errors.
        """
        if self._setup.encoding.classes is None:
            raise PnnjaxError("this run is a regression; its gap bound is in its summary")
        setup, problem = self.setup_and_rows()
        if assume_independent:
            setup = setup.with_provenance(replace(setup.known_provenance, assume_independent=True))
        reserved = problem.x[: problem.reserved]
        found = certify_inputs(
            self.model,
            Inputs(*problem.counted, problem.x_test, problem.y_test, reserved),
            setup.known_provenance,
            delta=self.config.delta if delta is None else delta,
            candidates=setup.candidates,
            unused_columns=problem.unused_columns,
        )
        warn(found.warnings, ReportedWarning)
        return replace(found, assumptions=tuple(_assumptions(self.config, setup)))

    def export(self, path: PathLike, *, overwrite: bool = False, rows: bool = False) -> None:
        """Write one NPZ file that predicts, with pnnjax or with NumPy alone.

        Args:
            path: The file to write.
            overwrite: Replace an earlier export of that name.
            rows: Add what rechecking the certificates needs. **Every row of the run's data can
                be recovered from such a file.**
        """
        path = Path(path).expanduser()
        refuse_names_in_use(path)
        arrays = predictor_arrays(self._predictor)
        if rows:
            self.require_figures()
            arrays |= arrays_to_certify(
                self.model, self.config, self.summary, *self.setup_and_rows()
            )
        formats.write_arrays(path, arrays, require_export if overwrite else refuse_to_overwrite)

    def _rows(self) -> Problem:
        if self._problem is None:
            self._problem = RunFolder(self.folder or Path()).problem(self.config, self._setup)
        return self._problem


def summarise(
    config: Config, setup: Setup, network: Record, params: Params, record: Record
) -> Record:
    """An evaluation with what is needed to read it on its own."""
    about = {
        "task": config.task,
        "model": network["model"] if config.model == CUSTOM else config.model,
        "degree": network["degree"] if network.get("polynomial", True) else None,
        "objective": config.objective,
        "parameters": sum(w.size for w in (*params["weights"], *params["extras"].values())),
        "epochs": config.epochs,
        "delta": config.delta,
        "candidates": setup.candidates,
        "sweep_runs": setup.known_provenance.sweep_runs,
        "benchmark": setup.benchmark,
        "reserved_rows": config.reserved,
        "assumptions": _assumptions(config, setup),
        "notes": list(setup.notes),
    }
    warnings = [*setup.warnings, *setup.known_provenance.warnings(record.get("test_rows", 0))]
    return formats.stamp() | about | record | {"warnings": warnings}


def _assumptions(config: Config, setup: Setup) -> list[str]:
    weighted = [UNWEIGHTED] if setup.weighted or config.class_weight else []
    weighted += (
        [_WEIGHTLESS] if any(note.endswith("of weight zero.") for note in setup.notes) else []
    )
    provenance = setup.known_provenance
    own_divisor = setup.candidates // provenance.sweep_runs
    paid = [allowance_note(setup.benchmark, own_divisor)] if setup.benchmark else []
    return [*ASSUMPTIONS, *provenance.assumptions(), *paid, *weighted]
