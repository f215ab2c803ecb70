"""scikit-learn estimators that expose their bounds after `fit`."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from pnnjax.analysis.decisions import float64_outputs
from pnnjax.api.train import train
from pnnjax.bounds import Result
from pnnjax.data.arrays import checked_weights
from pnnjax.errors import PnnjaxError

__all__ = ["PolynomialClassifier", "PolynomialRegressor"]

_UNSEEN_STEPS = (
    "No earlier step of a Pipeline was fitted on these rows, and no search over the degree, "
    "depth, p or such a step used them, unless `candidates` counts its candidates."
)
_UNPINNED = {
    "constant": "No search over `objective` used these rows, as it sets the input constant. "
    "Give `constant` to make that search free.",
    "split_seed": "No search over `random_state` used these rows, as it picks the reserved ones. "
    "Give `split_seed` to make that search free.",
}


class _PolynomialEstimator(BaseEstimator):  # type: ignore[misc]
    # An estimator that an earlier release pickled has no such settings.
    assume_independent = False
    pick_rows: int | str | None = None
    bias: bool | None = False
    features: Any = None
    test_fraction = 0.0

    def __init__(
        self,
        *,
        model: Any = "cascade",
        depth: int = 3,
        width: int | tuple[int, ...] = 128,
        degree: int | tuple[int, ...] | None = None,
        bias: bool | None = None,
        features: Any = None,
        p: float = 2.0,
        radius_scale: float = 1.0,
        constraint: Any = "ball",
        objective: Any = "accuracy",
        bound: str = "tensor",
        complexity_weight: float = 1.0,
        smoothing: float | None = None,
        class_weight: Any = None,
        pick_rows: int | str | None = None,
        optimizer: Any = "adam",
        learning_rate: float | None = None,
        epochs: int | None = None,
        batch_size: int | None = None,
        test_fraction: float = 0.0,
        validation_fraction: float = 0.0,
        patience: int | None = None,
        reserved: int | None = None,
        constant: float | None = None,
        split_seed: int | None = None,
        delta: float = 0.05,
        candidates: int = 1,
        assume_independent: bool = False,
        random_state: Any = 0,
    ) -> None:
        self.model = model
        self.depth = depth
        self.width = width
        self.degree = degree
        self.bias = bias
        self.features = features
        self.p = p
        self.radius_scale = radius_scale
        self.constraint = constraint
        self.objective = objective
        self.bound = bound
        self.complexity_weight = complexity_weight
        self.smoothing = smoothing
        self.class_weight = class_weight
        self.pick_rows = pick_rows
        self.optimizer = optimizer
        self.learning_rate = learning_rate
        self.epochs = epochs
        self.batch_size = batch_size
        self.test_fraction = test_fraction
        self.validation_fraction = validation_fraction
        self.patience = patience
        self.reserved = reserved
        self.constant = constant
        self.split_seed = split_seed
        self.delta = delta
        self.candidates = candidates
        self.assume_independent = assume_independent
        self.random_state = random_state

    def _train(self, x: Any, y: Any, task: str, sample_weight: Any, class_weight: Any) -> Self:
        settings = self.get_params(deep=False) | {"class_weight": class_weight or ()}
        if not self.validation_fraction:
            settings["evaluations"] = 1
        seed = settings.pop("random_state")
        if not isinstance(seed, int | np.integer):
            seed = check_random_state(seed).randint(2**31)
        self.run_ = train(x, y, sample_weight=sample_weight, task=task, seed=seed, **settings)
        summary = self.run_.summary
        unpinned = [text for name, text in _UNPINNED.items() if settings[name] is None]
        if self.pick_rows:
            unpinned = []  # No search is free then, as the run's own assumptions say.
        self.assumptions_ = (*summary["assumptions"], _UNSEEN_STEPS, *unpinned)
        self.baseline_error_ = summary["baseline_error"]
        return self

    @property
    def bounds_(self) -> dict[str, Result]:
        summary = self.run_.summary
        stored = {key: bound["error"] for key, bound in summary["bounds"].items()}
        stored |= summary.get("certificates", {})
        return {key: Result.from_dict(record) for key, record in stored.items()}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _training_rows(self, x: Any, y: Any, **options: Any) -> tuple[Any, Any]:
        """A table stays one, so that `train` encodes its text and gaps and knows its names."""
        if not hasattr(x, "columns"):
            x, y = validate_data(self, x, y, accept_sparse="csr", **options)
            return x, y
        y = validate_data(self, y=y, **options)
        return validate_data(self, x, skip_check_array=True), y

    def _rows(self, x: Any) -> Any:
        check_is_fitted(self)
        is_table = hasattr(x, "columns") or any(r.categories for r in self.run_.encoding.columns)
        return validate_data(self, x, reset=False, skip_check_array=is_table, accept_sparse="csr")


class PolynomialClassifier(ClassifierMixin, _PolynomialEstimator):  # type: ignore[misc]
    """A norm-constrained polynomial classifier. It centres and scales its own inputs.

    The parameters are those of `pnnjax.Config`, with `random_state` for the seed.

    Attributes:
        classes_: The labels, without any that only rows of weight zero have.
        bounds_: Bounds on the true error by name: "printed", "tensor", "fourth_moment",
            "tensor_margin" and "certificate", where they apply. Each holds at δ on its own.
            There are none if the rows fail a check, and a warning says which.
        per_class_: Each class's recall and precision with lower bounds, as in a run's summary. They
            need a `test_fraction`, or for the recall `pick_rows`.
        baseline_error_: The error of always answering the commonest class.
        assumptions_: What those bounds need that `fit` cannot check.
        run_: The underlying `pnnjax.Run`, whose classes are indices into `classes_`.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train on the rows, and compute the bounds, which are about the unweighted error."""
        x, y = self._training_rows(X, y)
        check_classification_targets(y)
        counts = (
            np.ones(len(y)) if sample_weight is None else checked_weights(sample_weight, len(y))
        )
        self.classes_ = np.unique(y[counts > 0])
        if len(self.classes_) < 2:
            raise PnnjaxError(f"y has only one class, {self.classes_[0]}; give at least two")
        indices = np.searchsorted(self.classes_, y)  # `train` leaves out the rows of weight zero.
        return self._train(
            x, indices, "classification", sample_weight, self._weights_by_index(set(y.tolist()))
        )

    @property
    def per_class_(self) -> list[dict[str, Any]]:
        labels, entries = self.classes_.tolist(), self.run_.summary["per_class"]
        return [{**entry, "label": labels[entry["label"]]} for entry in entries]

    def _weights_by_index(self, y: set[Any]) -> Any:
        if self.class_weight in (None, "balanced"):
            return self.class_weight
        if not isinstance(self.class_weight, Mapping):
            raise PnnjaxError(
                f"class_weight = {self.class_weight!r} cannot be used; give 'balanced' or a dict"
            )
        labels = self.classes_.tolist()
        if unknown := [label for label in self.class_weight if label not in y]:
            raise PnnjaxError(f"class_weight has the label {unknown[0]!r}; use those in {labels}")
        return {
            labels.index(label): weight
            for label, weight in self.class_weight.items()
            if label in labels
        }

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
        return self.classes_[self.run_.predict(rows)]


class PolynomialRegressor(RegressorMixin, _PolynomialEstimator):  # type: ignore[misc]
    """A norm-constrained polynomial regressor. It centres and scales inputs and target.

    The parameters are those of `pnnjax.Config`, with `random_state` for the seed.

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

        That is so with probability 1 - δ. It needs a `test_fraction`, or `pick_rows`.
        """
        rows = self._rows(X)
        return self.run_.predict_interval(rows, coverage)
