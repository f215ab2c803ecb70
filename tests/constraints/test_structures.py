"""Structure inside the balls, and intersections, against CVXPY and against enumeration."""

import itertools
import math
import pickle

import cvxpy as cp
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.linalg import hadamard, polar
from support import SMALL

import pnnjax
from pnnjax import PnnjaxError
from pnnjax.constraints import (
    Intersection,
    LowRank,
    Masked,
    MixedNormBall,
    NonNegative,
    Orthogonal,
    Rescaling,
    SchattenBall,
    Sparse,
    SpectralBall,
    check_constraint,
    projection,
    resolve_constraint,
)
from pnnjax.norms import conjugate, mixed_norm

INF = math.inf
W = np.random.default_rng(0).normal(size=(4, 6)).astype(np.float32)
MASK = np.random.default_rng(1).random(W.shape) < 0.6
FROBENIUS, BOX = MixedNormBall(2, 2, 1), MixedNormBall(INF, INF, 0.25)
NAMES = ["non-negative", "sparse(2)", "low-rank(2)", "orthogonal"]


def conjugate_ball(p):
    return MixedNormBall(conjugate(p), p, 1)


def conditions(constraint, x):
    """The set, as CVXPY states it."""
    if isinstance(constraint, Intersection):
        return conditions(constraint.first, x) + conditions(constraint.second, x)
    if isinstance(constraint, NonNegative):
        return [x >= 0, *conditions(constraint.within, x)]
    if isinstance(constraint, Masked):
        return [cp.multiply(x, 1.0 - constraint.mask) == 0, *conditions(constraint.within, x)]
    if isinstance(constraint, MixedNormBall):
        rows = cp.hstack([cp.pnorm(row, constraint.q) for row in x])
        return [cp.pnorm(rows, constraint.p) <= constraint.radius]
    if isinstance(constraint, SpectralBall | SchattenBall):
        norm = cp.sigma_max if isinstance(constraint, SpectralBall) else cp.normNuc
        return [norm(x) <= constraint.radius]
    return []


def solved(constraint, w):
    x = cp.Variable(w.shape)
    cp.Problem(cp.Minimize(cp.norm(x - w, "fro")), conditions(constraint, x)).solve(cp.CLARABEL)
    return x.value


def assert_gives(constraint, w, wanted, tolerance=3e-4):
    found = np.asarray(jax.jit(constraint.project)(w))
    assert constraint.contains(found)
    np.testing.assert_allclose(found, wanted, atol=tolerance)


@pytest.mark.parametrize("p", [1, 2, 3, INF])
def test_clipping_and_masking_match_cvxpy(p):
    for constraint in (NonNegative(conjugate_ball(p)), Masked(MASK, conjugate_ball(p))):
        assert_gives(constraint, W, solved(constraint, W))


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (FROBENIUS, BOX),
        (SpectralBall(1), NonNegative()),
        (NonNegative(), SpectralBall(1)),
        (Masked(MASK), SchattenBall(1, 1)),
        (MixedNormBall(1, INF, 0.7), MixedNormBall(INF, 1, 1)),
        (Intersection(BOX, NonNegative()), MixedNormBall(2, 2, 0.6)),
    ],
    ids=lambda part: type(part).__name__,
)
def test_an_intersection_matches_cvxpy_where_projecting_in_turn_does_not(first, second):
    both = Intersection(first, second)
    wanted = solved(both, W)
    assert_gives(both, W, wanted, 1e-3)
    if not isinstance(first, NonNegative | Masked):
        assert abs(second.project(first.project(W)) - wanted).max() > 0.01
    for far in (30 * W, 1000 * W):
        assert both.contains(both.project(far))


@pytest.mark.parametrize("p", [1, 2, 3, INF])
def test_sparse_rows_beat_every_other_support(p):
    w, ball = W[:2, :4], conjugate_ball(p)
    rows = [np.isin(range(4), kept) for kept in itertools.combinations(range(4), 2)]
    rivals = [solved(Masked(np.array(mask), ball), w) for mask in itertools.product(rows, rows)]
    found = np.asarray(jax.jit(Sparse(2, ball).project)(w))
    assert Sparse(2, ball).contains(found)
    least = min(np.linalg.norm(w - rival) for rival in rivals)
    assert np.linalg.norm(w - found) == pytest.approx(least, abs=1e-5)


@pytest.mark.parametrize("p", [1, 2])
def test_a_sparse_matrix_beats_every_other_support(p):
    w, ball = W[:2, :3], MixedNormBall(p, p, 1)
    masks = (np.isin(range(6), kept).reshape(2, 3) for kept in itertools.combinations(range(6), 3))
    least = min(np.linalg.norm(w - solved(Masked(mask, ball), w)) for mask in masks)
    found = Sparse(3, ball, per_row=False).project(w)
    assert np.count_nonzero(found) <= 3
    assert np.linalg.norm(w - found) == pytest.approx(least, abs=1e-5)


