import pytest
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import parametrize_with_checks

from pnnjax.estimators import PolynomialClassifier, PolynomialRegressor

pytestmark = pytest.mark.slow

SMALL = {"depth": 2, "width": 8, "epochs": 40}


NOT_AS_REPEATS = {
    f"check_sample_weight_equivalence_on_{kind}_data": "batches and reserved rows are drawn by row"
    for kind in ("dense", "sparse")
}


@parametrize_with_checks(
    [PolynomialClassifier(**SMALL), PolynomialRegressor(**SMALL)],
    expected_failed_checks=lambda _: NOT_AS_REPEATS,
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_a_searched_pipeline_exposes_bounds_and_assumptions():
    x, y = load_breast_cancer(return_X_y=True, as_frame=True)
    network = PolynomialClassifier(**SMALL, objective="certificate")
    grid = {"polynomialclassifier__learning_rate": [0.05, 0.1]}
    search = GridSearchCV(make_pipeline(FunctionTransformer(abs), network), grid, cv=2)
    fitted = search.fit(x, y.map({0: "malignant", 1: "benign"})).best_estimator_[-1]
    assert search.best_score_ > 0.9
    assert set(fitted.bounds_) == {
        "printed",
        "tensor",
        "fourth_moment",
        "tensor_margin",
        "certificate",
    }
    assert float(fitted.bounds_["certificate"]) == pytest.approx(fitted.run_.summary["certificate"])
    assert float(fitted.bounds_["certificate"]) < 0.5
    assert any("Pipeline" in assumption for assumption in fitted.assumptions_)
