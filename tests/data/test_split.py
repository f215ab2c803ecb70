import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from pnnjax.data import DataSettings, Encoding, split_arrays

ROWS = np.arange(300.0)[:, None]
LABELS = np.arange(300) // 100


def row_numbers(split):
    return split.x[:, 0].astype(int).tolist(), split.x_test[:, 0].astype(int).tolist()


def frame(rows=200):
    rng = np.random.default_rng(0)
    size = np.where(np.arange(rows) % 7, rng.normal(size=rows), np.nan)
    colour = rng.choice(["red", "green", "blue"], rows)
    return pd.DataFrame({"n": np.arange(rows) * 2.0, "size": size, "colour": colour})


def test_every_row_lands_in_one_part_with_its_own_label():
    split = split_arrays(ROWS, LABELS)
    train, test = row_numbers(split)
    assert sorted(train + test) == list(range(300))
    assert (len(test), split.reserved, split.y.dtype) == (60, 24, np.int32)
    assert np.array_equal(split.y, LABELS[train])
    assert np.array_equal(split.y_test, LABELS[test])


def test_the_permutation_follows_the_seed_and_ignores_the_labels():
    first = split_arrays(ROWS, LABELS, seed=1)
    for other in (LABELS[::-1], np.arange(300) % 2, np.sin(np.arange(300))):
        assert row_numbers(split_arrays(ROWS, other, seed=1)) == row_numbers(first)
    assert split_arrays(ROWS, LABELS, seed=1).fingerprint() == first.fingerprint()
    assert split_arrays(ROWS, LABELS, seed=2).fingerprint() != first.fingerprint()


@pytest.mark.parametrize(
    ("rows", "reserved"), [(4, 1), (10, 3), (20, 6), (100, 20), (900, 90), (20_000, 1000)]
)
def test_default_reserved_rows(rows, reserved):
    x = np.random.default_rng(0).normal(size=(rows, 1))
    split = split_arrays(x, np.arange(rows) % 2, DataSettings(test_fraction=0))
    assert (split.reserved, len(split.x), split.x_test.shape) == (reserved, rows, (0, 1))


def test_subsets_are_nested_and_share_their_noise_and_test_rows():
    small, large = (
        split_arrays(ROWS, LABELS, DataSettings(subset=m, label_noise=0.5)) for m in (30, 90)
    )
    assert (len(small.x) - small.reserved, len(large.x) - large.reserved) == (30, 90)
    assert small.reserved == large.reserved
    assert np.array_equal(small.x, large.x[: len(small.x)])
    assert np.array_equal(small.y, large.y[: len(small.y)])
    assert np.array_equal(small.y_test, large.y_test)


@pytest.mark.parametrize("chance", [0.3, 1.0])
def test_label_noise_draws_a_uniform_class_in_both_parts(chance):
    y = np.arange(8000) % 4
    x = y[:, None]
    split = split_arrays(x, y, DataSettings(label_noise=chance), x_test=x, y_test=y)
    expected = (1 - chance) * np.eye(4) + chance / 4
    for truth, noisy in ((split.x, split.y), (split.x_test, split.y_test)):
        counts = np.histogram2d(truth[:, 0], noisy, bins=4)[0]
        np.testing.assert_allclose(counts / 2000, expected, atol=0.04)


def test_a_separate_test_set_takes_no_training_row():
    split = split_arrays(ROWS, LABELS, x_test=ROWS[:5] + 1000, y_test=LABELS[:5])
    train, test = row_numbers(split)
    assert (sorted(train), test) == (list(range(300)), list(range(1000, 1005)))


@pytest.mark.parametrize(
    ("labels", "classes", "names", "groups"),
    [
        (range(10), "8,3", (8, 3), [[8], [3]]),
        (range(10), "0-4, 5-9", ("0-4", "5-9"), [range(5), range(5, 10)]),
        ([-3, -1, 1, 7], "-3--1,+1", ("-3--1", "+1"), [[0, 1], [2]]),
        (["a-b", "c++", "cat", "dog"], "c++,a-b", ("c++", "a-b"), [[1], [0]]),
        (["ant", "bee", "cat"], "ant+cat,bee", ("ant+cat", "bee"), [[0, 2], [1]]),
    ],
)
def test_classes_are_kept_or_merged(labels, classes, names, groups):
    positions = np.arange(200) % len(labels)
    settings = DataSettings(classes=classes, test_fraction=0)
    split = split_arrays(positions[:, None], np.array(labels)[positions], settings)
    assert split.encoding.classes == names
    for index, group in enumerate(groups):
        assert set(split.x[split.y == index, 0]) == set(group)
    assert len(split.x) == sum(np.isin(positions, group).sum() for group in groups)


@pytest.mark.parametrize("labels", [[-1, 1], [2, 7, 40], ["NA", "b"], [True, False], [0.5, 1.5]])
def test_labels_keep_their_names_through_json(labels):
    y = np.resize(labels, 300)
    split = split_arrays(ROWS, y)
    stored = json.loads(json.dumps(split.encoding.to_dict(), allow_nan=False))
    decoded = Encoding.from_dict(stored).decode(split.y)
    assert decoded.dtype.kind == y.dtype.kind
    assert np.array_equal(decoded, y[row_numbers(split)[0]])


