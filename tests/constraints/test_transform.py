import math

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import linen, nnx

from pnnjax.constraints import MixedNormBall, Rescaling, SpectralBall, Unconstrained, projection
from pnnjax.errors import PnnjaxError
from pnnjax.norms import conjugate, mixed_norm

FROBENIUS = MixedNormBall(2, 2, 0.7)


def trajectories(ball, starts, gradients):
    """The weights after every step of projected SGD, under scan and vmap as in an ensemble."""
    optimizer = optax.chain(optax.sgd(0.3), projection({"w": ball}, layout="out_in"))

    def step(carry, gradient):
        params, state = carry
        updates, state = optimizer.update({"w": gradient}, state, params)
        params = optax.apply_updates(params, updates)
        return (params, state), params["w"]

    def run(start, gradients):
        return jax.lax.scan(step, ({"w": start}, optimizer.init({"w": start})), gradients)[1]

    return np.asarray(jax.jit(jax.vmap(run))(starts, gradients), np.float64)


@pytest.mark.parametrize(
    "ball",
    [*(MixedNormBall(conjugate(p), p, 0.7) for p in (2, math.inf, 1, 3)), SpectralBall(0.7)],
    ids=str,
)
def test_every_step_ends_inside_whatever_the_sizes(ball):
    random, shape = np.random.default_rng(0), (24, 200)
    start_sizes = np.array([0, 0.1, 1e3, 1e6, 1e25])
    step_sizes = np.array([1, 1e-4, 1e-4, 1e-3, 0, 1e6, 1e-4, 1e25, 1e-2, 1e-4, np.nan])
    starts = np.float32(start_sizes[:, None, None] * random.normal(size=(5, *shape)))
    # Constant matrices, and one large entry among tiny ones, are the worst cases for a float sum.
    starts[1] = 0.1
    gradients = np.float32(step_sizes[:, None, None] * random.normal(size=(5, 11, *shape)))
    gradients[1, 0] = 0
    gradients[0, 0] = np.where(np.arange(200) == 0, 3, 1e-7)
    weights = trajectories(ball, starts, gradients)
    assert all(ball.contains(w) for run in weights for w in run[:-1])
    assert np.isnan(weights[:, -1]).all()
    if isinstance(ball, MixedNormBall):
        # Warm starts, whether good or stale, still lead to the nearest point.
        for run, steps in zip(weights, gradients, strict=True):
            for before, after, gradient in zip(run[:-2], run[1:-1], steps[1:-1], strict=True):
                moved = before - 0.3 * gradient.astype(np.float64)
                gap = 0.7 * mixed_norm(moved - after, ball.p, ball.q) - np.vdot(
                    after, moved - after
                )
                assert gap <= 2e-5 * 0.7 * mixed_norm(moved, ball.p, ball.q)


@pytest.mark.parametrize("p", [1.001, 1.2, 3, 4.5, 1e4])
def test_layers_that_are_projected_together_do_not_affect_each_other(p):
    """Each layer is in turn inside, near, far or broken, under a radius that is traced."""
    random, q = np.random.default_rng(0), conjugate(p)
    shapes, radii = {"a": (7, 12), "b": (12, 12), "c": (12, 1)}, {"a": 0.5, "b": 1e9, "c": 1e-9}
    origin = {name: jnp.zeros(shape) for name, shape in shapes.items()}

    def transformation(scale):
        balls = {name: MixedNormBall(q, p, scale * radius) for name, radius in radii.items()}
        return projection(balls, layout="in_out")

    step = jax.jit(jax.vmap(lambda scale, *rest: transformation(scale).update(*rest, origin)))
    scales = np.float32([1, 4])
    state = jax.vmap(lambda scale: transformation(scale).init(origin))(scales)
    for _ in range(40):
        moves = {}
        for name, shape in shapes.items():
            w = random.normal(size=shape) ** 3
            sizes = random.choice([0, 0.9, 1.0001, 1.1, 30, 1e12, np.nan], 2) * scales * radii[name]
            moves[name] = np.float32(sizes[:, None, None] * w / mixed_norm(w.T, q, p))
        found, state = step(scales, moves, state)
        for name, radius in radii.items():
            assert state.guesses[name].shape == (2, shapes[name][1], 1)
            for scale, w, x in zip(scales, moves[name], np.asarray(found[name]), strict=True):
                ball = MixedNormBall(q, p, float(scale) * radius)
                if np.isnan(w).any() or ball.contains(w.T):
                    np.testing.assert_array_equal(x, w)
                    continue
                size = mixed_norm(x.T, q, p)
                assert ball.radius * (1 - 2e-5) <= size <= ball.radius
                removed = np.float64(w) - x
                gap = mixed_norm(removed.T, p, q) - np.vdot(x / size, removed)
                assert gap <= 2e-5 * mixed_norm(w.T, p, q)


