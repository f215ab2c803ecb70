import hashlib
import io
import os
import signal
import socket
import tarfile
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.datasets import load_diabetes
from sklearn.preprocessing import PolynomialFeatures

from pnnjax import Config
from pnnjax.cli.datasets import datasets
from pnnjax.cli.process import stop_on_signals
from pnnjax.data import DataSettings, load_split
from pnnjax.data.datasets import DATASETS
from pnnjax.data.teachers import TEACHERS


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """An empty cache, and no mirror but those that a test serves itself."""
    monkeypatch.setenv("PNNJAX_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("pooch.core.time", SimpleNamespace(sleep=lambda seconds: None))
    for name, entry in DATASETS.items():
        monkeypatch.setitem(DATASETS, name, replace(entry, mirrors=()))
    return tmp_path / "cache"


@pytest.fixture
def download(idx_files, monkeypatch):
    """Load "mnist" from mirrors on loopback that each behave as their name says."""
    asked = []

    class Mirror(BaseHTTPRequestHandler):
        def do_GET(self):
            _, behaviour, name = self.path.split("/")
            asked.append(behaviour)
            body = {"page": b"<html>Sign in</html>", "wrong": b"x" + idx_files[name][1:]}.get(
                behaviour, idx_files[name]
            )
            busy = behaviour == "busy" or (behaviour == "recovering" and len(asked) < 3)
            self.send_response(503 if busy else 404 if behaviour == "gone" else 200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body[:20] if behaviour == "truncated" else body)

        def log_message(self, *args):
            pass

    def download(*behaviours):
        ports = [(closed if b == "down" else server.socket).getsockname()[1] for b in behaviours]
        mirrors = tuple(
            f"http://127.0.0.1:{p}/{b}/" for p, b in zip(ports, behaviours, strict=True)
        )
        sums = {name: hashlib.sha256(content).hexdigest() for name, content in idx_files.items()}
        entry = replace(DATASETS["mnist"], mirrors=mirrors, checksums=sums)
        monkeypatch.setitem(DATASETS, "mnist", entry)
        return load_split(DataSettings(data="mnist"))

    download.asked = asked
    with HTTPServer(("127.0.0.1", 0), Mirror) as server, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield download
        server.shutdown()


def test_a_download_is_cached_and_fetched_again_if_damaged(download, cache, idx_files):
    first = download("good")
    assert {path.name: path.read_bytes() for path in (cache / "mnist").iterdir()} == idx_files
    assert download("down").fingerprint() == first.fingerprint()
    (cache / "mnist" / next(iter(idx_files))).write_bytes(b"damaged")
    assert download("good").fingerprint() == first.fingerprint()
    assert download.asked == ["good"] * 5


@pytest.mark.parametrize("behaviour", ["down", "busy", "truncated", "wrong", "page"])
def test_a_bad_mirror_leaves_nothing_and_the_next_is_tried(
    download, cache, idx_files, refusal, behaviour
):
    message = refusal(download, behaviour)
    assert all(word in message for word in (*idx_files, str(cache / "mnist"), "--data-dir"))
    assert not [path for path in cache.rglob("*") if path.is_file()]
    assert download(behaviour, "good").x.shape == (60, 4, 5)


def test_a_busy_mirror_is_asked_again(download):
    assert download("recovering").x.shape == (60, 4, 5)
    assert download.asked == ["recovering"] * 6


def test_a_missing_file_is_asked_for_once(download, refusal):
    assert "404" in refusal(download, "gone")
    assert download.asked == ["gone"]


def test_downloads_follow_the_umask(download, cache):
    before = os.umask(0o027)
    try:
        download("good")
    finally:
        os.umask(before)
    assert {path.stat().st_mode & 0o777 for path in (cache / "mnist").iterdir()} == {0o640}


def test_ctrl_c_leaves_no_partial_download(download, cache, monkeypatch):
    def interrupt(bar, task, size):
        assert list(cache.rglob("tmp*"))
        with monkeypatch.context() as patch:
            handlers = {}
            patch.setattr(signal, "signal", handlers.__setitem__)
            patch.setattr(os, "_exit", lambda status: left.extend(cache.glob("*/*")))
            stop_on_signals()
            handlers[signal.SIGINT](signal.SIGINT, None)
        raise KeyboardInterrupt

    left = []
    monkeypatch.setattr("rich.progress.Progress.advance", interrupt)
    with pytest.raises(KeyboardInterrupt):
        download("good")
    assert left == []


def test_what_a_killed_download_left_is_removed(download, cache):
    old, recent = cache / "mnist" / "tmpabcd_123", cache / "mnist" / "tmpabcd_456"
    old.parent.mkdir(parents=True)
    old.touch()
    recent.touch()
    os.utime(old, (0, 0))
    download("good")
    assert list(cache.rglob("tmp*")) == [recent]


def test_a_terminal_shows_progress(download, monkeypatch, capsys):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    download("good")
    assert "t10k-labels" in capsys.readouterr().err


def cifar_archive(label=3):
    planes = np.arange(3 * 32 * 32).reshape(3, 32, 32) % 251
    records = b"".join(bytes([c, *planes.flat]) for c in (label, 7))
    names = [*(f"data_batch_{i}.bin" for i in range(1, 6)), "test_batch.bin", "../../escaped"]
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w:gz") as archive:
        for name in names:
            member = tarfile.TarInfo(f"cifar-10-batches-bin/{name}")
            member.size = len(records)
            archive.addfile(member, io.BytesIO(records))
    return file.getvalue(), planes


def test_cifar_is_read_without_writing_anything(tmp_path, refusal):
    content, planes = cifar_archive()
    archive = tmp_path / "data" / "cifar-10-binary.tar.gz"
    archive.parent.mkdir()
    archive.write_bytes(content)
    settings = DataSettings(data="cifar10", data_dir=str(archive.parent))
    split = load_split(settings)
    assert (split.x.shape, split.encoding.classes) == ((10, 32, 32, 3), (3, 7))
    assert split.x_test[1, 4, 9].tolist() == planes[:, 4, 9].tolist()
    assert set(tmp_path.rglob("*")) == {archive, archive.parent}
    for damaged in (content[: len(content) // 2], cifar_archive(label=10)[0]):
        archive.write_bytes(damaged)
        assert str(archive) in refusal(load_split, settings)
    with tarfile.open(fileobj=io.BytesIO(content)) as members:
        members.extractall(archive.parent, members.getmembers()[:6], filter="data")
    assert load_split(settings).fingerprint() == split.fingerprint()


@pytest.mark.parametrize("name", ["digits", "wine", "breast-cancer", "diabetes", *TEACHERS])
def test_offline_datasets_are_as_listed(name):
    split = load_split(DataSettings(data=name, test_fraction=0))
    assert " x ".join(f"{n:,}" for n in split.x.shape) == DATASETS[name].size
    assert split.task == DATASETS[name].task
    assert split.encoding.read(name).shape == split.x.shape


def test_diabetes_is_not_scaled_on_all_its_rows():
    split = load_split(DataSettings(data="diabetes", test_fraction=0))
    np.testing.assert_allclose(split.x.sum(axis=0), load_diabetes(scaled=False).data.sum(axis=0))


def test_the_teacher_is_one_noiseless_quadratic():
    values = load_split(DataSettings(data="teacher", task="regression"))
    for degree, exact in ((1, False), (2, True)):
        design = PolynomialFeatures(degree).fit_transform(values.x)
        assert np.allclose(design @ np.linalg.lstsq(design, values.y)[0], values.y) == exact
    signs = load_split(DataSettings(data="teacher"))
    assert np.array_equal(signs.y, values.y > 0)
    assert 0.4 < signs.y.mean() < 0.6


@pytest.mark.skipif(
    not DATASETS["fashion-mnist"].system_folder.is_dir(), reason="needs dataset-fashion-mnist"
)
def test_debians_fashion_mnist_is_found():
    split = load_split(DataSettings(data="fashion-mnist"))
    assert (split.x.shape, split.x.dtype, split.reserved) == ((60_000, 28, 28), np.uint8, 1000)
    assert np.bincount(split.y_test).tolist() == [1000] * 10


def test_a_test_fraction_holds_out_training_rows_but_not_in_an_earlier_run(tmp_path):
    rng = np.random.default_rng(0)
    for part, rows in (("train", 200), ("t10k", 30)):
        images = rng.integers(256, size=(rows, 28, 28), dtype=np.uint8)
        for kind, array in (("images-idx3", images), ("labels-idx1", images[:, 0, 0] % 10)):
            header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
            (tmp_path / f"{part}-{kind}-ubyte").write_bytes(header + array.tobytes())

    def sizes(settings):
        split = load_split(settings)
        return len(split.y), len(split.y_test)

    mnist = Config(data="mnist", data_dir=str(tmp_path))
    assert sizes(mnist) == sizes(mnist.updated(test_fraction=0)) == (200, 30)
    assert sizes(mnist.updated(test_fraction=0.2)) == (160, 40)
    stored = tmp_path / "config.toml"
    stored.write_text(mnist.updated(test_fraction=0.2).to_toml())
    assert sizes(Config.from_toml(stored)) == (160, 40) and Config.from_toml(stored).bias is None
    stored.write_text(stored.read_text().replace("version = 4", "version = 2"))
    assert sizes(Config.from_toml(stored)) == (200, 30)


def test_wrong_names_and_folders_are_explained(tmp_path, refusal):
    assert "did you mean digits?" in refusal(load_split, DataSettings(data="digit"))
    assert "no IDX" in refusal(load_split, DataSettings(data=str(tmp_path)))
    empty = DataSettings(data="kmnist", data_dir=str(tmp_path))
    assert "train-images-idx3-ubyte.gz" in refusal(load_split, empty)
    assert "--target" in refusal(load_split, DataSettings(data="wine", target="hue"))


def test_the_command_lists_each_dataset_and_its_place(tmp_path, cache, idx_files, capsys):
    def listing(data_dir=None):
        datasets(data_dir=data_dir)
        return {line.split()[0]: line for line in capsys.readouterr().out.splitlines()}

    assert set(listing()) == {"name", *DATASETS}
    assert f"to be downloaded into {cache / 'mnist'}" in listing()["mnist"]
    folder = tmp_path / "MNIST" / "raw"
    folder.mkdir(parents=True)
    for name, content in idx_files.items():
        (folder / name).write_bytes(content)
    assert str(folder) in listing(str(tmp_path))["mnist"]
    assert "not in" in listing(str(tmp_path))["kmnist"]
