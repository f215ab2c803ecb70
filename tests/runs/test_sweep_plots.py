import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from support import SMALL

import pnnjax
from pnnjax import PnnjaxError
from pnnjax.report.sweep_plots import draw_comparison

GRID = {"label_noise": [0.0, 0.2, 0.4], "objective": ["accuracy", "certificate"], "seed": [0, 1]}


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    settings = SMALL | {"grid": GRID}
    return pnnjax.sweep(settings, tmp_path_factory.mktemp("sweep"), together=1)


def legend(axes):
    return [text.get_text() for text in axes.get_legend().texts]


@pytest.mark.slow
def test_the_frame_is_tidy(sweep):
    final, history = sweep.frame(), sweep.frame(history=True)
    assert (len(final), len(history)) == (12, 48)
    assert list(final)[:6] == ["run", *GRID, "status", "epoch"]
    assert not any(isinstance(cell, dict | list) for cell in history.to_numpy().flat)
    assert list(history[history.run == "run-005"].epoch) == [0, 2, 4, 6]
    summary = pnnjax.load(sweep.folder / "run-005").summary
    assert final.test_error[5] == summary["test_error"]
    assert final.tensor_error_bound[5] == summary["bounds"]["tensor"]["error"]["value"]


@pytest.mark.slow
def test_a_plot_averages_over_seeds_and_labels_the_other_settings(sweep):
    (axes,) = sweep.plot(x="label_noise", y="test_error").axes
    assert legend(axes)[:2] == ["objective = accuracy", "objective = certificate"]
    frame = sweep.frame()
    errors = frame[frame.objective == "certificate"].groupby("label_noise").test_error
    np.testing.assert_allclose(
        axes.lines[1].get_xydata(), np.c_[GRID["label_noise"], errors.mean()]
    )
    band = axes.collections[1].get_paths()[0].vertices[:, 1]
    assert (band.min(), band.max()) == (errors.min().min(), errors.max().max())
    (axes,) = sweep.plot(x="objective", y=["train_error", "test_error"]).axes
    assert [tick.get_text() for tick in axes.get_xticklabels()] == GRID["objective"]
    assert sweep.plot(x="epoch").axes[0].get_xlabel() == "epoch"
    with pytest.raises(PnnjaxError, match=r"'depth' is no column.*label_noise"):
        sweep.plot(x="depth")


@pytest.mark.slow
def test_the_default_plot_and_the_page_show_the_gap_under_its_bounds(sweep, cli, refused):
    gap, _ = sweep.plot(path="gap.pdf").axes
    assert gap.get_xlabel() == "label_noise"
    assert {"test − training", "Tensor bound", "Theorem 4.3"} <= set(legend(gap))
    assert cli("report", sweep.folder)[0] == cli("report", sweep.folder, "--out", "gap.pdf")[0] == 0
    assert Path("gap.pdf").read_bytes().startswith(b"%PDF")
    page = Path("comparison.html").read_text()
    for phrase in ("Gap against its bounds", "objective = certificate", "label_noise"):
        assert phrase in page
    assert not re.search(r"run \d|learning_rate|constant=", page)
    Path("thesis.pdf").write_bytes(b"%PDF-1.5 years of work")
    assert "not a pnnjax picture" in refused("report", sweep.folder, "--out", "thesis.pdf")


def test_pending_runs_have_a_row_and_no_curve(tmp_path):
    sweep = pnnjax.sweep(SMALL | {"grid": {"seed": [0, 1]}}, tmp_path, count=2)
    assert list(sweep.frame().status) == ["done", "pending"]
    assert sweep.plot().axes[0].get_xlabel() == "epoch"


def test_a_report_draws_no_flat_line_at_one():
    from pnnjax.report.run_plots import draw_run

    for axes in draw_run(pnnjax.train(**SMALL)).axes:
        level = 0 if "logarithm" in axes.get_ylabel() else 1
        for line in (each for each in axes.lines if len(each.get_ydata())):
            assert not np.allclose(line.get_ydata(), level, atol=0.01), line.get_label()


