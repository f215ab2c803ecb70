"""Damaged files, narrow encodings, busy folders and settings that would exhaust the machine."""

import io
import json
import os
import shlex
import shutil
import signal
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from support import SMALL, finish, flags, spawn

import pnnjax
from pnnjax import PnnjaxError, PnnjaxWarning
from pnnjax.cli import main
from pnnjax.store.formats import locked
from pnnjax.training import devices

TINY = {key: value for key, value in SMALL.items() if key != "data"}


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("pnnjax.store.checkpoints._SECONDS_BETWEEN_CHECKPOINTS", 0)
        return pnnjax.train(out=tmp_path_factory.mktemp("whole"), validation_fraction=0.2, **SMALL)


@pytest.fixture
def copy(whole, tmp_path):
    return shutil.copytree(whole.folder, tmp_path / "copy")


def with_weights(change):
    def damage(path):
        arrays = dict(np.load(path))
        np.savez(path, **arrays | change(arrays))

    return damage


def without_keys(path):
    path.write_text(json.dumps({"format_version": 2}) + "\n")


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("metrics.jsonl", Path.unlink),
        ("metrics.jsonl", without_keys),
        ("metrics.jsonl", lambda path: path.write_bytes(b"\xff\0\n[1]\n" + path.read_bytes()[40:])),
        ("summary.json", without_keys),
        ("summary.json", lambda path: path.write_text("[")),
        ("weights.npz", Path.unlink),
        ("weights.npz", with_weights(lambda a: {"W1": a["W1"][:, 1:]})),
        ("weights.npz", with_weights(lambda a: {"W2": a["W2"].reshape(3, 27)})),
        ("weights.npz", with_weights(lambda a: {"W3": a["W3"] * np.nan})),
    ],
    ids=range(9),
)
def test_what_is_intact_is_used_and_the_rest_is_named(whole, copy, cli, name, damage):
    damage(copy / name)
    with pytest.warns(PnnjaxWarning, match=name):
        run = pnnjax.load(copy)
    assert run.summary == whole.summary
    np.testing.assert_equal(run.model.matrices, whole.model.matrices)
    status, _, error = cli("report", copy)
    assert (status, name in error) == (0, True)


def test_weights_with_no_copy_are_refused_by_name(copy, refused):
    with_weights(lambda a: {"W1": a["W1"][:, 1:]})(copy / "weights.npz")
    shutil.rmtree(copy / "checkpoints")
    assert "weights.npz holds matrices of shapes" in refused("predict", copy, "wine")


@pytest.mark.filterwarnings("ignore:.*metrics.jsonl")
@pytest.mark.parametrize("epoch", [4, 6])
def test_weights_without_any_figures_predict_and_are_measured_again(whole, copy, epoch):
    (copy / "summary.json").unlink()
    (copy / "metrics.jsonl").write_text("damaged\n")
    if epoch == 4:
        shutil.rmtree(copy / "checkpoints/6")
    run = pnnjax.load(copy)
    assert (run.predict("wine") == whole.predict("wine")).mean() > 0.8
    assert run.certify().held_out is None
    with pytest.raises(PnnjaxError, match=r"metrics\.jsonl.*--resume"):
        pnnjax.write_report(run, copy / "report.html")
    resumed = pnnjax.train(out=copy, resume=True)
    assert resumed.summary["certificate"] == whole.summary["certificate"]
    assert (copy / "metrics.damaged.jsonl").read_text() == "damaged\n"


@pytest.mark.filterwarnings("ignore:.*metrics.jsonl")
def test_a_lost_record_does_not_bring_the_held_out_bound_back(tmp_path):
    pnnjax.train(out=tmp_path, callbacks=[lambda r, _: r["test_error"] < 1 < r["epoch"]], **SMALL)
    for name in ("summary.json", "metrics.jsonl"):
        (tmp_path / name).unlink()
    resumed = pnnjax.train(out=tmp_path, resume=True, callbacks=[lambda *_: True])
    assert "held_out" not in resumed.summary["certificates"]


def test_a_run_of_format_1_resumes_though_its_file_now_reads_differently(tmp_path):
    rng, file, folder = np.random.default_rng(0), tmp_path / "t.csv", tmp_path / "run"
    file.write_text("obs,a,y\n" + "".join(f"{i},{rng.normal()},{i // 20}\n" for i in range(40)))
    whole = pnnjax.train(data=file, keep=["obs"], assume_independent=True, out=folder, **TINY)
    setup = folder / "setup.json"
    file.write_text(file.read_text() + "40,0.5,1\n")
    (folder / "summary.json").unlink()
    with pytest.raises(PnnjaxError, match="rows of data"):
        pnnjax.train(out=folder, resume=True)
    setup.write_text(setup.read_text().replace('"format_version": 4', '"format_version": 1'))
    with pytest.warns(PnnjaxWarning, match="stored rows"):
        assert (
            pnnjax.train(out=folder, resume=True).summary["certificate"]
            == whole.summary["certificate"]
        )