@pytest.mark.parametrize("name", NAMES)
def test_a_traced_radius_may_be_tiny_or_huge_and_gives_nan_if_negative(name):
    project = jax.jit(lambda radius: resolve_constraint(name, p=2, radius=radius).project(W))
    for radius in (0.0, 1e-20, 2.5, 1e20):
        assert resolve_constraint(name, p=2, radius=radius).contains(project(radius))
    assert np.isnan(project(-1.0)).all()


def test_ties_do_not_let_more_entries_through():
    found = jax.jit(Sparse(2).project)(np.array([[1.0, -1, 1, 1], [2, 1, 1, 1], [0, 0, 0, 3]]))
    assert found.tolist() == [[1, -1, 0, 0], [2, 1, 0, 0], [0, 0, 0, 3]]


@pytest.mark.parametrize(("columns", "k"), [(9, 2), (101, 3), (785, 16), (50, 1), (5, 9)])
def test_long_rows_keep_what_sorting_keeps(columns, k):
    w = np.random.default_rng(k).normal(size=(40, columns)).round(1).astype(np.float32)
    w[0, :-1] = 0
    found = np.asarray(jax.jit(Sparse(k).project)(w))
    assert ((found == w) | (found == 0)).all() and Sparse(k).contains(found)
    np.testing.assert_array_equal(np.sort(abs(found))[:, -k:], np.sort(abs(w))[:, -k:])


@pytest.mark.parametrize("ball", [FROBENIUS, SpectralBall(2), SchattenBall(1, 3)], ids=str)
@pytest.mark.parametrize("w", [W, W.T], ids=["wide", "tall"])
def test_low_rank_beats_every_other_choice_of_singular_vectors(ball, w):
    left, values, right = np.linalg.svd(w.astype(float), full_matrices=False)
    choices = (np.isin(range(4), kept) for kept in itertools.combinations(range(4), 2))
    rivals = [solved(ball, left * (values * kept) @ right) for kept in choices]
    assert_gives(LowRank(2, ball), w, min(rivals, key=lambda rival: np.linalg.norm(w - rival)))


def test_low_rank_keeps_a_member_whose_singular_values_are_far_apart():
    left, _, right = np.linalg.svd(np.random.default_rng(2).normal(size=(30, 50)), False)
    w = (left[:, :3] * [1, 1e-2, 1e-4] @ right[:3]).astype(np.float32)
    assert_gives(LowRank(3), w, w, 1e-6)


@pytest.mark.parametrize("smallest", [1, 0.1, 1e-3, 1e-5])
@pytest.mark.parametrize("shape", [(5, 12), (12, 5), (1, 7)], ids=str)
def test_orthogonal_is_the_polar_factor(shape, smallest):
    left, values, right = np.linalg.svd(np.random.default_rng(3).normal(size=shape), False)
    w = (left * np.geomspace(1, smallest, len(values)) @ right).astype(np.float32)
    wanted = 2 * polar(w.astype(float))[0]
    assert_gives(Orthogonal(SpectralBall(2)), w, wanted, 2e-5 + 4e-7 / smallest)


