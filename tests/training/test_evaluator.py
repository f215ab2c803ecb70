"""The compiled evaluator, against `pnnjax.evaluate` in float64."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from support import SMALL

import pnnjax
from pnnjax import PnnjaxError, PnnjaxWarning
from pnnjax.models import CCP, MLP, NCP, Cascade, Conv, ConvCCP

RNG = np.random.default_rng(0)
X, X_TEST = RNG.normal(size=(600, 8)), RNG.normal(size=(200, 8))


class Gated(Cascade):
    def hidden(self, matrices, x):
        h = x.linear(matrices[0])
        return h.times(h.power(2))


def labelled_by(model, x):
    """The model's own classes, with a tenth of them changed."""
    direction = model.in_float64().log_output(x)[0]
    y = direction.argmax(axis=1) if direction.shape[1] > 1 else (direction[:, 0] > 0) * 1
    return np.where(np.arange(len(x)) % 10, y, 1 - np.minimum(y, 1))


def assert_agree(found, record):
    for key in ("train_error", "test_error", "gap"):
        assert getattr(found, key) == pytest.approx(record[key], abs=2e-3)
    assert found.inside_balls == all(layer["feasible"] for layer in record["layers"])
    assert set(found.bounds) == set(record["bounds"]) != set()
    for name, exact in record["bounds"].items():
        tracked = found.bounds[name]
        assert tracked.log10_error == pytest.approx(exact["error"]["log10"], abs=0.01)
        assert tracked.log10_gap == pytest.approx(exact["gap"]["log10"], abs=0.01)
        assert tracked.measured_gap == pytest.approx(exact["measured_gap"], abs=2e-3)
        assert tracked.kind == exact["error"]["kind"]


@pytest.mark.parametrize(
    ("kind", "sizes", "options"),
    [
        (Cascade, (8, 1), {}),
        (Cascade, (8, 6, 3), {"p": 1}),
        (Cascade, (8, 6, 6, 1), {"p": math.inf, "degrees": (3, 2)}),
        (Cascade, (8, 6, 6, 3), {"p": 1.5, "activation": "relu"}),
        (Cascade, (8, *[6] * 9, 3), {}),
        (Cascade, (8, *[6] * 9, 1), {"p": 3, "degrees": 3}),
        (CCP, (8, *[6] * 9, 3), {}),
        (NCP, (8, *[6] * 9, 1), {"p": 4}),
        (MLP, (8, *[6] * 9, 3), {}),
        (Conv.on((2, 2), 3, (1, 2)), (8, *[4] * 9, 3), {}),
        (ConvCCP.on((2, 2), 3, (2,)), (8, *[3] * 9, 1), {"p": 3}),
        (Gated, (8, 6, 3), {}),
    ],
)
def test_compiled_and_float64_figures_agree(kind, sizes, options):
    model = kind.random(sizes, rngs=nnx.Rngs(1), **options)
    rows = X, labelled_by(model, X), X_TEST, labelled_by(model, X_TEST)
    settings = {"p": options.get("p", 2), "delta": 0.01, "candidates": 3}
    found = nnx.jit(pnnjax.evaluator(*rows, **settings))(model)
    assert_agree(found, pnnjax.evaluate(model, *rows, **settings))


def test_they_agree_where_the_bounds_say_something_and_the_rows_fill_several_blocks():
    x = RNG.normal(size=(20_001, 2))
    x /= np.linalg.norm(x, axis=1, keepdims=True)
    model = Cascade([np.eye(2) / 3, [[1.0, -1.0]]])
    rows = x[1000:], labelled_by(model, x[1000:]), x[:1000], labelled_by(model, x[:1000])
    found, record = nnx.jit(pnnjax.evaluator(*rows))(model), pnnjax.evaluate(model, *rows)
    assert_agree(found, record)
    assert found.inside_balls and found.bounds["tensor"].log10_error < math.log10(0.4)
    assert found.bounds["tensor"].log10_gamma == pytest.approx(
        record["bounds"]["tensor"]["log10_gamma"]
    )


@pytest.mark.parametrize("scale", [1, 40])
def test_a_regression_agrees_too(scale):
    x = X / np.linalg.norm(X, axis=1).max() * 0.999
    model = Cascade.random((8, 6, 1), radii=(0.4 * scale, 1.9), rngs=nnx.Rngs(0))
    rows = x[:400], X[:400, 0] ** 2, x[400:], X[400:, 0] ** 2
    found = jax.jit(pnnjax.evaluator(*rows, task="regression"))(model)
    assert_agree(found, pnnjax.evaluate(model, *rows, task="regression"))
    assert found.inside_balls == (scale == 1)


Y = (X[:, 0] * X[:, 1] > 0) * 1


def build(key):
    return Cascade.random((8, 6, 1), rngs=nnx.Rngs(key))


