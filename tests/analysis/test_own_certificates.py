"""The rules that every certificate is run under, built in or not."""

import json
import math
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.stats import beta
from support import SMALL, flags

import pnnjax
from pnnjax import PnnjaxError
from pnnjax.analysis import certify
from pnnjax.bounds import Result
from pnnjax.data.provenance import Provenance
from pnnjax.evaluation.budget import Budget
from pnnjax.evaluation.certificates import CERTIFICATES
from pnnjax.evaluation.guarantees import measure_network
from pnnjax.evaluation.problem import Classification, Problem
from pnnjax.evaluation.snapshot import Evaluation
from pnnjax.models import MLP, Cascade

X = np.random.default_rng(0).normal(size=(400, 2))
Y = np.where(np.arange(400) % 20, X[:, 0] > 0, X[:, 0] <= 0) * 1
MODEL = Cascade([[[1.0, 0.0]]])


class Spy(pnnjax.Certificate):
    """Gives a fixed value, and keeps what it was shown."""

    def __init__(self, value=0.9, rows="train", quantity="error"):
        self.value, self.rows, self.quantity, self.shown = value, rows, quantity, []

    def bound(self, evidence):
        self.shown.append(evidence)
        return Result("Spy", math.log(self.value), "bound", "a test", delta=evidence.delta)


def findings(certificates, provenance, final=True):
    problem = Problem(X[:200], Y[:200], 0, X[200:], Y[200:], Classification((0, 1)))
    budget = Budget(0.05, provenance, candidates=10 // provenance.sweep_runs)
    evaluation = Evaluation(network=MODEL, problem=problem, budget=budget, final=final)
    found = measure_network(evaluation, certificates)
    bounds = {name: each.result for name, each in found.certified.items()}
    return SimpleNamespace(bounds=bounds, withheld=found.withheld)


def test_the_held_out_bound_counts_seen_rows_and_pays_for_a_sweep():
    def held_out(provenance):
        return findings({"it": CERTIFICATES["held_out"]}, provenance).bounds.get("it")

    record = Provenance(seen_test_rows=(0, 1, 2), sweep_runs=5)
    assert float(held_out(record)) == pytest.approx(beta.isf(0.01, 13, 188))
    vouched = Provenance(("a finding",), assume_independent=True, seen_test_rows=(1,))
    assert float(held_out(vouched)) == pytest.approx(beta.isf(0.05, 11, 190))
    assert held_out(Provenance(("a finding",))) is None
    assert held_out(Provenance(assume_independent=True, no_held_out="chosen")) is None


def test_each_gets_only_its_own_rows_and_its_share_of_delta():
    spies = {"train": Spy(), "test": Spy(rows="test")}
    found = findings(spies, Provenance(sweep_runs=2))
    assert [spy.shown[0].delta for spy in spies.values()] == [0.005, 0.025]
    np.testing.assert_equal([spy.shown[0].x for spy in spies.values()], [X[:200], X[200:]])
    for rows, bound in found.bounds.items():
        said = bound.delta, bound.rows, bound.rows_from, bound.predictor, bound.quantity
        assert said == (0.05, 200, rows, "network", "error")
    assert set(findings(spies, Provenance(), final=False).bounds) == {"train"}


@pytest.mark.parametrize(
    ("provenance", "given"),
    [
        (Provenance(("a finding",)), set()),
        (Provenance(seen_test_rows=(3,)), {"train"}),
        (Provenance(no_held_out="chosen"), {"train"}),
    ],
)
def test_a_bound_is_withheld_with_its_reason(provenance, given):
    found = findings({"train": Spy(), "test": Spy(rows="test")}, provenance)
    assert set(found.bounds) == given == {"train", "test"} - set(found.withheld)


def test_only_a_bound_on_the_error_is_held_to_the_training_error():
    found = findings({"low": Spy(0.01), "other": Spy(), "test": Spy(0.01, "test")}, Provenance())
    assert set(found.bounds) == {"test"} and "below the training error" in found.withheld["low"]
    assert float(found.bounds["test"]) == pytest.approx(0.05)
    recall = findings({"low": Spy(0.01, quantity="error on class 1")}, Provenance())
    assert float(recall.bounds["low"]) == pytest.approx(0.01)


@pytest.mark.parametrize(
    ("result", "words"),
    [
        (0.5, "must return a Result"),
        (Result("x", -1, "estimate", "", delta=0.001), 'kind "bound"'),
        (Result("x", -1, "bound", "", delta=0.05), "evidence.delta is 0.005"),
    ],
)
def test_a_bound_that_has_not_paid_is_refused(result, words):
    spy = Spy()
    spy.bound = lambda evidence: result
    with pytest.raises(PnnjaxError, match=words):
        findings({"mine": spy}, Provenance())


def test_certify_and_evaluate_take_them_for_any_model():
    relu = MLP([[[1.0, 0.0], [-1.0, 0.0]], [[1.0, -1.0]]])
    assert set(certify(relu, X, Y, certificates={"mine": Spy}).bounds) == {"mine"}
    record = pnnjax.evaluate(MODEL, X, Y, certificates={"mine": Spy()})
    assert set(record["certificates"]) == {"tensor_margin", "certificate", "mine"}
    assert certify(MODEL, X, Y, certificates={"delta": Spy()}).to_dict()["delta"] == 0.05
    taken = ({name: Spy()} for name in ("certificate", "peeling"))
    for wrong in (*taken, {"mine": len}, {"mine": Spy(rows="all")}, [Spy()]):
        with pytest.raises(PnnjaxError, match="certificate"):
            certify(MODEL, X, Y, certificates=wrong)


SOURCE = """
from pathlib import Path
import pnnjax
from pnnjax.bounds import Result

Path("imported").touch()

class Mine(pnnjax.Certificate):
    quantity = "<worst> class's error"

    def bound(self, evidence):
        return Result("Mine", -0.5, "bound", "a test", delta=evidence.delta)
"""


@pytest.mark.usefixtures("reports")
def test_a_file_is_named_on_the_command_line_and_never_run_unasked(cli, refused):
    Path("mine.py").write_text(SOURCE)
    own = ["--certificates", "worst=mine.py:Mine", "--verbose"]
    shown = cli("train", *flags(SMALL), *own, "--out", "run")[1]
    assert "Mine (worst)" in shown and "60.66%" in shown and "<worst> class's" in shown
    assert "&lt;worst&gt;" in Path("run/report.html").read_text()
    Path("imported").unlink()
    Path("mine.py").write_text(SOURCE + "\n")
    assert "Mine" not in json.loads(cli("certify", "run", "--json")[1])["bounds"]
    Path("run/summary.json").unlink()
    assert "--certificates" in refused("train", "--out", "run", "--resume")
    assert not Path("imported").exists()
    again = cli("certify", "run", "--json", "--certificates", "mine.py:Mine")[1]
    assert json.loads(again)["bounds"]["Mine"]["quantity"] == "<worst> class's error"
    words = refused("train", "--data", "diabetes", "--certificates", "mine.py:Mine")
    assert "for classification" in words
