"""A user's objective, metric, callback and model, from Python and from a file."""

import math
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from support import SMALL, flags

import pnnjax
from pnnjax import PnnjaxError, PnnjaxWarning
from pnnjax.bounds import Result
from pnnjax.models import Cascade
from pnnjax.models.registry import MODELS

MINE = """
import jax.numpy as jnp
import optax
import pnnjax
from flax import nnx
from pnnjax.models import Cascade

def entropy(model, x, y, sharpness=5.0):
    return optax.softmax_cross_entropy_with_integer_labels(sharpness * model.log_output(x)[0], y)

class TopK(pnnjax.Metric):
    def __init__(self, k):
        self.k = k
    def score(self, model, x, y):
        return (model.log_output(x)[0].argsort(axis=1)[:, -self.k :] == y[:, None]).any(1).mean()

class Gated(Cascade):
    def __init__(self, matrices, degrees=None, activation="power", start=1.0):
        super().__init__(matrices, degrees, activation)
        self.gate = nnx.Param(jnp.full((len(matrices[0]), 1), start))
    def hidden(self, matrices, x):
        return super().hidden([self.gate[...] * matrices[0], *matrices[1:]], x)

class Twice(Cascade):
    name = "twice"
    def hidden(self, matrices, x):
        h = x.linear(matrices[0])
        return h.linear(matrices[1]).times(h)
"""


def entropy(model, x, y):
    return optax.softmax_cross_entropy_with_integer_labels(5 * model.log_output(x)[0], y)


def error(model, x, y):
    return (model.log_output(x)[0].argmax(axis=1) != y).mean()


def assert_same_weights(run, other, tolerance=0.0):
    for found, expected in zip(run.model.matrices, other.model.matrices, strict=True):
        np.testing.assert_allclose(found, expected, atol=tolerance, rtol=0)


def test_a_function_is_the_built_in_objective_that_it_spells_out(cli):
    built_in = pnnjax.train(**SMALL, smoothing=0, bias=False)
    assert_same_weights(pnnjax.train(**SMALL, objective=entropy), built_in, 1e-4)
    Path("mine.py").write_text(MINE)
    Path("mine.toml").write_text(
        'objective = "mine.py:entropy(sharpness=5)"\nmetrics = {top = "mine.py:TopK(k=1)"}'
    )
    status, output, _ = cli("train", "--config", "mine.toml", *flags(SMALL))
    run = pnnjax.load("runs/run")
    assert status == 0
    assert "Your metrics" in output
    assert_same_weights(run, built_in, 1e-4)
    assert run.summary["metrics"]["top"]["test"] == pytest.approx(1 - run.summary["test_error"])


def test_an_objective_owns_its_scalars_defaults_and_checks():
    class Counting(pnnjax.Objective):
        tasks = ("classification",)

        def loss(self, model, batch, context):
            miss = (context.scalars["t"] - context.constants["goal"]) ** 2
            return batch.weight @ entropy(model, batch.x, batch.y) + miss

        def initial_scalars(self, problem):
            assert len(problem.y_test) == 0
            return {"t": 0.0}

        def constants(self, settings, problem, start):
            return {"goal": 0.5}

        def defaults(self, settings, problem, degree):
            return super().defaults(settings, problem, degree) | {"epochs": 33}

        def check(self, settings):
            if settings.p != 2:
                raise PnnjaxError("only p = 2")

    run = pnnjax.train(**SMALL | {"epochs": None}, objective=Counting)
    assert run.config.epochs == 33
    assert run.params["scalars"]["t"] == pytest.approx(0.5, abs=0.01)
    for changes, message in (
        ({"p": 1}, "only p = 2"),
        ({"data": "diabetes"}, "is for classification"),
        ({"margin": 1}, "only to objective accuracy or paper"),
    ):
        with pytest.raises(PnnjaxError, match=message):
            pnnjax.train(**SMALL | changes, objective=Counting())


def test_regression_names_its_objective_and_takes_another():
    settings = SMALL | {"data": "diabetes", "depth": 1, "width": 128, "epochs": 40}
    named, old = (pnnjax.train(**settings, objective=o) for o in ("smooth-fit", "accuracy"))
    assert named.config == old.config
    assert named.summary == old.summary
    own = pnnjax.train(**settings, radii=[20], objective=lambda m, x, y: abs(m(x)[:, 0] - y))
    assert own.summary["log_gain"] == 0
    assert own.summary["test_r2"] > 0.3


