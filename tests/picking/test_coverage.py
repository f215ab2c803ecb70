"""The certificate from picked rows is not below a true error that is known."""

import math
from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import pytest
from support import PICKING

import pnnjax
from pnnjax import PnnjaxError
from pnnjax.bounds import compression_bound
from pnnjax.evaluation.outputs import float64_outputs, mistakes
from pnnjax.models import Cascade
from pnnjax.store.retraining import rebuild_job
from pnnjax.training.picking import Rounds

ARRAYS = {key: value for key, value in PICKING.items() if key != "data"} | {"test_fraction": 0}


@pytest.mark.parametrize("chances", [(0.5, 0.5), (0.9, 0.1), (0.1, 0.9), (1 / 3,) * 3], ids=str)
def test_memorised_noise_is_not_certified(chances):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(300, 13)), rng.choice(len(chances), 300, p=chances)
    long = {"pick_rows": 60, "epochs": 10, "round_steps": 100, "final_steps": 1000}
    run = pnnjax.train(x, y, **ARRAYS | long, smoothing=0)
    counted_x, counted_y = run.problem.counted
    assert mistakes(float64_outputs(run.model, counted_x)[0], counted_y)[run.picked].mean() < 0.2
    true_error = 1 - np.array(chances)[run.predict(rng.normal(size=(20_000, 13)))].mean()
    assert run.summary["certificate"] > true_error


def test_a_diverged_run_has_no_certificate_below_its_error(tmp_path):
    def overflowing(model, x, y):
        return jnp.exp(1e3 * model.log_output(x)[0][:, 0] ** 2)

    with pytest.raises(PnnjaxError, match="stopped being finite"):
        pnnjax.train(**PICKING, objective=overflowing, out=tmp_path / "run")
    left = pnnjax.load(tmp_path / "run")
    assert float(left.certify().certificate) > left.summary["test_error"] > 0.3


@pytest.mark.parametrize("value", [0.0, math.nan, math.inf])
def test_an_output_that_is_zero_or_not_finite_is_a_mistake(value):
    class Broken(Cascade):
        def __call__(self, x):
            if isinstance(x, np.ndarray):  # Only the final, float64 pass breaks.
                return np.full((*x.shape[:-1], 1), value)
            return super().__call__(x)

    with np.errstate(all="ignore"):
        run = pnnjax.train(**PICKING, classes="class_0,class_1", model=Broken)
    assert run.summary["compression_size"] == run.summary["rows"]
    assert run.summary["certificate"] == 1


def test_repeated_draws_are_covered_as_often_as_stated():
    """Points on a circle, whose class is the side of a line, and is flipped with chance 0.1."""
    rng, noise, delta, draws = np.random.default_rng(0), 0.1, 0.2, 150

    def drawn(rows):
        angles = rng.uniform(0, 2 * np.pi, rows)
        x = np.stack([np.cos(angles), np.sin(angles)], axis=1)
        return x, ((x[:, 0] > 0) ^ (rng.random(rows) < noise)).astype("i4")

    run = pnnjax.train(*drawn(220), **ARRAYS | {"depth": 1, "pick_rows": 6, "width": 128})
    first = rebuild_job(run.spec, run.problem, run.weights, np.arange(run.summary["rows"]), {})
    problem = first.problem
    angles = np.linspace(0, 2 * np.pi, 2000, endpoint=False) + 1e-3
    circle = run.inputs(np.stack([np.cos(angles), np.sin(angles)], axis=1))
    below = np.zeros(2)
    for _ in range(draws):
        raw, y = drawn(len(problem.y))
        job = replace(first, problem=replace(problem, x=run.inputs(raw), y=y))
        *_, state = Rounds(job).train(job.start, job.plan, job.plan.rounds)
        (w,), (x, y) = state.params["weights"], job.problem.counted
        off_the_line = np.mean((circle @ w[0] > 0) != (np.cos(angles) > 0))
        true_error = noise + (1 - 2 * noise) * off_the_line
        wrong = np.flatnonzero((x @ w[0] > 0) != y)
        size = len(np.union1d(state.picked, wrong))
        below += (
            np.array([float(compression_bound(size, len(y), delta)), size / len(y)]) < true_error
        )
    assert below[0] <= delta * draws
    assert below[1] > delta * draws  # The set's bare share would fail this test.
