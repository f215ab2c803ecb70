"""Runs on tables, as format 3 stored them: they predict as before, and lose unearned bounds."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import pnnjax
from pnnjax import PnnjaxError

pytestmark = pytest.mark.filterwarnings("ignore::pnnjax.PnnjaxWarning")

TABLES = Path(__file__).parent / "stored/v3/tables"
EXPECTED = np.load(TABLES / "expected.npz")


@pytest.fixture(autouse=True)
def beside_the_data(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(TABLES, tmp_path, dirs_exist_ok=True))


def stored_summary(name):
    return json.loads(Path(name, "summary.json").read_text())


@pytest.mark.parametrize("name", EXPECTED)
def test_each_predicts_as_it_did(name):
    run = pnnjax.load(name)
    predict = run.predict if run.classes is None else run.predict_proba
    np.testing.assert_allclose(predict(run.config.data), EXPECTED[name], atol=1e-9)
    assert run.summary["test_error"] == stored_summary(name)["test_error"]
    pnnjax.write_report(run, "report.html")


@pytest.mark.parametrize("name", ["common", "picked"])
def test_categories_that_the_reserved_rows_show_cost_no_bound(name):
    run, stored = pnnjax.load(name), stored_summary(name)
    assert run.summary == stored
    for found in (run.certify(), pnnjax.certify_export(f"{name}.npz")):
        for key, bound in stored["certificates"].items():
            assert float(found.bounds[key]) == pytest.approx(bound["value"])


def test_categories_that_other_rows_added_cost_them_all(cli):
    run = pnnjax.load("rare")
    run.export("again.npz", rows=True)
    child = pnnjax.train(init=run, epochs=1)
    assert stored_summary("rare")["certificates"]
    for record in (run.summary, *run.history, child.summary):
        assert not (record["bounds"] or record["certificates"] or record["certificate"])
        assert not record.get("randomised_certificate")
        assert not any(entry["recall_bound"] for entry in record.get("per_class", ()))
    for source in ("rare", "rare.npz", "again.npz"):
        status, output, _ = cli("certify", source)
        assert status == 0 and "train it again" in output and "at most" not in output


def test_so_they_do_the_intervals():
    for predictor in (pnnjax.load("regression"), pnnjax.load_predictor("regression.npz")):
        with pytest.raises(PnnjaxError, match="train it again"):
            predictor.predict_interval("regression.csv")
    assert pnnjax.load("regression").summary["interval"] is None


def test_an_unfinished_run_resumes_on_its_own_map_and_still_shows_no_bound():
    for name in ("summary.json", "weights.npz"):
        Path("rare", name).unlink()
    shutil.rmtree("rare/checkpoints/4")
    assert not pnnjax.load("rare").summary["certificates"]
    for run in (pnnjax.train(out="rare", resume=True), pnnjax.load("rare")):
        np.testing.assert_allclose(run.predict_proba("rare.csv"), EXPECTED["rare"], atol=1e-3)
        assert not run.summary["certificates"] and not run.certify().bounds


@pytest.mark.parametrize(("name", "finding"), [("daily", "holds dates"), ("oversampled", "'rare'")])
def test_the_checks_that_it_missed_are_made_up_for(name, finding):
    summary = pnnjax.load(name).summary
    assert finding in " ".join(summary["warnings"]) and summary["failed_checks"]
    assert not (summary["bounds"] or summary.get("certificates") or summary.get("interval"))


def test_without_its_file_only_a_run_that_may_have_had_dates_loses_its_bounds():
    for name in ("daily", "common"):
        Path(f"{name}.csv").unlink()
    daily = pnnjax.load("daily").summary
    assert daily["interval"] is None and "put it back" in daily["warnings"][0]
    assert pnnjax.load("common").summary == stored_summary("common")


def test_a_stop_beside_a_metric_may_have_been_on_test_rows():
    run = pnnjax.load("stopped")
    assert list(run.summary["certificates"]) == ["tensor_margin", "certificate"]
    assert run.certify().held_out is None


def test_a_picked_run_is_retrained_under_the_compiler_options_that_it_had(cli):
    assert not pnnjax.load("picked").spec.plan.is_repeatable
    status, output, _ = cli("certify", "picked", "--retrain")
    assert status == 0 and ("bit for bit" in output or "did not record its hardware" in output)


def test_a_run_keeps_the_text_encoding_that_it_was_read_with():
    text = Path("common.csv").read_text().replace("soil", "Bodenqualität")
    Path("latin.csv").write_text(text, "cp1252")
    pnnjax.train(data="latin.csv", text_encoding="cp1252", depth=1, epochs=1, out="run")
    Path("unicode.csv").write_text(text, "utf-8")
    expected = pnnjax.load("run").predict("unicode.csv")
    np.testing.assert_equal(pnnjax.load("run").predict("latin.csv"), expected)
    setup = json.loads(Path("run/setup.json").read_text())
    del setup["encoding"]["text_encoding"]
    setup |= {"notes": ["Decoded latin.csv as windows-1252."], "format_version": 3}
    Path("run/setup.json").write_text(json.dumps(setup))
    np.testing.assert_equal(pnnjax.load("run").predict("latin.csv"), expected)