@pytest.mark.usefixtures("reports")
def test_metrics_and_a_bound_of_ones_own_join_every_record(cli):
    class Half(pnnjax.Metric):
        def measure(self, evaluation):
            value = (1 + evaluation.losses("train").mean()) / 2
            return {"half": Result("Halfway", math.log(value), "bound", "a test", delta=0.05)}

    metrics = {"error": error, "undefined": lambda *_: math.nan, "mine": Half()}
    run = pnnjax.train(**SMALL, metrics=metrics, out="run")
    assert pnnjax.load("run").history == run.history
    for record in run.history:
        errors = {part: record[f"{part}_error"] for part in ("train", "test")}
        assert record["metrics"]["error"] == errors
        assert record["metrics"]["undefined"] == {"train": None, "test": None}
        half = record["certificates"]["mine.half"]["value"]
        assert half == pytest.approx((1 + errors["train"]) / 2)
    assert "Halfway" in Path("run/report.html").read_text()


def test_a_bound_of_ones_own_may_be_about_something_else_than_the_error():
    class Small(pnnjax.Metric):
        def measure(self, evaluation):
            return {"part": Result("One class", math.log(1e-3), "bound", "a test", delta=0.05)}

    summary = pnnjax.train(**SMALL, metrics=[Small()]).summary
    assert summary["certificates"]["Small.part"]["value"] < summary["train_error"]


class Vector(pnnjax.Objective):
    def loss(self, model, batch, context):
        return batch.weight


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"objective": lambda m, x, y: entropy(m, x, y).mean()}, r"shape \(\) for 32 rows"),
        ({"objective": lambda m, x, y: m(x)}, r"shape \(32, 3\) for 32 rows"),
        ({"objective": lambda m, x, y: np.asarray(m(x))}, "with jax.numpy"),
        ({"objective": Vector()}, "a single float"),
        ({"objective": 3}, "of type int"),
        ({"objective": "mine.py:entropy(open('x'))"}, "cannot be read"),
        ({"metrics": {"m": lambda m, x, y: y}}, "'m' gave shape .*not a number"),
        ({"metrics": {"m": lambda m, x, y: "good"}}, "'m' gave a str"),
        ({"metrics": {"m": lambda m, x: 1}}, "'m' failed"),
        ({"metrics": ["auc"]}, "'auc' is unknown"),
        ({"callbacks": [3]}, "of type int"),
        ({"model": Cascade([np.eye(2)])}, "not an instance"),
        ({"init": 3}, "give a run or its folder"),
        ({"class_weight": {"rosé": 2}}, "'class_0'"),
    ],
)
def test_faulty_extensions_get_one_line_and_leave_nothing(tmp_path, settings, message):
    with pytest.raises(PnnjaxError, match=message) as caught:
        pnnjax.train(**SMALL | settings, out=tmp_path / "run")
    assert "\n" not in str(caught.value)
    assert not (tmp_path / "run").exists()


def test_a_callback_ends_a_run_as_finished(tmp_path):
    seen = []

    def stop(record, model):
        seen.append((record["epoch"], model))
        return record["epoch"] == 2

    run = pnnjax.train(**SMALL, callbacks=[stop, lambda *_: 17], out=tmp_path)
    assert [epoch for epoch, _ in seen] == [record["epoch"] for record in run.history] == [0, 2]
    np.testing.assert_equal(seen[-1][1].matrices, run.model.matrices)
    assert (run.summary["precision"], run.summary["ended_by"]) == ("float64", "callback")
    assert run.summary["certificates"]["held_out"]["value"] == float(run.certify().held_out)
    assert pnnjax.train(out=tmp_path, resume=True).summary == run.summary
    (tmp_path / "summary.json").unlink()
    with pytest.warns(PnnjaxWarning, match=r"callbacks \(stop, <lambda>\)"):
        assert pnnjax.train(out=tmp_path, resume=True).summary == run.summary