@pytest.mark.parametrize("p", [1, 1.5, 2, 3, INF])
@pytest.mark.parametrize("shape", [(4, 8), (8, 4), (4, 4)], ids=str)
def test_the_orthogonal_length_is_the_largest_at_which_all_fit(p, shape):
    length, (few, many) = Orthogonal(conjugate_ball(p)).length(shape), sorted(shape)
    flat, axes = hadamard(many)[:few] / math.sqrt(many), np.eye(few, many)
    tiled = np.tile(np.eye(few), many // few) * math.sqrt(few / many)
    padded = np.hstack([hadamard(few), np.zeros((few, many - few))]) / math.sqrt(few)
    drawn = [polar(g)[0] for g in np.random.default_rng(4).normal(size=(200, few, many))]
    members = [m if shape[0] == few else m.T for m in (flat, axes, tiled, padded, *drawn)]
    assert max(mixed_norm(length * m, conjugate(p), p) for m in members) == pytest.approx(1)


@pytest.mark.parametrize(
    "constraint",
    [
        *(resolve_constraint(name, p=2, radius=1) for name in NAMES),
        *(resolve_constraint(name, p=INF, radius=1) for name in ("sparse(2)", "orthogonal")),
        resolve_constraint("low-rank(1, within='spectral')", p=3, radius=1),
        resolve_constraint("non-negative & row-l1", p=2, radius=1),
        Masked(MASK, FROBENIUS),
    ],
    ids=lambda constraint: type(constraint).__name__,
)
@pytest.mark.slow
def test_each_keeps_the_contract(constraint):
    check_constraint(constraint)
    assert constraint.contains(constraint.project(W.astype(float)))
    assert np.isnan(jax.jit(constraint.project)(np.where(MASK, W, -INF))[~MASK]).all()
    assert pickle.loads(pickle.dumps(constraint)).contains(constraint.project(W))


@pytest.mark.parametrize("name", [*NAMES, "non-negative & spectral"])
def test_a_users_chain_stays_inside_on_dense_and_convolutional_kernels(name):
    constraint, rng = resolve_constraint(name, p=2, radius=1), np.random.default_rng(5)
    params = {"conv": rng.normal(size=(3, 3, 2, 5)), "dense": rng.normal(size=(4, 9))}
    params = jax.tree.map(lambda w: jnp.asarray(w / 10, jnp.float32), params)
    chain = optax.chain(optax.adam(0.05), projection({"*": constraint}, layout="in_out"))
    state, update = chain.init(params), jax.jit(chain.update)
    for _ in range(30):
        gradients = jax.tree.map(lambda w: rng.normal(size=w.shape).astype("f4") - 9 * w, params)
        updates, state = update(gradients, state, params)
        params = optax.apply_updates(params, updates)
        assert all(constraint.contains(w.reshape(-1, w.shape[-1]).T) for w in params.values())


@pytest.mark.parametrize(
    "settings",
    [
        SMALL | {"constraint": ("sparse(3)", "low-rank(2)", "orthogonal")},
        {"model": "conv", "channels": (4, 4), "depth": 1, "subset": 200, "epochs": 3}
        | {"constraint": ("orthogonal", "sparse(5)", "non-negative")},
    ],
    ids=["dense", "conv"],
)
def test_a_run_has_each_layers_structure_and_keeps_its_bounds(settings):
    run = pnnjax.train(**settings)
    assert all(layer["feasible"] for record in run.history for layer in record["layers"])
    assert all(layer["norm"] <= layer["radius"] for layer in run.summary["layers"])
    sparse = run.model.matrices["sparse(5)" in settings["constraint"]]
    assert set(np.count_nonzero(sparse, axis=1)) <= {3, 5}
    assert run.history[-1]["loss"] < run.history[1]["loss"] and "tensor" in run.summary["bounds"]


class AtLeastOne:
    def project(self, w):
        return jnp.maximum(w, 1)

    def contains(self, w):
        return bool((np.asarray(w) >= 1).all())


def test_sets_that_do_not_meet_are_reported(tmp_path):
    empty = Intersection(FROBENIUS, AtLeastOne())
    with pytest.raises(PnnjaxError, match="No point of both"):
        empty.project(W)
    assert np.isnan(jax.jit(empty.project)(W)).all()
    with pytest.raises(PnnjaxError, match="No point of both"):
        pnnjax.train(**SMALL, constraint=empty, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: resolve_constraint("low-rank(2)", p=3, radius=1), "singular values"),
        (lambda: resolve_constraint("sparse(2, per_row=False)", p=3, radius=1), "q = p"),
        (lambda: resolve_constraint("sparse(2) & spectral", p=2, radius=1), "not convex"),
        (lambda: resolve_constraint("rescale & spectral", p=3, radius=1), "nearest point"),
        (lambda: resolve_constraint("sparse", p=2, radius=1), r"like non-negative, sparse\(8\)"),
        (lambda: resolve_constraint("sparse(0)", p=2, radius=1), "1 or more"),
        (lambda: resolve_constraint("low-rank(1.5)", p=2, radius=1), "whole number"),
        (lambda: resolve_constraint("orthogonal(within='none')", p=2, radius=1), "its length"),
        (lambda: NonNegative(SpectralBall(1)), "use Intersection"),
        (lambda: Sparse(2, SchattenBall(1, 1)), "moves every entry"),
        (lambda: Sparse(2, Rescaling(1, INF, 1)), "no exact projection"),
        (lambda: Intersection(FROBENIUS, Orthogonal(FROBENIUS)), "not convex"),
        (lambda: Masked([[0.5, 1]]), "other than 0 and 1"),
        (lambda: Masked(MASK).project(W.T), r"shape \(4, 6\)"),
    ],
)
def test_what_has_no_exact_projection_is_refused(build, cause):
    with pytest.raises(PnnjaxError, match=cause):
        build()


@pytest.mark.parametrize("spec", ["mine.py:Mine & ball", "sparse(2, within='mine.py:Mine')"])
def test_no_code_hides_inside_a_built_in_name(spec, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text("open('ran', 'w').close()")
    with pytest.raises(PnnjaxError):
        resolve_constraint(spec, p=2, radius=1)
    assert not (tmp_path / "ran").exists()
