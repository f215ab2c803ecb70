"""Each class's figures against scikit-learn, and its bounds against known distributions."""

import json
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics
from support import PICKING, SMALL

import pnnjax
from pnnjax.bounds import compression_bound
from pnnjax.data import load_split
from pnnjax.data.provenance import Provenance
from pnnjax.estimators import PolynomialClassifier
from pnnjax.evaluation.budget import Budget
from pnnjax.evaluation.per_class import measure_per_class
from pnnjax.evaluation.records import write_per_class

CLEAN = Provenance()
# Each kind of row: its chance, its class, and the network's outputs, which may tie or be NaN.
KINDS = {
    "three classes, one rare and one empty": [
        *((0.55, 0, [1, 0, 0, 0]), (0.1, 0, [0, 1, 0, 0]), (0.2, 1, [0, 1, 0, 0])),
        *((0.1, 1, [1, 0, 0, 0]), (0.03, 2, [0, 0, 1, 0]), (0.02, 2, [0, 0, 0, 1])),
    ],
    "ties that predict gives to class 0": [
        *((0.1, 0, [1, 0, 0]), (0.5, 1, [0.7, 0.7, 0]), (0.1, 2, [np.nan] * 3)),
        *((0.2, 1, [0, 1, 0]), (0.1, 2, [0, 0, 1])),
    ],
    "one output": [(0.6, 0, [-1]), (0.1, 0, [1]), (0.15, 1, [1]), (0.1, 1, [-1]), (0.05, 1, [0])],
}


def class_figures(labels, direction, y, provenance, delta):
    return write_per_class(measure_per_class(labels, direction, y, Budget(delta, provenance)))


@pytest.mark.parametrize("kinds", KINDS.values(), ids=KINDS)
def test_all_classes_are_covered_at_once_as_often_as_stated(kinds):
    chances, y, outputs = (np.array(part) for part in zip(*kinds, strict=True))
    given = outputs.argmax(axis=1) if outputs.shape[1] > 1 else (outputs[:, 0] > 0) * 1
    classes, rng = range(max(outputs.shape[1], 2)), np.random.default_rng(0)
    with np.errstate(invalid="ignore"):
        truth = {
            key: [chances @ ((y == c) & (given == c)) / (chances @ (group == c)) for c in classes]
            for key, group in (("recall", y), ("precision", given))
        }
    draws, delta = 300, 0.2
    failures = dict.fromkeys(("recall", "precision", "recall_bound", "precision_bound"), 0)
    for _ in range(draws):
        rows = rng.choice(len(y), 80, p=chances)
        found = class_figures(classes, outputs[rows].astype(float), y[rows], CLEAN, delta)
        for key in failures:
            pairs = zip(found, truth[key.removesuffix("_bound")], strict=True)
            failures[key] += any((entry[key] or 0) > true + 1e-12 for entry, true in pairs)
    assert max(failures["recall_bound"], failures["precision_bound"]) <= delta * draws
    assert failures["precision"] > delta * draws  # The bare figures would fail this test.


def test_the_bounds_are_clopper_and_pearsons_at_a_share_of_delta():
    y, given = np.repeat([0, 0, 1], [30, 5, 20]), np.repeat([0, 1, 1], [30, 5, 20])
    swept = Provenance(sweep_runs=4)
    first, second, empty = class_figures("abc", np.eye(3)[given], y, swept, 0.06)
    assert first["recall_bound"] == pytest.approx(stats.beta.ppf(0.005, 30, 6), abs=1e-9)
    assert second["precision_bound"] == pytest.approx(stats.beta.ppf(0.005, 20, 6), abs=1e-9)
    assert second["precision_bound"] <= stats.beta.ppf(0.005, 20, 6)
    assert [empty[key] for key in empty if "rows" not in key] == ["c", None, None, None, None]


