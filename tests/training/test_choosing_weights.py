"""Validation, warm starts, weighted rows and the default smoothing."""

from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import load_wine
from support import SMALL, flags

import pnnjax
from pnnjax import PnnjaxError
from pnnjax.estimators import PolynomialClassifier, PolynomialRegressor

RNG = np.random.default_rng(0)
X = RNG.normal(size=(400, 4))
RARE = (X[:, 0] + RNG.normal(size=400) > 1.5).astype(int)
ON_ARRAYS = {"depth": 2, "width": 8, "epochs": 30, "evaluations": 1}
NOISY = SMALL | {"label_noise": 0.5, "epochs": 60, "evaluations": 30, "validation_fraction": 0.3}


@pytest.mark.parametrize("patience", [None, 3])
def test_the_best_weights_are_kept_and_patience_ends_the_run(patience):
    models, errors = {}, {}

    def watch(record, model):
        models[record["epoch"]], errors[record["epoch"]] = model, record["validation_error"]

    run = pnnjax.train(**NOISY, patience=patience, callbacks=[watch])
    best, summary = min(errors, key=errors.get), run.summary
    assert (summary["best_epoch"], summary["validation_error"]) == (best, errors[best])
    assert summary["epoch"] == (best + 6 if patience else 60) > best
    assert summary["ended_by"] == ("patience" if patience else "epochs")
    assert summary["rows"] + summary["validation_rows"] + summary["reserved_rows"] == 142
    np.testing.assert_equal(run.model.matrices, models[best].matrices)
    assert float(run.certify().held_out) == summary["certificates"]["held_out"]["value"]


def test_test_rows_choose_nothing():
    settings = ON_ARRAYS | {"validation_fraction": 0.3, "patience": 2, "evaluations": 10}
    tests = [{"x_test": X[300:], "y_test": y[300:]} for y in (RARE, 1 - RARE)]
    first, second = (pnnjax.train(X[:300], RARE[:300], **test, **settings) for test in tests)
    assert first.config == second.config
    np.testing.assert_equal(first.model.matrices, second.model.matrices)


def test_early_stopping_survives_an_interruption(cli):
    whole = pnnjax.train(**NOISY, patience=3)

    def interrupt(record, model):
        if record["epoch"] == whole.summary["epoch"] - 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        pnnjax.train(**NOISY, patience=3, callbacks=[interrupt], out="run")
    output = cli("train", "--out", "run", "--resume")[1]
    assert f"keeps the weights of epoch {whole.summary['best_epoch']}" in output
    assert "nfinished" not in output + cli("predict", "run", "wine")[2]
    for _ in range(2):
        assert pnnjax.load("run").history == whole.history
        np.testing.assert_equal(pnnjax.load("run").model.matrices, whole.model.matrices)
        Path("run/summary.json").unlink(missing_ok=True)


def test_a_warm_start_keeps_the_split_and_the_input_map(cli):
    first = pnnjax.train(**SMALL, seed=3, out="first")
    changes = {"seed": 4, "objective": "certificate", "epochs": 12}
    assert cli("train", "--init", "first", *flags(changes), "--out", "second")[0] == 0
    second = pnnjax.load("second")
    np.testing.assert_equal(second.inputs("wine"), first.inputs("wine"))
    for key in ("train_error", "test_error"):
        assert second.history[0][key] == first.summary[key]
    assert second.history[0]["gap"] == pytest.approx(first.summary["gap"], abs=1e-4)
    assert "held_out" in second.summary["certificates"]
    assert pnnjax.train(init=first, **changes).history == second.history

    Path("first").rename("gone")
    Path("second/summary.json").unlink()
    Path("second/checkpoints/12").rename("dropped")
    assert pnnjax.train(out="second", resume=True).history == second.history


def test_a_warm_start_needs_no_arrays_and_keeps_a_regressions_gain(tmp_path):
    first = pnnjax.train(X, X[:, 0] * X[:, 1], **ON_ARRAYS, out=tmp_path)
    for init in (first, tmp_path):
        second = pnnjax.train(init=init)
        assert second.history[0]["test_r2"] == pytest.approx(first.summary["test_r2"], abs=1e-4)
        assert second.summary["train_error"] < first.summary["train_error"]


def test_a_warm_start_on_other_rows_has_no_held_out_bound():
    first = pnnjax.train(**SMALL)
    moved = pnnjax.train(init=first, split_seed=1)
    alone = pnnjax.train(**SMALL, split_seed=1)
    np.testing.assert_equal(moved.inputs("wine"), alone.inputs("wine"))
    for run in (moved, pnnjax.train(init=moved)):
        assert "may have seen them" in run.summary["no_held_out"]
        assert set(run.summary["certificates"]) == {"tensor_margin", "certificate"}
        assert run.certify().held_out is None
    assert "held_out" in pnnjax.train(init=first, subset=50).summary["certificates"]


