"""Networks do learn inside the balls."""

import math

import numpy as np
import pytest
from sklearn.linear_model import RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import pnnjax
from pnnjax.data import DataSettings, describe_datasets, load_split


@pytest.mark.parametrize("p", [1, 2, math.inf])
@pytest.mark.slow
def test_digits_with_defaults(p):
    assert pnnjax.train(p=p, evaluations=1).summary["test_error"] <= 0.03


def test_a_deep_network_learns_though_its_output_underflows():
    run = pnnjax.train(depth=8, width=64, epochs=15, evaluations=1)
    assert run.summary["log10_gamma"] < -100
    assert run.summary["test_error"] < 0.05


@pytest.mark.slow
def test_a_noiseless_quadratic_is_fitted():
    assert pnnjax.train(data="teacher", task="regression", evaluations=1).summary["test_r2"] >= 0.99


@pytest.mark.slow
def test_diabetes_is_near_ridge_regression_in_its_own_units():
    split = load_split(DataSettings(data="diabetes"), seed=0)
    ridge = make_pipeline(StandardScaler(), RidgeCV(np.logspace(-2, 3))).fit(split.x, split.y)
    run = pnnjax.train(data="diabetes", evaluations=1)
    r2 = 1 - np.mean((run.predict(split.x_test) - split.y_test) ** 2) / split.y_test.var()
    assert r2 == pytest.approx(run.summary["test_r2"], abs=1e-6)
    assert r2 >= ridge.score(split.x_test, split.y_test) - 0.05


@pytest.mark.slow
def test_complexity_weight_trades_accuracy_against_the_certificate():
    settings = {"objective": "certificate", "depth": 2, "width": 32, "evaluations": 1}
    tight, accurate = (pnnjax.train(**settings, complexity_weight=w).summary for w in (1, 0.05))
    assert tight["certificate"] < min(accurate["certificate"], 0.85)
    assert accurate["train_error"] < tight["train_error"]


def test_the_certificate_objective_still_learns_from_few_rows():
    summary = pnnjax.train(data="wine", objective="certificate", width=8, evaluations=1).summary
    assert summary["train_error"] < 0.15


@pytest.mark.slow
def test_fashion_mnist_is_certified_from_a_subset():
    location = next(row[-1] for row in describe_datasets() if row[0] == "fashion-mnist")
    if not location.startswith("/"):
        pytest.skip("Fashion-MNIST is not installed")
    settings = {"classes": "0-4,5-9", "subset": 10_000, "depth": 2, "epochs": 8, "evaluations": 1}
    summary = pnnjax.train(data=location, objective="certificate", **settings).summary
    assert summary["candidates"] == 2**64
    assert summary["test_error"] < summary["certificate"] < 0.25
