"""Rows that stay on disk or sparse must give what the same rows give in memory."""

import os
import subprocess
import sys

import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import dump_svmlight_file

import pnnjax
from pnnjax import PnnjaxError
from pnnjax.analysis import certify
from pnnjax.data import DataSettings, load_split, streamed
from pnnjax.data.streamed import MappedFile
from pnnjax.training import devices, epochs
from pnnjax.utils import blocks

QUICK = {"depth": 2, "width": 8, "epochs": 2, "evaluations": 2}
FIGURES = ("train_error", "test_error", "certificate", "randomised_certificate", "gap")


@pytest.fixture
def stream(monkeypatch):
    """Makes all data count as large from then on, with several blocks and chunks."""

    def begin():
        monkeypatch.setattr(streamed, "MAX_HELD_BYTES", 1000)
        monkeypatch.setattr(blocks, "_MAX_ENTRIES", 1500)
        monkeypatch.setattr(epochs, "_CHUNK_BYTES", 10_000)

    return begin


def clusters(shape=(12,), rows=700):
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=rows)
    return (2 * rng.normal(size=(3, *shape))[y] + rng.normal(size=(rows, *shape))).astype("f4"), y


def mapped(path, x, mode="r"):
    np.save(path, x)
    return np.load(path, mmap_mode=mode)


def assert_same(run, expected):
    for w, wanted in zip(run.model.matrices, expected.model.matrices, strict=True):
        np.testing.assert_allclose(w, wanted, atol=1e-6)
    for record, wanted in zip(run.history, expected.history, strict=True):
        for key in ("loss", "validation_error", *FIGURES):
            assert record.get(key) == pytest.approx(wanted.get(key), abs=1e-5), key


def is_streamed(run):
    return any(note.startswith("The rows stay") for note in run.summary["notes"])


@pytest.mark.parametrize(
    "settings", [{"objective": "certificate", "validation_fraction": 0.1}, {"task": "regression"}]
)
def test_a_mapped_array_trains_and_is_stored_as_one_in_memory(stream, tmp_path, settings):
    x, y = clusters()
    settings = QUICK | settings | {"sample_weight": np.linspace(1, 2, len(y))}
    expected = pnnjax.train(x, y, **settings)
    stream()
    run = pnnjax.train(mapped(tmp_path / "x.npy", x), y, out=tmp_path / "run", **settings)
    assert is_streamed(run) and not is_streamed(expected)
    assert_same(run, expected)
    assert pnnjax.train(x, y, out=tmp_path / "run", resume=True, **settings).summary == run.summary
    np.testing.assert_allclose(run.predict(mapped(tmp_path / "z.npy", x)), run.predict(x))
    (tmp_path / "x.npy").unlink()
    pnnjax.load(tmp_path / "run").export(tmp_path / "all.npz", rows=True)
    expected.export(tmp_path / "expected.npz", rows=True)
    with np.load(tmp_path / "all.npz") as found, np.load(tmp_path / "expected.npz") as wanted:
        for key in ("x", "y", "x_test", "x_reserved"):
            np.testing.assert_array_equal(found[key], wanted[key])
    if run.classes:
        assert run.summary["certificate"] < 1
        for found in (
            pnnjax.load(run.folder).certify(),
            pnnjax.certify_export(tmp_path / "all.npz"),
        ):
            assert float(found.certificate) == pytest.approx(run.summary["certificate"], abs=1e-7)


def test_streamed_images_are_augmented_as_those_in_memory(stream, tmp_path):
    x, y = clusters((6, 6), 300)
    x = np.clip(20 * x + 120, 0, 255).astype(np.uint8)
    expected = pnnjax.train(x, y, augment=True, **QUICK)
    stream()
    np.savez(tmp_path / "images.npz", x=x, y=y)
    run = pnnjax.train(data=tmp_path / "images.npz", augment=True, out=tmp_path / "run", **QUICK)
    assert is_streamed(run)
    assert_same(run, expected)
    assert pnnjax.load(run.folder).certify().train_error == run.summary["train_error"]