@pytest.mark.parametrize(
    "peek",
    [
        lambda record: record["test_error"],
        lambda record: {**record}["gap"],
        lambda record: record["metrics"]["error"].get("test"),
    ],
)
def test_test_rows_that_choose_the_end_give_no_bound(tmp_path, peek):
    stop = [lambda record, _: peek(record) is not None and record["epoch"] == 2]
    run = pnnjax.train(**SMALL, callbacks=stop, metrics={"error": error})
    assert "had read test figures" in run.summary["no_held_out"]
    assert "held_out" not in run.summary["certificates"]
    run.export(tmp_path / "run.npz", rows=True)
    assert run.certify().held_out is pnnjax.certify_export(tmp_path / "run.npz").held_out is None


def test_reading_test_figures_is_remembered_however_the_run_ends(tmp_path):
    class Late(pnnjax.Callback):
        error = None

        def settled(self, state):
            self.error = state.history[-1]["test_error"]

        def __call__(self, record, model):
            return self.error is not None

    def raise_on(record, model):
        if record["epoch"] == 2:
            raise StopIteration(record["test_error"])

    assert "no_held_out" in pnnjax.train(**SMALL, callbacks=[Late]).summary
    with pytest.raises(StopIteration):
        pnnjax.train(**SMALL, callbacks=[raise_on], out=tmp_path)
    assert pnnjax.load(tmp_path).certify().held_out is None
    stopped = pnnjax.train(out=tmp_path, resume=True, callbacks=[lambda *_: True])
    assert stopped.summary["epoch"] == 4
    assert "no_held_out" in stopped.summary


def test_a_raising_callback_keeps_the_checkpoint_and_resuming_names_the_objects(tmp_path):
    def crash(record, model):
        return 1 / (record["epoch"] - 4) > 9

    def objects():
        noisy = optax.noisy_sgd(1e-3, key=0)
        return {"optimizer": noisy, "objective": entropy, "metrics": {"error": error}}

    with pytest.raises(ZeroDivisionError):
        pnnjax.train(**SMALL, **objects(), callbacks=[crash], out=tmp_path)
    assert pnnjax.load(tmp_path).summary["epoch"] == 4
    with pytest.raises(PnnjaxError, match=r"objective, optimizer, metrics \(error\), callbacks"):
        pnnjax.train(out=tmp_path, resume=True)
    resumed = pnnjax.train(out=tmp_path, resume=True, callbacks=[crash], **objects())
    whole = pnnjax.train(**SMALL, **objects())
    assert resumed.history == whole.history
    assert_same_weights(resumed, whole)


def test_a_model_from_a_file_opens_once_that_file_is_named(cli, monkeypatch):
    Path("mine.py").write_text(MINE)
    assert cli("train", *flags(SMALL), "--model", "mine.py:Twice", "--out", "run")[0] == 0
    assert cli("export", "run", "run.npz", "--model", "mine.py", "--with-rows")[0] == 0
    summary = pnnjax.load("run", model="mine.py:Twice").summary
    assert (summary["degree"], set(summary["bounds"])) == (2, {"tensor", "fourth_moment"})
    Path("mine.py").rename("moved.py")
    monkeypatch.delitem(MODELS, "twice")
    with pytest.raises(PnnjaxError, match=r"--model 'mine\.py:Twice'"):
        pnnjax.load("run")
    assert float(pnnjax.certify_export("run.npz").certificate) == summary["certificate"]
    without_code = cli("predict", "run", "wine")[1]
    assert without_code.count("\n") == 179 and "twice" not in MODELS
    assert without_code == cli("predict", "run", "wine", "--model", "moved.py")[1]
    found = pnnjax.certify_export("run.npz", model="moved.py:Twice")
    assert float(found.certificate) == summary["certificate"]
    Path("moved.py").write_text(MINE.replace(".times(h)", ".power(2)"))
    for attempt in (pnnjax.load, lambda _, model: pnnjax.certify_export("run.npz", model=model)):
        with pytest.raises(PnnjaxError, match="other operations"):
            attempt("run", model="moved.py:Twice")


