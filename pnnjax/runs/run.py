"""A trained network with everything needed to use it and to recheck its numbers."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from pnnjax.analysis.calibration import Calibration
from pnnjax.analysis.certificates.picked_rows import (
    PickedRows,
    require_seal,
    seal,
)
from pnnjax.analysis.certificates.randomised import NO_RANDOMISED, randomised_classes
from pnnjax.analysis.certification import Certification, Inputs
from pnnjax.analysis.decisions import float64_outputs, predicted_classes
from pnnjax.analysis.intervals import Intervals
from pnnjax.analysis.polynomial import Polynomial
from pnnjax.analysis.predictor import Predictor
from pnnjax.analysis.predictor_certification import certify_predictor
from pnnjax.analysis.verified import ScoreFunction
from pnnjax.bounds import Result
from pnnjax.bounds.checks import count
from pnnjax.data import DataSettings, Encoding
from pnnjax.data.provenance import Provenance
from pnnjax.errors import PnnjaxError, ReportedWarning, warn
from pnnjax.models.network import FrozenNetwork, Network, Params
from pnnjax.runs import formats, migration
from pnnjax.runs.config import Config
from pnnjax.runs.description import Description, describe_network
from pnnjax.runs.export import arrays_to_certify
from pnnjax.runs.folder import RunFolder
from pnnjax.runs.ownership import refuse_names_in_use, refuse_to_overwrite, require_export
from pnnjax.runs.predictor_file import predictor_arrays
from pnnjax.runs.setup import Setup
from pnnjax.runs.summary import assumptions_of
from pnnjax.training.problem import Problem
from pnnjax.training.records import Record, figure, flag_of, is_final
from pnnjax.utils.arrays import HostArray, Matrix

if TYPE_CHECKING:
    from pnnjax.models import PolynomialNetwork
    from pnnjax.runs.retraining import Retraining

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
        picked: Under `pick_rows`, the places of the picked rows among the counted ones, in the
            order of picking; else None.
    """

    _frozen: FrozenNetwork | None = None
    picked: HostArray | None = None

    def __init__(
        self,
        config: Config,
        model: "PolynomialNetwork | partial[PolynomialNetwork]",
        params: Params,
        history: Sequence[Record],
        summary: Record,
        setup: Setup,
        folder: Path | None,
        decided: Sequence[str],
        *,
        frozen: FrozenNetwork | None = None,
        problem: Problem | None = None,
        start: Sequence[Matrix] | None = None,
        picked: HostArray | None = None,
    ) -> None:
        self.config, self.folder, self.decided = config, folder, tuple(decided)
        self._stored_history, self._stored_summary = list(history), summary
        self._model, self._params, self._frozen = model, params, frozen
        self._setup, self._problem, self._start = setup, problem, start
        self.picked = picked

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(migration.upgrade_pickled_run(state))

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
        ending = Provenance(no_held_out=migration.why_no_held_out(self._stored_summary))
        return setup.with_provenance(setup.known_provenance.joined(ending))

    @property
    def is_of_an_earlier_format(self) -> bool:
        return self._setup.format_version < formats.FORMAT_VERSION

    def withhold_bounds(self, reason: str) -> None:
        # For a caller who knows that every row may have shaped the inputs before they got here.
        withheld = Provenance(no_training_bounds=reason, no_held_out=reason)
        self._setup = self._setup.with_provenance(self._setup.known_provenance.joined(withheld))
        for name in ("reviewed_setup", "summary", "history"):
            vars(self).pop(name, None)

    def learned_keys(self) -> HostArray | None:
        # Those of the rows that the weights have learned from, or None if that is not known.
        return self._setup.learned if self.folder is None else RunFolder(self.folder).learned()

    @property
    def unfinished_at(self) -> int | None:
        # The epoch that the weights are from, if the run has not ended.
        return None if is_final(self._stored_summary) else int(self._stored_summary["epoch"])

    @property
    def model(self) -> "PolynomialNetwork":
        # Building it imports JAX and needs a user's own class, and most commands need neither.
        if isinstance(self._model, partial):
            self.model = self._model()
        return cast("PolynomialNetwork", self._model)

    @model.setter
    def model(self, model: "PolynomialNetwork") -> None:
        self._model, self._frozen = model, None  # Whoever holds the model may change it.

    @property
    def network(self) -> Network:
        return self._frozen or self.model

    @property
    def params(self) -> Params:
        if self._frozen:
            return self._params
        from pnnjax.models.base import get_extras

        return self._params | {"weights": self.model.matrices, "extras": get_extras(self.model)}

    @property
    def description(self) -> Description:
        return self._setup.network if self._frozen else describe_network(self.model)

    @property
    def classes(self) -> tuple[Any, ...] | None:
        return self._setup.encoding.classes

    @property
    def encoding(self) -> Encoding:
        return self._setup.encoding

    @property
    def predictor(self) -> Predictor:
        setup = self._setup
        if self.classes is None:
            self.require_figures()  # They hold the gain.
        target = setup.target_centre, setup.target_scale, self._stored_summary.get("log_gain", 0.0)
        load_model, maps = partial(getattr, self, "model"), (setup.encoding, setup.input_map)
        return Predictor(
            self.network, load_model, *maps, target, self._calibration, self._intervals
        )

    def _intervals(self) -> Intervals:
        summary = self.summary
        if "intervals" in summary and summary["seal"] == seal(self.params, self.picked):
            return Intervals(**summary["intervals"])
        try:
            return self._certified(self.config.delta, False, None).intervals
        except PnnjaxError as refusal:
            return Intervals("test", 0, self.config.delta, 1, withheld=str(refusal))

    def require_figures(self) -> None:
        if "lost" in self._stored_summary:
            raise PnnjaxError(self._stored_summary["lost"])

    def _calibration(self) -> Calibration:
        if "calibration" in self._stored_summary:
            return Calibration(**self._stored_summary["calibration"])
        from pnnjax.training.measurements import calibration_of

        return calibration_of(self.network, self._rows())

    def setup_and_rows(self) -> tuple[Setup, Problem]:
        return self.reviewed_setup, self._rows()

    def __repr__(self) -> str:
        shown = ("epoch", "train_error", "test_error", "certificate")
        figures = [f"{key}={figure(self.summary, key)}" for key in shown]
        return f"Run({', '.join(filter(None, [*figures, flag_of(self.summary)]))})"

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
        """Raw rows as numbers in the data's units, with categories one-hot and gaps filled.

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
        if randomised and self._setup.encoding.classes is None:
            raise PnnjaxError("a regression has no randomised classifier; leave randomised out")
        if not randomised:
            return self.predictor.predict(data, reader)
        if self.picked is not None:
            raise PnnjaxError(
                "a run that picks its rows has no randomised classifier; leave it out"
            )
        if self._setup.encoding.sparse_columns:
            raise PnnjaxError(
                f"there is no randomised classifier, as {NO_RANDOMISED}; leave it out"
            )
        x = self.inputs(data, reader)
        # Only a finished run of this format has stored the noise that its certificate is for.
        choices = self.summary.get("choices", {})
        choices = choices if "randomised" in choices else self.certify().choices
        if (choice := choices.get("randomised")) is None:
            raise PnnjaxError("this run has no randomised certificate, and so no such classifier")
        score = ScoreFunction(self.network)
        rng = np.random.default_rng(None if seed is None else count("seed", seed, 0))
        classes = randomised_classes(score, self._rows().geometry(score.degree), choice, x, rng)
        return self._setup.encoding.decode(classes)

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
        problem = self._rows()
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
        """Scores on the scale of log-probabilities, of which the largest is the predicted class.

        Args:
            data: As for `inputs`, or a JAX array of numbers. JAX can then compile and
                differentiate this, unless `features` is other than none or sqrt.
            reader: How a file is written, where that cannot be detected.

        Returns:
            An array of (rows, classes), in the order of `classes`.
        """
        return self.predictor.logits(data, reader)

    def measures(self) -> dict[str, Any]:
        """Norms, margins and rates from the literature, for the trained weights.

        Returns:
            For each measure, `log10_NAME` and `NAME_kind`. Both are None where it does not apply.
        """
        from pnnjax.training.measurements import measures_of

        problem = self._rows()
        start = self._start if self.folder is None else RunFolder(self.folder).start()
        outputs = float64_outputs(self.model, problem.counted[0])
        return measures_of(self.model, outputs, problem, self.config.p, start)

    def polynomial(self) -> Polynomial:
        """Multiply the network out, if it has at most 5 million monomials.

        Returns:
            Its coefficients, with the variables' names.
        """
        return Polynomial.of(self.predictor)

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

        predictor = self.predictor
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
        raw = np.asarray(problem.raw_test)
        return robustness(predictor, raw, problem.y_test, epsilon, steps, seed)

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
            assume_independent: Give your word for the rows now, if the run did not have it.
            certificates: Your own `Certificate`s by name. Those of the run are not imported.

        Returns:
            A `Certification`, or for a regression a `RegressionCertification`.
        """
        found = self._certified(delta, assume_independent, certificates)
        warn(found.warnings, ReportedWarning)
        return found

    def _certified(
        self, delta: float | None, word: bool, certificates: Mapping[str, object] | None
    ) -> Any:
        setup, problem = self.setup_and_rows()
        if word:
            setup = setup.with_provenance(replace(setup.known_provenance, assume_independent=True))
        inputs = Inputs(
            *problem.counted, problem.x_test, problem.y_test, problem.x[: problem.reserved]
        )
        found = certify_predictor(
            self.predictor,
            inputs,
            setup.known_provenance,
            certificates,
            self._picked_rows(),
            delta=self.config.delta if delta is None else delta,
            candidates=setup.candidates,
            unused_columns=problem.unused_columns,
        )
        if self.classes is not None and setup.known_provenance.allows_bounds:
            # They follow from the rows and the architecture, whatever the weights and δ are.
            stored = self.summary.get("bounds", {}).items()
            complexities = {key: Result.from_dict(each["complexity"]) for key, each in stored}
            found = replace(cast(Certification, found), complexities=complexities)
        return replace(found, assumptions=tuple(assumptions_of(self.config, setup)))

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
        from pnnjax.runs.retraining import retrain

        if self.picked is None:
            raise PnnjaxError("only a run with pick_rows has a compression set; leave retrain out")
        self.require_figures()
        return retrain(self, self.picked, code)

    def _picked_rows(self) -> PickedRows | None:
        """Give the certificate from picked rows, if the weights are still those that they gave."""
        if self.picked is None:
            return None
        self.require_figures()
        require_seal(self._stored_summary["seal"], seal(self.params, self.picked))
        stops = 1 if self.unfinished_at is None else self.config.evaluations + 1
        return PickedRows(self.picked, stops)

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
        arrays = predictor_arrays(self.predictor, self.params, self.description)
        if rows:
            self.require_figures()
            arrays |= arrays_to_certify(
                self.network, self.description, self.config, self.summary, *self.setup_and_rows()
            )
            if picks := self._picked_rows():
                arrays |= {"picked": picks.picked, "seal": self._stored_summary["seal"]}
                arrays["delta_divisor"] *= picks.stops
        formats.write_arrays(path, arrays, require_export if overwrite else refuse_to_overwrite)

    def _rows(self) -> Problem:
        if self._problem is None:
            self._problem = RunFolder(self.folder or Path()).problem(self.config, self._setup)
        return self._problem
