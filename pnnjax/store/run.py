"""A trained network with everything needed to use it and to recheck its numbers."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from pnnjax.analysis.certification import Certification, certify_network
from pnnjax.analysis.polynomial import Polynomial
from pnnjax.analysis.predictor import Predictor
from pnnjax.bounds import Result
from pnnjax.bounds.checks import count, probability
from pnnjax.data import DataSettings, Encoding
from pnnjax.errors import PnnjaxError, ReportedWarning, warn
from pnnjax.evaluation.budget import Budget
from pnnjax.evaluation.certificates import NO_RANDOMISED, randomised_classes
from pnnjax.evaluation.guarantees import digest_weights, find_intervals, require_same_weights
from pnnjax.evaluation.intervals import Intervals
from pnnjax.evaluation.measurements import (
    ClassifierMeasurements,
    Measurements,
    Position,
    RegressionMeasurements,
)
from pnnjax.evaluation.norm_measures import compute_measures
from pnnjax.evaluation.outputs import Calibration, float64_outputs, predicted_classes
from pnnjax.evaluation.problem import Problem, fit_calibration
from pnnjax.evaluation.records import Record, read_measurements, read_position
from pnnjax.evaluation.snapshot import Evaluation
from pnnjax.evaluation.verified import ScoreFunction
from pnnjax.models.network import Network, Params
from pnnjax.store import formats, migrate
from pnnjax.store.config import Config
from pnnjax.store.export import arrays_to_certify, predictor_arrays
from pnnjax.store.folder import RunFolder
from pnnjax.store.formats import refuse_names_in_use, refuse_to_overwrite, require_export
from pnnjax.store.network import StoredNetwork
from pnnjax.store.spec import RunSpec, list_assumptions
from pnnjax.utils.arrays import HostArray, Matrix

if TYPE_CHECKING:
    from pnnjax.models import PolynomialNetwork
    from pnnjax.store.retraining import Retraining

PathLike = str | os.PathLike[str]


class RunContents(NamedTuple):
    """A run's spec, its summary, and the record of each evaluation."""

    spec: RunSpec
    summary: Record
    history: list[Record]


