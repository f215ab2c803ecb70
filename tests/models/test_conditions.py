"""A bound is given only for a network that its proof covers."""

import math

import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from support import explicit_rows, mixed

import pnnjax
from pnnjax import PnnjaxError
from pnnjax.analysis import certify, reduce_layer
from pnnjax.bounds import Result, Sample, tensor_ball_bound
from pnnjax.models import Cascade, PolynomialNetwork
from pnnjax.models.registry import MODELS
from pnnjax.models.signals import LogScale
from pnnjax.report.sentences import ReportData, list_remarks

RNG = np.random.default_rng(0)
X, COINS = RNG.normal(size=(400, 3)), RNG.integers(2, size=400)


class Amplified(Cascade):
    name = "amplified"

    def hidden(self, matrices, x):
        return x.linear(100 * matrices[0]).power(2)


class Summed(Cascade):
    def hidden(self, matrices, x):
        return x.linear(matrices[0] + matrices[1]).power(2)


class Transposed(Cascade):
    def hidden(self, matrices, x):
        return x.linear(matrices[0].T).power(2)


class Fixed(Cascade):
    def hidden(self, matrices, x):
        return x.linear(matrices[0]).linear(50 * np.eye(3)).power(2)


class FromSelf(Cascade):
    def hidden(self, matrices, x):
        return x.linear(self.matrices[0]).power(2)


class TwoFaced(Cascade):
    def hidden(self, matrices, x):
        w = matrices[0]
        return x.linear(100 * w if hasattr(w, "dtype") else w).power(2)


class Rooted(Cascade):
    def hidden(self, matrices, x):
        return x.linear(matrices[0]).power(0.5, "abs")


class Squashed(Cascade):
    def hidden(self, matrices, x):
        return LogScale(jnp.tanh(x.linear(matrices[0]).values))


class Shifted(Cascade):
    def __init__(self, matrices, degrees=None, activation="power"):
        super().__init__(matrices, degrees, activation)
        self.bias = nnx.Param(jnp.zeros(len(matrices[-1])))

    def __call__(self, x):
        return super().__call__(x) + self.bias[...]


class Replaced(Cascade):
    def __call__(self, x):
        return self.log_output(x)[0] / 2


class Squared(Cascade):
    def hidden(self, matrices, x):
        return x.linear(matrices[0]).power(2).power(2)


@pytest.mark.parametrize(
    ("kind", "reason"),
    [
        (Amplified, "arithmetic on a matrix"),
        (Summed, "arithmetic on a matrix"),
        (Transposed, "arithmetic on a matrix"),
        (Squashed, "outside linear, power and times"),
        (Fixed, "not one of the matrices"),
        (FromSelf, "not one of the matrices"),
        (TwoFaced, "not that of its `Signal` operations"),
        (Rooted, "the power 0.5"),
        (Shifted, "its parameter bias"),
        (Replaced, "replaces `__call__`"),
    ],
)
def test_a_network_outside_the_proofs_is_measured_and_gets_no_bound(kind, reason):
    model = kind([RNG.normal(size=shape) for shape in ((3, 3), (3, 3), (1, 3))])
    for attempt in (
        lambda: certify(model, X, COINS),
        lambda: model.class_bounds(Sample.worst_case(400, 3, 2)),
        lambda: reduce_layer(model, X, 1),
    ):
        with pytest.raises(PnnjaxError, match=reason):
            attempt()
    record = pnnjax.evaluate(model, X, COINS)
    assert (record["bounds"], record["certificate"]) == ({}, None)
    assert reason in record["no_bounds"]
    assert reason in record["no_certificate"]
    assert 0.4 < record["train_error"] < 0.6


@pytest.mark.parametrize("objective", ["accuracy", "paper", "certificate"])
def test_such_a_network_still_trains(objective):
    settings = {"depth": 2, "width": 8, "epochs": 30, "evaluations": 1, "smoothing": 0}
    y = X[:, 0] ** 2 > X[:, 1] ** 2
    run = pnnjax.train(X, y, model="amplified", objective=objective, **settings)
    summary = run.summary
    assert summary["test_error"] < 0.25
    assert (summary["bounds"], summary["certificate"]) == ({}, None)
    assert "arithmetic on a matrix" in " ".join(list_remarks(ReportData.from_run(run)))


def test_a_subclass_has_theorem_4_3_only_while_it_is_the_papers_network():
    class Renamed(Cascade):
        pass

    matrices, sample = [np.eye(2), np.ones((1, 2))], Sample.worst_case(400, 2, 2)
    assert set(Renamed(matrices).class_bounds(sample)) == {"printed", "tensor"}
    bounds = Squared(matrices).class_bounds(sample)
    assert set(bounds) == {"tensor"}
    # With the inherited radii 1/2 and 2, a network of degree 4 reaches 2/16.
    assert float(bounds["tensor"]) == pytest.approx(2 / 16 / 20)
    for attempt in (lambda m: m.subnetwork(1, 2), lambda m: reduce_layer(m, np.eye(2), 1)):
        with pytest.raises(PnnjaxError, match="another `hidden`"):
            attempt(Squared(matrices))


def test_theorem_4_3_is_for_the_radii_that_the_margins_are_measured_at():
    class Roomy(Cascade):
        def radii_for(self, p):
            return (1000.0, 1000.0)

    printed = Roomy([np.eye(2), np.ones((1, 2))]).class_bounds(Sample.worst_case(400, 2, 2))[
        "printed"
    ]
    assert (printed.kind, float(printed) > 1e5) == ("as printed", True)


class Optional(Cascade):
    def __init__(self, matrices, degrees=None, activation="power", squared=False):
        super().__init__(matrices, degrees, activation)
        self.squared = squared

    def hidden(self, matrices, x):
        return x.linear(matrices[0]).power(2 if self.squared else 1)


