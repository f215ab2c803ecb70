import math
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import SMALL, flags, strict_json

import pnnjax


@pytest.mark.usefixtures("reports")
def test_a_run_from_start_to_finish(cli, refused):
    Path("base.toml").write_text(
        'p = inf\nwidth = [4, 4]\nheader = true\nobjective = "certificate"'
    )
    status, output, _ = cli(
        "train", "--config", "base.toml", *flags(SMALL), "--p=2", "--tensorboard", "--verbose"
    )
    assert status == 0
    for phrase in ("Theorem 4.3", "Tensor bound", "vacuous", "PAC-Bayes", "Test error"):
        assert phrase in output
    run = Path("runs/run")
    config = pnnjax.Config.from_toml(run / "config.toml")
    assert (config.p, config.width, config.objective) == (2, 8, "certificate")
    summary = strict_json((run / "summary.json").read_text())
    assert summary["format_version"] == 4
    assert "jax" in summary["libraries"]
    assert [
        strict_json(line)["epoch"] for line in (run / "metrics.jsonl").read_text().splitlines()
    ] == [0, 2, 4, 6]
    assert len(list(run.glob("tensorboard/events*"))) == 4
    page = (run / "report.html").read_text()
    assert "The generalization gap and its bounds" in page
    assert not re.search(r'(src|href)="[^#]', page)

    assert cli("train", "--config", run / "config.toml")[0] == 0
    assert Path("runs/run-2/metrics.jsonl").read_text() == (run / "metrics.jsonl").read_text()
    assert cli("export", run, "run.npz", "--with-rows")[0] == 0
    assert "--overwrite" in refused("export", run, "run.npz")
    for source in (run, "run.npz"):
        found = strict_json(cli("certify", source, "--json")[1])
        assert (found["certificate"], found["delta"]) == (summary["certificate"], 0.05)


def test_a_changed_rerun_decides_anew_what_was_not_asked_for(cli):
    first = pnnjax.train(**SMALL, objective="certificate", out="first")
    changes = {"model": "ccp", "data": "diabetes", "objective": "accuracy"}
    rerun = pnnjax.train(config="first/config.toml", **changes)
    assert rerun.config == pnnjax.train(**SMALL | changes).config
    assert pnnjax.Config.from_toml("first/config.toml", width=8) == first.config

    file = Path("first/config.toml")
    file.write_text(file.read_text().replace("batch_size = 64", "batch_size = 7", 1))
    edited = pnnjax.Config.from_toml(file, depth=2)
    assert (edited.batch_size, edited.learning_rate) == (7, None)


@pytest.mark.usefixtures("reports")
def test_a_table_of_ones_own_keeps_its_names(cli, refused):
    rng = np.random.default_rng(0)
    size, colour = rng.normal(size=300), rng.choice(["red", "blue"], 300)
    label = np.where(size + 2 * (colour == "red") > 1, "<b>[/big]", "=1+1")
    table = pd.DataFrame({"<i>kind": label, "size": size, "colour": colour})
    table.to_csv("train.csv", index=False)
    settings = ("--target", "<i>kind", "--width", 8, "--out", "run")
    assert cli("train", "--data", "train.csv", *settings)[0] == 0
    page = Path("run/report.html").read_text()
    assert "&lt;i&gt;kind" in page
    assert "<b>" not in page
    assert "<i>" not in page

    Path("train.csv").unlink()
    table[["colour", "size"]].to_csv("new.csv", index=False, sep=";", decimal=",")
    predicted = cli("predict", "run", "new.csv")[1].splitlines()
    assert set(predicted) == {"prediction", "<b>[/big]", "'=1+1"}
    assert np.mean(pnnjax.load("run").predict(table) == label) > 0.95
    assert [p.lstrip("'") for p in predicted[1:]] == list(pnnjax.load("run").predict(table))
    assert cli("export", "run", "run.npz", "--with-rows")[0] == 0
    table[["colour"]].to_csv("narrow.csv", index=False)
    assert "size" in refused("predict", "run", "narrow.csv")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--degree 1", "degree 1"),
        ("--p 0.5", "p = 0.5"),
        ("--p nan", "p = nan"),
        ("--depth 0", "depth"),
        ("--depth 200", "depth 200"),
        ("--depth three", "three"),
        ("--widht 8", "--widht"),
        ("--activation tanh", "error: invalid choice 'tanh' for argument '--activation'"),
        ("--width 8 8 8", "width has 3 entries"),
        ("--radii 1 2", "radii has 2 entries"),
        ("--radii 1 -2 1", "radius -2"),
        ("--objective speed", "speed"),
        ("--optimizer adamax", "adamax"),
        ("--weight-decay 0.1", "only to optimizer adamw"),
        ("--learning-rate inf", "learning_rate"),
        ("--model ccp --degree 3", "do not apply to the ccp"),
        ("--constraint box", "'box' is unknown"),
        ("--data wine --complexity-weight 0.1", "only to objective certificate"),
        ("--seed 99999999999999999999", "too large"),
        ("--delta 1", "delta"),
        ("--data nowhere.csv", "nowhere.csv"),
        ("--data wine --features gradients", "needs images"),
        ("--data diabetes --objective certificate", "is for classification"),
        ("--config absent.toml", "does not exist"),
        ("--resume", "--out"),
        ("--coordinator 127.0.0.1:1", "give all three"),
    ],
)
def test_wrong_flags_get_one_line_and_leave_nothing(refused, arguments, message):
    assert message in refused("train", *arguments.split())
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("widht = 8", "did you mean 'width'"),
        ("depth = 2.5", "depth = 2.5"),
        ("epochs = true", "epochs = True"),
        ('p = "big"', "p = 'big'"),
        ("[grid]", "pnnjax sweep"),
        ("depth 3", "line 1"),
        ("format_version = 99", "upgrade pnnjax"),
    ],
)
def test_wrong_files_get_one_line(refused, text, message):
    Path("bad.toml").write_text(text)
    assert message in refused("train", "--config", "bad.toml")


