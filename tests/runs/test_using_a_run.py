"""Probabilities, logits, coefficients and the export for prediction."""

import runpy
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn.datasets import load_digits
from sklearn.metrics import log_loss
from sklearn.model_selection import cross_val_score

import pnnjax
from pnnjax.estimators import PolynomialClassifier, PolynomialRegressor
from pnnjax.models import CCP, NCP, Cascade, Conv, ConvCCP
from pnnjax.models.expansion import expand_network

RNG = np.random.default_rng(0)
DIGITS = load_digits()
TABLE = pd.DataFrame(
    {
        "id": np.arange(400),
        "height": np.where(RNG.random(400) < 0.1, np.nan, RNG.normal(10, 2, 400)),
        "soil": RNG.choice(np.array(["clay", "sand", "loam", None]), 400),
        "light": RNG.normal(size=400),
    }
)
OUTCOME = np.where((TABLE.soil == "clay") == (TABLE.light > 0), "lived", "died")
QUICK = {"depth": 2, "width": 16, "epochs": 30, "evaluations": 1}


@pytest.fixture(scope="module")
def digits():
    return pnnjax.train(evaluations=1)


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return pnnjax.train(TABLE, OUTCOME, out=tmp_path_factory.mktemp("table"), **QUICK)


def test_probabilities_on_digits(digits):
    problem = digits.problem
    chances = digits.predict_proba(problem.raw_test)
    assert log_loss(problem.y_test, chances) < 0.2
    np.testing.assert_allclose(chances, softmax(digits.logits(problem.raw_test), axis=1))
    np.testing.assert_equal(chances.argmax(axis=1), digits.predict(problem.raw_test))


def test_validation_rows_calibrate_a_network_that_has_learned_noise():
    x, y = RNG.normal(size=(600, 20)), RNG.integers(2, size=600)
    run = pnnjax.train(x, y, validation_fraction=0.3, smoothing=0, **QUICK)
    assert log_loss(y, run.predict_proba(RNG.normal(size=x.shape))) < np.log(2) + 0.05


def test_jax_differentiates_the_logits_through_the_input_map(digits, table):
    for run, raw in ((digits, DIGITS.images[:3] + 1), (table, table.encoded(TABLE[:3]))):
        np.testing.assert_allclose(
            jax.jit(run.logits)(raw), run.logits(raw if run is digits else TABLE[:3]), atol=1e-3
        )
        change = RNG.normal(size=raw.shape)
        gradient = jax.jit(jax.grad(lambda x, run=run: run.logits(x)[:, 1].sum()))
        slope = np.sum(gradient(raw) * change)
        up, down = (run.logits(jnp.asarray(raw + t * change))[:, 1].sum() for t in (1e-2, -1e-2))
        assert float(slope) == pytest.approx(float(up - down) / 2e-2, rel=0.03, abs=0.01)
    at_zeros = jax.jit(jax.grad(lambda x: digits.logits(x)[:, 0].sum()))(DIGITS.images[:3])
    assert np.isfinite(at_zeros).all()
    with pytest.raises(pnnjax.PnnjaxError, match=r"run\.encoded"):
        table.logits(jnp.ones((2, 2)))


def test_what_cannot_be_differentiated_or_has_no_classes_is_refused():
    run = pnnjax.train(features="gradients", depth=1, subset=100, epochs=1)
    assert run.logits(DIGITS.images[:2]).shape == (2, 10)
    for attempt in (lambda: jax.jit(run.logits)(DIGITS.images[:2]), lambda: run.robustness(1)):
        with pytest.raises(pnnjax.PnnjaxError, match="features gradients"):
            attempt()
    with pytest.raises(pnnjax.PnnjaxError, match="regression"):
        pnnjax.train(data="diabetes", depth=1, epochs=1).predict_proba("diabetes")


def test_a_run_of_format_1_gets_probabilities_and_measures():
    run = pnnjax.load(Path(__file__).parent / "stored/v1/wine")
    assert np.median(run.predict_proba("wine").max(axis=1)) > 0.7
    found = run.measures()
    assert (found["log10_distance_from_start"], found["path_norm_kind"]) == (None, "estimate")


def test_estimators_score_by_auc_and_take_text_columns():
    classifier = PolynomialClassifier(depth=2, width=16, epochs=30)
    assert (
        cross_val_score(
            classifier, DIGITS.data[:600], DIGITS.target[:600], scoring="roc_auc_ovr", cv=2
        ).min()
        > 0.95
    )
    assert classifier.fit(TABLE, OUTCOME).score(TABLE, OUTCOME) > 0.9
    assert classifier.feature_names_in_.tolist() == list(TABLE)
    assert log_loss(OUTCOME, classifier.predict_proba(TABLE)) < 0.3
    target = TABLE.light + (TABLE.soil == "clay")
    assert PolynomialRegressor(depth=1).fit(TABLE, target).score(TABLE, target) > 0.95