def test_any_parameter_trains_is_stored_and_voids_the_bounds(cli):
    Path("mine.py").write_text(MINE)
    run = pnnjax.train(**SMALL, model="mine.py:Gated(start=2.0)", out="run")
    gate = np.asarray(run.model.gate[...])
    assert 0.01 < abs(gate - 2).max() < 1
    assert (run.summary["bounds"], run.summary["certificate"]) == ({}, None)
    assert "its parameter gate" in run.summary["no_bounds"]
    with pytest.raises(PnnjaxError, match="never imported unasked"):
        pnnjax.load("run")
    assert cli("report", "run")[0] == cli("train", "--out", "run", "--resume")[0] == 0
    for finished in (True, False):
        Path("run/summary.json").unlink() if not finished else None
        opened = pnnjax.load("run", model="mine.py")
        np.testing.assert_equal(np.asarray(opened.model.gate[...]), gate)
        np.testing.assert_equal(opened.predict("wine"), run.predict("wine"))


def test_a_bias_in_the_forward_pass_trains():
    from flax import nnx

    class Biased(Cascade):
        def __init__(self, matrices, degrees=None, activation="power"):
            super().__init__(matrices, degrees, activation)
            self.bias = nnx.Param(jnp.zeros(len(matrices[-1])))

        def __call__(self, x):
            return super().__call__(x) + self.bias[...] / 100

    settings = SMALL | {"depth": 2, "classes": "class_0,class_1", "epochs": 20}
    run = pnnjax.train(**settings, model=Biased)
    assert run.model.bias[...] != 0
    assert run.summary["train_error"] < 0.1
    assert (run.summary["model"], run.summary["certificate"]) == ("Biased", None)


def test_evaluate_gives_the_record_that_training_gives(tmp_path):
    run = pnnjax.train(**SMALL, objective="certificate")
    run.export(tmp_path / "run.npz", rows=True)
    rows = [np.load(tmp_path / "run.npz")[key] for key in ("x", "y", "x_test", "y_test")]
    record = pnnjax.evaluate(
        run.model,
        *rows,
        x_reserved=np.load(tmp_path / "run.npz")["x_reserved"],
        metrics={"error": error},
        candidates=16,
    )
    assert record["metrics"]["error"]["test"] == record["test_error"]
    for key in ("train_error", "test_error", "baseline_error", "certificate", "level", "gap"):
        assert record[key] == pytest.approx(run.summary[key], abs=1e-5)
    # Longer inputs have larger margins, which must not pass for a better bound.
    longer = pnnjax.evaluate(run.model, 1000 * rows[0].astype(float), rows[1], candidates=16)
    for found in (record, longer):
        expected = run.summary["bounds"]["tensor"]["error"]["value"]
        assert found["bounds"]["tensor"]["error"]["value"] == pytest.approx(expected)


def test_evaluate_bounds_a_regression_only_inside_the_ball():
    x = np.random.default_rng(0).uniform(-0.5, 0.5, size=(5000, 2))
    model = Cascade([[[0.4, 0.0]]])
    inside = pnnjax.evaluate(model, x, 0.4 * x[:, 0], task="regression")
    assert inside["train_r2"] == pytest.approx(1)
    assert not inside["bounds"]["tensor"]["vacuous"]
    assert (
        "above input_bound"
        in pnnjax.evaluate(model, 9 * x, x[:, 0], task="regression")["no_bounds"]
    )


def test_a_model_that_changed_between_runs_is_compiled_anew():
    class Shifted(Cascade):
        shift = 1.0

        def hidden(self, matrices, x):
            return x.linear(matrices[0] + self.shift).power(2)

    settings = SMALL | {"model": Shifted, "depth": 2}
    pnnjax.train(**settings)
    Shifted.shift = 0.0
    changed, plain = pnnjax.train(**settings), pnnjax.train(**SMALL, depth=2, bias=False)
    for ours, theirs in zip(changed.history, plain.history, strict=True):
        assert ours["train_error"] == theirs["train_error"]


def test_a_users_model_shares_one_compilation_between_runs():
    traces = []

    class Counted(Cascade):
        def hidden(self, matrices, x):
            traces.append(isinstance(matrices[0], jax.core.Tracer))
            return super().hidden(matrices, x)

    pnnjax.train(**SMALL, model=Counted)
    assert any(traces)
    traces.clear()
    pnnjax.train(**SMALL, model=Counted, seed=1, smoothing=pnnjax.train(**SMALL).config.smoothing)
    assert not any(traces)
