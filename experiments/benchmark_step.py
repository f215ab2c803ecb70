"""Time the trainer's step for 785-128-128-10 at batch 128, beside PyTorch and bare products.

Needs the `benchmark` extra. Contestants take turns, and each one's median is reported.
"""

import math

import jax
import numpy as np
import torch
from timing import Epoch, median_seconds, trainers_epoch

import pnnjax
from pnnjax.evaluation.budget import Budget
from pnnjax.evaluation.problem import Classification, Problem
from pnnjax.training.job import build_job
from pnnjax.training.learner import build_learner

STEPS, BATCH, ROUNDS = 200, 128, 7
SHAPES, RADII = ((128, 785), (128, 128), (10, 128)), (0.5, 2.0, 2.0)

rng = np.random.default_rng(0)
X = rng.normal(size=(STEPS * BATCH, 785)).astype("f4")
Y = (X[:, :10] ** 2).argmax(axis=1).astype("i4")


def inputs(p: float) -> np.ndarray:
    return X / np.linalg.norm(X, p, axis=1, keepdims=True)


def ours(p: float) -> Epoch:
    problem = Problem(inputs(p), Y, 0, X[:0], Y[:0], Classification(tuple(range(10))))
    config = pnnjax.Config(p=p)
    learner = build_learner(config, {}, Classification)
    config = config.updated(**learner.objective.defaults(config, problem, learner.template.degree))
    config = config.updated(epochs=ROUNDS + 1)
    return trainers_epoch(build_job(config, learner, problem, Budget(config.delta)))


def torch_project(w: torch.Tensor, radius: float, p: float) -> None:
    if p == 2:
        w.mul_((radius / torch.linalg.vector_norm(w)).clamp(max=1))
        return
    # The usual exact method for ℓ1 balls (Duchi et al. 2008), on all rows at once.
    size = w.abs()
    sums = size.sort(dim=1, descending=True).values.cumsum(dim=1)
    threshold = ((sums - radius) / torch.arange(1, w.shape[1] + 1)).amax(dim=1, keepdim=True)
    w.copy_(w.sign() * (size - threshold.clamp(min=0)).clamp(min=0))


def theirs(p: float) -> Epoch:
    """The same step in eager PyTorch with fused Adam, and none of the work that it can skip."""
    x, y = torch.from_numpy(inputs(p)), torch.from_numpy(Y).long()
    weights = [torch.randn(shape) for shape in SHAPES]
    for w, radius in zip(weights, RADII, strict=True):
        w.mul_(radius / (w.norm() if p == 2 else w.abs().sum(dim=1).max())).requires_grad_()
    groups = [{"params": [w], "lr": 0.025 * float(w.detach().std())} for w in weights]
    optimizer = torch.optim.Adam(groups, betas=(0.9, 0.99), fused=True)

    def epoch() -> None:
        for rows in torch.randperm(len(x)).view(STEPS, BATCH):
            h = x[rows]
            for w in weights[:-1]:
                h = h @ w.T
                h = (h / h.detach().abs().amax(dim=1, keepdim=True)).square()
            logits = 10 * torch.nn.functional.normalize(h @ weights[-1].T, dim=1)
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(logits, y[rows]).backward()
            optimizer.step()
            with torch.no_grad():
                for w, radius in zip(weights, RADII, strict=True):
                    torch_project(w, radius, p)

    return epoch


def products() -> Epoch:
    """The step's eight matrix products and the least that keeps them from being optimised away."""
    batch = jax.numpy.asarray(inputs(2)[:BATCH])
    start = [jax.numpy.asarray(rng.normal(size=shape) / 12, "f4") for shape in SHAPES]

    def step(_: int, weights: list[jax.Array]) -> list[jax.Array]:
        grads = jax.grad(lambda w: ((batch @ w[0].T @ w[1].T @ w[2].T) ** 2).sum())(weights)
        return [w - 1e-6 * g for w, g in zip(weights, grads, strict=True)]

    run = jax.jit(lambda weights: jax.lax.fori_loop(0, STEPS, step, weights))
    return lambda: jax.block_until_ready(run(start))


contestants = {
    "pnnjax (2,2)": ours(2),
    "pnnjax (1,∞)": ours(math.inf),
    "pnnjax (∞,1)": ours(1),
    "pnnjax p = 3": ours(3),
    "pnnjax p = 4": ours(4),
    "PyTorch (2,2)": theirs(2),
    "PyTorch (1,∞)": theirs(math.inf),
    "matrix products alone": products(),
}
ms = {name: 1000 * s / STEPS for name, s in median_seconds(contestants, ROUNDS).items()}

print("| step | ms | against our (2,2) | against the products | faster than PyTorch |")
print("|---|---|---|---|---|")
for name, value in ms.items():
    rival = ms.get(name.replace("pnnjax", "PyTorch")) if "pnnjax" in name else None
    ratios = f"{value / ms['pnnjax (2,2)']:.2f}× | {value / ms['matrix products alone']:.2f}×"
    print(f"| {name} | {value:.2f} | {ratios} | {f'{rival / value:.2f}×' if rival else ''} |")
