"""A run that picks its rows is stored, resumed, swept, exported and shown like any other."""

import json
import signal

import jax
import numpy as np
import pytest
from flax import nnx
from sklearn.datasets import load_digits, load_wine
from support import PICKING, finish, spawn, wait_for_checkpoint

import pnnjax
from pnnjax import PnnjaxError
from pnnjax.bounds import compression_bound
from pnnjax.data import streamed
from pnnjax.estimators import PolynomialClassifier
from pnnjax.models import Cascade

ARRAYS = {key: value for key, value in PICKING.items() if key != "data"}
WINE, ALLOWANCE = load_wine(), 16


def flags(settings):
    pairs = settings.items()
    return [word for key, value in pairs for word in ("--" + key.replace("_", "-"), str(value))]


def expected(summary, divisor):
    return float(compression_bound(summary["compression_size"], summary["rows"], 0.05 / divisor))


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("picking") / "run"
    return pnnjax.train(**PICKING | {"evaluations": 3}, p=3, out=folder)


def test_the_certificate_counts_the_picks_and_what_predict_gets_wrong(stored):
    split = pnnjax.data.load_split(stored.config)
    x, y = split.x[split.reserved :], split.encoding.decode(split.y[split.reserved :])
    wrong = np.flatnonzero(stored.predict(x) != y)
    summary = stored.summary
    assert summary["picked_rows"] == len(set(stored.picked)) == 16
    assert summary["compression_size"] == len({*stored.picked, *wrong})
    assert summary["certificate"] == expected(summary, ALLOWANCE) < 1
    assert set(summary["certificates"]) == {"certificate", "held_out"}
    assert all(layer["feasible"] for record in stored.history for layer in record["layers"])
    # The earlier rounds hold all at once.
    assert stored.history[2]["certificate"] == expected(stored.history[2], 4 * ALLOWANCE)


def test_certify_recounts_and_retrains(stored, cli):
    found = json.loads(cli("certify", stored.folder, "--json", "--retrain")[1])
    assert found["retrains_alike"] is True
    for key in ("certificate", "picked_rows", "compression_size"):
        assert found[key] == stored.summary[key]
    assert "the same, bit for bit" in cli("certify", stored.folder, "--retrain")[1]


def test_other_weights_lose_the_certificate_and_do_not_retrain(stored):
    run = pnnjax.load(stored.folder)
    *inner, last = run.model.matrices
    run.model = run.model.with_matrices([*inner, np.nextafter(last, 9)])
    assert run.retrain() is False
    for action in (run.certify, lambda: run.export(stored.folder.parent / "no.npz", rows=True)):
        with pytest.raises(PnnjaxError, match="not those that training ended with"):
            action()


def test_an_export_certifies_alike_unless_it_is_edited(stored, cli, refused):
    stored.export("model.npz", rows=True)
    arrays = dict(np.load("model.npz"))
    np.testing.assert_equal(arrays["picked"], stored.picked)
    found = json.loads(cli("certify", "model.npz", "--json")[1])
    assert found["certificate"] == stored.summary["certificate"]
    assert "needs its run" in refused("certify", "model.npz", "--retrain")
    np.savez("edited.npz", **arrays | {"picked": arrays["picked"][:3]})
    assert "not those that training ended with" in refused("certify", "edited.npz")
    stored.export("bare.npz")
    assert "picked" not in np.load("bare.npz")


@pytest.mark.slow
def test_a_killed_run_resumes_bit_for_bit(tmp_path):
    long = PICKING | {"pick_rows": 60, "epochs": 400, "evaluations": 10}
    whole = pnnjax.train(**long, out=tmp_path / "whole")
    process = spawn("train", *flags(long), "--out", tmp_path / "killed")
    wait_for_checkpoint(tmp_path / "killed", process)
    process.send_signal(signal.SIGKILL)
    finish(process, -9)
    left = pnnjax.load(tmp_path / "killed")
    assert 0 < left.summary["epoch"] < 400 and left.retrain()
    found = left.certify().to_dict()
    assert found["certificate"] == expected(found, 11 * ALLOWANCE)
    with pytest.raises(PnnjaxError, match="began without callbacks"):
        pnnjax.train(out=left.folder, resume=True, callbacks=[lambda record, model: False])
    resumed = pnnjax.train(out=left.folder, resume=True)
    np.testing.assert_equal(resumed.model.matrices, whole.model.matrices)
    assert resumed.summary == whole.summary


def test_a_callback_pays_for_every_round_and_validation_rows_for_none():
    settings = PICKING | {"epochs": 6, "evaluations": 6}
    stopped = pnnjax.train(**settings, callbacks=[lambda record, model: record["epoch"] == 2])
    assert stopped.summary["picked_rows"] < 16
    assert stopped.summary["certificate"] == expected(stopped.summary, 7 * ALLOWANCE)
    assert float(stopped.certify().certificate) == stopped.summary["certificate"]
    settings |= {"validation_fraction": 0.1, "round_steps": 100, "final_steps": 10}
    chosen = pnnjax.train(**settings, label_noise=0.5)
    assert chosen.summary["best_epoch"] < 6 and chosen.summary["picked_rows"] == 16
    assert chosen.summary["certificate"] == expected(chosen.summary, ALLOWANCE)
    assert stopped.retrain() and chosen.retrain()