@pytest.mark.parametrize(
    "changes", [{"width": 9}, {"depth": 2}, {"degree": 3}, {"model": "ccp"}, {"data": "digits"}]
)
def test_a_warm_start_from_another_architecture_is_refused(tmp_path, changes):
    with pytest.raises(PnnjaxError, match=r"init has .*architecture"):
        pnnjax.train(init=pnnjax.train(**SMALL), out=tmp_path / "run", **changes)
    assert not (tmp_path / "run").exists()


def test_weights_move_the_boundary_and_errors_stay_unweighted(tmp_path):
    def recall(run):
        return run.predict(X[RARE == 1]).mean()

    settings = ON_ARRAYS | {"smoothing": 0}
    by_class = pnnjax.train(X, RARE, class_weight={1: 8}, **settings)
    by_row = pnnjax.train(X, RARE, sample_weight=1 + 7 * RARE, out=tmp_path / "run", **settings)
    np.testing.assert_allclose(by_class.model.matrices[0], by_row.model.matrices[0], atol=1e-6)
    balanced = pnnjax.train(X, RARE, class_weight="balanced", **settings)
    assert min(recall(by_row), recall(balanced)) > recall(pnnjax.train(X, RARE, **settings)) + 0.2
    by_row.export(tmp_path / "run.npz", rows=True)
    file = np.load(tmp_path / "run.npz")
    assert by_row.summary["train_error"] == np.mean(
        (by_row.model(file["x"])[:, 0] > 0) != file["y"]
    )
    for run in (by_class, by_row):
        assert "about the unweighted error" in run.summary["assumptions"][-1]
    with pytest.raises(PnnjaxError, match="had a sample_weight"):
        pnnjax.train(X, RARE, out=tmp_path / "run", resume=True)


@pytest.mark.parametrize("weight", [np.ones(3), -np.ones(400), np.zeros(400), ["a"] * 400])
def test_unusable_sample_weights_are_refused(weight):
    with pytest.raises(PnnjaxError, match="sample_weight"):
        pnnjax.train(X, RARE, sample_weight=weight, **ON_ARRAYS)


def test_the_estimators_take_weights():
    settings, labels = {"depth": 2, "width": 8, "epochs": 30}, np.array(["no", "yes"])[RARE]
    by_class = PolynomialClassifier(class_weight={"yes": 8}, **settings).fit(X, labels)
    by_row = PolynomialClassifier(**settings).fit(X, labels, sample_weight=1 + 7 * RARE)
    np.testing.assert_equal(by_class.predict(X), by_row.predict(X))
    assert np.mean(by_row.predict(X) == "yes") > 1.5 * RARE.mean()
    spoilt = np.where(np.arange(400) % 4 == 0, 5.0, X[:, 0])
    fitted = PolynomialRegressor(**settings).fit(X, spoilt, sample_weight=spoilt != 5)
    assert fitted.score(X, X[:, 0]) > 0.9


@pytest.mark.slow
def test_smoothing_is_strong_on_a_noisy_plane_and_off_on_a_clean_curve():
    def run_of(y, **changes):
        return pnnjax.train(x[:300], y[:300], x_test=x[300:], y_test=y[300:], **settings | changes)

    x, settings = RNG.normal(size=(3000, 6)), {"width": 32, "evaluations": 1, "margin": "none"}
    noisy = x[:, 0] + x[:, 1] + RNG.normal(size=3000) > 0
    smoothed, plain = run_of(noisy), run_of(noisy, smoothing=0)
    assert smoothed.config.smoothing >= 1
    assert smoothed.summary["test_error"] < plain.summary["test_error"] - 0.03
    assert run_of(x[:, 0] * x[:, 1] > 0).config.smoothing == 0


def test_a_sweep_takes_arrays_numpy_grids_and_objects(tmp_path):
    import optax

    x, y = load_wine(return_X_y=True)
    base = {key: value for key, value in SMALL.items() if key != "data"}
    base |= {"metrics": {"rows": lambda model, x, y: len(y)}}
    optimizers = [optax.adam(0.01), optax.set_to_zero()]
    grid = {"optimizer": optimizers, "seed": np.arange(2)}
    rows = pnnjax.sweep(base | {"grid": grid}, tmp_path, x=x, y=y).rows
    assert [(row["seed"], row["status"], row["rows_test"]) for row in rows] == [
        (seed, "done", 36) for seed in (0, 1, 0, 1)
    ]
    assert len({row["optimizer"] for row in rows}) == 2
    alone = pnnjax.train(x, y, **base, optimizer=optimizers[0], seed=1)
    assert rows[1]["train_error"] == alone.summary["train_error"] < rows[3]["train_error"]


@pytest.mark.slow
def test_runs_that_train_together_stop_each_at_its_own_epoch(tmp_path):
    settings = NOISY | {"patience": 2, "smoothing": 0}
    pnnjax.sweep(settings | {"grid": {"seed": [0, 1, 2]}}, tmp_path, together=3)
    ends = [pnnjax.load(tmp_path / f"run-00{seed}").summary["epoch"] for seed in range(3)]
    assert ends == [pnnjax.train(**settings, seed=seed).summary["epoch"] for seed in range(3)]
    assert len(set(ends)) > 1
