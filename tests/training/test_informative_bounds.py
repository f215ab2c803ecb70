"""Training for the class's bound, the best γ, and the radius as a regulariser."""

import math

import numpy as np
import pytest
from support import SMALL, fashion_folder

import pnnjax
from pnnjax import PnnjaxError, PnnjaxWarning
from pnnjax.constraints import SpectralBall
from pnnjax.models import Cascade

RNG = np.random.default_rng(0)
Y = (RNG.random(12_000) < 0.3).astype(int)
X = RNG.normal(size=(12_000, 3)) + 3 * Y[:, None] * [1, 1, 0]
BOUND = {"objective": "bound", "depth": 2, "width": 8, "evaluations": 1}


def error_bound(summary, name):
    return summary["bounds"][name]["error"]["value"]


@pytest.mark.slow
def test_each_objective_minimises_its_own_bound():
    tensor, printed = (pnnjax.train(X, Y, **BOUND, bound=b).summary for b in ("tensor", "printed"))
    accurate = pnnjax.train(X, Y, **BOUND | {"objective": "accuracy"}).summary
    assert (
        tensor["test_error"]
        < error_bound(tensor, "tensor")
        < error_bound(accurate, "tensor") - 0.02
    )
    assert error_bound(tensor, "tensor") < error_bound(printed, "tensor")
    assert error_bound(printed, "printed") < error_bound(tensor, "printed")
    # The loss is the bound without its sampling term.
    assert 0 < error_bound(tensor, "tensor") - tensor["loss"] < 0.03


@pytest.mark.parametrize(
    "changes",
    [{"p": 1.5}, {"p": math.inf}, {"constraint": SpectralBall}, {"model": "ccp", "depth": 3}],
)
@pytest.mark.slow
def test_the_bound_is_trained_for_under_any_constraint(changes):
    summary = pnnjax.train(X, Y, **BOUND | changes).summary
    assert summary["test_error"] < 0.1
    assert error_bound(summary, "tensor") < 0.8
    assert all(layer["feasible"] for layer in summary["layers"])


@pytest.mark.parametrize("depth", [2, 3])
@pytest.mark.slow
def test_no_seed_collapses_where_a_constant_has_the_least_bound(depth):
    for seed in range(6):
        settings = BOUND | {"depth": depth, "bound": "printed", "seed": seed}
        summary = pnnjax.train(X[:600], Y[:600], **settings).summary
        assert summary["train_error"] < summary["baseline_error"] / 2


@pytest.mark.slow
def test_fashion_mnist_has_an_informative_bound_from_the_radii():
    settings = BOUND | {"classes": "0-4,5-9", "subset": 20_000}
    summary = pnnjax.train(data=fashion_folder(), **settings).summary
    assert summary["test_error"] < error_bound(summary, "tensor") < 0.35


def test_a_model_without_the_theorem_cannot_train_for_it():
    with pytest.raises(PnnjaxError, match="no bound 'printed'"):
        pnnjax.train(**SMALL, objective="bound", bound="printed", model="ccp")
    with pytest.raises(PnnjaxError, match="only to objective bound"):
        pnnjax.train(**SMALL, bound="printed")


def test_each_error_bound_is_at_its_best_margin():
    x = RNG.normal(size=(5000, 2))
    record = pnnjax.evaluate(Cascade([[[3.0, 0.0]]]), x, x[:, 0] > 0, -x, x[:, 0] < 0)
    margins, steps = abs(x[:, 0]) / np.linalg.norm(x, axis=1) / 2, np.arange(1, 200)
    gammas = 2.0 ** (-steps / 4)
    ramps = np.clip(1 - margins[:, None] / gammas, 0, 1).mean(axis=0)
    sampling = np.sqrt(np.log(steps * (steps + 1) / 0.05) / 10_000)
    for name, complexity in (("tensor", 0.5), ("printed", (math.sqrt(2 * math.log(2)) + 1) / 2)):
        errors, bound = (
            ramps + 2 * complexity / math.sqrt(5000) / gammas + sampling,
            record["bounds"][name],
        )
        assert bound["error"]["value"] == pytest.approx(errors.min())
        assert 10 ** bound["log10_gamma"] == pytest.approx(gammas[errors.argmin()])
        assert bound["test_ramp_loss"] == pytest.approx(ramps[errors.argmin()])


def test_the_rows_that_a_vacuous_bound_asks_for_are_enough():
    x = RNG.normal(size=(40, 2))
    model, y = Cascade([np.eye(2), [[1.0, -1.0]]]), x[:, 0] ** 2 > x[:, 1] ** 2

    def copied(times):
        rows = np.tile(x, (times, 1)), np.tile(y, times)
        return pnnjax.evaluate(model, *rows, assume_independent=True)

    for name, log10 in pnnjax.evaluate(model, x, y)["log10_rows_needed"].items():
        if name in ("tensor", "printed"):
            assert not copied(math.ceil(10**log10 / 40))["bounds"][name]["vacuous"]
            assert copied(math.floor(0.6 * 10**log10 / 40))["bounds"][name]["vacuous"]


@pytest.mark.slow
def test_the_radius_regularises_a_loss_of_fixed_scale():
    settings = {"data": "digits", "subset": 300, "label_noise": 0.3, "depth": 2, "width": 32}
    settings |= {"objective": "fixed-scale", "epochs": 100, "evaluations": 1}
    small, middle, large = (pnnjax.train(**settings, radius_scale=s).summary for s in (1, 8, 64))
    assert [layer["radius"] for layer in middle["layers"]] == [4, 16]
    assert small["train_error"] > middle["train_error"] > large["train_error"]
    assert middle["test_error"] < min(small["test_error"], large["test_error"])
    assert middle["warnings"] == []


@pytest.mark.parametrize("objective", ["accuracy", "certificate", "bound", "paper"])
def test_an_objective_that_cancels_the_radius_says_so(objective):
    settings = SMALL | {"objective": objective, "margin": None}
    with pytest.warns(PnnjaxWarning, match=f"objective {objective} cancels the radii"):
        scaled = pnnjax.train(**settings, radius_scale=4)
    plain = pnnjax.train(**settings)
    np.testing.assert_allclose(scaled.model.matrices[0] / 4, plain.model.matrices[0], atol=2e-3)
