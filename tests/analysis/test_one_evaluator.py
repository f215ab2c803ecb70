"""The budget's rules, the one kernel behind every evaluator, and the work that they share."""

import itertools

import jax.numpy as jnp
import numpy as np
import pytest
from support import SMALL

import pnnjax
from pnnjax.bounds import Sample, error_bound, gap_bound, ramp_loss, tensor_bound
from pnnjax.data.provenance import Provenance
from pnnjax.evaluation.budget import Budget, Withheld
from pnnjax.evaluation.gap import scale_margins
from pnnjax.evaluation.records import read_measurements, write_measurements
from pnnjax.evaluation.verified import ScoreFunction
from pnnjax.models import Cascade, PolynomialNetwork

X = np.random.default_rng(0).normal(size=(3000, 2))
Y = (X[:, 0] > 0) * 1
KINDS = ("train", "picked", "test")


def test_each_kind_of_rows_gets_its_share():
    budget = Budget(0.05, Provenance(sweep_runs=2), candidates=3, allowance=5, plans=7, stops=11)
    for rows, divisor in zip(KINDS, (210, 2310, 2), strict=True):
        assert budget.share(rows) == pytest.approx(0.05 / divisor)
        assert budget.share(rows, classes=4) == pytest.approx(0.05 / divisor / 4)
        assert budget.divisor(rows) == divisor


@pytest.mark.parametrize(
    ("provenance", "allowed"),
    [
        (Provenance(("ordered",)), ()),
        (Provenance(("ordered",), assume_independent=True), KINDS),
        (Provenance(no_held_out="seen", assume_independent=True), ("train", "picked")),
        (Provenance(no_training_bounds="fitted", assume_independent=True), ("test",)),
        (Provenance(no_norm_bounds="classes"), ("picked", "test")),
    ],
)
def test_each_reason_withholds_its_own_bounds(provenance, allowed):
    shares = {rows: Budget(0.05, provenance).share(rows) for rows in KINDS}
    assert tuple(rows for rows in KINDS if not isinstance(shares[rows], Withheld)) == allowed


def test_a_stored_divisor_is_never_rounded_down():
    for divisor, runs, candidates, plans in itertools.product((1, 7, 24, 2**64), *[(1, 2, 3)] * 3):
        provenance = Provenance(sweep_runs=runs)
        budget = Budget.from_divisor(0.05, provenance, divisor, candidates=candidates, plans=plans)
        assert divisor <= budget.training_divisor < divisor + runs * plans


@pytest.mark.parametrize("xp", [np, jnp])
def test_a_margin_that_is_not_finite_counts_as_a_mistake(xp):
    margins = scale_margins(xp.array([1, 1, 1, np.nan]), xp.array([0, np.inf, np.nan, 0]))
    assert float(margins.ramp_loss(0.0)) == 0.75


def test_both_evaluators_agree_with_the_public_formulas():
    model = Cascade([[[0.5, 0.0]]])
    quoted = pnnjax.evaluate(model, X, Y)["bounds"]["tensor"]
    level = round(-4 * quoted["log10_gamma"] / np.log10(2))
    margins = 0.5 * abs(X[:, 0]) / np.linalg.norm(X, axis=1)
    loss = ramp_loss(np.ones(len(X)), np.log(margins), level, per_halving=4)
    complexity = tensor_bound(Sample.worst_case(len(X), 2, 2), [0.5], [], 2)
    gap = gap_bound(complexity, level=level, outputs=1, delta=0.05, per_halving=4)
    expected = float(error_bound(loss, gap))
    assert quoted["error"]["value"] == pytest.approx(expected, rel=1e-10)
    tracked = pnnjax.evaluator(X, Y)(model).bounds["tensor"]
    assert 10 ** float(tracked.log10_error) == pytest.approx(expected, rel=1e-4)


def count_calls(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *a, **k: calls.append(1) or original(*a, **k))
    return calls


def test_certify_runs_the_gram_recursion_once(monkeypatch):
    calls = count_calls(monkeypatch, ScoreFunction, "__init__")
    found = pnnjax.analysis.certify(Cascade([[[1.0, 0.0]]]), X[:300], Y[:300])
    assert found.certificate and found.tensor_margin and len(calls) == 1


def test_an_evaluation_records_the_circuit_once(monkeypatch):
    calls, totals = count_calls(monkeypatch, PolynomialNetwork, "circuit"), []

    class Own(Cascade):
        pass

    # A built-in model's code cannot change, so only its last evaluation records it again.
    for model, expected in ((Own, [1, 1]), ("cascade", [0, 1])):
        totals.clear()
        pnnjax.train(**SMALL, model=model, callbacks=[lambda *_: totals.append(len(calls))])
        # The first interval also traces the step.
        assert np.diff(totals)[1:].tolist() == expected


@pytest.mark.parametrize("data", ["wine", "diabetes"])
def test_a_record_survives_being_typed(data):
    for record in pnnjax.train(**SMALL | {"data": data}).history:
        written = write_measurements(read_measurements(record))
        assert written.items() <= record.items()
        assert record.keys() - written.keys() <= {
            "format_version",
            "epoch",
            "step",
            "loss",
            "ended_by",
        }


def test_stopping_a_regression_on_its_test_error_costs_its_intervals_for_good(tmp_path):
    def peek(record, _):
        return record["epoch"] >= 2 and record["test_error"] < 2

    run = pnnjax.train(**SMALL | {"data": "diabetes"}, callbacks=[peek], out=tmp_path)
    assert run.summary["interval"] is None
    for each in (run, pnnjax.load(tmp_path)):
        with pytest.raises(pnnjax.PnnjaxError, match="a callback that had read test figures"):
            each.certify().intervals.half_width()