@pytest.mark.parametrize(
    ("y", "task"),
    [
        (np.arange(300) % 26, "classification"),
        (np.resize([1, 2, 3, 5, 6, 7], 300), "classification"),
        (np.random.default_rng(0).poisson(20, 300), "regression"),
        (np.arange(300), "regression"),
        (np.resize([0.5, 1, 1.5], 300), "regression"),
    ],
)
def test_the_task_is_inferred_and_said(y, task):
    split = split_arrays(ROWS, y)
    assert split.task == task
    assert any(note.startswith(f"The task is {task}, as") for note in split.notes)
    forced = split_arrays(ROWS, y, DataSettings(task="regression"))
    assert (forced.y.dtype, forced.encoding.classes) == (np.float64, None)


def test_only_the_reserved_rows_decide_what_fills_a_gap():
    data, y = frame(), np.arange(200) % 2
    split = split_arrays(data, y)
    reserved = (split.x[: split.reserved, 0] / 2).astype(int)
    assert split.encoding.columns[1].fill == data["size"][reserved].median()
    others = ~data.index.isin(reserved)
    data.loc[others, "size"] += 100
    data.loc[others, "colour"] = "red"
    changed = split_arrays(data, y)
    assert changed.encoding == split.encoding
    assert changed.encoding.indicator.tolist() == [False, False, True, True, True]
    assert "Imputed 29 missing numbers in all." in changed.notes


def test_one_reserved_row_is_enough():
    data = frame().assign(empty=np.nan, same="a")
    split = split_arrays(data, np.arange(200) % 2, DataSettings(reserved=1))
    assert np.isfinite(split.x).all()
    assert any("no reserved row has a value" in note and "'empty'" in note for note in split.notes)


def test_identifiers_do_not_become_features():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(
        {
            "id": np.arange(12_000),
            "name": [f"p{i}" for i in range(12_000)],
            "town": [f"t{i}" for i in rng.integers(500, size=12_000)],
        }
    )
    split = split_arrays(data, np.arange(12_000) % 2)
    assert [rule.width for rule in split.encoding.columns] == [0, 0, 100 + 1 + 128]
    assert any("identifier" in note and "'id', 'name'" in note for note in split.notes)


def test_frames_are_matched_by_name(refusal):
    data = frame().assign(label=np.arange(200) % 2)
    split = split_arrays(data, None)
    encoding = Encoding.from_dict(json.loads(json.dumps(split.encoding.to_dict())))
    x = encoding.encode(data[["colour", "label", "size", "n"]])
    assert np.array_equal(x[(split.x[:, 0] / 2).astype(int)], split.x)
    assert "'size'" in refusal(encoding.encode, data.drop(columns="size"))


def test_images_keep_their_dtype_and_sparse_matrices_are_accepted():
    split = split_arrays(np.zeros((300, 4, 4, 3), np.uint8), LABELS)
    assert (split.image, split.x.dtype, split.x.shape) == (True, np.uint8, (240, 4, 4, 3))
    assert split.encoding.encode(np.zeros((2, 48))).shape == (2, 4, 4, 3)
    dense = split_arrays(ROWS, LABELS).fingerprint()
    assert split_arrays(sparse.csr_matrix(ROWS), LABELS).fingerprint() == dense


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"x": np.where(ROWS == 7, np.nan, ROWS)}, "NaN or inf, first at index (7, 0)"),
        ({"x": np.where(ROWS == 7, -np.inf, ROWS)}, "NaN or inf"),
        ({"x": ROWS * 1j}, "real numbers"),
        ({"x": ROWS[:, 0]}, "shape (300,)"),
        ({"x": [[1, 2], [3]]}, "rows of one length"),
        ({"y": np.where(LABELS == 2, np.nan, LABELS)}, "nan at index 200"),
        ({"y": ["a", "b", None] * 100}, "None at index 2"),
        ({"y": ["a", "b", np.nan] * 100}, "nan at index 2"),
        ({"y": np.eye(3)[LABELS]}, "one-hot"),
        ({"y": LABELS[1:]}, "299 labels"),
        ({"y": LABELS * 0}, "one class"),
        ({"y": [f"p{i}" for i in range(300)]}, "too many for classes"),
        ({"x": ROWS[:1], "y": [0]}, "1 sample"),
        ({"x_test": ROWS[:2], "y_test": [0, -1]}, "no training row has (-1)"),
        ({"x_test": np.ones((2, 3)), "y_test": [0, 1]}, "training had (1,)"),
        ({"x_test": ROWS}, "both or neither"),
        ({"seed": -1}, "seed = -1"),
        ({"settings": DataSettings(subset=217)}, "the 216 training rows"),
        ({"settings": DataSettings(reserved=240)}, "--reserved"),
        ({"settings": DataSettings(classes="0,5")}, "choose among 0, 1, 2"),
        ({"settings": DataSettings(classes="0-1,1-2")}, "two groups"),
        ({"settings": DataSettings(classes="0-2")}, "one class"),
        ({"settings": DataSettings(task="regression", label_noise=0.1)}, "need classes"),
    ],
)
def test_bad_arrays_are_refused(refusal, change, words):
    assert words in refusal(split_arrays, **{"x": ROWS, "y": LABELS, **change})


@pytest.mark.parametrize(
    "setting",
    [
        {"test_fraction": 1},
        {"test_fraction": float("nan")},
        {"label_noise": -0.1},
        {"subset": 0},
        {"reserved": 2.5},
        {"task": "ranking"},
        {"ignore": {"id"}},
        {"skip_lines": (0,)},
        {"delimiter": "::"},
        {"text_encoding": "klingon"},
    ],
)
def test_bad_settings_are_refused(refusal, setting):
    assert refusal(replace, DataSettings(), **setting).startswith(next(iter(setting)))


def test_importing_loads_no_heavy_library():
    heavy = "{'jax', 'flax', 'pandas', 'sklearn', 'pooch'}"
    code = f"import sys, pnnjax.data; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
