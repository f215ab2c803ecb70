"""Files written in each format version still open whole. Never regenerate them."""

import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from scipy.special import ndtr
from sklearn.datasets import load_wine

import pnnjax
from pnnjax.bounds import kl_inverse
from pnnjax.bounds.posterior import risk_above
from pnnjax.data.features import FEATURES
from pnnjax.evaluation.verified import ScoreFunction
from pnnjax.models import Cascade
from pnnjax.store.loading import open_run

V1 = Path(__file__).parent / "stored/v1"


def test_a_run_and_its_export_open(tmp_path):
    run, (x, y) = pnnjax.load(V1 / "wine"), load_wine(return_X_y=True)
    wrong = sum(
        run.summary[f"{p}_error"] * run.summary[n]
        for p, n in (("train", "rows"), ("test", "test_rows"))
    )
    assert wrong <= (run.predict(x) != [f"class_{c}" for c in y]).sum() <= wrong + 3
    for found in (run.certify(), pnnjax.certify_export(V1 / "wine.npz")):
        assert found.train_error == run.summary["train_error"]
        assert found.train_error < float(found.certificate) < 1
    # Its stored certificate is the isotropic one.
    export, (mu, theta) = np.load(V1 / "wine.npz"), run.summary["posterior"].values()
    gaps, _ = ScoreFunction(run.model).gaps(export["x"], export["y"])
    budget = (mu**2 / 2 + np.log(2 * np.sqrt(len(gaps)) * 13 / 0.05)) / len(gaps)
    isotropic = kl_inverse(risk_above(mu * gaps, theta).mean(), budget) / ndtr(theta / np.sqrt(2))
    assert isotropic == pytest.approx(run.summary["certificate"], abs=1e-6)
    pnnjax.write_report(run, tmp_path / "report.html")
    assert "PAC-Bayes" in (tmp_path / "report.html").read_text()


def test_a_checkpoint_resumes(tmp_path):
    folder = shutil.copytree(V1 / "wine", tmp_path / "wine")
    (folder / "summary.json").unlink()
    shutil.rmtree(folder / "checkpoints/60")
    resumed = pnnjax.train(out=folder, resume=True)
    for found, stored in zip(
        resumed.model.matrices, pnnjax.load(V1 / "wine").model.matrices, strict=True
    ):
        np.testing.assert_allclose(found, stored, atol=1e-3)


@pytest.mark.parametrize("name", ["none", "sqrt", "gradients", "scattering"])
def test_named_feature_maps_have_not_changed(name):
    stored = np.load(V1 / "features.npz")
    np.testing.assert_allclose(
        FEATURES[name].transform(stored["image"], {}), stored[name], atol=1e-3
    )


V2 = V1.with_name("v2")


def test_a_run_of_format_2_opens_with_its_best_weights_and_its_filters():
    run, stored = pnnjax.load(V2 / "run"), np.load(V2 / "expected.npz")
    np.testing.assert_equal(run.predict(stored["raw"]), stored["predictions"])
    assert run.summary["best_epoch"] < run.summary["epoch"]
    for found in (run.certify(), pnnjax.certify_export(V2 / "run.npz")):
        for key in ("certificate", "randomised_certificate"):
            assert float(getattr(found, key)) == pytest.approx(run.summary[key], abs=1e-6)
    filters = partial(FEATURES["patches"].transform, fitted=stored)
    np.testing.assert_allclose(filters(stored["image"]), stored["patches"], atol=1e-3)


def test_a_checkpoint_of_format_2_resumes(tmp_path):
    folder, stored = shutil.copytree(V2 / "run", tmp_path / "run"), np.load(V2 / "expected.npz")
    (folder / "summary.json").unlink()
    shutil.rmtree(folder / "checkpoints/60")
    resumed, whole = (
        pnnjax.train(stored["raw"], stored["y"], out=folder, resume=True),
        pnnjax.load(V2 / "run"),
    )
    assert resumed.summary["loss"] == pytest.approx(whole.summary["loss"], abs=1e-3)
    np.testing.assert_equal(resumed.model.matrices, whole.model.matrices)


