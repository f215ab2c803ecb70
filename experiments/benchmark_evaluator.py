"""Time the compiled evaluator beside a forward pass, and under `vmap` beside `pnnjax.evaluate`."""

import jax
import numpy as np
from flax import nnx
from timing import median_seconds

import pnnjax
from pnnjax.models import Cascade, Conv, PolynomialNetwork

NETWORKS = {
    "65-128-128-10": (Cascade, (65, 128, 128, 10), 1_650),
    "65-128 (×9)-10": (Cascade, (65, *[128] * 9, 10), 1_650),
    "21-32-32-1": (Cascade, (21, 32, 32, 1), 20_000),
    "785-128-128-10": (Cascade, (785, 128, 128, 10), 70_000),
    "`conv` on 28×28": (Conv.on((28, 28), 3, (2, 2)), (1568, 16, 32, 128, 10), 2_000),
}
ENSEMBLE, SMALL = 32, (65, 16, 10)


def rows(count: int, sizes: tuple[int, ...]) -> tuple[np.ndarray, ...]:
    """(x, y, x_test, y_test), with a fifth for testing."""
    rng, cut = np.random.default_rng(0), count // 5
    x = rng.normal(size=(count, sizes[0])).astype("f4")
    x /= np.linalg.norm(x, axis=1, keepdims=True)
    y = rng.integers(max(sizes[-1], 2), size=count)
    return x[cut:], y[cut:], x[:cut], y[:cut]


@jax.jit
def evaluation(track: object, model: PolynomialNetwork) -> object:
    return track(model)


@jax.jit
def forward(model: PolynomialNetwork, *parts: jax.Array) -> object:
    return [model.log_output(x) for x in parts]


def against_forward(kind: type, sizes: tuple[int, ...], count: int) -> str:
    model, data = kind.random(sizes, rngs=nnx.Rngs(0)), rows(count, sizes)
    track, parts = pnnjax.evaluator(*data), jax.device_put(data[::2])
    contestants = {
        "forward": lambda: jax.block_until_ready(forward(model, *parts)),
        "evaluator": lambda: jax.block_until_ready(evaluation(track, model)),
    }
    ours, theirs = map(median_seconds(contestants, 21).get, ("evaluator", "forward"))
    return f"{count:,} | {1e3 * theirs:.2f} | {1e3 * ours:.2f} | {ours / theirs:.2f}×"


def against_evaluate() -> str:
    def build(key: jax.Array) -> Cascade:
        return Cascade.random(SMALL, rngs=nnx.Rngs(key))

    keys, data = jax.random.split(jax.random.key(0), ENSEMBLE), rows(1_650, SMALL)
    models, stacked = list(map(build, keys)), nnx.vmap(build)(keys)
    together = jax.jit(jax.vmap(pnnjax.evaluator(*data)))
    contestants = {
        "vmap": lambda: jax.block_until_ready(together(stacked)),
        "evaluate": lambda: [pnnjax.evaluate(model, *data) for model in models],
    }
    ours, theirs = map(median_seconds(contestants, 1).get, ("vmap", "evaluate"))
    return f"{1e3 * ours:.0f} ms under vmap, and {theirs:.1f} s by evaluate: {theirs / ours:.0f}×"


print("| network | rows | forward, ms | evaluator, ms | ratio |\n|---|---|---|---|---|")
for name, network in NETWORKS.items():
    print(f"| {name} | {against_forward(*network)} |")
print(f"\n{ENSEMBLE} networks of sizes {SMALL} take {against_evaluate()}.")
