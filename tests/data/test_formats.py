import gzip
import io
import zipfile

import numpy as np
import pytest
from sklearn.datasets import dump_svmlight_file

from pnnjax.data import DataSettings, load_split, split_arrays
from pnnjax.data.sources import read_dataset
from pnnjax.data.split import divide

RNG = np.random.default_rng(0)
X = RNG.integers(-9, 9, (40, 5)) / 4 * (RNG.random((40, 5)) < 0.6)
Y = np.resize([-1, 1], 40)
EXPECTED = split_arrays(X, Y).fingerprint()
ARFF = """% a comment
@RELATION weather
@attribute 'wind, at noon' REAL
@attribute sky {clear, 'part, cloudy', "it's wet"}
@attribute play {0,1}
@data
"""


def svmlight(x, y, zero_based=False):
    file = io.BytesIO()
    dump_svmlight_file(x, y, file, zero_based=zero_based)
    return file.getvalue()


def npz(**arrays):
    file = io.BytesIO()
    np.savez(file, **arrays)
    return file.getvalue()


@pytest.mark.parametrize("zero_based", [False, True])
def test_libsvm_matches_scikit_learns_writer(load, zero_based):
    split = load(b"# made for a test\n" + svmlight(X, Y, zero_based))
    assert (split.fingerprint(), split.encoding.classes) == (EXPECTED, (-1, 1))


@pytest.mark.parametrize("narrow", ["data", "test_data"])
def test_libsvm_files_share_one_base_and_width(write, narrow):
    inner = X * [0, 1, 1, 1, 0]
    x = {"data": X, "test_data": X, narrow: inner}
    paths = {key: write(svmlight(x[key], Y, zero_based=True), key) for key in x}
    split = load_split(DataSettings(**paths))
    used = slice(1, 4) if narrow == "data" else slice(5)  # The test file has no say in that.
    settings = DataSettings(reserved=split.reserved)
    expected = split_arrays(x["data"][:, used], Y, settings, 0, x["test_data"][:, used], Y)
    assert split.fingerprint() == expected.fingerprint()
    assert split.encoding.read(write("1:7 3:2\n")).tolist() == [[0, 7, 0, 2, 0][used]]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("1 2:x", "column 2"),
        ("1 2:1 2:3", "repeats"),
        ("1 2:nan", "finite"),
        ("1 4000000000:1", "limit on columns"),
        ("1,2 1:1", "one numeric label"),
        ("2:1", "label is missing"),
    ],
)
def test_bad_libsvm_lines_are_named(load, refusal, line, words):
    message = refusal(load, svmlight(X, Y) + line.encode())
    assert "line 41" in message
    assert words in message


def test_libsvm_too_large_to_be_dense_stays_sparse(write):
    text = "".join(f"{j % 2} {j + 1}:1\n" for j in range(20_000))
    settings = DataSettings(data=write(text), reserved=3000)
    split = divide(read_dataset(settings), settings, 0)
    assert split.x.is_sparse
    assert split.x.shape == (16_000, 3000)
    assert split.x[:5].sum(axis=1).tolist() == [1] * 5


def test_libsvm_past_the_training_width_is_refused(load, write, refusal):
    assert "index 6" in refusal(load(svmlight(X, Y)).encoding.read, write("1 6:1\n"))


def test_arff_dense_and_sparse_rows(load, write):
    dense = "1.5,'part, cloudy',1 % why\n0,clear,0\n?, 'it\\'s wet' ,1\n" * 20
    sparse = "{0 1.5, 1 'part, cloudy', 2 1}\n{}\n{0 ?, 1 \"it's wet\", 2 1}\n" * 20
    split = load(ARFF + dense)
    assert split.fingerprint() == load(ARFF + sparse).fingerprint()
    wind, sky = split.encoding.columns
    assert (wind.name, split.encoding.classes) == ("wind, at noon", ("0", "1"))
    assert sky.categories == ("clear", "it's wet", "part, cloudy")
    x = split.encoding.read(write(ARFF + dense))
    assert x[:3].tolist() == [[1.5, 0, 0, 1], [0, 1, 0, 0], [wind.fill, 0, 1, 0]]


