"""Probabilities, slopes, radii and priors hold what they say."""

import json

import jax
import numpy as np
import pandas as pd
import pytest
from flax import nnx
from support import flags, strict_json

import pnnjax
from pnnjax import PnnjaxWarning
from pnnjax.data import DataSettings, load_split
from pnnjax.estimators import PolynomialClassifier
from pnnjax.evaluation.safe_angles import log_lipschitz
from pnnjax.evaluation.verified import Geometry
from pnnjax.models import CCP, Cascade

RNG = np.random.default_rng(0)
QUICK = {"depth": 2, "width": 8, "epochs": 6, "evaluations": 1}
MEMORISING = {"depth": 2, "width": 64, "epochs": 40, "smoothing": 0.0}
NOISE, COINS = RNG.normal(size=(800, 40)), RNG.integers(3, size=800)
NEW = RNG.normal(size=(2000, 40))


@pytest.mark.slow
def test_a_network_that_memorises_noise_is_not_sure_of_new_rows():
    model = PolynomialClassifier(**MEMORISING).fit(NOISE, COINS)
    assert model.run_.summary["train_error"] < 0.1
    assert model.predict_proba(NEW).max(axis=1).mean() < 0.45
    # On another split, most of the reserved rows are ones that the parent has learned.
    parent = pnnjax.train(NOISE, COINS, evaluations=1, **MEMORISING)
    child = pnnjax.train(NOISE, COINS, init=parent, split_seed=1, epochs=1)
    assert child.predict_proba(NEW).max(axis=1).mean() < 0.5
    clean = PolynomialClassifier(**MEMORISING).fit(NOISE[:, :2], NOISE[:, 0] > 0)
    assert clean.predict_proba(NEW[:, :2]).max(axis=1).mean() > 0.9


def test_the_weights_owe_nothing_to_the_calibration_rows_nor_the_scale_to_the_test_rows(tmp_path):
    x, y = NOISE[:400, :3], (NOISE[:400, 0] > 0) * 1

    def trained(y, y_test, **settings):
        return pnnjax.train(x, y, x_test=NEW[:50, :3], y_test=y_test, **QUICK, **settings)

    run = trained(y, COINS[:50] % 2, out=tmp_path)
    places = json.loads((tmp_path / "setup.json").read_text())["calibration_rows"]
    rows = pnnjax.data.split_arrays(x, y, DataSettings(test_fraction=0)).x[places]
    is_held_back = (x[:, None] == rows).all(axis=2).any(axis=1)
    assert is_held_back.sum() == 20
    flipped = trained(np.where(is_held_back, 1 - y, y), COINS[:50] % 2)
    np.testing.assert_equal(flipped.model.matrices, run.model.matrices)
    assert flipped.summary["calibration"] != run.summary["calibration"]
    assert trained(y, 1 - COINS[:50] % 2).summary["calibration"] == run.summary["calibration"]


def test_a_class_is_never_held_back_whole():
    x, y = NOISE[:200, :2], (NOISE[:200, 0] > 0) * 1
    first = pnnjax.data.split_arrays(x, y, DataSettings(test_fraction=0)).x[0]
    y[(x == first).all(axis=1)] = 2
    problem = pnnjax.train(x, y, test_fraction=0, **QUICK).problem
    assert problem.y[0] == 2 and 0 not in problem.held_back and len(problem.held_back) == 19


@pytest.mark.parametrize("p", [1, 2, 3, np.inf])
def test_the_lipschitz_bound_is_reached_on_the_ball_of_the_inputs(p):
    # f(x) = (Σx)³ is steepest where all the entries are equal.
    model, corner = Cascade([np.ones((1, 9)), [[1.0]]], 3), np.ones(9) / 9 ** (1 / p)
    slope = np.linalg.norm(jax.grad(lambda x: model(x)[0])(corner))
    bound = np.exp(log_lipschitz(model, p))
    assert bound == pytest.approx(slope, 1e-5) if p >= 2 else bound > slope


def test_no_raw_row_inside_a_certified_radius_has_another_class():
    y = (np.arange(400) % 4 > 0) * 1
    frame = pd.DataFrame({"dose": 6 * y - 1 + RNG.normal(size=400) / 2, "age": NOISE[:400, 0]})
    run = pnnjax.train(frame, y, missing=["-1", "?"], p=4, **QUICK | {"epochs": 30})
    rows = pd.DataFrame({"dose": [-1.0, -1.05, -0.7, 5.2], "age": 0.0})
    classes = run.predict(rows)
    assert classes.tolist() == [1, 0, 0, 1]
    np.testing.assert_allclose(run.logits(jax.numpy.array(rows)), run.logits(rows), atol=1e-3)
    found = run.robustness(0.1, rows, classes, steps=1)
    for norm in ("l2", "linf"):
        assert found[f"radii_{norm}"][:2] == pytest.approx([0, 0.05])
        assert found[f"radii_{norm}"][2] <= 0.3 and found[f"certified_{norm}"] == 0.5
    assert found["log10_lipschitz"] == pytest.approx(log_lipschitz(run.model, 4) / np.log(10))


