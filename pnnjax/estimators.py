"""scikit-learn estimators that expose their bounds after `fit`."""

from collections.abc import Mapping
from dataclasses import field, fields, make_dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from pnnjax.bounds import Result
from pnnjax.data.arrays import check_weights
from pnnjax.data.provenance import Provenance
from pnnjax.data.settings import SOURCE_SETTINGS
from pnnjax.errors import PnnjaxError, warn
from pnnjax.evaluation.outputs import float64_outputs
from pnnjax.experiment.request import Arrays, make_request
from pnnjax.experiment.train import run_request
from pnnjax.report.tables import list_error_bounds
from pnnjax.store.config import Config

__all__ = ["PolynomialClassifier", "PolynomialRegressor"]

_NOT_STATED = (
    "an earlier step, such as a Pipeline's scaler or selection, may have been fitted on these "
    "rows; if none was, say so with bounds=True"
)
_UNSEEN_STEPS = (
    "You stated with bounds=True that no earlier step, of a Pipeline or any other, was fitted on "
    "these rows. No search over the degree, depth, p or constraint used them, unless "
    "`candidates` counts it."
)
_UNPINNED = {
    "constant": "No search over `objective` or `margin` used these rows, as they set the input "
    "constant. Give `constant` to make that search free.",
    "split_seed": "No search over `random_state` used these rows, as it picks the reserved ones. "
    "Give `split_seed` to make that search free.",
}


# `fit` is given the rows and the target, and the kind of estimator says the task.
_NO_PARAMETERS = {
    *SOURCE_SETTINGS,
    *("data", "test_data", "target", "task", "drop_unlabelled", "seed"),
}
_OWN_DEFAULTS = {
    "test_fraction": 0.0,
    "class_weight": None,
    "assume_independent": False,
    "evaluations": None,
    "random_state": 0,
    "bounds": False,
    "depth": None,
    "width": None,
}
_DEFAULTS = {f.name: f.default for f in fields(Config) if f.name not in _NO_PARAMETERS}
# scikit-learn reads the parameters from the signature of `__init__`, which a dataclass writes.
_Parameters: Any = make_dataclass(
    "_Parameters",
    [(name, Any, field(default=value)) for name, value in (_DEFAULTS | _OWN_DEFAULTS).items()],
    repr=False,
    eq=False,
    kw_only=True,
)


class _PolynomialEstimator(_Parameters, BaseEstimator):  # type: ignore[misc]
    def _train(self, x: Any, y: Any, task: str, sample_weight: Any, class_weight: Any) -> Self:
        settings = self.get_params(deep=False) | {"class_weight": class_weight or ()}
        if self.evaluations is None:  # Only validation rows and callbacks act on the earlier ones.
            is_watched = self.validation_fraction or self.callbacks
            settings["evaluations"] = Config.evaluations if is_watched else 1
        settings |= {n: _DEFAULTS[n] for n in ("depth", "width") if settings[n] is None}
        seed = settings.pop("random_state")
        if not isinstance(seed, int | np.integer):
            seed = check_random_state(seed).randint(2**31)
        if not isinstance(settings.pop("bounds"), bool | np.bool_):
            raise PnnjaxError(f"bounds = {self.bounds!r} cannot be used; give True or False")
        arrays = Arrays(x, y, None, None, sample_weight)
        request = make_request(None, settings | {"task": task, "seed": seed}, arrays)
        self._has_bounds = bool(self.bounds)
        if not self._has_bounds:
            unknown = Provenance(no_training_bounds=_NOT_STATED, no_held_out=_NOT_STATED)
            request = replace(request, provenance=unknown)
        self.run_ = run_request(request)
        unpinned = [text for name, text in _UNPINNED.items() if settings[name] is None]
        if self.pick_rows:
            unpinned = []  # No search is free then, as the run's own assumptions say.
        stated = [_UNSEEN_STEPS] if self.bounds else []
        self.assumptions_ = (*self.run_.summary["assumptions"], *stated, *unpinned)
        self.baseline_error_ = self.run_.measurements.errors["train"].baseline
        return self

    @property
    def bounds_(self) -> dict[str, Result]:
        found = self.run_.measurements
        if not self._has_bounds:
            warn([f"There are no bounds, as {_NOT_STATED}."])
        return {bound.key: bound.result for bound in list_error_bounds(found)}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _training_rows(self, x: Any, y: Any, **options: Any) -> tuple[Any, Any]:
        """A table stays one, so that `train` encodes its text and gaps and knows its names."""
        if not _is_table(x):
            x, y = validate_data(self, x, y, accept_sparse="csr", **options)
            return x, y
        y = validate_data(self, y=y, **options)
        return validate_data(self, x, skip_check_array=True), y

    def _rows(self, x: Any) -> Any:
        check_is_fitted(self)
        is_table = _is_table(x) or self.run_.encoding.indicator.any()
        return validate_data(self, x, reset=False, skip_check_array=is_table, accept_sparse="csr")


def _is_table(x: Any) -> bool:
    """Tell whether the rows are a data frame, or an array or a list with text among its cells."""
    if hasattr(x, "columns"):
        return True
    if not isinstance(x, list | tuple | np.ndarray) or np.asarray(x[:1]).ndim != 2:
        return False
    cells = x if isinstance(x, np.ndarray) else np.array(x, object)
    return cells.dtype.kind in "OUS" and any(isinstance(c, str | bytes | None) for c in cells.flat)


