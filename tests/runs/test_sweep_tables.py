"""A sweep as a table of means over seeds."""

import shutil
import subprocess
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from support import SMALL

import pnnjax
from pnnjax.report.outcomes import Outcome, SweepReader, read_outcome
from pnnjax.report.seed_table import SeedTable, write_table

AWKWARD = "[*] a_b & 5% #1 $x$ {\\input} ~^ <b>|\"'`\né ß -- =1+1"


class Broken:
    def __init__(self, radius):
        pass

    def project(self, w):
        return w * jnp.nan

    def contains(self, w):
        return True


class OneClass(Broken):
    def project(self, w):
        return jnp.ones_like(w).at[1:].set(0.5)


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    grid = {"constraint": ["ball", "sparse(3)", OneClass, Broken], "seed": [0, 1, 2]}
    return pnnjax.sweep(SMALL | {"depth": 2, "grid": grid}, tmp_path_factory.mktemp("sweep"))


def test_the_figures_are_those_of_pandas(sweep, cli):
    columns = ["test_error", "printed_log10_complexity"]
    assert cli("report", sweep.folder, "--out", "t.csv", "--columns", *columns)[0] == 0
    table = pd.read_csv("t.csv", index_col="constraint")
    assert list(table.index) == ["ball", "sparse(3)", "OneClass", "Broken"]
    assert list(table.seeds) == [3, 3, 3, 0]
    assert list(table.pnnjax_notes[2:]) == ["3 constant", "3 diverged"]
    groups = sweep.frame().groupby("constraint", sort=False)
    for column in columns:
        np.testing.assert_allclose(table[f"{column}_mean"], groups[column].mean())
        np.testing.assert_allclose(table[f"{column}_std"], groups[column].std(), atol=1e-12)
    np.testing.assert_allclose(sweep.table("test_error").test_error_mean, table.test_error_mean)


def test_the_text_is_rounded_from_them(sweep, cli):
    errors = 100 * sweep.frame().test_error[:3]
    for name, sign in (("t.md", "±"), ("t.tex", r"$\pm$")):
        assert cli("report", sweep.folder, "--out", name)[0] == 0
        text = Path(name).read_text()
        assert f"{errors.mean():.2f} {sign} {errors.std():.2f}" in text
        assert all(word in text for word in ("seeds", "vacuous", "3 diverged", "3 constant"))


def test_a_bound_is_rounded_up_and_needs_every_seed(sweep):
    def cell(*certificates):
        summary = pnnjax.load(sweep.folder / "run-000").summary
        runs = [
            Outcome.from_summary({"seed": str(seed)}, summary | {"certificate": certificate})
            for seed, certificate in enumerate(certificates)
        ]
        return SeedTable.from_outcomes(runs, "certificate").as_text().rows[0][1]

    assert cell(0.10001, 0.10003) == "10.01 ± 0.00"
    assert (cell(0.1), cell(0.1, None), cell(0.1, 1.0)) == ("10.00", "–", "vacuous")


def test_only_seeds_are_averaged(sweep, tmp_path):
    biased = pnnjax.train(**SMALL, depth=2, seed=5)
    with pytest.raises(pnnjax.PnnjaxError, match="same settings and seed"):
        pnnjax.write_report([biased, biased], tmp_path / "t.md")
    table = SeedTable.from_outcomes(
        [*SweepReader(sweep.folder).read()[:3], read_outcome(biased)], None
    )
    assert [(row.settings, row.seeds) for row in table.rows] == [(("False",), 3), (("True",), 1)]


def test_a_regression_and_suspect_data_are_named_as_such():
    x = np.random.default_rng(0).normal(size=(100, 2))
    with pytest.warns(pnnjax.PnnjaxWarning):
        run = pnnjax.train(x, x[:, 0], width=4, epochs=20, evaluations=1)
    _, header, (row,) = SeedTable.from_outcomes([read_outcome(run)], None).as_text()
    assert "test clipped loss (%)" in header and "1 on data that failed a check" in row[-1]


def test_a_table_replaces_only_a_table(sweep, cli, refused):
    for name in ("t.tex", "t.md", "t.csv"):
        assert [cli("report", sweep.folder, "--out", name)[0] for _ in range(2)] == [0, 0]
        Path(name).write_text("method,seeds,acc_mean,acc_std,notes\n")
        assert "not a pnnjax table" in refused("report", sweep.folder, "--out", name)
    assert "one of the files" in refused(
        "report", sweep.folder, "--out", sweep.folder / "results.csv"
    )
    assert "test_error" in refused("report", sweep.folder, "--out", "u.md", "--columns", "error")


def test_a_report_tells_python_objects_apart_and_leaves_out_what_diverged(sweep, cli):
    assert cli("report", sweep.folder, "--out", "plot.svg")[0] == 0
    assert "constraint=OneClass" in cli("report", sweep.folder)[1]
    assert "Broken" not in Path("plot.svg").read_text()


@pytest.fixture
def awkward(sweep):
    summary = pnnjax.load(sweep.folder / "run-000").summary
    runs = [Outcome.from_summary({"classes": text}, summary) for text in ("plain", AWKWARD, "=1+1")]
    return SeedTable.from_outcomes(runs, ["test_error", "recall[class_0]"])


def test_users_text_stays_text(awkward, tmp_path):
    for name in ("t.md", "t.csv"):
        write_table(awkward, tmp_path / name)
    assert list(pd.read_csv(tmp_path / "t.csv").classes) == ["plain", AWKWARD, "'=1+1"]
    lines = (tmp_path / "t.md").read_text().splitlines()[2:]
    assert [line.replace("\\|", "").count("|") for line in lines] == [5] * 5
    assert r"\<b\>" in lines[3]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_latex_compiles_with_no_package(awkward, tmp_path):
    write_table(awkward, tmp_path / "t.tex")
    (tmp_path / "paper.tex").write_text(
        r"\documentclass{article}\begin{document}\input{t}\end{document}"
    )
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout[-1000:]
