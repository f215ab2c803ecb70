"""Files written in each format version still open whole. Never regenerate them."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import load_wine

import pnnjax
from pnnjax.data.features import FEATURES

V1 = Path(__file__).parent / "stored/v1"


def test_a_run_and_its_export_open(tmp_path):
    run, (x, y) = pnnjax.load(V1 / "wine"), load_wine(return_X_y=True)
    wrong = sum(
        run.summary[f"{p}_error"] * run.summary[n]
        for p, n in (("train", "rows"), ("test", "test_rows"))
    )
    assert wrong <= (run.predict(x) != [f"class_{c}" for c in y]).sum() <= wrong + 3
    for found in (run.certify(), pnnjax.certify_export(V1 / "wine.npz")):
        stored = run.summary["certificate"]
        assert float(found.isotropic_certificate) == pytest.approx(stored, abs=1e-6)
        assert found.train_error < float(found.certificate) < 1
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
    np.testing.assert_allclose(FEATURES[name](stored["image"]), stored[name], atol=1e-3)