@pytest.mark.parametrize(
    ("widths", "loops"), [([65, 129, 129], 1), ([785, 128, 128], 2), ([16] * 9, 2)]
)
def test_layers_of_similar_width_share_one_loop(widths, loops):
    params = [jnp.ones((128, width)) for width in widths]
    step = projection({"*": MixedNormBall(1.5, 3, 1)}, layout="out_in")
    program = jax.jit(step.update).lower(params, step.init(params), params).as_text()
    assert program.count("stablehlo.while") == loops


def test_a_step_that_stays_inside_is_not_changed():
    random = np.random.default_rng(1)
    params, updates = (
        {"w": jnp.asarray(np.float32(random.normal(size=(9, 9)) * 10 ** random.uniform(-9, -2, 9)))}
        for _ in range(2)
    )
    step = projection({"w": FROBENIUS}, layout="out_in")
    changed, _ = jax.jit(step.update)(updates, step.init(params), params)
    np.testing.assert_array_equal(params["w"] + changed["w"], params["w"] + updates["w"])


def test_flax_kernels_are_constrained_by_output_unit():
    model = nnx.Sequential(nnx.Linear(5, 3, rngs=nnx.Rngs(0)))
    layer, ball = model.layers[0], MixedNormBall(2, math.inf, 0.5)
    moved = np.asarray(layer.kernel[...]) - 1
    chain = optax.chain(optax.sgd(1.0), projection({"*/kernel": ball}, layout="in_out"))
    optimizer = nnx.Optimizer(model, chain, wrt=nnx.Param)
    optimizer.update(model, jax.tree.map(jnp.ones_like, nnx.state(model, nnx.Param)))
    expected = 0.5 * moved / np.linalg.norm(moved, axis=0)
    np.testing.assert_allclose(layer.kernel[...], expected, atol=2e-6)
    np.testing.assert_array_equal(layer.bias[...], -1)
    state = nnx.state(model)
    assert list(chain.init(state)[1].guesses) == ["layers/0/kernel"]


class NonNegative:
    def project(self, w):
        return jnp.where(w > 0, w, 0)

    def contains(self, w):
        return bool((np.asarray(w) >= 0).all())


class NonNegativeBall(MixedNormBall):
    def project(self, w):
        return jnp.where(w > 0, w, 0)


@pytest.mark.parametrize("own", [NonNegative(), NonNegativeBall(2, 2, 100)])
def test_each_layer_gets_its_own_constraint(own):
    params = {"weights": (jnp.zeros((1, 3)),) * 2, "log_scale": jnp.zeros(())}
    updates = {"weights": (jnp.array([[-1, 2, jnp.nan]]),) * 2, "log_scale": jnp.array(-3.0)}
    step = projection({"weights/0": own, "weights/1": Unconstrained()}, layout="out_in")
    changed, _ = jax.jit(step.update)(updates, step.init(params), params)
    np.testing.assert_array_equal(changed["weights"], [[[0, 2, np.nan]], [[-1, 2, np.nan]]])
    assert changed["log_scale"] == -3


