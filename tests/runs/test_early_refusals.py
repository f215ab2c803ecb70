"""Settings that cannot work are refused in one line, before anything is trained or written."""

import numpy as np
import pytest
from support import PICKING, SMALL

import pnnjax
from pnnjax import PnnjaxError


def ball(radius):
    return pnnjax.constraints.SpectralBall(radius)


@pytest.mark.parametrize(
    ("grid", "words"),
    [
        ({"pick_rows": [16, 1000]}, "pick_rows = 1000: .* more than the .* counted rows"),
        ({"pick_rows": [60], "subset": [100, 50]}, "more than the 50 counted rows"),
        ({"epochs": [2, 10**12]}, "past the limit"),
        ({"pick_rows": [16], "final_steps": [10, 99_999_999_999]}, "past the limit"),
        ({"seed": [0, 1, 0]}, "seed has 0 twice"),
        ({"seed": np.zeros(2, int)}, "seed has 0 twice"),
        ({"p": [2, 2.0]}, "p has 2.0 twice"),
        ({"width": [[4, 4], (4, 4)]}, "twice"),
        ({"constraint": [ball, ball]}, "twice"),
    ],
)
def test_a_sweep_checks_its_whole_grid_first(tmp_path, grid, words):
    with pytest.raises(PnnjaxError, match=words):
        pnnjax.sweep(SMALL | {"grid": grid}, tmp_path / "sweep")
    assert not (tmp_path / "sweep").exists()


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"final_steps": 99_999_999_999}, "past the limit"),
        ({"round_steps": 2**30, "pick_rows": "auto"}, "past the limit"),
        ({"final_steps": 2**30}, "GiB of memory here"),
    ],
)
def test_the_steps_of_picking_are_limited_too(monkeypatch, settings, words):
    monkeypatch.setattr("pnnjax.utils.memory.memory_limit", lambda: 2**32)
    with pytest.raises(PnnjaxError, match=words):
        pnnjax.train(**PICKING | settings)


@pytest.mark.parametrize(
    ("hook", "words"),
    [("certificates", "for classification"), ("metrics", "absent.py"), ("callbacks", "absent.py")],
)
def test_a_bad_hook_is_refused_before_a_regression_is_searched(monkeypatch, hook, words):
    monkeypatch.setattr("pnnjax.experiment.defaults.choose_fit", lambda *_: pytest.fail("searched"))
    with pytest.raises(PnnjaxError, match=words):
        pnnjax.train(data="diabetes", **{hook: "absent.py:Mine"})


def test_text_in_place_of_a_number_is_refused_by_name(tmp_path):
    regression, classifier = pnnjax.train(**SMALL | {"data": "diabetes"}), pnnjax.train(**SMALL)
    grid = SMALL | {"grid": {"seed": [0]}}
    for name, call in {
        "coverage": lambda: regression.predict_interval("diabetes", "0.8"),
        "delta": lambda: classifier.certify("0.8"),
        "epsilon": lambda: classifier.robustness("0.8"),
        "steps": lambda: classifier.robustness(0.1, steps="0.8"),
        "devices": lambda: pnnjax.train(**SMALL, devices="0.8"),
        "together": lambda: pnnjax.sweep(grid, tmp_path, together="0.8"),
    }.items():
        with pytest.raises(PnnjaxError, match=f"{name} .*'0.8'"):
            call()
