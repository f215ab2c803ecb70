"""A counted row that is never picked affects nothing but its own score."""

from functools import partial

import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from scipy import sparse
from sklearn.datasets import dump_svmlight_file, load_digits
from support import PICKING

import pnnjax
from pnnjax import PnnjaxError
from pnnjax.data.partition import row_order
from pnnjax.evaluation.budget import Budget
from pnnjax.evaluation.outputs import float64_outputs, mistakes
from pnnjax.evaluation.problem import Classification, Problem
from pnnjax.evaluation.snapshot import Evaluation
from pnnjax.models import Cascade
from pnnjax.store.retraining import rebuild_job
from pnnjax.training.objectives import OBJECTIVES
from pnnjax.training.picking import Pool, PoolScores, Rounds

DIGITS = load_digits()
ARRAYS = {key: value for key, value in PICKING.items() if key != "data"}
IMAGES = {"data": "digits", "subset": 300, "classes": "0,1,7", "channels": 2, "width": 128}


def trained_on(run, places, **code):
    """The picks, the compression set and the weights, from these counted rows and no others."""
    job = rebuild_job(run.spec, run.problem, run.weights, places, code)
    *_, state = Rounds(job).train(job.start, job.plan, job.plan.rounds)
    x, y = job.problem.counted
    wrong = mistakes(float64_outputs(job.learner.build_model(state.params), x)[0], y)
    picked = places[state.picked]
    return picked, np.union1d(picked, places[wrong]), state.params["weights"]


def assert_sharp(run, **code):
    rng, everything = np.random.default_rng(0), np.arange(run.summary["rows"])
    picked, kept, weights = whole = trained_on(run, everything, **code)
    np.testing.assert_equal((picked, weights), (run.picked, run.model.matrices))
    assert len(picked) <= len(kept) == run.summary["compression_size"] < len(everything)
    half = np.union1d(kept, np.setdiff1d(everything, kept)[::2])
    for places in (kept, half, rng.permutation(everything)):
        np.testing.assert_equal(trained_on(run, places, **code), whole)


@pytest.mark.parametrize(
    "settings",
    [
        *(
            {"objective": name} | ({"robust": 0.1} if name == "robust" else {})
            for name, objective in OBJECTIVES.items()
            if "classification" in objective.tasks
        ),
        *({"model": name} for name in ("ccp", "ncp", "mlp")),
        IMAGES
        | {"model": "conv", "depth": 1, "flip": True, "rotate": 10, "zoom": 0.1, "warp": 0.5},
        IMAGES | {"model": "conv-ccp", "kernel": 3, "augment": False},
        {"pick_rule": "boundary", "class_weight": "balanced"},
        {"pick_rule": "worst", "classes": "class_0,class_1"},
    ],
    ids=lambda settings: "-".join(map(str, settings.values())),
)
def test_the_compression_set_gives_the_same_run_with_any_other_rows_in_any_order(settings):
    assert_sharp(pnnjax.train(**PICKING | settings))


def test_so_it_does_when_a_round_scores_only_some_rows(monkeypatch):
    monkeypatch.setattr("pnnjax.training.picking._SCORED_ROWS", 30)
    monkeypatch.setattr("pnnjax.training.picking._SCORED_PER_PICK", 1)
    run = pnnjax.train(**PICKING)
    assert run.spec.plan.parts == 4
    assert_sharp(run)


def test_an_objectives_hooks_get_the_reserved_rows_and_then_the_picked_ones():
    seen = []

    class Nosy(pnnjax.Objective):
        def row_losses(self, model, x, y):
            return -jnp.take_along_axis(model.log_output(x)[0], y[:, None], axis=1)[:, 0]

        def look(self, problem):
            assert problem.validation is None and not len(problem.x_test)
            seen.extend(map(bytes, problem.x))

        def defaults(self, settings, problem, degree):
            self.look(problem)
            return super().defaults(settings, problem, degree)

        def initial_scalars(self, problem):
            return self.look(problem) or {}

        def constants(self, settings, problem, start):
            return self.look(problem) or {}

        def row_data(self, problem, degree):
            return self.look(problem) or np.zeros(len(problem.x), "f4")

    run = pnnjax.train(**PICKING, objective=Nosy(), validation_fraction=0.1)
    problem = run.problem
    allowed = [*problem.x[: problem.reserved], *problem.counted[0][run.picked]]
    assert set(seen) == set(map(bytes, allowed))