V3 = V1.with_name("v3")


def unfinished_copy(folder, tmp_path):
    """The run as it stood at its last checkpoint but one."""
    copy = shutil.copytree(folder, tmp_path / "unfinished")
    for name in ("summary.json", "weights.npz"):
        (copy / name).unlink()
    shutil.rmtree(max(copy.glob("checkpoints/*"), key=lambda path: int(path.name)))
    return copy


@pytest.mark.parametrize("folder", [V1 / "wine", V2 / "run", V2 / "conv", V3 / "conv"])
def test_an_unfinished_run_opens_at_its_checkpoint(folder, tmp_path):
    run = pnnjax.load(unfinished_copy(folder, tmp_path))
    assert run.unfinished_at < pnnjax.load(folder).summary["epoch"]
    assert run.certify().train_error == run.summary["train_error"]


@pytest.mark.parametrize("stored", [V2, V3])
def test_a_convolutional_run_and_its_export_predict_and_resume(stored, tmp_path):
    images, whole = np.load(stored / "images.npz"), pnnjax.load(stored / "conv")
    for opened in (whole, open_run(stored / "conv"), pnnjax.load_predictor(stored / "conv.npz")):
        np.testing.assert_allclose(opened.predict_proba(images["raw"]), images["conv"], atol=1e-9)
    folder = unfinished_copy(stored / "conv", tmp_path)
    resumed = pnnjax.train(images["raw"], images["y"], out=folder, resume=True)
    for found, expected in zip(resumed.model.matrices, whole.model.matrices, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-3)


def test_an_export_of_format_3_certifies_as_its_run_did():
    found, summary = pnnjax.certify_export(V3 / "conv.npz"), pnnjax.load(V3 / "conv").summary
    for name, stored in summary["certificates"].items():
        assert float(found.bounds[name]) == pytest.approx(stored["value"], rel=1e-6)


def test_a_model_that_was_named_mlp_opens_and_resumes_once_renamed(tmp_path):
    class Renamed(Cascade):
        def hidden(self, matrices, x):
            h = x.linear(matrices[0])
            return h.times(h)

    images, whole = np.load(V2 / "images.npz"), pnnjax.load(V2 / "own", model=Renamed)
    np.testing.assert_allclose(whole.predict_proba(images["raw"]), images["own"], atol=1e-9)
    with pytest.raises(pnnjax.PnnjaxError, match="trained with"):
        pnnjax.load(V2 / "own")
    folder = unfinished_copy(V2 / "own", tmp_path)
    resumed = pnnjax.train(images["raw"], images["y"], out=folder, resume=True, model=Renamed)
    assert resumed.summary["loss"] == pytest.approx(whole.summary["loss"], abs=1e-3)


@pytest.mark.parametrize("name", ["picked", "regression"])
def test_a_table_of_format_4_keeps_its_codes_its_limits_and_its_bounds(name, tmp_path, monkeypatch):
    monkeypatch.chdir(stored := V1.with_name("v4"))
    run, expected = pnnjax.load(name), np.load("expected.npz")[name]
    resumed = pnnjax.train(out=unfinished_copy(stored / name, tmp_path), resume=True)
    assert resumed.summary["epoch"] == run.summary["epoch"]
    for opened in (run, pnnjax.load_predictor(f"{name}.npz")):
        predict = opened.predict if run.classes is None else opened.predict_proba
        np.testing.assert_allclose(predict(f"{name}.csv"), expected, atol=1e-9)
    for found in (run.certify().to_dict(), pnnjax.certify_export(f"{name}.npz").to_dict()):
        key = "interval" if run.classes is None else "certificate"
        assert run.summary[key] and found[key] == pytest.approx(run.summary[key])
