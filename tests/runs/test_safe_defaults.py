"""Warm starts, weights and automatic choices are right, and nothing leaks or is lost."""

import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn.metrics import roc_auc_score
from sklearn.utils import compute_class_weight
from support import drawing_reports

import pnnjax
from pnnjax import PnnjaxError
from pnnjax.estimators import PolynomialClassifier, PolynomialRegressor
from pnnjax.evaluation.per_class import auc
from pnnjax.evaluation.problem import Classification
from pnnjax.report import terminal
from pnnjax.store.formats import refuse_to_overwrite
from pnnjax.utils import files

RNG = np.random.default_rng(0)
QUICK = {"depth": 2, "width": 8, "epochs": 20, "evaluations": 1, "smoothing": 0.0}
FIT = {key: value for key, value in QUICK.items() if key != "evaluations"}
FRAME = pd.DataFrame(RNG.normal(size=(300, 2)), columns=["mass", "age"]).assign(
    soil=RNG.choice(["clay", "sand"], 300)
)
FATE = np.where(FRAME.mass > FRAME.age, "lived", "died")


@pytest.fixture(scope="module")
def parent(tmp_path_factory):
    (folder := tmp_path_factory.mktemp("home") / "my secret folder").mkdir()
    FRAME.assign(fate=FATE).to_csv(folder / "rows.csv", index=False)
    with drawing_reports():
        return pnnjax.train(data=folder / "rows.csv", out=folder / "run", **QUICK)


@pytest.fixture
def copy(parent, tmp_path):
    return shutil.copytree(parent.folder, tmp_path / "run")


def test_a_warm_start_matches_columns_and_categories_by_name(parent):
    child = pnnjax.train(FRAME[["soil", "age", "mass"]], FATE, init=parent, split_seed=0, epochs=1)
    assert child.history[0]["train_error"] == parent.summary["train_error"] < 0.1
    sandy = pnnjax.train(FRAME.assign(soil="sand"), FATE, init=parent, epochs=1)
    assert sandy.encoding.names == parent.encoding.names


@pytest.mark.parametrize(
    ("x", "y", "settings", "words"),
    [
        (FRAME.rename(columns={"age": "size"}), FATE, {}, "'age'"),
        (FRAME.assign(size=FRAME.age**2), FATE, {}, "'size'"),
        (FRAME, FATE, {"ignore": ["soil"]}, "'soil'"),
        (FRAME.replace("sand", "peat"), FATE, {}, "'peat'"),
        (FRAME, FATE, {"classes": "lived,died"}, '--classes "died,lived"'),
        (FRAME, np.where(FATE == "died", "sick", "fine"), {}, "'fine', 'sick'"),
        (FRAME, FRAME.age**3, {"smoothing": None}, "a number"),
    ],
    ids=range(7),
)
def test_a_warm_start_refuses_what_it_cannot_match(parent, x, y, settings, words):
    with pytest.raises(PnnjaxError, match=words):
        pnnjax.train(x, y, init=parent, **settings)


def test_balanced_classes_are_scikit_learns():
    y, weight = RNG.integers(3, size=50), RNG.random(50)
    found = Classification((0, 1, 2)).class_weights(y, weight, ["balanced"])
    totals = np.bincount(y, weight * found[y])
    np.testing.assert_allclose(totals, totals[0])
    unweighted = compute_class_weight("balanced", classes=np.arange(3), y=y)
    plain = Classification((0, 1, 2)).class_weights(y, None, ["balanced"])
    np.testing.assert_allclose(plain / plain.sum(), unweighted / unweighted.sum())


@pytest.mark.parametrize("kind", [PolynomialClassifier, PolynomialRegressor])
def test_a_row_of_weight_zero_is_as_if_it_were_not_there(kind):
    used, is_real = RNG.random(300) < 0.8, kind is PolynomialRegressor
    y = np.where(used, FRAME.mass, 1e9) if is_real else np.where(used, FATE, "void")
    wild = FRAME.assign(age=FRAME.age.where(used, 1e6), soil=FRAME.soil.where(used, "rock"))
    weighted = kind(depth=2, width=8, epochs=3).fit(wild, y, sample_weight=used * 1.0)
    plain = kind(depth=2, width=8, epochs=3).fit(FRAME[used], y[used])
    np.testing.assert_equal(weighted.predict(FRAME), plain.predict(FRAME))
    assert "weight zero" in " ".join(weighted.assumptions_)


def test_validation_does_not_keep_an_untrained_network_for_a_rare_class():
    x = RNG.normal(size=(4000, 4))
    y = x[:, 0] - x[:, 1] + RNG.normal(size=4000) > 3.4
    settings = FIT | {"validation_fraction": 0.3, "patience": 3}
    model = PolynomialClassifier(**settings).fit(x[:1000], y[:1000])
    assert roc_auc_score(y[1000:], model.decision_function(x[1000:])) > 0.8
    scores = RNG.integers(5, size=4000) + y
    assert auc(scores, y) == pytest.approx(roc_auc_score(y, scores))


def test_a_rule_with_no_linear_part_gets_no_smoothing():
    a, b = np.divmod(np.arange(13 * 13), 13)
    x = np.c_[np.eye(13)[a], np.eye(13)[b]]
    assert pnnjax.train(x, a * b % 13, depth=2, width=8, epochs=1).config.smoothing == 0