def test_the_network_that_is_measured_keeps_its_constructors_options():
    model = Optional([np.eye(3)[:1], [[1.0]]], squared=True)
    y = X[:, 0] > 0
    for found in (pnnjax.evaluate(model, X, y), certify(model, X, y).to_dict()):
        assert found["certificate"] > found["train_error"] == np.mean(~y)


class OwnNames(Cascade):
    degree, exponents = 1, (1, 1, 1)


class Skipping(Cascade):
    def hidden(self, matrices, x):
        return x.linear(matrices[0]).power(2)


@pytest.mark.parametrize(("kind", "middle"), [(OwnNames, 30), (Skipping, 0)])
def test_margins_are_rescaled_by_the_operations_and_nothing_else(kind, middle):
    matrices = [30 * RNG.normal(size=(3, 3)), middle * np.eye(3), RNG.normal(size=(1, 3))]
    found = pnnjax.evaluate(kind(matrices), 50 * X, COINS)
    unit = [w / (np.linalg.norm(w) or 1) for w in matrices]
    plain = Cascade(unit) if middle else Skipping([unit[0], np.eye(3), unit[2]])
    expected = pnnjax.evaluate(plain, X, COINS)["bounds"]["tensor"]["error"]["value"]
    assert found["bounds"]["tensor"]["error"]["value"] == pytest.approx(expected)


@pytest.mark.parametrize("taken", ["cascade", "ccp", "ncp", "mlp", "conv", "conv-ccp"])
def test_a_built_in_name_cannot_be_taken(taken):
    with pytest.raises(PnnjaxError, match=f"'{taken}', which is a built-in"):

        class Usurper(Cascade):
            name = taken

    assert MODELS[taken].__module__.startswith("pnnjax.")


def test_no_bound_is_reported_below_the_training_error(monkeypatch):
    class Boastful(Cascade):
        def class_bounds(self, sample):
            return {"tensor": Result("none", -50, "bound", "", rows=400, every_sample=True)}

    monkeypatch.setattr("pnnjax.bounds.gap.Margins.ramp_loss", lambda _, gamma: 0.0 * gamma)
    monkeypatch.setattr("pnnjax.bounds.pac_bayes.two_level_loss", lambda *a: (0 * a[2] * a[3], 1))
    record = pnnjax.evaluate(Boastful([np.ones((1, 3))]), X, COINS)
    assert (record["bounds"], record["certificate"]) == ({}, None)
    assert "below the training error" in record["no_bounds"]
    assert "below the training error" in record["no_certificate"]
    with pytest.raises(PnnjaxError, match="below the training error"):
        certify(Cascade([np.ones((1, 3))]), X, COINS)


def test_easy_test_rows_do_not_take_the_held_out_bound_below_the_training_error():
    easy = RNG.normal(size=(500, 3))
    found = certify(Cascade([[[1.0, 0, 0]]]), X, COINS, easy, easy[:, 0] > 0)
    assert found.test_error == 0
    assert found.train_error <= float(found.held_out) == pytest.approx(found.train_error)


def random_architecture(rng):
    """Any wiring of the three operations, with matrices that are shared or left unused."""
    steps, degrees = [("linear", 0, 0)], [1, 1]
    while len(steps) < 6:
        a, b = rng.integers(1, len(degrees), size=2)
        name = rng.choice(["linear", "power", "times"])
        k, start = int(rng.integers(1, 4)), rng.integers(len(degrees))
        step, degree = {
            "linear": (("linear", start, int(rng.integers(3))), degrees[start]),
            "power": (("power", a, k), k * degrees[a]),
            "times": (("times", a, b), degrees[a] + degrees[b]),
        }[name]
        if degree <= 8:
            steps.append(step)
            degrees.append(degree)
    radii = tuple(rng.uniform(0.3, 3, size=4))

    class Wired(Cascade if rng.random() < 0.5 else PolynomialNetwork):
        shapes = Cascade.shapes

        def hidden(self, matrices, x):
            signals = [x]
            for name, a, b in steps:
                other = {"linear": matrices, "times": signals, "power": range(4)}[name][b]
                signals.append(getattr(signals[a], name)(other))
            return signals[-1]

    if rng.random() < 0.5:
        Wired.default_radii = classmethod(lambda cls, count, degrees: radii)
    return Wired


@pytest.mark.parametrize("seed", range(60))
def test_no_class_bound_is_below_that_of_the_measured_tensor(seed):
    rng = np.random.default_rng(seed)
    kind, p = random_architecture(rng), [1, 1.5, 2, 3, math.inf][seed % 5]
    # Weights that all feed one unit bring the tensor's norm up to the product of theirs.
    aligned = np.outer([1, 0], [1, 0]) * (seed % 3 == 0) * 1e3
    matrices = [rng.normal(size=(2, 2)) + aligned for _ in range(4)]
    matrices[-1] = matrices[-1][:1]
    model = kind(matrices)
    radii = model.default_radii(4, model.degrees)
    model = kind([w * r / mixed(w, p) for w, r in zip(matrices, radii, strict=True)])
    tensor = model.propagate(explicit_rows(2)).rows
    assert tensor.shape[1] == 2**model.degree
    sample = Sample.worst_case(100, 2, p)
    measured = tensor_ball_bound(sample, model.degree, math.log(mixed(tensor, p)))
    bounds = model.class_bounds(sample)
    assert bounds["tensor"].log_value >= measured.log_value - 1e-9
    assert "printed" not in bounds
    if seed % 3 == 0:
        assert bounds["tensor"].log_value < measured.log_value + 0.1
