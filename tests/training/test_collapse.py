"""Deep networks on small curved tables learn, and a run that does not is flagged."""

import numpy as np
import optax
import pytest
from support import SMALL

import pnnjax
from pnnjax.data.input_map import kernel_constant


@pytest.mark.slow
def test_the_certificate_objective_learns_a_checkerboard():
    x = np.random.default_rng(0).uniform(-1, 1, (7000, 2))
    y = np.sin(1.5 * np.pi * x).prod(axis=1) > 0
    run = pnnjax.train(x, y, depth=5, width=40, objective="certificate", evaluations=1)
    assert run.config.constant < kernel_constant(16, 1.4)
    assert run.summary["test_error"] < 0.15 and run.summary["certificate"] < 0.35


def test_a_table_that_a_wide_kernel_suits_keeps_it():
    run = pnnjax.train(**SMALL, objective="certificate")
    assert run.config.constant == kernel_constant(4, 1.4)


def test_a_constant_run_is_flagged_wherever_it_is_shown(cli, tmp_path):
    (tmp_path / "first.py").write_text(
        "def loss(model, x, y): return -model.log_output(x)[0][:, 0]"
    )
    with pytest.warns(pnnjax.PnnjaxWarning, match="The trained network is constant"):
        run = pnnjax.train(**SMALL | {"epochs": 30}, objective="first.py:loss")
    assert repr(run).endswith(", constant)")
    (tmp_path / "grid.toml").write_text(
        'data = "wine"\nwidth = 8\nepochs = 30\nevaluations = 3\n'
        '[grid]\nobjective = ["first.py:loss", "accuracy"]\n'
    )
    for command in (("sweep", "grid.toml", "--out", "sweep"), ("report", "sweep")):
        assert "1 of the 2 runs ended constant" in cli(*command)[1]
    assert ",constant," in (tmp_path / "sweep/results.csv").read_text()
    page = (tmp_path / "comparison.html").read_text("utf-8")
    assert "<td>constant</td>" in page and "constant, or no better than the baseline" in page


def test_so_is_one_that_is_no_better_than_the_baseline():
    with pytest.warns(pnnjax.PnnjaxWarning, match="no better than the baseline"):
        pnnjax.train(**SMALL, optimizer=optax.set_to_zero(), label_noise=1)