def test_it_maps_over_networks_and_is_an_argument_without_callbacks():
    track, keys = (
        pnnjax.evaluator(X[:400], Y[:400], X[400:], Y[400:]),
        jax.random.split(jax.random.key(0), 3),
    )
    together = jax.jit(lambda track, models: nnx.vmap(track)(models))
    models = nnx.vmap(build)(keys)
    found = together(track, models)
    for j, key in enumerate(keys):
        record = pnnjax.evaluate(build(key), X[:400], Y[:400], X[400:], Y[400:])
        assert_agree(jax.tree.map(lambda leaf, j=j: leaf[j], found), record)
    assert "callback" not in str(jax.make_jaxpr(together)(track, models))
    assert sum(leaf.size for leaf in jax.tree.leaves(track)) >= X.size
    with pytest.raises(PnnjaxError, match="a stack of networks"):
        track(models)


def test_a_scan_can_descend_the_bound():
    x = RNG.normal(size=(8000, 2))
    track, optimizer = pnnjax.evaluator(x, x[:, 0] > 0), optax.adam(0.02)
    graph, weights = nnx.split(Cascade([jnp.array([[0.3, 0.3]])]))

    def log10_bound(weights):
        return track(nnx.merge(graph, weights)).bounds["tensor"].log10_error

    def step(carry, _):
        value, grads = jax.value_and_grad(log10_bound)(carry[0])
        updates, state = optimizer.update(grads, carry[1])
        return (optax.apply_updates(carry[0], updates), state), value

    _, values = jax.lax.scan(step, (weights, optimizer.init(weights)), length=30)
    assert 10 ** values[0] > 0.35 and 10 ** values[-1] < 0.25


def test_no_bound_is_tracked_whose_conditions_fail():
    class Scaled(Cascade):
        def hidden(self, matrices, x):
            return x.linear(100 * matrices[0]).power(2)

    model = build(0)
    found = nnx.jit(pnnjax.evaluator(X, Y))(Scaled(model.matrices))
    assert not found.bounds and "arithmetic on a matrix" in found.no_bounds
    assert found.train_error == pytest.approx(pnnjax.evaluate(model, X, Y)["train_error"])
    copies = np.tile(X[:20], (30, 1)), np.tile(Y[:20], 30)
    with pytest.warns(PnnjaxWarning, match="repeat"):
        found = nnx.eval_shape(pnnjax.evaluator(*copies), model)
    assert not found.bounds and "failed a check" in found.no_bounds
    assert nnx.eval_shape(pnnjax.evaluator(*copies, assume_independent=True), model).bounds
    assert not nnx.eval_shape(pnnjax.evaluator(X, X[:, 0] ** 2, task="regression"), model).bounds


def test_a_regression_gets_no_bound_if_test_rows_leave_the_ball():
    x = X / np.linalg.norm(X, axis=1).max() * 0.999
    rows = x[:400], X[:400, 0], 3 * x[400:], X[400:, 0]
    found = nnx.eval_shape(pnnjax.evaluator(*rows, task="regression"), build(0))
    record = pnnjax.evaluate(build(0), *rows, task="regression")
    assert not (found.bounds or record["bounds"])
    assert "unit ball" in found.no_bounds == record["no_bounds"]


def test_a_network_of_zeros_has_finite_figures():
    found = nnx.jit(pnnjax.evaluator(X, Y))(Cascade([np.zeros((6, 8)), np.ones((1, 6))]))
    assert found.train_error == 1 and 0 < found.bounds["tensor"].log10_error < 1


@pytest.mark.parametrize(
    ("attempt", "words"),
    [
        (lambda: pnnjax.evaluator(X, Y + 0.5), "number the classes from 0"),
        (lambda: pnnjax.evaluator(X, Y + 1)(build(0)), "0 to 1"),
        (lambda: pnnjax.evaluator(X[:, :5], Y)(build(0)), "5 columns"),
        (lambda: pnnjax.evaluator(X, Y, X_TEST[:, :5], Y[:200]), "x_test has 5 columns"),
        (lambda: pnnjax.evaluator(1e39 * X, Y), "too long or too short"),
        (lambda: pnnjax.evaluator(X, Y, X_TEST), "both or neither"),
        (lambda: pnnjax.evaluator(X, Y)(nnx.state(build(0))), "give a PolynomialNetwork"),
        (lambda: jax.jit(lambda x: pnnjax.evaluator(x, Y))(X), "outside jit"),
    ],
)
def test_bad_input_is_refused(attempt, words):
    with pytest.raises(PnnjaxError, match=words):
        attempt()


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {
            "data": "teacher",
            "teacher_features": 2,
            "teacher_rows": 7000,
            "objective": "bound",
            "depth": 2,
        },
    ],
)
def test_a_run_tracks_what_the_evaluator_finds(changes):
    seen = []

    class Keep(pnnjax.Metric):
        def measure(self, evaluation):
            seen.append(evaluation)
            return {}

    run = pnnjax.train(**SMALL | changes, metrics={"keep": Keep()})
    evaluation = seen[-2]
    rows = (*evaluation.parts["train"], *evaluation.parts["test"])
    track = pnnjax.evaluator(*rows, candidates=run.summary["candidates"])
    assert_agree(nnx.jit(track)(evaluation.model), run.history[-2])
