"""No awkward path, failed report or full device costs a run its results."""

import logging
import shlex
import shutil
from pathlib import Path

import jax
import matplotlib
import numpy as np
import pytest
from support import SMALL, flags

import pnnjax
from pnnjax import PnnjaxError
from pnnjax.experiment.grid import SplitCache, grid_points
from pnnjax.experiment.sweep import _choose_group_size
from pnnjax.store import checkpoints

EXHAUSTED = "RESOURCE_EXHAUSTED: Out of memory while trying to allocate 80 GiB.\nBuffer 1: …"


@pytest.fixture
def beside_a_link(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("real/inner").mkdir(parents=True)
    Path("link").symlink_to(tmp_path / "real/inner")


def interrupt(folder):
    """Leave a finished run as it stood at its first checkpoint that is kept."""
    for name in ("summary.json", "weights.npz", "report.html"):
        (folder / name).unlink()
    shutil.rmtree(folder / "checkpoints/6")


def assert_resumes_as(whole, folder):
    assert pnnjax.load(folder).unfinished_at < 6
    np.testing.assert_equal(pnnjax.train(out=folder, resume=True).params, whole.params)


@pytest.mark.usefixtures("beside_a_link")
@pytest.mark.parametrize("name", ["a[1]/run", "a\\b", "link/../run", "a**?", "a.__lock/run"])
def test_a_run_resumes_under_any_path_and_once_moved(small_run, name, caplog):
    folder = pnnjax.train(out=name, **SMALL).folder
    assert {path.name for path in Path().iterdir()} == {"real", "link", Path(name).parts[0]}
    interrupt(folder)
    moved = shutil.copytree(folder, Path("moved"))
    for each in (folder, moved):
        assert_resumes_as(small_run, each)
    assert not [record for record in caplog.records if record.name == "absl"]


@pytest.mark.usefixtures("beside_a_link")
@pytest.mark.parametrize(
    ("name", "astray"), [("a[1]", None), ("a\\b", "a/b"), ("link/../run", "run")]
)
def test_a_checkpoint_without_its_index_is_recovered(small_run, name, astray):
    """The last release left these files under such paths."""
    interrupt(folder := shutil.copytree(small_run.folder, Path(name).resolve()))
    (last,) = folder.glob("checkpoints/*")
    (last / "state/manifest.ocdbt").unlink()
    shutil.rmtree(last / "state/d")
    if astray:
        arrays = shutil.move(last / "state/ocdbt.process_0", "ocdbt.process_0")
        with pytest.raises(PnnjaxError, match="lacks its arrays"):
            pnnjax.load(name)
        state = Path(astray, f"checkpoints/{last.name}.orbax-checkpoint-tmp/state")
        state.mkdir(parents=True)
        shutil.move(arrays, state)
    assert_resumes_as(small_run, Path(name))


def test_an_unreadable_checkpoint_is_never_passed_over(tmp_path, monkeypatch, caplog):
    (scratch := tmp_path / "scratch[1]").mkdir()
    monkeypatch.setattr(checkpoints.tempfile, "tempdir", str(scratch))
    with caplog.at_level(logging.WARNING), pytest.raises(OSError, match="unreadable"):
        pnnjax.train(out=tmp_path / "run[1]", **SMALL)
    assert "Skipping merge" in caplog.text


def test_several_processes_refuse_such_a_path_but_take_a_link_to_it(tmp_path, monkeypatch):
    monkeypatch.setattr(jax, "process_count", lambda: 2)
    with pytest.raises(PnnjaxError, match="a link with a plain path"):
        checkpoints.check_path(tmp_path / "run[1]/checkpoints")
    (tmp_path / "plain").symlink_to("run[1]")
    checkpoints.check_path(tmp_path / "plain/checkpoints")


@pytest.mark.usefixtures("reports")
def test_results_are_stored_though_the_report_fails(small_run, cli, refused, monkeypatch):
    with monkeypatch.context() as patch, matplotlib.rc_context({"text.usetex": True}):
        patch.setenv("PATH", "")  # So there is no LaTeX.
        status, output, error = cli("train", *flags(SMALL), "--out", "my run")
        assert (status, "Its error on" in output, "report.html" in output) == (0, True, False)
        assert pnnjax.load("my run").summary == small_run.summary
        assert "text.usetex" in refused("report", "my run")
        rows = pnnjax.sweep(SMALL | {"grid": {"seed": [0]}}, "sweep").rows
        assert rows[0]["status"] == "done"
    advice = shlex.split(error.split("Redraw it with: pnnjax ")[1])
    for command in (advice, ["train", "--out", "my run", "--resume"]):
        assert cli(*command)[0] == 0
        Path("my run/report.html").unlink()


@pytest.mark.parametrize("where", ["epochs.Epochs.advance", "job.random_params"])
def test_a_full_device_is_one_line_with_a_remedy(cli, monkeypatch, where):
    def fail(*_):
        raise jax.errors.JaxRuntimeError(EXHAUSTED)

    monkeypatch.setattr(f"pnnjax.training.{where}", fail)
    status, _, error = cli("train", *flags(SMALL))
    assert status == 1
    for words in ("error: out of memory", "80 GiB", "smaller network"):
        assert words in error.splitlines()[-1]
    failure = pnnjax.sweep(SMALL | {"grid": {"seed": [0, 1]}}, "sweep").rows[0]["failure"]
    assert "smaller network" in failure
    assert ("--together" in failure) == ("epoch" in where)


@pytest.mark.parametrize(
    ("width", "gibibytes", "together"), [(8, 8, 16), (4000, 8, 2), (4000, 24, 8), (4000, 1, 1)]
)
def test_runs_train_together_as_far_as_the_device_holds_them(
    monkeypatch, width, gibibytes, together
):
    points = grid_points(SMALL | {"width": width}, {"seed": range(16)}, None, SplitCache())
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setitem(_choose_group_size.__globals__, "device_memory", lambda: gibibytes * 2**30)
    assert _choose_group_size(points, None, devices=1) == together


def test_a_sweep_goes_on_once_its_files_encoding_has_to_be_named(tmp_path):
    values, file = np.random.default_rng(0).normal(size=60), tmp_path / "rows.csv"
    text = "a,y\n" + "".join(f"{v},{'éü'[int(v > 0)]}\n" for v in values)
    file.write_text(text, "utf-8")
    settings = SMALL | {"data": file, "grid": {"seed": [0, 1]}}
    (pnnjax.sweep(settings, tmp_path / "sweep", count=2).folder / "run-000/summary.json").unlink()
    file.write_text(text, "cp1252")
    rows = pnnjax.sweep(settings | {"text_encoding": "cp1252"}, tmp_path / "sweep").rows
    assert [row["status"] for row in rows] == ["done", "done"]
