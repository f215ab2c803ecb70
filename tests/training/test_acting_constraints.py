"""The constraints act: a loss of fixed scale, its margin, and the bound that suits a constraint."""

import math
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from support import SMALL, flags

import pnnjax
from pnnjax import PnnjaxError
from pnnjax.constraints import resolve_constraint
from pnnjax.constraints.geometry import find_geometry
from pnnjax.data import DataSettings, load_split
from pnnjax.experiment.defaults import choose_network
from pnnjax.experiment.request import make_request
from pnnjax.report.frames import find_rows_needed
from pnnjax.training.cross_validation import pick_candidate

pytestmark = pytest.mark.filterwarnings("ignore::pnnjax.errors.PnnjaxWarning")

SPARSE = {"data": "sparse-polynomial", "teacher_features": 40, "teacher_rows": 2000}
SPARSE |= {"subset": 260, "reserved": 30, "depth": 2, "width": 8, "evaluations": 1, "epochs": 130}
AUTO = SMALL | {"margin": "auto"}


class ColumnBall:
    """The lengths of the columns sum to at most the radius."""

    def __init__(self, radius):
        self.radius = radius

    def limited_norm(self, w):
        return np.linalg.norm(w, axis=0).sum()

    def contains(self, w):
        return bool(self.limited_norm(w) <= self.radius * 1.0001)

    def project(self, w):
        lengths = jnp.linalg.norm(w, axis=0)
        kept = optax.projections.projection_l1_ball(lengths, self.radius)
        return w * kept / jnp.maximum(lengths, 1e-30)


@pytest.fixture(scope="module")
def row_l1():
    return pnnjax.train(**SPARSE, constraint="row-l1")


@pytest.fixture(scope="module")
def idle():
    return pnnjax.train(**SPARSE, constraint="row-l1", margin="none")


def test_choosing_a_ball_is_enough(row_l1, idle):
    assert idle.summary["test_error"] > 0.25
    for run in (row_l1, pnnjax.train(**SPARSE, p=math.inf)):
        assert run.summary["test_error"] < 0.12 and "margin" in run.decided


@pytest.mark.slow
def test_a_users_constraint_acts_too_and_has_its_own_norm():
    run = pnnjax.train(**SPARSE, constraint=[ColumnBall, "ball"])
    assert run.summary["test_error"] < 0.15 and "suited_tensor" in run.summary["bounds"]
    norm = np.linalg.norm(run.model.matrices[0], axis=0).sum()
    assert run.summary["layers"][0]["norm"] == pytest.approx(norm)


def test_the_ball_acts_in_regression():
    runs = [pnnjax.train(**SPARSE, task="regression", p=math.inf, margin=m) for m in (None, "none")]
    assert runs[0].summary["test_r2"] > 0.9 > 0.6 > runs[1].summary["test_r2"]


@pytest.mark.parametrize(
    ("settings", "margin"),
    [
        ({"data": "wine"}, "auto"),
        ({"data": "digits", "depth": 2}, "auto"),
        ({"data": "teacher", "teacher_rows": 8000, "p": 3}, "auto"),
        ({"data": "diabetes", "constraint": "spectral"}, "auto"),
        ({"data": "digits", "p": "inf"}, "none"),
        ({"data": "digits", "model": "conv", "depth": 1}, "none"),
        ({"data": "teacher", "teacher_rows": 8000}, "none"),
        ({"data": "diabetes"}, None),
        ({"data": "diabetes", "objective": "squared-error"}, "none"),
        ({"data": "diabetes", "p": "inf", "complexity_weight": 0.1}, "none"),
        ({"data": "wine", "constraint": "none"}, "none"),
        ({"data": "wine", "pick_rows": 10}, "none"),
        ({"data": "wine", "objective": "certificate"}, None),
    ],
    ids=str,
)
def test_where_the_constraints_act_by_default(settings, margin):
    request = make_request(None, settings)
    assert choose_network(request, request.split())[0].margin == margin


def test_the_run_says_whether_the_ball_acted(cli):
    assert "they do not limit what it can fit" in cli("train", *flags(SMALL))[1]
    chosen = cli("train", *flags(AUTO), "--verbose")[1]
    assert "which cross-validation on the training rows chose" in chosen
    assert "do not limit" not in chosen
    assert "γ = 0.001." in cli("train", *flags(SMALL | {"margin": 0.001}), "--verbose")[1]


def test_the_test_rows_have_no_say_in_the_margin():
    split = load_split(DataSettings(data="wine"))
    settings = {key: value for key, value in AUTO.items() if key != "data"}
    first, second = (
        pnnjax.train(split.x, split.y, x_test=x, y_test=y, **settings)
        for x, y in ((split.x_test, split.y_test), (1.1 * split.x_test, split.y_test[::-1]))
    )
    assert first.config.margin == second.config.margin
    np.testing.assert_array_equal(first.model.matrices[0], second.model.matrices[0])


