from dataclasses import fields

import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer
from sklearn.feature_selection import SelectKBest
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import parametrize_with_checks

import pnnjax
from pnnjax import PnnjaxError, PnnjaxWarning
from pnnjax.estimators import PolynomialClassifier, PolynomialRegressor

SMALL = {"depth": 2, "width": 8, "epochs": 40}


NOT_AS_REPEATS = {
    f"check_sample_weight_equivalence_on_{kind}_data": "batches and reserved rows are drawn by row"
    for kind in ("dense", "sparse")
}


@parametrize_with_checks(
    [PolynomialClassifier(**SMALL), PolynomialRegressor(**SMALL)],
    expected_failed_checks=lambda _: NOT_AS_REPEATS,
)
@pytest.mark.slow
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_a_searched_pipeline_exposes_bounds_and_assumptions():
    x, y = load_breast_cancer(return_X_y=True, as_frame=True)
    network = PolynomialClassifier(**SMALL, objective="certificate", bounds=True)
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


def test_after_a_fitted_step_there_is_no_guarantee_anywhere(tmp_path):
    rng = np.random.default_rng(0)
    x, coins = rng.normal(size=(200, 2000)), rng.integers(2, size=200)
    network = PolynomialClassifier(**SMALL, test_fraction=0.2)
    make_pipeline(SelectKBest(k=100), network).fit(x, coins)
    with pytest.warns(PnnjaxWarning, match="bounds=True"):
        assert network.bounds_ == {}
    run = network.run_
    run.export(tmp_path / "rows.npz", rows=True)
    assert run.summary["test_error"] < 0.3  # The selection has seen the test rows.
    assert not any(record["certificate"] or record["bounds"] for record in run.history)
    assert not run.certify().bounds and not pnnjax.certify_export(tmp_path / "rows.npz").bounds
    assert [entry["recall_bound"] for entry in network.per_class_] == [None, None]
    regressor = PolynomialRegressor(**SMALL, test_fraction=0.2).fit(x[:, :3], x[:, 3])
    regressor.run_.export(tmp_path / "plain.npz")
    for predictor in (regressor, pnnjax.load_predictor(tmp_path / "plain.npz")):
        with pytest.raises(PnnjaxError, match="bounds=True"):
            predictor.predict_interval(x[:, :3])


def test_they_take_rows_and_labels_as_train_does(tmp_path):
    rng = np.random.default_rng(0)
    soil = rng.choice(["clay", "sand"], 100)
    x = np.array([rng.normal(size=100).tolist(), soil.tolist()], object).T
    y = np.where(soil == "clay", "yes", "no")
    fitted = PolynomialClassifier(**SMALL, class_weight={"yes": 2}).fit(x, y)
    fitted.run_.export(tmp_path / "plain.npz")
    for predictor in (fitted, pnnjax.load_predictor(tmp_path / "plain.npz")):
        np.testing.assert_equal(predictor.predict(x), y)
    assert PolynomialRegressor(**SMALL).fit(x.tolist(), soil == "clay").predict(x).shape == (100,)
    with pytest.raises(PnnjaxError, match="'Yes', 'yes' differ only in case"):
        fitted.fit(x, np.r_[["Yes"], y[1:]])
    merged = PolynomialClassifier(**SMALL, classes="no,yes+Yes").fit(x, np.r_[["Yes"], y[1:]])
    assert set(merged.predict(x)) == set(merged.classes_) == {"no", "yes+Yes"}


def test_they_have_every_setting_that_is_not_about_a_file_or_its_target():
    settings = {field.name for field in fields(pnnjax.Config)}
    assert settings - set(PolynomialClassifier().get_params()) == {
        *("data", "data_dir", "test_data", "target", "task", "drop_unlabelled", "seed"),
        *("file_format", "sheet", "header", "delimiter", "decimal", "text_encoding"),
        *("skip_lines", "test_skip_lines", "teacher_rows", "teacher_features"),
        *(
            "teacher_sparsity",
            "teacher_rotated",
            "teacher_rank",
            "teacher_modulus",
            "teacher_noise",
        ),
    }
    x, y = load_breast_cancer(return_X_y=True)
    fitted = PolynomialClassifier(**SMALL, activation="relu", ignore=("1",)).fit(x, y)
    assert (fitted.run_.model.activation, fitted.run_.encoding.shape) == ("relu", (29,))
