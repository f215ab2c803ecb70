"""A quick, seeded part of experiments/coverage_study.py, with one draw of each table."""

import importlib
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

sys.path.append(str(Path(__file__).parent.parent / "experiments"))
study = importlib.import_module("coverage_study")

# Shorter than the study's runs, and long enough to learn rare values by heart.
TRAININGS = {
    "defaults": {"width": 32},
    "picking": {"width": 32, "pick_rows": 24, "epochs": 8, "final_steps": 200},
}


@pytest.mark.parametrize("training", TRAININGS)
@pytest.mark.parametrize("table", study.TABLES)
def test_an_honest_table_gets_true_bounds_and_any_other_gets_none(table, training):
    is_false = study.trial(table, 0, TRAININGS[training])
    assert bool(is_false) == study.TABLES[table].is_honest
    assert not any(is_false.values()), is_false


def test_the_study_fails_for_false_bounds_and_for_withheld_ones():
    def faults(**runs):
        levels = [["long tail"], ["defaults"], range(20)]
        index = pd.MultiIndex.from_product(levels, names=["table", "training", "seed"])
        return study.faults(pd.DataFrame(runs, index, dtype=float))

    assert not faults(bound=np.arange(20) < 2)
    assert "bound is false in 7 of 20" in faults(bound=np.arange(20) < 7)[0]
    assert "only 10 of 20" in faults(bound=[0, np.nan] * 10)[0]
