"""What a reader of the paper looks for first: Theorem 4.3's own number, and a short help."""

import json
import math
import re

import numpy as np
import pytest
from support import SMALL, flags

import pnnjax
from pnnjax.cli.train import TRAIN


def theorem(rows, radii):
    return math.prod(radii) * (math.sqrt(2 * len(radii) * math.log(2)) + 1) / math.sqrt(rows)


def test_train_certify_and_a_sweeps_columns_give_the_value(cli):
    printed = cli("train", *flags(SMALL), "--out", "run", "--verbose")[1]
    run, value = pnnjax.load("run"), theorem(122, (0.5, 2, 2))
    run.export("model.npz", rows=True)
    for text in (printed, cli("certify", "run")[1], cli("certify", "model.npz")[1]):
        shown = re.search(r"default radii, Theorem 4.3 gives (\d\.\d+)", text)[1]
        assert value <= float(shown) <= value + 1e-4 and "as printed" not in text
    found = json.loads(cli("certify", "run", "--json")[1])["complexities"]["printed"]
    assert found["value"] == pytest.approx(value)
    sweep = pnnjax.sweep(SMALL | {"grid": {"subset": [40, 90]}}, "sweep")
    wanted = [theorem(m, (0.5, 2, 2)) for m in (40, 90)]
    np.testing.assert_allclose(10 ** sweep.frame().printed_log10_complexity, wanted)
    (axes,) = sweep.plot(x="m", y="printed_log10_complexity").axes
    np.testing.assert_allclose(axes.lines[0].get_xydata(), np.c_[[40, 90], wanted])
    assert re.search(
        r"as printed gives \S+, which is no bound",
        cli("train", *flags(SMALL), "--p", 3, "--verbose")[1],
    )


def test_bound_takes_the_classes_that_train_does(cli, refused):
    def found(*words):
        return json.loads(cli("bound", *words, "--json")[1])

    own = found("--rows", 400, "--degree", 2, 3, "--radii", 0.25, 1.5, 3)
    assert own["complexity"]["printed"]["value"] == pytest.approx(theorem(400, (0.25, 1.5, 3)))
    assert found("--degree", 2, 3, 4)["radii"] == [0.5, 2, 4, 8]
    assert found("--radii", 1, 2, 2)["complexity"]["printed"]["kind"] == "as printed"
    pair = found("--data", "wine", "--classes", "class_0,class_1", "--draws", 0)
    assert (pair["outputs"], pair["rows"]) == (1, 84)
    assert "3 matrices" in refused("bound", "--depth", 3, "--radii", 1, 2)


def test_a_run_records_what_its_objective_chose(tmp_path):
    paper = pnnjax.train(**SMALL | {"margin": None}, objective="paper")
    gamma = paper.config.margin
    assert paper.summary["objective_choices"]["log10_margin"] == pytest.approx(math.log10(gamma))
    again = pnnjax.train(**SMALL | {"margin": gamma}, objective="paper")
    np.testing.assert_array_equal(again.model.matrices[0], paper.model.matrices[0])
    for settings, name in (({"activation": "relu"}, "repaired"), ({"model": "mlp"}, "peeling")):
        settings = SMALL | settings | {"objective": "bound", "out": tmp_path / name}
        pnnjax.train(**settings)
        run = pnnjax.train(**settings, config=pnnjax.Config(), resume=True)
        assert run.config.bound == run.summary["objective_choices"]["bound"] == name


def test_the_help_is_short_and_names_real_flags(cli, refused):
    short = cli("train", "--help")[1]
    assert len(short.splitlines()) <= 70 and max(map(len, short.splitlines())) < 80
    known = {spelling[2:] for flag in TRAIN.flags for spelling in flag.spellings} | {"help-all"}
    assert set(re.findall(r"--([a-z-]+)", short)) <= known
    for name in ("depth", "width", "delta", "seed"):
        assert re.search(rf"--{name} .*\(default: {getattr(pnnjax.Config(), name)}\)", short)
    status, whole, _ = cli("train", "--help-all")
    assert status == 0
    assert all(f"--{name}" in whole for name in known - {"help-all"})
    assert refused("train", "--task", "other").lower().count("invalid choice") == 1


def test_a_piped_table_keeps_each_row_on_one_line(cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "40")
    assert re.search(r"peeling bound +[\d.]+ +bound +Lemma 4.1 and docs/proofs.md", cli("bound")[1])