@pytest.mark.parametrize("more", [{"p": math.inf}, {"depth": 10, "width": 4}], ids=str)
def test_a_chosen_margin_is_kept_on_resuming_and_rerunning(tmp_path, more):
    def interrupt(record, model):
        if record["epoch"] == 2:
            raise KeyboardInterrupt

    whole = pnnjax.train(**AUTO | more, out=tmp_path / "whole")
    # In the deep network γ is below any float.
    assert (whole.config.margin == "auto") == ("depth" in more)
    with pytest.raises(KeyboardInterrupt):
        pnnjax.train(**AUTO | more, out=tmp_path / "cut", callbacks=[interrupt])
    resumed = pnnjax.train(**AUTO | more, out=tmp_path / "cut", resume=True)
    for run in (resumed, pnnjax.train(config=tmp_path / "whole/config.toml")):
        np.testing.assert_array_equal(run.model.matrices[0], whole.model.matrices[0])


def test_a_warm_start_keeps_its_parents_margin_while_that_means_the_same():
    parent = pnnjax.train(**SMALL | {"margin": None})
    assert pnnjax.train(init=parent, epochs=1).config.margin == parent.config.margin
    assert pnnjax.train(init=parent, epochs=1, p=math.inf).config.margin == "none"


def test_a_run_of_an_earlier_release_keeps_its_loss():
    stored = Path(__file__).parent.parent / "runs/stored"
    configs = map(pnnjax.Config.from_toml, stored.glob("v[123]/*/config.toml"))
    usual = [config for config in configs if config.objective in ("accuracy", "squared-error")]
    assert usual and {config.margin for config in usual} == {"none"}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"margin": "auto", "pick_rows": 10}, "without pick_rows"),
        ({"margin": "none", "objective": "paper"}, "needs a margin"),
        ({"margin": "auto", "objective": "certificate"}, "applies only to objective"),
        ({"margin": "large"}, '"auto"'),
        ({"margin": 0.1, "data": "diabetes", "complexity_weight": 2}, "only one"),
        ({"steps": 100}, "only one"),
        ({"schedule": "constant", "optimizer": optax.sgd(0.1)}, "named optimizer"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_contradictory_settings_are_refused(settings, message):
    with pytest.raises(PnnjaxError, match=message):
        pnnjax.train(**SMALL | settings)


def test_a_steep_side_does_not_push_the_choice_away():
    assert pick_candidate(np.array([45.0, 44, 40, 30, 4, 40, 50])) == 4
    assert pick_candidate(np.zeros(7)) == 0


@pytest.mark.parametrize("classes", [None, "class_0,class_1"])
@pytest.mark.parametrize("objective", ["accuracy", "squared-error"])
def test_the_test_loss_follows_its_formula(objective, classes):
    gamma = 2e-3
    settings = {"margin": gamma, "depth": 2, "smoothing": 0, "classes": classes}
    run = pnnjax.train(**SMALL | settings, objective=objective)
    first, last = (np.asarray(w, float) for w in run.model.matrices)
    x, y = run.problem.x_test.astype(float), run.problem.y_test
    hidden = (x @ first.T) ** 2
    output = hidden @ last.T
    if objective == "squared-error":
        losses = np.sum(
            (output / gamma - (2 * y[:, None] - 1 if classes else np.eye(3)[y])) ** 2, 1
        )
    elif classes:
        size = np.linalg.norm(hidden, axis=1) * np.linalg.norm(last)
        losses = np.logaddexp(0, (1 - 2 * y) * output[:, 0] / np.hypot(gamma, size / 5))
    else:
        logits = output / np.hypot(gamma, np.linalg.norm(output, axis=1, keepdims=True) / 5)
        losses = np.logaddexp.reduce(logits, axis=1) - logits[np.arange(len(y)), y]
    assert run.summary["test_loss"] == pytest.approx(losses.mean(), rel=1e-4)
    assert all("test_loss" in record for record in run.history)


@pytest.mark.parametrize(
    ("name", "geometry"),
    [
        ("row-l1", math.inf),
        ("mixed(1.5,3)", 3),
        ("mixed(2,inf)", 2),
        ("mixed(inf,1)", 1),
        ("schatten(1)", 2),
        ("non-negative & row-l1", math.inf),
        *((name, 7) for name in ("orthogonal", "sparse(3)", "none")),
    ],
)
def test_a_constraints_geometry_is_measured(name, geometry):
    assert find_geometry(resolve_constraint(name, p=2, radius=0.3), default=7) == geometry


def test_the_bound_for_a_constraint_follows_its_formula_and_the_network(row_l1, idle):
    first, last = (np.asarray(w, float) for w in row_l1.model.matrices)
    x, y = row_l1.problem.counted
    # Scale the rows to an ℓ∞ norm of 1, and the matrices to (1,∞) norms of 1/2 and 2.
    x = x.astype(float) / abs(x).max(axis=1, keepdims=True)
    first, last = 0.5 * first / abs(first).sum(axis=1).max(), 2 * last / abs(last).sum()
    margins, m = (2 * y - 1) * ((x @ first.T) ** 2 @ last[0]), len(y)
    complexity = 0.5 * math.sqrt(2 * math.log(2 * math.comb(42, 2)) / m)
    bound = row_l1.summary["bounds"]["suited_tensor"]
    gamma = 10 ** bound["log10_gamma"]
    j, delta = round(-4 * math.log2(gamma)), 0.05 / row_l1.summary["candidates"]
    gap = 2 * complexity / gamma + math.sqrt(math.log(j * (j + 1) / delta) / (2 * m))
    assert bound["error"]["value"] == pytest.approx(np.clip(1 - margins / gamma, 0, 1).mean() + gap)
    assert bound["error"]["kind"] == "bound"
    smooth = bound["log10_complexity_over_margin"]
    assert smooth == pytest.approx(np.log10(complexity / np.median(margins[margins > 0])), abs=1e-3)
    assert smooth < idle.summary["bounds"]["suited_tensor"]["log10_complexity_over_margin"] - 0.7


@pytest.mark.parametrize(("p", "inputs", "most"), [(math.inf, 30, 0.3), (3, 4, 0.4)])
def test_training_for_the_bound_learns_a_parity(p, inputs, most):
    data = {"data": "parity", "teacher_features": inputs, "teacher_rows": 8000}
    settings = {"objective": "bound", "depth": 2, "width": 8, "steps": 600, "evaluations": 1}
    summary = pnnjax.train(**data, **settings, p=p).summary
    assert summary["test_error"] == 0 and summary["bounds"]["tensor"]["error"]["value"] < most


def test_training_for_the_bound_keeps_its_units_while_it_has_found_nothing():
    data = {"data": "parity", "teacher_features": 200, "teacher_sparsity": 5}
    settings = {"objective": "bound", "depth": 2, "p": math.inf, "epochs": 20, "evaluations": 4}
    run = pnnjax.train(**data, **settings, callbacks=[lambda record, model: record["epoch"] > 0])
    shares = np.abs(run.model.matrices[1]) / np.abs(run.model.matrices[1]).sum()
    assert run.summary["epoch"] == 5 and shares.max() < 0.05


def test_a_constant_schedule_an_initial_scale_and_a_number_of_steps():
    def moves(schedule):
        weights = []
        run = pnnjax.train(
            **SMALL | {"epochs": None, "evaluations": 10},
            **{"steps": 10, "batch_size": 1000, "constraint": "none", "initial_scale": 0.1},
            schedule=schedule,
            learning_rate=1e-5,
            callbacks=[lambda _, model: weights.append(np.array(model.matrices[-1], float))],
        )
        assert run.summary["step"] == 10
        assert run.history[0]["layers"][-1]["norm"] == pytest.approx(0.2, rel=1e-5)
        # Under a steady gradient, Adam moves each entry by the rate times the step size.
        return np.median(abs(np.diff(weights, axis=0)), axis=(1, 2)) / (1e-5 * 2 / math.sqrt(27))

    np.testing.assert_allclose(moves("constant"), 1, rtol=0.05)
    assert moves("cosine")[-1] < 0.05


def test_the_rows_needed_are_the_least_whose_median_reaches_the_error():
    errors = {"a": [0.5, 0.3, 0.05], "b": [0.5, 0.4, 0.3], "c": [0.08, 0.2, 0.01]}
    runs = [
        {"ball": ball, "subset": m, "rows": m, "seed": seed, "test_error": error + noise}
        for ball, curve in errors.items()
        for m, error in zip((100, 200, 800), curve, strict=True)
        for seed, noise in enumerate((0, -0.01, math.nan))
    ]

    def needed(interpolate):
        frame = pd.DataFrame(runs)
        found = find_rows_needed(frame, ["ball", "subset", "seed"], 0.1, "test_error", interpolate)
        assert found.ball.tolist() == ["a", "b", "c"] and set(found.most_rows_tried) == {800}
        return found.rows_needed.tolist()

    assert needed(False) == pytest.approx([800, math.nan, 100], nan_ok=True)
    assert needed(True) == pytest.approx([200 * 4**0.8, math.nan, 100], nan_ok=True)


def test_a_sweep_finds_the_rows_needed(tmp_path):
    settings = SMALL | {"epochs": 40, "grid": {"subset": [1, 100], "seed": [0, 1]}, "reserved": 3}
    sweep = pnnjax.sweep(settings | {"assume_independent": True}, tmp_path / "sizes")
    assert sweep.rows_needed(error=0.15).rows_needed.tolist() == [100]
    with pytest.raises(PnnjaxError, match="no column of numbers"):
        sweep.rows_needed(column="error")
    with pytest.raises(PnnjaxError, match="does not vary the number of rows"):
        pnnjax.sweep(SMALL | {"grid": {"seed": [0]}}, tmp_path / "seeds").rows_needed()
