"""Raw inputs, and feature maps of one's own."""

from pathlib import Path

import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import dump_svmlight_file, load_wine
from support import SMALL, flags

import pnnjax
from pnnjax import PnnjaxError
from pnnjax.data.partition import row_order
from pnnjax.estimators import PolynomialClassifier

X, Y = load_wine(return_X_y=True)
ARRAYS = {key: value for key, value in SMALL.items() if key != "data"}
MAP = """
import numpy as np
import pnnjax

class Logs(pnnjax.FeatureMap):
    def fit(self, rows):
        return {"least": rows.min(axis=0), "rows": len(rows)}

    def transform(self, rows, fitted):
        return np.log(rows / fitted["least"])
"""


class Stop(Exception):
    pass


def stop_at_epoch_2(record, model):
    if record["epoch"] == 2:
        raise Stop


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_raw_rows_get_one_scale_and_no_constant(task, tmp_path):
    x = np.random.default_rng(0).normal(size=(600, 3)) * [1, 2, 0.5]
    x[5], y = 0, x[:, 0] ** 2 - x[:, 1] * x[:, 2]
    y = y if task == "regression" else y > 0
    run = pnnjax.train(x, y, features="raw", depth=2, width=8, evaluations=1, out=tmp_path / "run")
    inputs = run.inputs(x)
    np.testing.assert_allclose(inputs, x * inputs[0, 0] / x[0, 0], rtol=1e-6)
    assert np.linalg.norm(inputs, axis=1).max() <= 1 and "tensor" in run.summary["bounds"]
    assert run.summary["test_error"] < (0.001 if task == "regression" else 0.06)
    assert run.polynomial().names == ("x1", "x2", "x3")
    run.export(tmp_path / "run.npz")
    for other in (pnnjax.load(run.folder), pnnjax.load_predictor(tmp_path / "run.npz")):
        np.testing.assert_equal(other.predict(x), run.predict(x))
    assert pnnjax.train(x, y, **ARRAYS, features="raw", constant=0.5).inputs(x).shape[1] == 4


def test_raw_images_can_be_convolved():
    settings = {"model": "conv", "channels": 2, "depth": 1, "subset": 100, "epochs": 1}
    run = pnnjax.train(**settings, features="raw", evaluations=1)
    assert run.inputs("digits").shape[1] == len(run.polynomial().names) == 64


def test_a_map_is_fitted_on_the_reserved_rows_and_is_run_only_when_it_is_named(cli, refused):
    Path("logs.py").write_text(MAP)
    named = ["--features", "logs.py:Logs"]
    assert cli("train", *flags(SMALL), *named, "--out", "run")[0] == 0
    run = pnnjax.load("run", features="logs.py:Logs")
    fitted, reserved = run.predictor.input_map.learned, run.config.reserved
    assert fitted["rows"] == reserved
    np.testing.assert_equal(fitted["least"], pnnjax.data.load_split(run.config).x[:reserved].min(0))
    assert cli("export", "run", "run.npz", "--with-rows")[0] == 0
    for source in ("run", "run.npz"):
        assert cli("predict", source, "wine", *named)[1].split()[1:] == run.predict(X).tolist()
        assert "--features 'logs.py:Logs'" in refused("predict", source, "wine")
        assert cli("certify", source)[0] == 0
    assert "--features logs.py:Logs" in refused("train", "--init", "run")
    with pytest.raises(PnnjaxError, match="computed outside JAX"):
        run.robustness(0.1)
    Path("logs.py").write_text(MAP.replace("np.log(", "np.log2("))
    assert "restore its code" in refused("predict", "run", "wine", *named)