@pytest.mark.slow
def test_pictures_are_fit_for_a_paper(sweep, cli):
    for name in ("a.pdf", "a.png", "a.svg"):
        assert cli("report", sweep.folder, "--out", name, "--no-titles")[0] == 0
    assert b"/Type3" not in Path("a.pdf").read_bytes()
    assert Image.open("a.png").info["dpi"][0] == pytest.approx(300, abs=0.1)
    assert "Gap against" not in Path("a.svg").read_text()
    assert sweep.plot().axes[0].get_title("left") == "Gap against its bounds"


def made_up(**columns):
    """Two seeds at each of three sample sizes."""
    usual = {"subset": [10, 10, 100, 100, 1000, 1000], "seed": [0, 1] * 3, "flag": ""}
    usual |= {"train_error": 0.1, "test_error": 0.2, "certificate": 0.5, "log10_gamma": -1.0}
    usual |= {"gap": [0.3, 0.1, -0.01, -0.03, 0.002, -0.001], "printed_kind": "bound"}
    usual |= {"printed_measured_gap": np.nan, "printed_error_bound": 9.0}
    return pd.DataFrame(usual | {"printed_log10_gap_bound": [400, 25, 0, -2, -1, -1]} | columns)


def labelled(axes):
    return {line.get_label(): line for line in axes.lines}


@pytest.mark.parametrize("y", [None, ["gap", "printed_log10_gap_bound"]])
def test_lines_hold_plain_means_of_values_with_the_negative_and_the_huge_marked(y):
    frame = made_up(
        printed_log10_gap_bound=[26, 25, 0, -2, -1, -1] if y else [400, 25, 0, -2, -1, -1]
    )
    axes = draw_comparison(frame, ["subset", "seed"], "subset", y).axes[0]
    gap, bound, hollow = axes.lines[:3]
    np.testing.assert_allclose(gap.get_ydata(), [0.2, 0.02, 0.0005])
    np.testing.assert_allclose(bound.get_ydata()[1:], [0.505, 0.1])
    np.testing.assert_allclose(hollow.get_xydata(), [[100, 0.02]])
    assert hollow.get_markerfacecolor() == "white"
    assert axes.get_yscale() == "log" and axes.get_ylim()[1] < 100
    assert {"negative: its size is drawn", "off the scale"} <= set(legend(axes))
    assert axes.get_xlabel() == "training rows m" and "mean over seeds" in axes.get_ylabel()


def test_only_what_is_unproven_is_dashed_and_called_as_printed():
    frame = made_up(printed_kind=["bound"] * 4 + ["as printed"] * 2)
    lines = labelled(draw_comparison(frame, ["subset", "seed"], "subset").axes[0])
    proven, unproven = lines["Theorem 4.3"], lines["Theorem 4.3 as printed"]
    assert (proven.get_linestyle(), unproven.get_linestyle()) == ("-", "--")
    assert list(np.isnan(unproven.get_ydata())) == [True, True, False]
    assert np.isnan(proven.get_ydata()[2])


def test_long_categories_overprint_neither_each_other_nor_the_legend():
    frame = made_up(constraint=[f"a rather long constraint {j}" for j in range(6)])
    figure = draw_comparison(frame, ["constraint"], "constraint")
    figure.draw_without_rendering()
    for axes in figure.axes:
        assert all(tick.get_rotation() for tick in axes.get_xticklabels())
        assert axes.get_legend().get_window_extent().y1 <= axes.xaxis.get_tightbbox().y0
        assert axes.get_legend().get_window_extent().y0 >= 0


@pytest.mark.parametrize("y", [None, "certificate"])
def test_a_vacuous_certificate_is_marked_and_is_no_point_at_one(y):
    frame = made_up(certificate=[1.0, 0.9, 0.6, 0.4, 0.2, 0.2])
    axes = draw_comparison(frame, ["subset", "seed"], "subset", y).axes[-1]
    assert list(labelled(axes)["PAC-Bayes certificate"].get_ydata()) == [np.inf, 0.5, 0.2]
    assert "vacuous" in legend(axes) and "Theorem 4.3" not in legend(axes)