def test_auto_pays_for_its_list_and_so_does_a_rerun_from_its_settings(tmp_path, caplog):
    settings = PICKING | {"pick_rows": "auto", "epochs": 12, "width": 9}
    with jax.log_compiles():
        run = pnnjax.train(**settings, out=tmp_path / "run")
    assert sum(line.startswith("Compiling") and "steps" in line for line in caplog.messages) == 1
    assert run.summary["candidates"] == 3 * 12 * 2 * ALLOWANCE
    assert run.summary["certificate"] == expected(run.summary, run.summary["candidates"])
    assert run.summary["picked_rows"] < 40 and run.retrain()
    assert pnnjax.train(config=tmp_path / "run/config.toml").summary == run.summary


def test_a_costly_network_gets_a_larger_budget_where_it_errs_more(monkeypatch):
    monkeypatch.setattr("pnnjax.training.picking.FEW_ROWS", 100)
    settings = ARRAYS | {
        "model": "conv",
        "depth": 1,
        "channels": 2,
        "width": 128,
        "pick_rows": "auto",
    }
    images = {"data": "digits", "classes": "0,1,7", "augment": False, "final_steps": 200}
    clean, noisy = (pnnjax.train(**settings | images, label_noise=n).summary for n in (0, 0.8))
    assert 2 * clean["picked_rows"] < noisy["picked_rows"]
    assert clean["candidates"] == noisy["candidates"] == 32 * 2**16


def test_a_sweep_pays_for_its_runs_and_trains_each_as_it_would_alone(tmp_path):
    found = pnnjax.sweep(PICKING | {"grid": {"seed": [0, 1]}}, tmp_path)
    alone = pnnjax.train(**PICKING)
    first = pnnjax.load(tmp_path / "run-000")
    np.testing.assert_equal(first.model.matrices, alone.model.matrices)
    assert first.summary["certificate"] == expected(alone.summary, 2 * ALLOWANCE)
    assert found.best["certificate"] == min(row["certificate"] for row in found.rows)
    assert found.frame()["picked_rows"].tolist() == [16, 16]
    labels = [text.get_text() for axes in found.plot().axes for text in axes.get_legend().texts]
    assert "Picked-rows certificate" in labels


def test_streamed_rows_give_the_same_run(tmp_path, monkeypatch):
    held = pnnjax.train(WINE.data, WINE.target, **ARRAYS)
    monkeypatch.setattr(streamed, "MAX_HELD_BYTES", 1000)
    np.save(tmp_path / "x.npy", WINE.data)
    x = np.load(tmp_path / "x.npy", mmap_mode="r")
    run = pnnjax.train(x, WINE.target, **ARRAYS, out=tmp_path / "run")
    assert any("on disk" in note for note in run.summary["notes"])
    np.testing.assert_equal(run.model.matrices, held.model.matrices)
    assert pnnjax.load(run.folder).retrain()


def test_the_estimator_picks_too():
    fitted = PolynomialClassifier(pick_rows=12, width=8, epochs=4, batch_size=16, bounds=True)
    fitted.fit(WINE.data, WINE.target)
    assert fitted.bounds_["certificate"].name == "Picked-rows certificate"
    assert 1 - fitted.score(WINE.data, WINE.target) < float(fitted.bounds_["certificate"]) < 0.5


class Offset(Cascade):
    """No polynomial of its matrices alone, so it has no bound from norms."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.offset = nnx.Param(np.zeros(len(self.matrices[-1]), "f4"))

    def __call__(self, x):
        return self.log_output(x)[0] + self.offset[...]


def test_a_model_outside_the_proofs_is_certified(tmp_path):
    run = pnnjax.train(**PICKING, model=Offset, constraint="none")
    assert not run.summary["bounds"] and run.summary["certificate"] < 0.7 and run.retrain()
    run.export(tmp_path / "own.npz", rows=True)
    found = pnnjax.certify_export(tmp_path / "own.npz", model=Offset)
    assert float(found.certificate) == run.summary["certificate"]


def test_a_warm_start_from_it_is_an_ordinary_run(stored):
    child = pnnjax.train(init=stored, epochs=1, evaluations=1)
    assert child.picked is None and child.summary["candidates"] == ALLOWANCE
    assert child.summary["certificates"]["certificate"]["name"] == "PAC-Bayes certificate"


@pytest.mark.usefixtures("reports")
def test_the_report_shows_a_users_own_images_only_when_asked(cli, tmp_path):
    digits, small = load_digits(), {"subset": 200, "classes": "0,1,7", "augment": False}
    pnnjax.train(**PICKING | small | {"data": "digits"}, out="public")
    pnnjax.train(digits.images, digits.target, **ARRAYS | small, out="own")
    page = (tmp_path / "public/report.html").read_text("utf-8")
    assert page.count("<image") == 16 and "Size of the compression set" in page
    assert "<image" not in (tmp_path / "own/report.html").read_text("utf-8")
    assert cli("report", "own", "--with-rows")[0] == 0
    assert (tmp_path / "own/report.html").read_text("utf-8").count("<image") == 16