def test_a_streamed_table_has_its_target_and_its_row_numbers_taken_out(stream, tmp_path):
    x, y = clusters()
    np.save(path := tmp_path / "t.npy", np.c_[np.arange(len(y)), y, x, x[:, 0] ** 2])
    settings = QUICK | {"data": path, "target": "2", "ignore": ["1", "15"]}
    expected = pnnjax.train(**settings)
    stream()
    run = pnnjax.train(**settings)
    assert is_streamed(run) and run.model.matrices[0].shape[1] == 13
    assert run.spec.encoding == expected.spec.encoding
    assert_same(run, expected)
    np.testing.assert_array_equal(
        run.predict(path), expected.predict(np.load(path)[:, [0, *range(2, 15)]])
    )
    assert type(load_split(DataSettings(data=str(path), target="2", keep=("1",))).x) is np.ndarray
    with pytest.raises(PnnjaxError, match="streamed as plain numbers"):
        pnnjax.train(**settings, categorical=["3"])


@pytest.mark.parametrize("unused", [0, 2000])
def test_sparse_rows_stay_sparse_in_training_and_in_the_folder(stream, tmp_path, unused):
    x, y = clusters()
    matrix = sparse.csr_matrix(np.c_[np.zeros((len(y), unused)), x * (abs(x) > 2)])
    dump_svmlight_file(matrix, y, path := str(tmp_path / "rows.svm"), zero_based=False)
    source = {"data": path} if unused else {"x": matrix, "y": y}
    expected = pnnjax.train(**source, **QUICK)
    stream()
    run = pnnjax.train(**source, **QUICK, out=tmp_path / "run")
    assert is_streamed(run)
    assert_same(run, expected)
    with np.load(run.folder / "rows.npz") as rows:
        assert "x" not in rows and len(rows["x.data"]) < matrix.nnz
    assert pnnjax.load(run.folder).certify().test_error == run.summary["test_error"]
    np.testing.assert_array_equal(run.predict(path), expected.predict(matrix.toarray()))


def test_rows_beyond_the_device_are_streamed_to_it(monkeypatch):
    x, y = clusters()
    expected = pnnjax.train(x, y, **QUICK)
    monkeypatch.setattr(devices, "_MAX_COPIED_BYTES", 0)
    monkeypatch.setattr(epochs, "_CHUNK_BYTES", 10_000)
    monkeypatch.delattr(epochs.Trainer, "run")
    assert_same(pnnjax.train(x, y, **QUICK), expected)


def test_any_view_of_a_map_is_read_as_it_looks(tmp_path):
    x, rows = clusters()[0], np.array([5, 0, 5, 99])
    whole = mapped(tmp_path / "x.npy", x)
    changed = mapped(tmp_path / "c.npy", x, "c")
    changed[5] = 7
    replaced = mapped(tmp_path / "r.npy", x)
    np.save(tmp_path / "other.npy", -x)
    (tmp_path / "other.npy").replace(tmp_path / "r.npy")
    views = [whole, whole[3:, 2:-1], whole[::-2], whole[:, ::2], np.asarray(whole)[100:]]
    others = [mapped(tmp_path / "f.npy", np.asfortranarray(x)), changed, replaced]
    for view in (*views, *others):
        np.testing.assert_array_equal(MappedFile(view).read(rows), view[rows])


def test_faults_in_streamed_rows_are_named(stream, tmp_path):
    stream()
    x, y = clusters()
    np.savez(path := tmp_path / "rows.npz", x=x, y=y)
    content = bytearray(path.read_bytes())
    content[9000] ^= 1
    path.write_bytes(content)
    with pytest.raises(PnnjaxError, match="not a whole NumPy file"):
        pnnjax.train(data=path)
    x[654, 3] = np.nan
    for rows in (mapped(tmp_path / "x.npy", x), sparse.csr_array(x)):
        with pytest.raises(PnnjaxError, match=r"NaN or inf, first at index \(654, 3\)"):
            pnnjax.train(rows, y)
        with pytest.raises(PnnjaxError, match="NaN"):
            certify(pnnjax.models.Cascade([np.ones((3, 12))]), rows, y)
    os.truncate(tmp_path / "x.npy", 20_000)
    with pytest.raises(PnnjaxError, match="not a whole NumPy file"):
        pnnjax.train(data=tmp_path / "x.npy")


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_pass_over_a_file_keeps_none_of_it(tmp_path):
    np.lib.format.open_memmap(tmp_path / "x.npy", "w+", np.float32, (100_000, 1000))
    script = (
        "import re, numpy as np; from pnnjax.data.arrays import check_inputs;"
        f"check_inputs(np.load({str(tmp_path / 'x.npy')!r}, mmap_mode='r'), 'x');"
        r"print(re.search(r'VmHWM:\s*(\d+)', open('/proc/self/status').read())[1])"
    )
    peak = int(subprocess.run([sys.executable, "-c", script], capture_output=True).stdout)
    assert peak < 200_000  # KiB, of the file's 390,000