@pytest.mark.parametrize(
    "settings",
    [
        {"features": np.log1p},
        {"features": "raw"},
        {"bias": True},
        {"model": f"{Path(__file__).parents[2] / 'examples/residual.py'}:Residual"},
    ],
    ids=["own", "raw", "bias", "residual"],
)
def test_each_new_kind_of_run_resumes_bit_for_bit(settings, tmp_path):
    whole = pnnjax.train(**SMALL, **settings)
    with pytest.raises(Stop):
        pnnjax.train(**SMALL, **settings, callbacks=[stop_at_epoch_2], out=tmp_path)
    code = {key: value for key, value in settings.items() if key != "bias"}
    for _ in range(2):
        resumed = pnnjax.train(out=tmp_path, resume=True, callbacks=[], **code)
        if "model" not in settings:
            np.testing.assert_equal(resumed.model.matrices, whole.model.matrices)
        np.testing.assert_equal(resumed.predict_proba(X), whole.predict_proba(X))


def test_a_run_resumes_only_with_its_map_named(tmp_path):
    (tmp_path / "logs.py").write_text(MAP)
    own = {"features": f"{tmp_path / 'logs.py'}:Logs", "callbacks": [stop_at_epoch_2]}
    with pytest.raises(Stop):
        pnnjax.train(**SMALL, **own, out=tmp_path / "run")
    for config, cause in ((None, "never run unasked"), (pnnjax.Config(**SMALL), "features was")):
        with pytest.raises(PnnjaxError, match=cause):
            pnnjax.train(config=config, out=tmp_path / "run", resume=True)


def test_a_map_that_agrees_only_at_the_mean_is_not_taken_for_the_stored_one(tmp_path):
    class Centred(pnnjax.FeatureMap):
        def __init__(self, function):
            self.function = function

        def fit(self, rows):
            return {"mean": rows.mean(axis=0), "deviation": rows.std(axis=0)}

        def transform(self, rows, fitted):
            return self.function((rows - fitted["mean"]) / fitted["deviation"])

    pnnjax.train(**SMALL, features=Centred(np.tanh), out=tmp_path)
    assert pnnjax.load(tmp_path, features=Centred(np.tanh))
    with pytest.raises(PnnjaxError, match="restore its code"):
        pnnjax.load(tmp_path, features=Centred(np.sin))


def test_counted_rows_have_no_say_in_the_columns_that_a_map_is_given(tmp_path):
    x = sparse.random_array((300, 9000), density=0.001, rng=0, format="csr")
    dump_svmlight_file(x, np.arange(300) % 2, str(tmp_path / "rows.svm"))
    run = pnnjax.train(**ARRAYS, data=tmp_path / "rows.svm", features=np.sqrt, test_fraction=0)
    reserved = x[row_order(300, 0)[: run.config.reserved]]
    assert len(run.encoding.sparse_columns) == len(set(reserved.indices))


def test_sweeps_and_estimators_take_a_map(tmp_path):
    grid = {"features": [np.log1p, lambda rows: rows[:, :5], "raw"]}
    found = pnnjax.sweep(SMALL | {"grid": grid}, tmp_path)
    assert [row["status"] for row in found.rows] == ["done"] * 3
    assert PolynomialClassifier(features=np.log1p, width=8, epochs=20).fit(X, Y).score(X, Y) > 0.9


@pytest.mark.parametrize(
    ("features", "cause"),
    [
        (lambda rows: rows - rows.mean(axis=0), "changes with the other rows"),
        (lambda rows: np.c_[1e9 * rows, rows - rows.mean(axis=0)], "changes with the other rows"),
        (lambda rows: rows + np.random.default_rng().random(), "or at random"),
        (lambda rows: rows.sum(axis=1), r"gave shape \(16,\)"),
        (lambda rows: np.where(rows > 1600, np.inf, rows), "NaN or infinite"),
        (lambda rows: rows.nothing, "AttributeError"),
        (3, "give a function of the rows"),
        ("fourier", "is unknown"),
    ],
)
def test_a_bad_map_is_refused_before_anything_is_written(features, cause, tmp_path):
    with pytest.raises(PnnjaxError, match=cause):
        pnnjax.train(X, Y, **ARRAYS, features=features, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()