@pytest.mark.parametrize(("inner", "expected"), [(optax.sgd, [0.995, 0.0995]), (optax.adam, 0.707)])
def test_projected_sgd_finds_the_constrained_optimum_and_adam_does_not(inner, expected):
    chain = optax.chain(inner(0.1), projection({"*": MixedNormBall(2, 2, 1)}, layout="out_in"))

    def step(_, carry):
        updates, state = chain.update(-jnp.array([[1, 0.1]]), carry[1], carry[0])
        return optax.apply_updates(carry[0], updates), state

    start = jnp.zeros((1, 2))
    w, _ = jax.lax.fori_loop(0, 200, step, (start, chain.init(start)))
    np.testing.assert_allclose(w[0], expected, atol=1e-3)


@pytest.mark.parametrize(
    ("constraints", "layout", "message"),
    [
        ({"kernal": FROBENIUS}, "in_out", "'kernal' matches no parameter.*kernel"),
        ({"k*": FROBENIUS, "kernel": FROBENIUS}, "in_out", "both match 'kernel'"),
        ({"bias": FROBENIUS}, "in_out", r"'bias', which is float32 of shape \(2,\)"),
        ({"half": FROBENIUS}, "in_out", "float16"),
        ({"kernel": FROBENIUS}, "rows", "layout = 'rows'"),
        ({"kernel": MixedNormBall}, "in_out", "the class MixedNormBall"),
        ({"kernel": 2.0}, "in_out", "of type float"),
        (FROBENIUS, "in_out", "does not map patterns"),
    ],
)
def test_bad_selections_are_refused(constraints, layout, message):
    params = {"kernel": np.ones((3, 2)), "bias": np.ones(2), "half": np.ones((2, 2), np.float16)}
    with pytest.raises(PnnjaxError, match=message):
        projection(constraints, layout=layout).init(params)


def test_the_parameters_are_required():
    step, params = projection({"w": FROBENIUS}, layout="out_in"), {"w": jnp.ones((1, 2))}
    with pytest.raises(PnnjaxError, match="params = None"):
        step.update(params, step.init(params))


def after_one_step(params, constraints, **options):
    chain = optax.chain(optax.sgd(1.0), projection(constraints, **options))
    updates, _ = jax.jit(chain.update)(jax.tree.map(jnp.sin, params), chain.init(params), params)
    return optax.apply_updates(params, jax.tree.map(jnp.asarray, updates))


@pytest.mark.parametrize(
    "constraint", [MixedNormBall(1, math.inf, 0.01), SpectralBall(0.01), NonNegative()], ids=type
)
def test_convolutions_and_stacks_are_projected_filter_by_filter_and_layer_by_layer(constraint):
    class Block(linen.Module):
        @linen.compact
        def __call__(self, x, _):
            return linen.Conv(2, (3, 3))(x), None

    stack = linen.scan(Block, variable_axes={"params": 0}, split_rngs={"params": True}, length=3)
    params = {
        "nnx": nnx.state(nnx.Conv(2, 5, (3, 4), rngs=nnx.Rngs(0))),
        "scan": stack().init(jax.random.key(0), jnp.ones((1, 4, 4, 2)), None),
        "plain": {"kernel": jax.random.normal(jax.random.key(1), (3, 2, 4))},
    }
    options = {"layout": "in_out", "stacked": "scan/*", "output_axes": {"plain/*": (-1,)}}
    found = after_one_step(params, {"*/kernel": constraint}, **options)

    def kernels(tree):
        return [
            tree["nnx"]["kernel"][...],
            *tree["scan"]["params"]["Conv_0"]["kernel"],
            tree["plain"]["kernel"],
        ]

    for before, after in zip(kernels(params), kernels(found), strict=True):
        rows = [
            np.stack([np.ravel(w[..., o]) for o in range(w.shape[-1])])
            for w in (before - jnp.sin(before), after)
        ]
        assert constraint.contains(rows[1])
        np.testing.assert_allclose(rows[1], constraint.project(rows[0]), atol=1e-5)


def attention(**options):
    layer = nnx.MultiHeadAttention(4, 16, decode=False, rngs=nnx.Rngs(0), **options)
    return nnx.state(layer, nnx.Param)


