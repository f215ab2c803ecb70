"""Each kind of thing that each release stored still opens whole.

An archive holds what one release wrote from two small tables: finished and unfinished runs, exports
and a sweep, with that release's own predictions. Never regenerate one.
"""

import json
import tarfile
from pathlib import Path

import numpy as np
import pytest

import pnnjax
from pnnjax.store.loading import open_run

STORED = Path(__file__).parent / "stored"
RUNS = [
    *((version, name) for version in (1, 2, 3) for name in ("classifier", "regression")),
    (3, "picked"),
    (3, "picked-regression"),
]


@pytest.fixture
def unpack(tmp_path, monkeypatch):
    """Go to a copy of a release's files, and return the predictions that the release made."""

    def unpack(version):
        with tarfile.open(STORED / f"v{version}/release.tar.xz") as archive:
            archive.extractall(tmp_path, filter="data")
        monkeypatch.chdir(tmp_path)
        return json.loads(Path("predictions.json").read_text())

    return unpack


def assert_predicts(predictor, expected, tolerance=1e-5):
    if predictor.classes:
        assert predictor.predict("classes.csv").tolist() == expected
    else:
        np.testing.assert_allclose(predictor.predict("numbers.csv"), expected, atol=tolerance)


@pytest.mark.parametrize(("version", "name"), RUNS)
def test_a_finished_run_predicts_certifies_and_reports(unpack, version, name):
    expected, run = unpack(version)[name], pnnjax.load(name)
    stored = json.loads(Path(name, "summary.json").read_text())
    assert stored["format_version"] == version
    assert_predicts(run, expected)
    assert len(run.history) == 3
    for key in ("train_error", "test_error", "gap", "certificate", "bounds", "candidates"):
        assert run.summary[key] == stored[key]
    found = run.certify()
    if run.classes:
        assert found.train_error == stored["train_error"]
        assert found.train_error < float(found.certificate) <= stored["certificate"] + 1e-6
    else:
        low, high = run.predict_interval("numbers.csv", 0.5)
        np.testing.assert_allclose(high - low, 2 * found.intervals.half_width(0.5))
    pnnjax.write_report(run, "report.html")
    assert f"{stored['parameters']:,} weights" in Path("report.html").read_text()


@pytest.mark.parametrize(("version", "name"), RUNS)
def test_an_unfinished_run_opens_and_resumes_to_the_same_weights(unpack, version, name):
    folder = f"{name}-unfinished"
    expected, run = unpack(version)[folder], pnnjax.load(folder)
    assert run.summary["epoch"] == run.config.epochs // 2
    assert_predicts(run, expected)
    resumed, whole = pnnjax.train(out=folder, resume=True), pnnjax.load(name)
    assert [record["epoch"] for record in resumed.history] == [r["epoch"] for r in whole.history]
    np.testing.assert_equal(resumed.picked, whole.picked)
    for found, stored in zip(resumed.model.matrices, whole.model.matrices, strict=True):
        np.testing.assert_allclose(found, stored, atol=1e-3)
    assert pnnjax.load(folder).summary["bounds"].keys() >= whole.summary["bounds"].keys()


@pytest.mark.parametrize(("version", "name"), RUNS)
def test_an_export_gives_what_its_run_does(unpack, version, name):
    expected, run = unpack(version)[name], open_run(name)
    if version == 3:
        assert_predicts(pnnjax.load_predictor(f"{name}.npz"), expected)
    if run.classes:
        found, own = pnnjax.certify_export(f"{name}.npz"), run.certify()
        assert (found.train_error, found.held_out) == (own.train_error, own.held_out)
        if version == 1:  # It stored no reserved rows, which make the certificate tighter.
            assert float(own.certificate) < float(found.certificate) < 1
        else:
            assert float(found.certificate) == pytest.approx(float(own.certificate), abs=1e-6)
    elif version == 3:
        assert pnnjax.certify_export(f"{name}.npz").intervals == run.certify().intervals
    else:
        # Such an export only ever held the arrays, and no command of its release read it.
        np.testing.assert_equal(np.load(f"{name}.npz")["W1"], run.model.matrices[0])
        with pytest.raises(pnnjax.PnnjaxError, match="export its run again"):
            pnnjax.certify_export(f"{name}.npz")


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_sweep_is_recognised_and_has_a_best_run(unpack, version):
    expected = unpack(version)
    weights = Path("sweep/run-000/weights.npz").read_bytes()
    settings = {"data": "classes.csv", "depth": 2, "width": 8, "epochs": 20, "evaluations": 2}
    sweep = pnnjax.sweep(settings | {"grid": {"seed": [0, 1]}}, "sweep")
    assert Path("sweep/run-000/weights.npz").read_bytes() == weights
    assert sweep.frame()["status"].tolist() == ["done", "done"]
    certificates = {}
    for row in sweep.rows:
        run = pnnjax.load(f"sweep/{row['run']}")
        assert_predicts(run, expected[f"sweep/{row['run']}"])
        assert run.certify().candidates == 2
        certificates[row["run"]] = float(run.certify().certificate)
    assert sweep.best["certificate"] == pytest.approx(min(certificates.values()))