@dataclass(eq=False, repr=False)
class Run:
    """What `pnnjax.train` and `pnnjax.load` return.

    Attributes:
        config: The complete settings.
        model: The network. It takes the rows that `inputs` returns.
        summary: The final figures, as in summary.json.
        history: One record for each evaluation, as in metrics.jsonl.
        folder: Where the run is stored, if it is.
        classes: The labels, in the order of the columns of `predict_proba`; None in regression.
        picked: Under `pick_rows`, the indices of the picked rows among the counted ones, in the
            order of picking; else None.
    """

    _stored: RunContents
    weights: StoredNetwork
    folder: Path | None
    picked: HostArray | None = None
    # A run that has just been trained holds these two. Any other reads them from its folder.
    _problem: Problem | None = None
    _start: Sequence[Matrix] | None = None

    @property
    def config(self) -> Config:
        return self._stored.spec.config

    @property
    def summary(self) -> Record:
        return self._contents.summary

    @property
    def history(self) -> list[Record]:
        return self._contents.history

    @property
    def classes(self) -> tuple[Any, ...] | None:
        return self.encoding.classes

    @property
    def model(self) -> "PolynomialNetwork":
        return self.weights.model

    @model.setter
    def model(self, model: "PolynomialNetwork") -> None:
        self.weights.model = model

    @property
    def network(self) -> Network:
        """Internal: what computes the outputs, which needs no JAX until `model` has been used."""
        return self.weights.network

    @property
    def params(self) -> Params:
        """Internal: the present parameters."""
        return self.weights.params

    @property
    def decided(self) -> tuple[str, ...]:
        """Internal: the names of the settings that pnnjax chose."""
        return self._stored.spec.decided

    @property
    def encoding(self) -> Encoding:
        """Internal: the map from the user's columns and labels to numbers."""
        return self._stored.spec.encoding

    @property
    def spec(self) -> RunSpec:
        """Internal: all that was decided for the run, with the budget of its present weights."""
        return self._contents.spec

    @property
    def position(self) -> Position:
        """Internal: where the run stood at its last evaluation."""
        return read_position(self._stored.summary)

    @cached_property
    def measurements(self) -> Measurements:
        """Internal: what the last evaluation found."""
        self.require_figures()
        return read_measurements(self.summary)

    @property
    def problem(self) -> Problem:
        """Internal: the run's rows, which are read when they are first needed."""
        if self._problem is None:
            self._problem = RunFolder(self.folder or Path()).problem(self._stored.spec)
        return self._problem

    @property
    def unfinished_at(self) -> int | None:
        """Internal: the epoch that the weights are from, if the run has not ended."""
        return None if self.position.final else self.position.epoch

    @property
    def predictor(self) -> Predictor:
        """Internal: the network with its maps in and out."""
        spec = self._stored.spec
        return Predictor(
            network=self.network,
            load_model=partial(getattr, self.weights, "model"),
            encoding=spec.encoding,
            input_map=spec.input_map,
            target=spec.output_scale(self._log_gain),
            calibrate=self._calibration,
            load_intervals=self._intervals,
        )

    def learned_keys(self) -> HostArray | None:
        """Internal: give a hash of each row that the weights have been trained on, if known."""
        return RunFolder(self.folder).learned() if self.folder else self._stored.spec.learned

    def require_figures(self) -> None:
        """Internal: refuse a run whose weights are intact but whose records are lost."""
        if "lost" in self._stored.summary:
            raise PnnjaxError(self._stored.summary["lost"])

    @cached_property
    def _contents(self) -> RunContents:
        """The stored contents, with the budget that follows from the rows and the run's ending.

        For a run of an earlier format this reads the rows, so predicting does without it.
        """
        spec, summary, history = self._stored
        if self.folder is not None:
            spec = RunFolder(self.folder).audit(spec, lambda: self.problem)
        budget = spec.budget.merge(self.position.provenance).merge(migrate.audit_ending(summary))
        if not self.position.final:
            budget = budget.while_training(spec.config.evaluations)
        is_sparse = bool(spec.encoding.sparse_columns)
        return RunContents(
            replace(spec, budget=budget),
            migrate.upgrade_record(summary, budget, is_sparse),
            [migrate.upgrade_record(record, budget, is_sparse) for record in history],
        )

    @property
    def _stored_measurements(self) -> Measurements:
        """The last record as it was stored. Only what is no bound may be taken from it."""
        self.require_figures()
        return read_measurements(self._stored.summary)

    @property
    def _log_gain(self) -> float:
        if self.classes is not None:
            return 0.0
        return cast(RegressionMeasurements, self._stored_measurements.task).log_gain

    def _calibration(self) -> Calibration:
        """Give the stored scale of the logits, or fit one if the run has stored none."""
        with suppress(PnnjaxError):  # A classifier predicts even if its records are lost.
            if stored := cast(ClassifierMeasurements, self._stored_measurements.task).calibration:
                return stored
        return fit_calibration(self.network, self.problem)

    def _intervals(self) -> Intervals:
        """Give the stored intervals if they belong to the present weights, or compute them."""
        found = self.measurements
        stored = cast(RegressionMeasurements, found.task).intervals
        if stored and found.weights_digest == digest_weights(self.params, self.picked):
            return stored
        try:
            return find_intervals(self._evaluation(self.spec.budget))
        except PnnjaxError as refusal:
            return Intervals("test", 0, self.config.delta, 1, withheld=str(refusal))

    def _evaluation(self, budget: Budget) -> Evaluation:
        """Put the present weights together with the rows, for computing guarantees."""
        self._require_picked_weights()
        return Evaluation(
            network=self.network,
            problem=replace(self.problem, validation=None),
            budget=budget,
            log_gain=self._log_gain,
            picked=self.picked,
        )

    def _require_picked_weights(self) -> None:
        """Under `pick_rows`, refuse weights other than those that the picked rows gave."""
        if self.picked is not None:
            require_same_weights(self._stored_measurements.weights_digest, self.params, self.picked)

    def __repr__(self) -> str:
        shown = ("epoch", "train_error", "test_error", "certificate")
        entries = [f"{key}={self.summary.get(key)}" for key in shown]
        with suppress(PnnjaxError):  # Its records may be lost.
            entries += filter(None, [self.measurements.flag])
        return f"Run({', '.join(entries)})"

    def inputs(self, data: Any, reader: DataSettings | None = None) -> HostArray:
        """Map raw rows to the network's inputs, exactly as in training.

        Args:
            data: An array, a data frame, a file or a dataset's name. Columns are matched by
                name where there are names.
            reader: How a file is written, where that cannot be detected.

        Returns:
            A float32 array of (rows, features).
        """
        return self.predictor.inputs(data, reader)

    def encoded(self, data: Any, reader: DataSettings | None = None) -> HostArray:
        """Encode raw rows as numbers in the data's units: one-hot, and with no missing values.

        Args:
            data: An array, a data frame, a file or a dataset's name, as for `inputs`.
            reader: How a file is written, where that cannot be detected.

        Returns:
            An array that `logits` takes once it is a JAX array.
        """
        return self.predictor.encoded(data, reader)

    def predict(
        self,
        data: Any,
        reader: DataSettings | None = None,
        *,
        randomised: bool = False,
        seed: int | None = None,
    ) -> HostArray:
        """Predict the original label of each raw row, or its target in the original units.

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
        if randomised and self.encoding.classes is None:
            raise PnnjaxError("a regression has no randomised classifier; leave randomised out")
        if not randomised:
            return self.predictor.predict(data, reader)
        if self.picked is not None:
            raise PnnjaxError(
                "a run that picks its rows has no randomised classifier; leave it out"
            )
        if self.encoding.sparse_columns:
            raise PnnjaxError(
                f"there is no randomised classifier, as {NO_RANDOMISED}; leave it out"
            )
        x = self.inputs(data, reader)
        # Not every run has stored the noise that its certificate is for.
        choices = self.summary.get("choices", {})
        choices = choices if "randomised" in choices else self.certify().choices
        if (choice := choices.get("randomised")) is None:
            raise PnnjaxError("this run has no randomised certificate, and so no such classifier")
        score = ScoreFunction(self.network)
        rng = np.random.default_rng(None if seed is None else count("seed", seed, 0))
        classes = randomised_classes(score, self.problem.geometry(score.degree), choice, x, rng)
        return self.encoding.decode(classes)

    def predict_interval(
        self, data: Any, coverage: float = 0.9, reader: DataSettings | None = None
    ) -> tuple[HostArray, HostArray]:
        """In regression, give intervals that hold the targets of this share of new rows.

        That is so with probability 1 - δ, on average over new rows and not for each. The width
        comes from the test rows, or under `pick_rows` from the training rows.

        Args:
            data: An array, a data frame, a file or a dataset's name, as for `inputs`.
            coverage: The share, which must be fixed in advance.
            reader: How a file is written, where that cannot be detected.

        Returns:
            The lower and the upper ends, in the target's units. Both belong to the interval.
        """
        return self.predictor.predict_interval(data, coverage, reader)

    def confusion(self) -> HostArray:
        """Count the test rows by true class and predicted class.

        Returns:
            An array of (classes, classes), in the order of `classes`, with a row for each true one.
        """
        self.predictor.require_classes("a confusion matrix")
        problem = self.problem
        if not len(problem.y_test):
            raise PnnjaxError("this run has no test rows to count; train with a test_fraction")
        predicted = predicted_classes(float64_outputs(self.network, problem.x_test)[0])
        classes = len(self.classes or ())
        counts = np.zeros((classes + 1, classes), int)
        np.add.at(counts, (problem.y_test, predicted), 1)
        return counts[:classes]  # The last row is for any class that only test rows have.

    def predict_proba(self, data: Any, reader: DataSettings | None = None) -> HostArray:
        """Give the softmax of `logits`, whose scale was fitted on rows that were not trained on.

        Args:
            data: An array, a data frame, a file or a dataset's name, as for `inputs`.
            reader: How a file is written, where that cannot be detected.

        Returns:
            An array of (rows, classes), in the order of `classes`.
        """
        return self.predictor.predict_proba(data, reader)

    def logits(self, data: Any, reader: DataSettings | None = None) -> Any:
        """Compute scores on the scale of log-probabilities. The largest is the predicted class.

        Args:
            data: As for `inputs`, or a JAX array of numbers. JAX can then compile and
                differentiate this, unless `features` is other than none or sqrt.
            reader: How a file is written, where that cannot be detected.

        Returns:
            An array of (rows, classes), in the order of `classes`.
        """
        return self.predictor.logits(data, reader)

    def measures(self) -> dict[str, Any]:
        """Compute norms, margins and rates from the literature, for the trained weights.

        Returns:
            For each measure, `log10_NAME` and `NAME_kind`. Both are None where it does not apply.
        """
        start = self._start if self.folder is None else RunFolder(self.folder).start()
        evaluation = Evaluation(
            network=self.model, problem=self.problem, budget=self.spec.budget, p=self.config.p
        )
        return compute_measures(evaluation, start)

    def polynomial(self, raw: bool = False) -> Polynomial:
        """Multiply the network out, if it has at most 5 million monomials.

        Args:
            raw: Give it in the data's own columns and units. It then prints as a formula. For a
                regression that is the prediction, and for a classifier the decision boundary.

        Returns:
            Its coefficients, with the variables' names.
        """
        return Polynomial.in_raw_units(self.predictor) if raw else Polynomial.of(self.predictor)

    def is_clipped(self, data: Any, reader: DataSettings | None = None) -> HostArray:
        """Mark the rows so far from the training rows that `predict` clips them, with a warning.

        Args:
            data: An array, a data frame, a file or a dataset's name, as for `inputs`.
            reader: How a file is written, where that cannot be detected.

        Returns:
            An array of booleans. Every other row's prediction is that of the polynomial.
        """
        return self.predictor.is_clipped(data, reader)

    def certified_radii(self, data: Any, reader: DataSettings | None = None) -> HostArray:
        """Find for each row the ℓ2 distance within which its predicted class cannot change.

        The distance is exact for a network of degree 2 behind an affine input map, up to an
        allowance for rounding. For any other network it is a loose lower bound.

        Args:
            data: An array, a data frame, a file or a dataset's name, as for `inputs`.
            reader: How a file is written, where that cannot be detected.

        Returns:
            An array with one distance for each row, in the data's own units.
        """
        return self.predictor.certified_radii(data, reader)

    def is_certified(
        self, data: Any, epsilon: float, reader: DataSettings | None = None
    ) -> HostArray:
        """Mark the rows whose predicted class no attack within the input range can change.

        Args:
            data: An array, a data frame, a file or a dataset's name, as for `inputs`.
            epsilon: The largest ℓ2 length of a change, in the data's own units.
            reader: How a file is written, where that cannot be detected.

        Returns:
            An array of booleans. A row that is not certified may still be safe.
        """
        return self.predictor.is_certified(data, epsilon, reader)

    def counterexamples(self, data: Any, reader: DataSettings | None = None) -> Any:
        """Find for each row the nearest one that gets another class. It needs exact radii.

        Args:
            data: An array, a data frame, a file or a dataset's name, as for `inputs`.
            reader: How a file is written, where that cannot be detected.

        Returns:
            Rows in the form of `data`, just beyond their `certified_radii`. They may leave the
            input range. A row's numbers are NaN if no change was found that gives another class.
        """
        return self.predictor.counterexamples(data, reader)

    def robustness(
        self, epsilon: float, x: Any = None, y: Any = None, *, steps: int = 40, seed: int = 0
    ) -> dict[str, Any]:
        """Measure the accuracy when each row may be moved by up to `epsilon`.

        Args:
            epsilon: In the data's own units, such as pixel values from 0 to 255.
            x: Raw rows, as for `inputs`; by default the test rows.
            y: Their labels.
            steps: Of the PGD attack.
            seed: Of its random start.

        Returns:
            The accuracies `clean`, `fgsm_l2`, `pgd_l2` and `certified_l2`, and the same for
            `linf`, under attacks that stay within `input_range`; `certified_l2_on_ball`, which
            ignores that range; each row's certified radius, as `radii_l2` and `radii_linf`;
            `exact`, which says whether `radii_l2` are; and `log10_lipschitz`, a bound on the
            network's slope in ℓ2, on the unit ℓp ball.
        """
        from pnnjax.analysis.robustness import robustness

        predictor = self.predictor
        threat = predictor.threat(epsilon)
        if (x is None) != (y is None):
            raise PnnjaxError("only one of x and y was given; give both or neither")
        if x is not None:
            raw = predictor.encoded(x)
            y = predictor.indices(y, len(raw))
        elif self.problem.raw_test is not None and len(self.problem.y_test):
            raw, y = np.asarray(self.problem.raw_test), self.problem.y_test
        else:
            raise PnnjaxError(
                "this run holds no raw test rows; give some as x, with their labels y"
            )
        threat = replace(threat, input_map=migrate.add_input_range(threat.input_map, raw))
        return robustness(predictor, threat, raw, y, steps, seed)

    def certify(
        self,
        delta: float | None = None,
        *,
        assume_independent: bool = False,
        certificates: Mapping[str, object] | None = None,
    ) -> Any:
        """Recompute the certificates in float64, at the run's δ or another.

        Args:
            delta: The probability with which each bound may fail.
            assume_independent: State that the rows are independent draws, if the run did not.
            certificates: Your own `Certificate`s by name. Those of the run are not imported.

        Returns:
            A `Certification`, or for a regression a `RegressionCertification`.
        """
        spec = self.spec
        if assume_independent:
            spec = spec.with_provenance(replace(spec.budget.provenance, assume_independent=True))
        budget = spec.budget
        if delta is not None:
            budget = replace(budget, delta=probability("delta", delta))
        found = certify_network(self._evaluation(budget), certificates)
        if isinstance(found, Certification) and not budget.failed_checks:
            # They follow from the rows and the architecture, whatever the weights and δ are.
            stored = self.summary["bounds"].items()
            complexities = {name: Result.from_dict(each["complexity"]) for name, each in stored}
            found = replace(found, complexities=complexities)
        warn(found.warnings, ReportedWarning)
        return replace(found, assumptions=tuple(list_assumptions(spec)))

    def retrain(self, **code: Any) -> bool:
        """Under `pick_rows`: train again, on the compression set and no other counted row.

        Args:
            code: The run's `objective`, `constraint`, `optimizer` or `model`, if it was your own.

        Returns:
            Whether that gave the same picks and the same weights, bit for bit. If it did not,
            and other hardware or libraries may be the cause, a warning says how they differ.
        """
        found = self.retraining(code)
        if found.differences:
            warn([f"This machine may round differently, as {'; '.join(found.differences)}."])
        return found.outcome == "the same"

    def retraining(self, code: Mapping[str, Any]) -> "Retraining":
        """Internal: do the work of `retrain`, and return how it came out."""
        from pnnjax.store.retraining import retrain

        if self.picked is None:
            raise PnnjaxError("only a run with pick_rows has a compression set; leave retrain out")
        found = self.measurements
        return retrain(
            self.spec, self.problem, self.weights, self.picked, self.position, found, code
        )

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
        arrays = predictor_arrays(self.predictor, self.params, self.weights.description)
        if rows:
            found, choices = self.measurements, self.summary.get("choices", {})
            arrays |= arrays_to_certify(self.weights, self.spec, self.problem, found, choices)
            if self.picked is not None:
                self._require_picked_weights()
                arrays |= {"picked": self.picked, "seal": found.weights_digest}
        formats.write_arrays(path, arrays, require_export if overwrite else refuse_to_overwrite)
