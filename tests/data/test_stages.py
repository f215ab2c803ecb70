"""Each stage does its work once, and hands on what later ones need."""

from typing import get_args

import numpy as np
import pandas as pd
import pytest

from pnnjax.data import DataSettings, load_split, split_arrays
from pnnjax.data.labels import ClassMap
from pnnjax.data.readers import FORMATS, Format
from pnnjax.data.settings import SOURCE_SETTINGS, FileFormat
from pnnjax.data.table import Dataset, RawRows

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(90, 2)), RNG.integers(3, size=90)


def test_the_table_of_formats_agrees_with_the_settings():
    assert set(get_args(FileFormat)) == set(FORMATS)
    assert {option for each in FORMATS.values() for option in each.options} <= SOURCE_SETTINGS


def test_a_new_format_is_one_entry(load, monkeypatch):
    def read(file):
        return Dataset(str(file.path), RawRows(X, Y))

    monkeypatch.setitem(FORMATS, "mine", Format(lambda file: file.first_bytes == b"MINE", read))
    assert load(b"MINE").fingerprint() == split_arrays(X, Y).fingerprint()


def test_a_whole_column_is_factorised_once(monkeypatch):
    lengths, factorize = [], pd.factorize

    def record(values):
        lengths.append(len(values))
        return factorize(values)

    rows = 2500  # More than are sampled in the search for dates.
    frame = pd.DataFrame(
        {"soil": RNG.choice(["clay", "sand"], rows), "price": [f"${j % 97}.5" for j in range(rows)]}
    )
    monkeypatch.setattr(pd, "factorize", record)
    split_arrays(frame, RNG.integers(2, size=rows))
    assert lengths.count(rows) == 2


def test_chosen_classes_are_encoded_once(monkeypatch):
    calls, encode = [], ClassMap.encode
    monkeypatch.setattr(ClassMap, "encode", lambda *args: calls.append(1) or encode(*args))
    assert split_arrays(X, Y, DataSettings(classes="2,0")).encoding.classes == (2, 0)
    assert len(calls) == 1


def test_rows_of_weight_zero_are_counted():
    assert split_arrays(X, Y).weightless_rows == 0
    split = split_arrays(X, Y, sample_weight=np.arange(90) % 10)
    assert split.weightless_rows == 9 and len(split.y) + len(split.y_test) == 81


@pytest.mark.parametrize(
    ("head", "row", "bad"),
    [
        ("a,b,y\n", "{},{},{}\n", "1,oops,0"),
        ("a,b,y\n", "{},{},{}\n", '1,"2,0'),
        ("", "{2} 1:{0} 2:{1}\n", "1 1:oops"),
        (
            "@relation r\n@attribute a real\n@attribute b real\n@attribute y real\n@data\n",
            "{},{},{}\n",
            "1,2",
        ),
    ],
    ids=["cell", "quote", "libsvm", "arff"],
)
def test_a_bad_line_in_a_test_file_names_the_test_files_flag(head, row, bad, write, refusal):
    rows = [row.format(*x, y) for x, y in zip(X, Y, strict=True)]
    test = head + "".join(rows[60:]) + bad + "\n"
    paths = {"data": write(head + "".join(rows[:60])), "test_data": write(test, "test.csv")}
    line = test.count("\n")
    assert f"--test-skip-lines {line}" in refusal(load_split, DataSettings(**paths))
    assert len(load_split(DataSettings(**paths, test_skip_lines=(line,))).y_test) == 30


@pytest.mark.parametrize("marker", ["unknown", -999])
def test_a_test_frame_has_the_training_frames_markers(marker):
    frame = pd.DataFrame(RNG.normal(size=(90, 5)), columns=list("abcde"), dtype=object)
    frame.iloc[:10, 0] = marker
    settings = DataSettings(missing=(str(marker),))
    split = split_arrays(frame, Y, settings, x_test=frame[:10], y_test=Y[:10])
    assert split.provenance.seen_test_rows == tuple(range(10))