class PolynomialClassifier(ClassifierMixin, _PolynomialEstimator):  # type: ignore[misc]
    """A norm-constrained polynomial classifier. It centres and scales its own inputs.

    The parameters are those of `pnnjax.Config`, but for the ones that name or read a file or its
    target: `data`, `test_data`, `target`, `task`, `drop_unlabelled` and those of the
    file formats. `random_state` stands for the seed, and `test_fraction` is 0 by default.
    **`bounds=True` states that no earlier step was fitted on these rows.** Without it there is no
    bound and no interval.

    Attributes:
        classes_: The labels, without any that only test rows or rows of weight zero have.
        bounds_: Bounds on the true error by name: "printed", "tensor", "fourth_moment",
            "tensor_margin" and "certificate", where they apply. Each holds at δ on its own.
            There are none without `bounds=True`, or if the rows fail a check.
        per_class_: Each class's recall and precision with lower bounds, as in a run's summary. They
            need a `test_fraction`, or for the recall `pick_rows`.
        baseline_error_: The error of always answering the commonest class.
        assumptions_: What those bounds need that `fit` cannot check.
        run_: The underlying `pnnjax.Run`.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train on the rows, and compute the bounds, which are about the unweighted error."""
        x, y = self._training_rows(X, y)
        check_classification_targets(y)
        counts = np.ones(len(y)) if sample_weight is None else check_weights(sample_weight, len(y))
        self.classes_ = np.unique(y[counts > 0])
        if len(self.classes_) < 2:
            raise PnnjaxError(f"y has only one class, {self.classes_[0]}; give at least two")
        self._train(x, y, "classification", sample_weight, self._class_weights(set(y.tolist())))
        # The setting `classes` may merge labels, under new names.
        self.classes_ = np.array(self.run_.classes, None if self.classes else self.classes_.dtype)
        return self

    @property
    def per_class_(self) -> list[dict[str, Any]]:
        return [dict(entry) for entry in self.run_.summary["per_class"]]

    def _class_weights(self, y: set[Any]) -> Any:
        if self.class_weight in (None, "balanced"):
            return self.class_weight
        if not isinstance(self.class_weight, Mapping):
            raise PnnjaxError(
                f"class_weight = {self.class_weight!r} cannot be used; give 'balanced' or a dict"
            )
        if self.classes:  # The keys then name the merged classes, which `train` checks.
            return self.class_weight
        labels = self.classes_.tolist()
        if unknown := [label for label in self.class_weight if label not in y]:
            raise PnnjaxError(f"class_weight has the label {unknown[0]!r}; use those in {labels}")
        return {label: self.class_weight[label] for label in labels if label in self.class_weight}

    def decision_function(self, X: Any) -> Any:
        """Scores that rank the classes; with two classes, positive for the second.

        They are the output's direction, or with two classes its signed D-th root, since the
        output itself can be far below the range of a float.
        """
        rows = self._rows(X)
        direction, log_length = float64_outputs(self.run_.model, self.run_.inputs(rows))
        if direction.shape[1] > 1:
            return direction
        return direction[:, 0] * np.exp(log_length / self.run_.model.degree)

    def predict_proba(self, X: Any) -> Any:
        """Each class's probability, on a scale fitted on rows that were not trained on."""
        rows = self._rows(X)
        return self.run_.predict_proba(rows)

    def predict(self, X: Any) -> Any:
        """The label of each row."""
        rows = self._rows(X)
        return self.run_.predict(rows).astype(self.classes_.dtype)


class PolynomialRegressor(RegressorMixin, _PolynomialEstimator):  # type: ignore[misc]
    """A norm-constrained polynomial regressor. It centres and scales inputs and target.

    The parameters are those of `pnnjax.Config`, but for the ones that name or read a file or its
    target: `data`, `test_data`, `target`, `task`, `drop_unlabelled` and those of the
    file formats. `random_state` stands for the seed, and `test_fraction` is 0 by default.
    **`bounds=True` states that no earlier step was fitted on these rows.** Without it there is no
    bound and no interval.

    Attributes:
        bounds_: Bounds on the true clipped loss by name: "printed", "tensor" and "fourth_moment".
        assumptions_: What those bounds need that `fit` cannot check.
        run_: The underlying `pnnjax.Run`.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train on the rows, and compute the bounds, which are about the unweighted error."""
        x, y = self._training_rows(X, y, y_numeric=True)
        return self._train(x, y.astype(np.float64), "regression", sample_weight, self.class_weight)

    def predict(self, X: Any) -> Any:
        """The target of each row, in its original units."""
        rows = self._rows(X)
        return self.run_.predict(rows)

    def predict_interval(self, X: Any, coverage: float = 0.9) -> tuple[Any, Any]:
        """The ends of intervals that hold this share of new rows' targets, on average over rows.

        That is so with probability 1 - δ. It needs `bounds=True`, and a `test_fraction` or
        `pick_rows`.
        """
        rows = self._rows(X)
        return self.run_.predict_interval(rows, coverage)