@pytest.mark.parametrize(
    ("row", "words"),
    [("1,clear", "column 3"), ("x,clear,1", "not a number"), ("1,fog,1", "'fog'"), ("{7 1}", "7")],
)
def test_bad_arff_rows_are_named(load, refusal, row, words):
    message = refusal(load, ARFF + row)
    assert "line 7" in message
    assert words in message


def test_npz_layouts(load, write):
    for content in (npz(X=X, y=Y), npz(data=X, target=Y[:, None]), npz(a=np.c_[X, Y])):
        split = load(content)
        assert split.fingerprint() == EXPECTED
        assert np.array_equal(split.encoding.read(write(content)), X)
    assert load(npz(x=X, kind=Y), target="kind").fingerprint() == EXPECTED
    split = load(npz(x_train=X, y_train=Y, x_test=X[:3], y_test=Y[:3]))
    assert (len(split.x), len(split.x_test)) == (40, 3)


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        ({"x": X, "y": Y.astype(object)}, "never unpickled"),
        ({"x": X * np.nan, "y": Y}, "NaN or inf"),
        ({"x": X, "y": Y * np.nan}, "cannot be NaN"),
        ({"x": X, "y": Y, "x_test": X, "y_test": Y + 2}, "no training row has (3)"),
        ({"x": X, "y": Y, "x_test": X}, "name them"),
        ({"a": X, "b": Y}, "'a', 'b'"),
    ],
)
def test_bad_npz_files_are_refused(load, refusal, arrays, words):
    assert words in refusal(load, npz(**arrays))


@pytest.mark.parametrize(
    ("packing", "words"),
    [(zipfile.ZIP_STORED, "not a whole"), (zipfile.ZIP_DEFLATED, "past the limit")],
)
def test_npz_that_is_cut_off_or_claims_too_much(load, refusal, packing, words):
    assert "not a whole" in refusal(load, npz(x=X, y=Y)[:500])
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", packing) as archive, archive.open("x.npy", "w") as member:
        header = {"descr": "<f8", "fortran_order": False, "shape": (10**10, 50)}
        np.lib.format.write_array_header_1_0(member, header)
    assert words in refusal(load, file.getvalue())


@pytest.mark.parametrize("packed", [True, False])
def test_a_folder_of_idx_files(write, tmp_path, idx_files, packed):
    paths = [
        write(content, name) if packed else write(gzip.decompress(content), name[:-3])
        for name, content in idx_files.items()
    ]
    split = load_split(DataSettings(data=str(tmp_path)))
    assert (split.x.shape, split.x.dtype, len(split.x_test)) == ((60, 4, 5), np.uint8, 12)
    assert np.array_equal(split.x[:, 3, 4] % 10, split.y)
    for settings in (
        DataSettings(data="mnist", data_dir=str(tmp_path)),
        DataSettings(data=paths[0], test_data=paths[2]),
    ):
        assert load_split(settings).fingerprint() == split.fingerprint()
    assert np.array_equal(split.encoding.read(paths[2]), split.x_test)


@pytest.mark.parametrize(
    ("name", "damage", "words"),
    [
        ("train-labels", lambda raw: raw[:-1] + b"\x0a", "label 10 at index 59"),
        ("t10k-labels", lambda raw: raw[:-1] + b"\xff", "label 255"),
        ("train-images", lambda raw: raw[:-1], "shorter"),
        ("train-images", lambda raw: raw + b"\0", "longer"),
        ("train-images", lambda raw: raw[:4] + b"\xff" * 12, "past the limit"),
        ("train-images", lambda raw: b"<html>", "IDX"),
        ("train-labels", lambda raw: raw[:7] + b"\x3b" + raw[8:-1], "59 labels"),
    ],
)
def test_damaged_idx_files_are_refused(write, tmp_path, idx_files, refusal, name, damage, words):
    for file, content in idx_files.items():
        write(damage(gzip.decompress(content)) if file.startswith(name) else content, file)
    assert words in refusal(load_split, DataSettings(data="mnist", data_dir=str(tmp_path)))
