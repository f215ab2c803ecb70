"""What every run says: how well it did, what is guaranteed, and what to try next."""

import itertools
import re
from dataclasses import replace

import numpy as np
import pytest
from support import SMALL, flags

import pnnjax
from pnnjax.evaluation.measurements import PartErrors
from pnnjax.report.answers import answer_questions, suggest_next_steps
from pnnjax.report.run_plots import draw_run

PARITY = {"data": "parity", "teacher_features": 4, "teacher_rows": 60_000, "depth": 2, "width": 8}


@pytest.fixture(scope="module")
def parity():
    return pnnjax.train(**PARITY, objective="bound", bound="printed", evaluations=3)


@pytest.fixture(scope="module")
def wine():
    return pnnjax.train(**SMALL)


def test_the_terminal_answers_three_questions_and_leaves_the_rest_to_verbose(cli):
    _, brief, _ = cli("train", *flags(SMALL))
    _, verbose, _ = cli("train", *flags(SMALL), "--verbose")
    for question in ("How well did it do?", "What is guaranteed?", "What to try next?"):
        assert question in brief and question in verbose
    for detail in ("recall", "vacuous", "divided by", "Rademacher"):
        assert detail in verbose and detail not in brief
    assert brief.count("\n") < 16 and "(2,2)-norm balls" in brief and "generalization gap" in brief


def test_a_quoted_bound_is_the_stored_one_with_its_premise_and_the_gap_at_its_own_margin(parity):
    quality, guarantees, _ = ("\n".join(lines) for lines in answer_questions(parity).values())
    assert guarantees.startswith("With 95% confidence, if all samples are independent draws")
    tensor, printed = (parity.summary["bounds"][name] for name in ("tensor", "printed"))
    quoted = [float(each) / 100 for each in re.findall(r"at most ([\d.]+)%", guarantees)]
    held_out = parity.summary["certificates"]["held_out"]
    stored = [
        each["value"] for each in (tensor["gap"], tensor["error"], held_out, printed["error"])
    ]
    assert all(0 <= shown - true < 1e-4 for shown, true in zip(quoted, stored, strict=True))
    (gamma,) = re.findall(r"γ = (\d+\.\d+)", quality)
    assert float(gamma) == pytest.approx(10 ** tensor["log10_gamma"], rel=0.01)


def test_the_theorem_is_no_guarantee_where_it_is_unproved():
    run = pnnjax.train(**PARITY, objective="bound", p=np.inf, evaluations=1)
    (line,) = (each for each in answer_questions(run)["What is guaranteed?"] if "4.3" in each)
    assert line.startswith("Theorem 4.3 guarantees nothing for this run: the proof needs p ≤ 2")


@pytest.mark.parametrize(
    ("train", "test", "wanted", "unwanted"),
    [
        (0.92, 0.93, "more --epochs or --width", "less depth"),
        (0.99, 0.99, "learned nothing", "less depth"),
        (0.0, 0.4, "less depth", "--width"),
        (0.0, 0.03, "--pick-rows auto", "depth"),
    ],
)
def test_the_advice_fits_the_errors(wine, train, test, wanted, unwanted):
    errors = {"train": PartErrors(1000, train, 0.99), "test": PartErrors(200, test, 0.99)}
    found = replace(wine.measurements, errors=errors)
    advice = " ".join(suggest_next_steps(found, wine.config))
    assert wanted in advice and unwanted not in advice


def test_the_plots_lead_with_the_gap_and_the_norms_and_repeat_no_curve(parity, wine):
    picking = {"pick_rows": 15, "epochs": 4, "round_steps": 50, "final_steps": 50, "margin": None}
    for run in (parity, wine, pnnjax.train(**SMALL | picking)):
        gap, norms, *others = draw_run(run).axes
        titles = [axes.get_title("left") for axes in (gap, *gap.child_axes)]
        assert "The generalization gap and its bounds" in titles
        assert "against its radius" in norms.get_title("left")
        # Each bound is inside the limits of one of the two plots, however large it is.
        for name, bound in run.summary["bounds"].items():
            log10 = bound["gap"]["log10"]
            axes, height = (gap.child_axes[0], log10) if log10 > 0 else (gap, 10**log10)
            assert any(line.get_ydata()[-1:] == pytest.approx([height]) for line in axes.lines), (
                name
            )
            assert axes.get_ylim()[0] <= height <= axes.get_ylim()[1]
        curves = [
            {tuple(line.get_ydata()) for line in axes.lines if len(set(line.get_ydata())) > 1}
            for axes in (gap, norms, *others)
        ]
        assert not any(a & b for a, b in itertools.combinations(curves, 2))