def with_unpicked_rows_replaced(run, rows):
    """Row numbers for a file in which every unpicked counted row is a copy of one of them."""
    counted = row_order(rows, 0)[run.config.reserved :]
    unpicked, numbers = np.delete(counted, run.picked), np.arange(rows)
    numbers[unpicked] = unpicked[0]
    return numbers


@pytest.mark.parametrize(
    "settings",
    [
        {"class_weight": "balanced"},
        {"objective": "certificate", "features": "gradients"},
        {"objective": "paper"},
    ],
    ids=str,
)
def test_from_the_users_arrays_on_nothing_reads_a_row_that_is_not_picked(settings):
    x, y = DIGITS.images[:300], DIGITS.target[:300] % 3
    x = x if "features" in settings else x.reshape(300, -1)
    weight = np.random.default_rng(0).uniform(0.1, 9, 300)
    settings = ARRAYS | settings | {"test_fraction": 0, "assume_independent": True}
    run = pnnjax.train(x, y, sample_weight=weight, **settings)
    rows = with_unpicked_rows_replaced(run, 300)
    other = pnnjax.train(x[rows], y[rows], sample_weight=weight[rows], **settings)
    np.testing.assert_equal(other.model.matrices, run.model.matrices)
    np.testing.assert_equal(other.picked, run.picked)


def test_sparse_rows_with_a_column_each_keep_only_the_reserved_rows_columns(tmp_path):
    y = np.random.default_rng(0).integers(2, size=400)
    x = sparse.csr_array(
        (np.ones(400), (np.arange(400, dtype="i4"), 20 * np.arange(400, dtype="i4")))
    )
    dump_svmlight_file(x, y, str(tmp_path / "own.svm"))
    settings = ARRAYS | {"data": tmp_path / "own.svm", "pick_rows": 200}
    run = pnnjax.train(**settings)
    assert len(run.encoding.sparse_columns) == run.config.reserved
    assert (
        run.summary["certificate"] > 0.5
    )  # New rows are all alike to it, and their labels random.


@pytest.mark.parametrize("name", ["cascade", "conv"])
def test_a_rows_output_is_the_same_wherever_it_stands(name):
    rng = np.random.default_rng(0)
    kind = Cascade if name == "cascade" else pnnjax.models.Conv.on((6, 6), 3, [2, 1])
    model = kind.random([72, 9, 35, 5], rngs=nnx.Rngs(0))
    x, y = rng.normal(size=(700, 72)).astype("f4"), np.zeros(700, int)
    problem = Problem(x, y, 0, x[:0], y[:0], Classification(tuple("abcde")))
    pool, now = (
        Pool(problem, seed=0),
        Evaluation(network=model, problem=problem, budget=Budget(0.05)),
    )
    some = rng.permutation(700)[:333]
    for outputs in (lambda rows: float64_outputs(model, x[rows]), partial(pool.outputs, now)):
        whole = outputs(np.arange(700))
        for rows in (some, some[:1]):
            np.testing.assert_equal(outputs(rows), [part[rows] for part in whole])


def test_each_rule_takes_mistakes_first_and_ties_in_the_order_of_the_hash():
    is_right = np.array([1, 0, 0, 1, 0, 0], bool)
    scores = PoolScores(np.arange(10, 16), is_right, np.array([0.2, 0.5, np.inf, 0.1, 0.3, 0.3]))
    assert scores.best("hash", 0, 6).tolist() == [11, 12, 14, 15, 13, 10]
    assert scores.best("worst", 0, 3).tolist() == [12, 11, 14]
    assert scores.best("boundary", 0, 4).tolist() == [14, 15, 11, 12]
    assert scores.best("boundary", 18, 23).tolist() == [
        11,
        14,
        15,
        12,
        13,
    ]  # One in twenty is by hash.


class Centred(Cascade):
    def __call__(self, x):
        return super().__call__(x - 0.1 * x.mean(axis=0))


def test_what_would_break_it_is_refused_before_anything_is_written(tmp_path):
    parent = pnnjax.train(**PICKING)
    for settings, cause in (
        ({"init": parent}, "cannot start from init"),
        ({"model": Centred}, "depends on that row alone"),
        ({"pick_rows": 1000}, "more than the 122 counted rows"),
        ({"pick_rows": 0}, "pick_rows"),
        ({"pick_rows": "all"}, 'give a whole number, or "auto"'),
        ({"pick_rows": None}, "applies only to pick_rows"),
        ({"rotate": 5}, "this data is a table"),
    ):
        with pytest.raises(PnnjaxError, match=cause):
            pnnjax.train(**PICKING | settings, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()