@pytest.mark.parametrize("form", [pa.table, pl.DataFrame, lambda columns: pd.DataFrame(columns)])
def test_the_estimators_take_any_table_and_gaps_that_come_later(form):
    columns = FRAME.to_dict("list")
    model = PolynomialClassifier(**FIT).fit(form(columns), FATE)
    assert model.score(form(columns | {"mass": [None, *FRAME.mass[1:]]}), FATE) > 0.9
    with pytest.raises(PnnjaxError, match="'age'"):
        model.fit(form(columns | {"age": [1e307] * 300}), FATE)


def test_the_estimators_take_sparse_rows():
    x = FRAME[["mass", "age"]].to_numpy()
    dense, thin = (
        PolynomialClassifier(**FIT).fit(form(x), FATE) for form in (np.array, sparse.coo_array)
    )
    np.testing.assert_equal(thin.predict_proba(sparse.csc_array(x)), dense.predict_proba(x))


@pytest.mark.usefixtures("reports")
def test_no_page_names_a_folder(parent, tmp_path):
    home = parent.folder.parent
    other = shutil.copy(home / "rows.csv", home / "more.csv")
    child = pnnjax.train(init=parent.folder, data=other, epochs=1, out=tmp_path / "child")
    pnnjax.write_report([parent, child], tmp_path / "both.html")
    for page in (
        parent.folder / "report.html",
        child.folder / "report.html",
        tmp_path / "both.html",
    ):
        text = page.read_text()
        assert ".csv" in text and "secret" not in text and home.parent.parent.name not in text


def test_stored_text_cannot_drive_the_terminal(copy, cli):
    for name in ("setup.json", "summary.json"):
        stored = json.loads((copy / name).read_text().replace('"died"', '"\\u001b[2J\\u009bdied"'))
        stored |= {"warnings": ["\x1b]0;title\x07"], "notes": ["\x1b[2J"]}
        (copy / name).write_text(json.dumps(stored))
    FRAME.to_csv("new.csv", index=False)
    for words in (
        ["report", copy],
        ["predict", copy, "new.csv", "--proba"],
        ["certify", "\x1b[2J"],
    ):
        printed = "".join(cli(*words)[1:])
        assert "\\x1b" in printed and not {"\x1b", "\x9b", "\x07"} & set(printed)


@pytest.mark.parametrize("name", ["weights.npz", "report.html"])
def test_resuming_replaces_no_file_of_the_users(copy, name, refused, cli):
    (copy / "summary.json").unlink()
    (copy / name).write_text("mine")
    (copy / ".draft.partial").write_text("mine")
    (copy / ".rows.npz.12ab.partial").write_text("left by a kill")
    assert name in refused("train", "--resume", "--out", copy)
    assert (copy / name).rename("kept").read_text() == "mine"
    assert cli("train", "--resume", "--out", copy)[0] == 0
    assert [path.name for path in copy.glob(".*.partial")] == [".draft.partial"]


def test_a_users_own_configuration_is_not_written_over(refused, tmp_path):
    (tmp_path / "config.toml").write_text(text := '# My notes\ndata = "wine"\n')
    assert "config.toml" in refused("train", "--resume", "--out", tmp_path)
    assert (tmp_path / "config.toml").read_text() == text


def test_an_output_replaces_only_an_earlier_one_of_its_kind(copy, cli, refused):
    np.savez("mine.npz", x=1)
    Path("mine.png").write_text("mine")
    assert "not a pnnjax export" in refused("export", copy, "mine.npz", "--overwrite")
    assert "one of the files" in refused("export", copy, copy / "init.npz")
    assert "one of the files" in refused("predict", copy, "wine", "--out", copy / "summary.json")
    assert [cli("export", copy, "a.npz", "--overwrite")[0] for _ in range(2)] == [0, 0]
    with pytest.raises(PnnjaxError, match="not a pnnjax picture"):
        pnnjax.load(copy).polynomial().plot("mine.png")


def test_of_two_writers_the_later_one_is_refused(tmp_path):
    with (
        pytest.raises(PnnjaxError, match="exists"),
        files.write_atomically(tmp_path / "a", refuse_to_overwrite) as slow,
    ):
        slow.write(b"slow")
        with files.write_atomically(tmp_path / "a", refuse_to_overwrite) as quick:
            quick.write(b"quick")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"quick"]


def test_an_array_that_is_not_used_stays_packed(parent, tmp_path):
    parent.export(path := tmp_path / "run.npz", rows=True)
    with zipfile.ZipFile(path, "a") as archive, archive.open("notes.npy", "w") as member:
        header = {"descr": "|u1", "fortran_order": False, "shape": (2**40,)}
        np.lib.format.write_array_header_1_0(member, header)
    np.testing.assert_equal(pnnjax.load_predictor(path).predict(FRAME), parent.predict(FRAME))
    with pytest.warns(pnnjax.PnnjaxWarning, match="ignored: notes"):
        assert pnnjax.certify_export(path).bounds


def test_a_chain_of_products_that_cannot_be_compiled_is_refused(refused, monkeypatch):
    monkeypatch.setattr("pnnjax.utils.memory.memory_limit", lambda: 2**32)
    assert "smaller depth" in refused("train", "--model", "ccp", "--depth", 200, "--width", 2)


def test_advice_on_memory_follows_the_cause(refused, monkeypatch):
    def fail(*_):
        raise MemoryError

    monkeypatch.setattr("pnnjax.data.sources.load_named", fail)
    message = refused("train")
    assert "while reading the data" in message and "width" not in message


def test_checking_a_long_grid_shows_life(cli, monkeypatch):
    monkeypatch.setattr(terminal, "_SECONDS_OF_SILENCE", -1)
    Path("grid.toml").write_text('data = "wine"\n[grid]\nwidth = [8, 8, 2_000_000]\n')
    assert "2 of 3 points checked" in cli("sweep", "grid.toml")[2]