def test_repeated_test_rows_count_against_every_class_and_a_failed_check_withholds_all():
    y = np.arange(40) % 2
    arguments = "ab", 2.0 * y[:, None] - 1, y
    seen = class_figures(*arguments, Provenance(seen_test_rows=(0, 2)), 0.05)
    assert seen[0]["recall_bound"] == pytest.approx(stats.beta.ppf(0.025, 18, 3))
    assert seen[1]["precision_bound"] == pytest.approx(stats.beta.ppf(0.025, 20, 3))
    for provenance in (Provenance(("ordered",)), replace(CLEAN, no_held_out="chosen")):
        for entry in class_figures(*arguments, provenance, 0.05):
            assert (entry["recall"], entry["recall_bound"], entry["precision_bound"]) == (
                1,
                None,
                None,
            )


@pytest.mark.parametrize("classes", [None, "class_0,class_1"])
def test_a_runs_figures_are_scikit_learns_whatever_the_weights(classes, cli):
    noisy = {"classes": classes, "label_noise": 0.3, "class_weight": {"class_1": 2}, "epochs": 40}
    run = pnnjax.train(**SMALL | noisy, out="run")
    split, entries = load_split(run.config), run.summary["per_class"]
    true, given = split.encoding.decode(split.y_test), run.predict(split.x_test)
    np.testing.assert_equal(run.confusion(), metrics.confusion_matrix(true, given))
    assert [entry["label"] for entry in entries] == list(run.classes)
    for key, score in (("recall", metrics.recall_score), ("precision", metrics.precision_score)):
        expected = score(true, given, average=None, zero_division=np.nan)
        np.testing.assert_allclose(np.array([entry[key] for entry in entries], float), expected)
    chances = run.predict_proba(split.x_test)
    area = metrics.roc_auc_score(true, chances[:, 1] if classes else chances, multi_class="ovr")
    assert run.summary["test_auc"] == pytest.approx(area)
    run.export("run.npz", rows=True)
    for source in ("run", "run.npz"):
        assert json.loads(cli("certify", source, "--json")[1])["per_class"] == entries


def test_picked_rows_bound_each_recall_from_the_training_rows():
    run = pnnjax.train(**PICKING, test_fraction=0)
    split = load_split(run.config)
    y = split.encoding.decode(split.y[split.reserved :])
    is_kept = run.predict(split.x[split.reserved :]) != y
    is_kept[run.picked] = True
    for entry in run.summary["per_class"]:
        own = y == entry["label"]
        missed = compression_bound(is_kept[own].sum(), own.sum(), 0.05 / 16 / 3)
        assert entry["recall_certificate"] == pytest.approx(1 - float(missed), abs=1e-12)
        assert entry["recall"] is entry["recall_bound"] is None
    assert list(run.certify().per_class) == run.summary["per_class"]


@pytest.mark.usefixtures("reports")
def test_the_terminal_shows_the_worst_classes_and_the_page_all_of_them(cli, tmp_path):
    output = cli("train", "--epochs", "1", "--width", "8", "--out", "run", "--verbose")[1]
    entries = pnnjax.load("run").summary["per_class"]
    table = output.split("The 5 classes of lowest recall, of 10")[1].split("Each column")[0]
    shown = [int(line.split()[0]) for line in table.splitlines() if "%" in line]
    assert shown == [e["label"] for e in sorted(entries, key=lambda e: e["recall"])[:5]]
    page = (tmp_path / "run/report.html").read_text("utf-8")
    questions = ("How well did it do?", "What is guaranteed?", "What to try next")
    assert all(page.index(question) < page.index("Bounds on the true") for question in questions)
    assert all(
        text in page for text in ("Each class", "Confusion on the test", "Training and test error")
    )


def test_sweeps_and_the_estimator_have_them(tmp_path):
    found = pnnjax.sweep(SMALL | {"epochs": 40, "grid": {"seed": [0, 1]}}, tmp_path)
    columns = ["test_auc", "least_recall_bound", "precision[class_1]"]
    assert found.frame()[columns].notna().all(axis=None)
    assert len(found.plot("seed", columns).axes[0].lines) == 3
    split = load_split(pnnjax.Config(data="wine"))
    fitted = PolynomialClassifier(width=8, epochs=40, test_fraction=0.3, bounds=True)
    fitted.fit(split.x, 7 * split.y)
    assert [entry["label"] for entry in fitted.per_class_] == [0, 7, 14]
    assert all(0 < e["recall_bound"] < e["recall"] for e in fitted.per_class_)
