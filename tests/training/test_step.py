import math
from dataclasses import replace

import jax
import numpy as np
import optax
import pytest
from support import SMALL, mixed

import pnnjax
from pnnjax.experiment.launch import set_up
from pnnjax.experiment.request import make_request
from pnnjax.training.epochs import Epochs, Trainer, epoch_order
from pnnjax.training.loop import fit
from pnnjax.training.objectives.base import Batch


def begun(**settings):
    _, job = set_up(make_request(None, SMALL | settings), None)
    return job, job.start


@pytest.mark.parametrize(
    "settings",
    [
        {"p": 2, "learning_rate": 30.0},
        {"p": 1, "objective": "paper", "margin": None},
        {"p": math.inf, "optimizer": "sgd", "degree": (3, 2), "radii": (0.1, 7.0, 300.0)},
        {"p": 3, "optimizer": "adamw", "objective": "certificate", "depth": 2},
    ],
)
def test_every_step_ends_inside_the_balls(settings):
    job, start = begun(**settings)
    step, state, p = jax.jit(job.learner.step), start.carry, settings["p"]
    x, y = job.problem.x, job.problem.y
    assert np.linalg.norm(x.astype(float), p, axis=1).max() <= 1
    radii, fullest = settings.get("radii", (0.5, 2, 2)), 0
    for rows in np.random.default_rng(0).integers(len(x), size=(int(job.hyper.total_steps), 8)):
        state, _ = step(state, job.hyper, Batch(x[rows], y[rows], np.full(8, 1 / 8, "f4")))
        ratios = [mixed(w, p) / r for w, r in zip(state.params["weights"], radii, strict=False)]
        assert max(ratios) <= 1
        fullest = max(fullest, *ratios)
    assert fullest > 0.9999
    assert not np.allclose(state.params["weights"][0], start.carry.params["weights"][0])


@pytest.mark.parametrize(("rows", "batch"), [(1, 32), (33, 32), (64, 32), (1000, 7)])
def test_an_epoch_visits_every_row_once_in_even_batches(rows, batch):
    order = epoch_order(rows, batch, 0, 0)
    assert sorted(order[order >= 0]) == list(range(rows))
    assert np.ptp((order >= 0).sum(axis=1)) <= 1


def test_seeds_rates_and_epochs_share_one_compilation(caplog):
    def epochs_compiled(**settings):
        job, start = begun(**settings)
        caplog.clear()
        with jax.log_compiles():
            fit([job], [start], Epochs([job]))
        return sum(line.startswith("Compiling") and "steps" in line for line in caplog.messages)

    assert epochs_compiled(seed=0, learning_rate=0.1, epochs=1, smoothing=0.1, width=37) == 1
    assert epochs_compiled(seed=1, learning_rate=0.2, epochs=3, smoothing=0.2, width=37) == 0
    assert epochs_compiled(width=38) == 1


def test_stages_on_changing_rows_share_one_compilation(caplog):
    job, start = begun(smoothing=0)
    trainer, rng = Trainer([job]), np.random.default_rng(0)
    carry, compilations = start.carry, []
    for rows, steps in ((12, 10), (40, 30), (100, 60)):
        caplog.clear()
        with jax.log_compiles():
            carry, _ = trainer.stage(carry, job.rows, rng.integers(rows, size=(steps, 8)), 10)
        compilations.append(sum(line.startswith("Compiling") for line in caplog.messages))
    assert compilations[0] >= 1 and compilations[1:] == [0, 0]
    assert carry.step == 100
    assert job.evaluation(carry.params, final=True).error("train") < 0.1


def test_a_stage_has_a_schedule_of_its_own_and_sees_only_its_rows():
    job, start = begun(smoothing=0)
    order = np.random.default_rng(0).integers(20, 40, size=(10, 8))

    def trained(job, first_step):
        carry = start.carry._replace(step=np.int32(first_step))
        return Trainer([job]).stage(carry, job.rows, order, 10)[0].params["weights"]

    x = np.full_like(job.rows.x, np.nan)
    x[20:40] = job.rows.x[20:40]
    np.testing.assert_equal(
        trained(replace(job, rows=job.rows._replace(x=x)), 500), trained(job, 0)
    )
    assert not np.allclose(trained(job, 0)[0], start.params["weights"][0])


def test_paper_objective_is_the_hinge_on_the_raw_output():
    job, start = begun(objective="paper", margin=1e-5)
    x, y = job.problem.x, job.problem.y
    output = job.learner.build_model(start.params)(x.astype(float))
    margin = output[np.arange(len(y)), y] - np.where(np.eye(3)[y], -np.inf, output).max(axis=1)
    batch = Batch(x, y, np.full(len(y), 1 / len(y)))
    loss = job.learner.loss(start.params, job.hyper, batch, 0.5)
    assert loss == pytest.approx(np.maximum(0, 1 - margin / 1e-5).mean(), rel=1e-4)


def test_any_optax_optimiser_is_used_as_it_is():
    still = pnnjax.train(**SMALL, optimizer=optax.set_to_zero())
    moved = pnnjax.train(**SMALL | {"epochs": 30}, optimizer=optax.lion(5e-3))
    assert still.history[0]["train_error"] == still.summary["train_error"] > 0.3
    assert moved.summary["train_error"] < 0.1
    assert moved.config.optimizer == "custom"


def test_no_steps_are_still_running_when_a_callback_has_ended_the_run(monkeypatch):
    calls, dispatch = [], Trainer._call
    monkeypatch.setattr(Trainer, "_call", lambda *a: calls.append(dispatch(*a)) or calls[-1])
    settings = {"data": "wine", "width": 256, "margin": "none", "epochs": 400, "evaluations": 2}
    run = pnnjax.train(**settings, callbacks=[lambda record, model: record["epoch"] > 0])
    assert run.summary["epoch"] == 200 and sum(call.counts[0] for call in calls) > 1000
    assert all(call.losses.is_ready() for call in calls)