@pytest.mark.parametrize("use_bias", [True, False])
def test_attention_is_projected_as_the_maps_that_it_computes(use_bias):
    params, ball = attention(use_bias=use_bias), {"*/kernel": SpectralBall(0.02)}
    with pytest.raises(PnnjaxError, match=r"key/kernel.*\(16, 4, 4\).*output_axes"):
        after_one_step(params, ball, layout="in_out")
    axes = {"[qkv]*/kernel": (1, 2), "out/kernel": (-1,)}
    found = after_one_step(params, ball, layout="in_out", output_axes=axes)
    for name in ("query", "key", "value", "out"):
        before, after = (tree[name]["kernel"][...].reshape(16, 16) for tree in (params, found))
        assert 0.0199 < np.linalg.norm(np.float64(after), 2) <= 0.02
        expected = SpectralBall(0.02).project(before - jnp.sin(before))
        np.testing.assert_allclose(after, expected, atol=1e-5)


def test_output_axes_may_stand_anywhere_in_a_layer_of_a_stack():
    params = {"w": jnp.arange(1.0, 121.0).reshape(2, 3, 4, 5)}
    ball, axes = {"w": MixedNormBall(2, math.inf, 1)}, {"w": (2, 0)}
    found = after_one_step(params, ball, layout="in_out", stacked="w", output_axes=axes)["w"]
    np.testing.assert_allclose(np.sum(found**2, axis=2), 1, atol=1e-4)
    for wrong in (2, (), (3,), (0, -3), (0, 1, 2)):
        with pytest.raises(PnnjaxError, match="output_axes"):
            after_one_step(params, ball, layout="in_out", stacked="w", output_axes={"w": wrong})


def test_without_a_bias_only_a_square_window_passes_for_a_convolution():
    ball, options = {"kernel": SpectralBall(1.0)}, {"use_bias": False, "rngs": nnx.Rngs(0)}
    after_one_step(nnx.state(nnx.Conv(2, 5, (3, 3), **options)), ball, layout="in_out")
    fused = nnx.state(nnx.LinearGeneral(8, (3, 2, 4), **options))
    with pytest.raises(PnnjaxError, match="output_axes"):
        after_one_step(fused, ball, layout="in_out")


def test_kernels_with_their_outputs_first():
    params, ball = {"w": jnp.arange(24.0).reshape(2, 3, 2, 2)}, {"w": MixedNormBall(2, math.inf, 1)}
    for stacked, axes in (((), (1, 2, 3)), (["w"], (2, 3))):
        found = after_one_step(params, ball, layout="out_in", stacked=stacked)["w"]
        np.testing.assert_allclose(np.sum(found**2, axis=axes), 1, atol=1e-5)
    with pytest.raises(PnnjaxError, match="3 or more axes"):
        after_one_step({"w": jnp.ones((2, 2))}, ball, layout="out_in", stacked="w")


@pytest.mark.parametrize(
    ("kind", "q", "p"),
    [
        (MixedNormBall, 2, 2),
        (MixedNormBall, 2, math.inf),
        (MixedNormBall, math.inf, math.inf),
        (Rescaling, 1.5, 3),
    ],
)
@pytest.mark.parametrize("radius", [1.0, 50.0])
def test_gradients_through_a_projection_match_differences(kind, q, p, radius):
    w, probe, change = np.random.default_rng(0).normal(size=(3, 4, 3))

    def value(t):
        return (kind(q, p, radius + t).project(w + t * change) * probe).sum()

    slope = (value(1e-6) - value(-1e-6)) / 2e-6
    assert jax.grad(lambda t: value(jnp.asarray(t)))(0.0) == pytest.approx(slope, abs=1e-4)


@pytest.mark.parametrize(
    "ball", [MixedNormBall(1, math.inf, 1), MixedNormBall(1.5, 3, 1), SpectralBall(1)]
)
def test_other_gradients_are_refused_in_one_line(ball):
    with pytest.raises(PnnjaxError, match="has no gradient") as caught:
        jax.grad(lambda w: ball.project(w).sum())(jnp.ones((2, 2)))
    assert "\n" not in str(caught.value)
    frozen = jax.grad(lambda w: (w * ball.project(jax.lax.stop_gradient(w))).sum())(
        jnp.ones((2, 2))
    )
    assert ball.contains(frozen)
