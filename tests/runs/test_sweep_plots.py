import re
from pathlib import Path

import numpy as np
import pytest
from support import SMALL

import pnnjax
from pnnjax import PnnjaxError

pytestmark = pytest.mark.slow

GRID = {"label_noise": [0.0, 0.2, 0.4], "objective": ["accuracy", "certificate"], "seed": [0, 1]}


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    settings = SMALL | {"grid": GRID}
    return pnnjax.sweep(settings, tmp_path_factory.mktemp("sweep"), together=1)


def legend(axes):
    return [text.get_text() for text in axes.get_legend().texts]


def test_the_frame_is_tidy(sweep):
    final, history = sweep.frame(), sweep.frame(history=True)
    assert (len(final), len(history)) == (12, 48)
    assert list(final)[:6] == ["run", *GRID, "status", "epoch"]
    assert not any(isinstance(cell, dict | list) for cell in history.to_numpy().flat)
    assert list(history[history.run == "run-005"].epoch) == [0, 2, 4, 6]
    summary = pnnjax.load(sweep.folder / "run-005").summary
    assert final.test_error[5] == summary["test_error"]
    assert final.tensor_error_bound[5] == summary["bounds"]["tensor"]["error"]["value"]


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


def test_the_default_plot_and_the_page_show_the_gap_under_its_bounds(sweep, cli, refused):
    gap, _ = sweep.plot(path="gap.pdf").axes
    assert gap.get_xlabel() == "label_noise"
    assert {"|test − training|", "Tensor bound", "Theorem 4.3 as printed"} <= set(legend(gap))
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
    from pnnjax.report.plots import history_figure

    for axes in history_figure(pnnjax.train(**SMALL).history).axes:
        level = 0 if "log scale" in axes.get_ylabel() else 1
        for line in axes.lines:
            assert not np.allclose(line.get_ydata(), level, atol=0.01), line.get_label()