def test_the_prior_is_the_same_however_many_columns_the_counted_rows_use():
    reserved = np.c_[RNG.normal(size=(200, 2)), np.ones(200)]

    def directions(kept):
        padded = np.c_[np.zeros((200, kept)), reserved]
        return Geometry(padded, padded, 12, unused_columns=9000 - kept).directions

    few, many = directions(0), directions(4000)
    assert len(few.spectrum) < len(Geometry(reserved, reserved, 12).directions.spectrum)
    np.testing.assert_equal(vars(few), vars(many))


def test_only_the_reserved_rows_decide_a_sparse_regressions_columns(tmp_path):
    def split(extra):
        lines = (
            f"{NOISE[i, 0]} 1:{NOISE[i, 1]} {extra(i)} 1500:{NOISE[i, 2]}\n" for i in range(200)
        )
        (tmp_path / "rows.svm").write_text("".join(lines))
        return load_split(DataSettings(data=str(tmp_path / "rows.svm"), reserved=20))

    def five_columns(i):
        return " ".join(f"{2 + 5 * i + j}:1" for j in range(5))

    plain = split(lambda i: "")
    is_reserved = np.isin(NOISE[:200, 1], plain.x[: plain.reserved, 0])
    busy = split(lambda i: "" if is_reserved[i] else five_columns(i))
    assert busy.encoding == plain.encoding and plain.encoding.sparse_columns == (0, 1499)


def test_bound_counts_the_columns_that_a_sparse_file_does_not_use(cli, tmp_path):
    lines = (f"{COINS[i] % 2} 1:{NOISE[i, 0]} 7000:{NOISE[i, 1]}\n" for i in range(100))
    (tmp_path / "rows.svm").write_text("".join(lines))
    found = strict_json(cli("bound", "--data", "rows.svm", "--draws", 0, "--json")[1])
    assert found["features"] == 7001


@pytest.mark.parametrize("length", [0.25, 1, 8])
def test_evaluate_divides_the_radius_of_each_matrix_on_the_input_by_b(length):
    x = NOISE[:50, :3] * length / np.linalg.norm(NOISE[:50, :3], axis=1, keepdims=True)
    for kind, radii in ((Cascade, [0.5 / length, 2, 2]), (CCP, [1 / length, 1 / length, 0.5])):
        layers = pnnjax.evaluate(kind.random([3, 4, 4, 3], rngs=nnx.Rngs(0)), x, COINS[:50])[
            "layers"
        ]
        assert [layer["radius"] for layer in layers] == pytest.approx(radii)
        assert layers[0]["feasible"] == (length <= 1)


def test_each_error_stands_beside_the_baseline_of_its_own_rows(cli):
    y_test = (np.arange(100) < 10) * 1
    np.savez("rows.npz", x=NOISE[:300, :2], y=COINS[:300] % 2, x_test=NEW[:100, :2], y_test=y_test)
    settings = QUICK | {"data": "rows.npz", "objective": "certificate"}
    output = cli("train", *flags(settings), "--verbose")[1]
    assert "no better than 10.0% for guessing" in output
    assert "no better than the baseline" in next(t for t in output.split("\n") if "Test error" in t)


@pytest.mark.parametrize("settings", [{"model": "mlp"}, {"activation": "abs"}], ids=str)
def test_a_network_that_is_no_polynomial_has_no_degree(cli, settings):
    output = cli("train", "--data", "wine", *flags(QUICK | settings))[1]
    assert "polynomial network" not in output and "degree" not in output.split("trained for")[0]
    summary = pnnjax.load("runs/run").summary
    assert summary["degree"] is None and "held_out" in summary["certificates"]


def test_a_warm_start_from_unknown_rows_says_what_that_does_to_its_probabilities(tmp_path):
    pnnjax.train(NOISE[:200, :2], COINS[:200], out=tmp_path, **QUICK)
    (tmp_path / "learned.npz").unlink()
    with pytest.warns(PnnjaxWarning, match="overconfident"):
        pnnjax.train(NOISE[:200, :2], COINS[:200], init=tmp_path, split_seed=1)
