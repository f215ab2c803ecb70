"""A user's names are shown as they were typed, and never take the place of pnnjax's own."""

import csv
import io
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import SMALL

import pnnjax
from pnnjax.evaluation.certificates import HeldOut
from pnnjax.experiment.grid import GridPoint
from pnnjax.experiment.request import make_request
from pnnjax.experiment.sweep_folder import SweepFolder
from pnnjax.report.frames import built_in_part, flatten_record

pytestmark = pytest.mark.filterwarnings("ignore::pnnjax.PnnjaxWarning")

LABELS = ["log10_high", "$20-$30", "$\\frac{a$", "not_sure", "printed_error", "высокий"]
TINY = {key: value for key, value in SMALL.items() if key != "data"}


class Numbers(pnnjax.Metric):
    def __init__(self, **numbers):
        self.numbers = numbers

    def measure(self, evaluation):
        return self.numbers


class Own(HeldOut):
    """The held-out bound, under a name of the user's."""


METRICS = {
    "test": Numbers(error=7, rmse=8),
    "learning": Numbers(rate=9),
    "a_b": Numbers(c=10),
    "a": Numbers(b_c=11),
    "_log10": Numbers(my_error=0.5),
}


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    x = np.random.default_rng(0).normal(size=(240, 6))
    own = {"metrics": METRICS, "certificates": {"status": Own(), "seed": Own()}}
    settings = TINY | own | {"grid": {"learning_rate": [0.01, 0.02], "seed": [0, 1]}}
    y = np.array(LABELS)[x.argmax(axis=1)]
    return pnnjax.sweep(settings, tmp_path_factory.mktemp("sweep"), x=x, y=y)


def test_no_name_of_the_users_replaces_another_column(sweep):
    summary = pnnjax.load(sweep.folder / "run-000").summary
    bound = summary["certificates"]["seed"]["value"]
    expected = {
        **{"test_error": summary["test_error"], "learning_rate": 0.01, "seed": 0},
        **{"own_test_error": 7, "own_test_rmse": 8, "own_learning_rate": 9},
        **{"a_b_c": 10, "own_a_b_c": 11, "own_seed": bound, "own_status": bound},
    }
    for frame in (pd.read_csv(sweep.folder / "results.csv"), sweep.frame()):
        assert dict(frame.loc[0, list(expected)]) == pytest.approx(expected)
        assert frame.status[0] == "done" and "test_rmse" not in frame


@pytest.mark.parametrize("settings", [{}, {"data": "diabetes"}, {"activation": "relu"}])
def test_every_built_in_column_is_known_as_such(settings):
    assert all(map(built_in_part, flatten_record(pnnjax.train(**SMALL | settings).summary)))


@pytest.mark.parametrize("column", [*(f"recall[{name}]" for name in LABELS), "_log10_my_error"])
def test_a_plot_shows_a_name_and_its_values_as_they_are(sweep, column):
    figure = sweep.plot(y=column)
    figure.savefig(io.BytesIO(), format="svg")
    (axes,) = figure.axes
    means = sweep.frame().groupby("learning_rate")[column].mean()
    np.testing.assert_allclose(axes.lines[0].get_ydata(), means)
    assert axes.get_yscale() == "linear"
    for text in (axes.yaxis.label, *axes.get_legend().get_texts()[:1]):
        assert column in text.get_text() and not text.get_parse_math()


def test_a_table_shows_names_as_they_are(sweep, tmp_path):
    columns = [*(f"recall[{name}]" for name in LABELS), "_log10_my_error"]
    for name in ("t.md", "t.tex"):
        sweep.table(columns, tmp_path / name)
    markdown, latex = ((tmp_path / name).read_text("utf-8") for name in ("t.md", "t.tex"))
    assert all(column.replace("\\", "") in markdown.replace("\\", "") for column in columns)
    assert "| 0.5 ± 0 |" in markdown
    assert all(text in latex for text in ("высокий", r"not\_sure", r"\$20-\$30", "fontspec"))


def test_bound_names_a_file_as_it_was_typed(refused):
    assert "my_subset.csv" in refused("bound", "--data", "my_subset.csv")
    message = refused("bound", "--data", "wine", "--rows", 1000)
    assert "rows = 1000" in message and "smaller --rows" in message and "subset" not in message


def test_no_comparison_shows_the_folders_of_its_files(cli, tmp_path):
    files = [tmp_path / name for name in ("secret a/x.csv", "secret/b/x.csv", "secret/c/y.csv")]
    values = np.random.default_rng(0).normal(size=60)
    for file in files:
        file.parent.mkdir(parents=True)
        file.write_text("a,y\n" + "".join(f"{v},{'ab'[int(v > 0)]}\n" for v in values))
    result = pnnjax.sweep(TINY | {"grid": {"data": files}}, "sweep")
    result.plot(path="own.svg")
    for name in ("page.html", "plot.svg", "table.md", "table.csv"):
        assert cli("report", "sweep", "--out", name)[0] == 0
    for name in ("own.svg", "page.html", "plot.svg", "table.md", "table.csv"):
        text = Path(name).read_text("utf-8")
        assert "secret" not in text
        assert all(short in text for short in ("x.csv (1)", "x.csv (2)", "y.csv")), name


def test_a_folder_gives_all_its_runs_whatever_their_names(cli):
    for seed, name in enumerate(["run", "run-2", "old/my best"]):
        pnnjax.train(**SMALL, seed=seed, out=f"runs/{name}")
    pnnjax.sweep(SMALL | {"grid": {"seed": [3, 4]}}, "runs/grid")
    Path("runs/config.toml").write_text("width = 8\n")
    Path("runs/latest").symlink_to("run-2")
    Path("runs/old/loop").symlink_to("..")
    assert "at δ/5." in cli("report", "runs")[1]
    assert cli("report", "runs", "--out", "t.csv")[0] == 0
    assert pd.read_csv("t.csv").seeds.sum() == 5


def test_an_old_sweep_shows_no_bound_that_has_not_paid_for_its_runs(cli):
    folder = shutil.copytree(Path(__file__).parent / "stored/v2/sweep", Path("old"))
    with (folder / "results.csv").open() as file:
        stored = next(csv.DictReader(file))
    bounds = [name for name in stored if name.endswith(("certificate", "_bound", "held_out"))]
    run = pnnjax.load(folder / "run-000")
    for record in (run.summary, *run.history):
        assert not any(flatten_record(record).get(name) for name in (*bounds, "tensor_margin"))
    assert run.summary["test_error"] == float(stored["test_error"])
    assert float(run.certify().certificate) > float(stored["certificate"])
    for source, name in ((folder, "t.md"), (folder, "all.html"), (run.folder, "one.html")):
        assert cli("report", source, "--out", name)[0] == 0
    assert "certificate" not in Path("t.md").read_text("utf-8")
    assert "57.3" not in Path("all.html").read_text("utf-8").split("</svg>")[1]
    assert "has not paid δ/2" in Path("one.html").read_text("utf-8")


def test_an_old_sweeps_best_run_is_recomputed_and_its_table_is_without_unpaid_bounds(tmp_path):
    folder = shutil.copytree(Path(__file__).parent / "stored/v2/sweep", tmp_path / "old")
    stored = json.loads((folder / "sweep.json").read_text())["best"]
    request = make_request(None, {}, None)
    points = [GridPoint(j, {"seed": j}, request, "") for j in (0, 1)]
    (sweep := SweepFolder(folder, points, {})).collect()
    assert sweep.read_best() == pytest.approx(stored)
    table = pd.read_csv(folder / "results.csv")
    assert table.filter(regex="certificate|_bound|held_out").isna().all(axis=None)