def test_nan_in_arrays_is_refused():
    with pytest.raises(pnnjax.PnnjaxError, match=r"(?i)nan"):
        pnnjax.train(np.full((50, 2), math.nan), np.arange(50) % 2)


@pytest.mark.parametrize("command", ["certify", "export", "predict", "report"])
def test_a_folder_that_is_no_run_is_refused(refused, command):
    assert "is not a run" in refused(command, ".", *["x"] * (command in ("export", "predict")))


@pytest.mark.parametrize(
    ("name", "given", "expected"),
    [
        ("width", np.array([8, 4]), (8, 4)),
        ("width", [np.int64(8)], 8),
        ("epochs", [3], 3),
        ("p", "inf", math.inf),
        ("radii", [1, "2", np.float32(3)], (1.0, 2.0, 3.0)),
        ("target", 3, "3"),
        ("missing", [-99.5, "x"], ("-99.5", "x")),
        ("data", Path("caf\udce9.csv"), "caf\udce9.csv"),
        ("ignore", "caf\udce9", ("caf\udce9",)),
        ("class_weight", {"a": 2}, ("a=2",)),
    ],
)
def test_a_setting_is_converted_to_its_type(name, given, expected):
    assert repr(getattr(pnnjax.Config(**{name: given}), name)) == repr(expected)


@pytest.mark.parametrize(
    ("name", "given", "wanted"),
    [
        ("depth", "3", "a whole number"),
        ("depth", [3], "a whole number"),
        ("p", True, "a number"),
        ("augment", 1, "true or false"),
        ("width", {8, 4}, "a whole number, or a list of such"),
        ("width", [[8, 4]], "a whole number, or a list of such"),
        ("channel_order", "middle", "one of first, last"),
        ("width", [8, 0], "a whole number, 1 or more, or a list of such"),
        ("learning_rate", math.inf, "a finite number above 0"),
        ("delta", math.nan, "a number in (0, 1)"),
    ],
)
def test_a_setting_of_another_type_is_refused(name, given, wanted):
    with pytest.raises(pnnjax.PnnjaxError) as refusal:
        pnnjax.Config(**{name: given})
    assert str(refusal.value) == f"{name} = {given!r} cannot be used; give {wanted}"


@pytest.mark.parametrize(("name", "unit"), [("regression", "epoch"), ("picked", "round")])
def test_predict_and_certify_name_the_checkpoint_of_an_unfinished_run(cli, name, unit):
    stored = Path(__file__).parents[1] / "runs/stored/v4"
    run = shutil.copytree(stored / name, Path("run"))
    for file in ("summary.json", "weights.npz"):
        (run / file).unlink()
    shutil.rmtree(run / "checkpoints/4")
    line = f"run is unfinished: used {unit} 2.\n"
    assert line in cli("predict", run, stored / f"{name}.csv")[2]
    assert line in cli("certify", run)[2]