@pytest.mark.parametrize(
    ("kind", "sizes", "degrees"),
    [
        (Cascade, (4, 2), None),
        (Cascade, (4, 3, 5, 2), (3, 2)),
        (Cascade, (2, 3, 3, 1), (5, 4)),
        (CCP, (4, 3, 3, 3, 2), None),
        (NCP, (4, 3, 2, 5, 1), None),
        (Conv.on((2, 3), 3, (1, 2)), (12, 2, 2, 3), None),
        (ConvCCP.on((2, 2), 3, (2,)), (8, 2, 2, 2), None),
    ],
)
def test_the_monomials_sum_to_the_output(kind, sizes, degrees, monkeypatch):
    monkeypatch.setattr("pnnjax.models.expansion._PAIRS_IN_A_BLOCK", 500)
    model = kind([RNG.normal(size=shape) for shape in kind.shapes(sizes)], degrees)
    (factors, coefficients), x = expand_network(model), RNG.normal(size=(6, sizes[0]))
    np.testing.assert_allclose(
        x[:, factors].prod(axis=2) @ coefficients.T, model(x), atol=1e-9 * abs(model(x)).max()
    )
    assert len(np.unique(factors, axis=0)) == len(factors)


def test_a_polynomial_names_its_columns_and_finds_the_interaction(table, tmp_path):
    polynomial, x = table.polynomial(), table.inputs(TABLE).astype(float)
    assert polynomial.names == (
        "height",
        "soil=clay",
        "soil=loam",
        "soil=sand",
        "light",
        "constant",
    )
    np.testing.assert_allclose(polynomial(x), table.model(x), atol=1e-15)
    top = polynomial.largest(1).iloc[0]
    assert (top.output, top.monomial, top.coefficient > 0) == ("lived", "soil=clay * light", True)
    values, vectors = polynomial.eigenvectors()
    np.testing.assert_allclose(
        (x @ vectors[0].T) ** 2 @ values[0], table.model(x)[:, 0], atol=1e-14
    )
    assert len(polynomial.plot(tmp_path / "bars.png", count=2).axes) == 2


def test_eigenvectors_are_drawn_as_images_and_large_polynomials_refused():
    images = RNG.normal(size=(1000, 3, 2, 4))
    polynomial = pnnjax.train(
        images, images[:, 0, 1, 2] ** 2 > 0.5, features="none", **QUICK
    ).polynomial()
    assert "pixel[0,1,2]^2" in polynomial.largest(3).monomial.tolist()
    drawn = polynomial.plot(count=1).axes[0].images[0].get_array()
    assert np.unravel_index(abs(drawn - 0.5).argmax(), drawn.shape) == (1, 2, 0)
    with pytest.raises(pnnjax.PnnjaxError, match=r"monomials, past the limit of 5,000,000"):
        expand_network(Cascade([np.ones((2, 785)), np.ones((2, 2)), np.ones((1, 2))]))


@pytest.fixture(scope="module")
def numpy_predictor():
    path = Path(__file__).parents[2] / "examples/predictor.py"
    assert "pnnjax" not in path.read_text("utf-8")
    return runpy.run_path(str(path))["predict"]


@pytest.mark.parametrize(
    "settings", [None, {"model": "ncp"}, {"model": "mlp", "features": "none", "p": 1}], ids=str
)
def test_the_manuals_numpy_predictor_matches_on_images(digits, numpy_predictor, tmp_path, settings):
    run = digits if settings is None else pnnjax.train(width=8, epochs=2, evaluations=1, **settings)
    run.export(tmp_path / "p.npz")
    np.testing.assert_equal(
        numpy_predictor(tmp_path / "p.npz", DIGITS.images), run.predict(DIGITS.images)
    )


def test_the_export_predicts_a_table_and_holds_no_rows(table, numpy_predictor, cli, refused):
    TABLE.to_csv("new.csv", index=False)
    assert "all of the run's rows" in cli("export", table.folder, "rows.npz", "--with-rows")[1]
    assert "no rows" in cli("export", table.folder, "p.npz")[1]
    assert set(np.load("p.npz")) == {"W1", "W2", "predictor", "format_version", "libraries"}
    assert "--with-rows" in refused("certify", "p.npz")
    np.testing.assert_equal(numpy_predictor("p.npz", TABLE.to_numpy()), table.predict(TABLE))
    for source in ("p.npz", "rows.npz", table.folder):
        cli("predict", source, "new.csv", "--proba", "--out", f"{Path(source).name}.csv")
        found = pd.read_csv(f"{Path(source).name}.csv")
        assert found.prediction.tolist() == table.predict(TABLE).tolist()
        np.testing.assert_allclose(
            found[["P(died)", "P(lived)"]], table.predict_proba(TABLE), atol=1e-6
        )


def test_a_convolutional_regression_is_exported_for_prediction(tmp_path):
    settings = {"model": "conv", "channels": 2, "depth": 1, "epochs": 1, "task": "regression"}
    run = pnnjax.train(DIGITS.images[:100], DIGITS.target[:100], **settings)
    run.export(tmp_path / "p.npz")
    np.testing.assert_equal(
        pnnjax.load_predictor(tmp_path / "p.npz").predict(DIGITS.images), run.predict(DIGITS.images)
    )


def test_a_stored_table_is_attacked_in_its_numbers_alone(table):
    found = pnnjax.load(table.folder).robustness(100.0, steps=5)
    assert found["rows"] == table.summary["test_rows"]
    assert found["pgd_l2"] < 0.2
    assert 0 < np.median(found["radii_linf"]) < np.median(found["radii_l2"]) < 1