@pytest.mark.parametrize("encoding", ["ascii", "cp1252", "utf-8"])
def test_any_output_encoding_and_any_file_name(tmp_path, monkeypatch, encoding):
    monkeypatch.chdir(tmp_path)
    file, out = os.fsdecode(b"caf\xe9.csv"), os.fsdecode(b"r\xe9sultat")
    try:
        Path(file).touch()
    except OSError:  # APFS takes only names in UTF-8.
        file, out = "café.csv", "résultat"
    values = np.random.default_rng(0).normal(size=60)
    Path(file).write_text("a,y\n" + "".join(f"{v},{'αβ'[int(v > 0)]}\n" for v in values), "utf-8")

    def printed(*arguments):
        stream = io.TextIOWrapper(io.BytesIO(), encoding, write_through=True)
        with monkeypatch.context() as patch:
            patch.setattr(sys, "stdout", stream)
            patch.setattr(sys, "stderr", stream)
            try:
                assert main(arguments) == 0, stream.buffer.getvalue()
            except SystemExit as stop:
                assert not stop.code
        return stream.buffer.getvalue().decode("utf-8", "replace")

    delta = "δ = 0.05"
    assert delta in printed("train", "--data", file, "--out", out, *flags(TINY), "--verbose")
    Path(out, "summary.json").unlink()
    assert "Resuming" in printed("train", "--out", out, "--resume")
    assert delta in printed("certify", out)
    assert "β" in printed("predict", out, file)
    assert "Theorem" in printed("bound")
    assert "--depth" in printed("train", "--help")


@pytest.mark.parametrize("command", ["train", "sweep"])
@pytest.mark.slow
def test_the_advice_after_ctrl_c_is_a_command_that_works(tmp_path, cli, command):
    settings = SMALL | {"epochs": 2000, "evaluations": 10}
    toml = "".join(f"{key} = {value!r}\n" for key, value in settings.items())
    Path("my grid.toml").write_text(f"{toml}[grid]\nseed = [0]")
    process = spawn(command, *(flags(settings) if command == "train" else ["my grid.toml"]))
    folder = tmp_path / ("runs/run" if command == "train" else "sweeps/my grid/run-000")
    # A quick run of a sweep writes no checkpoint, so wait for its first record.
    while not (folder / "metrics.jsonl").exists():
        assert process.poll() is None, process.communicate()
        time.sleep(0.01)
    process.send_signal(signal.SIGINT)
    advice = finish(process, 130)[1].split("run: pnnjax ")[1]
    assert cli(*shlex.split(advice))[0] == 0
    assert pnnjax.load(folder).summary["epoch"] == 2000


def test_a_run_that_another_process_holds_is_pending_and_a_stillborn_one_is_left_out(tmp_path, cli):
    settings, folder = SMALL | {"grid": {"seed": [0, 1, 2]}}, tmp_path / "sweep"
    pnnjax.sweep(settings, folder, index=2, count=3)
    (folder / "run-001").mkdir()
    with locked(folder / "run-001"), pytest.warns(PnnjaxWarning, match=r"remove .*run-001/\.lock"):
        second = pnnjax.sweep(settings, folder)
    assert ([row["status"] for row in second.rows], second.best) == (
        ["done", "pending", "done"],
        None,
    )
    assert pnnjax.sweep(settings, folder).best is not None
    (folder / "run-001/summary.json").unlink()
    (folder / "run-001/checkpoints/0.orbax-checkpoint-tmp").mkdir(parents=True)
    status, output, _ = cli("report", folder)
    assert (status, "Left out run-001" in output, "run-002" in output) == (0, True, True)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--depth 1000000000", "limit of 256"),
        ("--model ccp --depth 100000", "limit of 256"),
        ("--epochs 1000000000000 --evaluations 1000000000000", "give fewer epochs"),
        ("--epochs 10000000 --evaluations 10000000", "evaluations = 10,000,000"),
        ("--width 20000", "GiB of memory here"),
        ("--depth 2 --width 20000 --objective certificate", "Gram matrix of 20,000 units"),
        (
            "--data diabetes --objective squared-error --depth 2 --width 20000",
            "Gram matrix of 20,000 units",
        ),
    ],
)
def test_work_beyond_the_machine_is_refused_at_once(refused, monkeypatch, arguments, words):
    monkeypatch.setattr("pnnjax.utils.memory.memory_limit", lambda: 2**32)
    monkeypatch.delattr("pnnjax.training.job.initial_carry")
    assert words in refused("train", *arguments.split())


def test_a_very_wide_network_trains_without_its_gram_matrix(monkeypatch):
    monkeypatch.setattr("pnnjax.utils.memory.memory_limit", lambda: 2**32)
    summary = pnnjax.train(data="wine", depth=2, width=20_000, epochs=2, evaluations=1).summary
    assert "GiB of memory here" in summary["no_certificate"]
    assert "tensor" in summary["bounds"]


@pytest.mark.parametrize(
    ("address", "variable", "bound"),
    [
        ("node7:8476", None, None),
        ("127.0.0.1:8476", None, "127.0.0.1:8476"),
        ("localhost:8476", "x:1", None),
    ],
)
def test_the_coordinator_leaves_its_binding_to_jax(monkeypatch, address, variable, bound):
    calls = []
    monkeypatch.setattr("jax.distributed.initialize", lambda *_, **options: calls.append(options))
    monkeypatch.delenv("JAX_COORDINATOR_BIND_ADDRESS", raising=False)
    if variable:
        monkeypatch.setenv("JAX_COORDINATOR_BIND_ADDRESS", variable)
    devices.connect(address, 2, 0, 10)
    assert calls[0]["coordinator_bind_address"] == bound
