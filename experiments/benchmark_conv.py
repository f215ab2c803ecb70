"""Time the trainer's step for convolutional networks, beside the same networks in PyTorch.

Needs the `benchmark` extra. Contestants take turns, and each one's median is reported.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from timing import Epoch, median_seconds, trainers_epoch
from torch.nn import functional

import pnnjax
from pnnjax.experiment.launch import set_up
from pnnjax.experiment.request import Arrays, make_request
from pnnjax.training.job import Job

ROWS, ROUNDS = 3840, 5
NETWORKS = {
    "28×28 grey, `--model conv`": ((28, 28, 1), {"model": "conv"}),
    "The same at `--batch-size 128`": ((28, 28, 1), {"model": "conv", "batch_size": 128}),
    "32×32 colour, `--channels 32 64 128 --depth 1`": (
        (32, 32, 3),
        {"model": "conv", "channels": (32, 64, 128), "depth": 1},
    ),
    "28×28 grey, `--model conv-ccp --depth 5`": ((28, 28, 1), {"model": "conv-ccp", "depth": 5}),
}


def prepared(shape: tuple[int, ...], settings: dict[str, object]) -> Job:
    rng = np.random.default_rng(0)
    x, y = rng.integers(256, size=(ROWS, *shape), dtype="u1"), rng.integers(10, size=ROWS)
    settings = {"test_fraction": 0, "epochs": ROUNDS + 1, "batch_size": 64} | settings
    return set_up(make_request(None, settings, Arrays(x, y, None, None, None)), None)[1]


def rescaled(h: torch.Tensor) -> torch.Tensor:
    return h / h.detach().abs().amax(dim=tuple(range(1, h.ndim)), keepdim=True)


def torch_outputs(
    config: pnnjax.Config, weights: Sequence[torch.Tensor], x: torch.Tensor
) -> torch.Tensor:
    filters, dense = ([w for w in weights if w.ndim == axes] for axes in (4, 2))
    convolve = partial(functional.conv2d, padding=config.kernel // 2)
    if config.model == "conv-ccp":
        h = convolve(x, filters[0])
        for w in filters[1:]:
            h = rescaled(convolve(x, w)) * rescaled(h)
    else:
        h = x
        for w in filters:
            h = functional.avg_pool2d(rescaled(convolve(h, w)).square(), config.pool)
    h = h.permute(0, 2, 3, 1).flatten(1)
    for w in dense[:-1]:
        h = rescaled(h @ w.T).square()
    return functional.normalize(h @ dense[-1].T, dim=1)


def theirs(job: Job) -> Epoch:
    """Eager PyTorch with fused Adam and channels last, on inputs that are mapped beforehand."""
    config, model = job.settings, job.learner.build_model(job.start.params)
    inputs = np.asarray(job.problem.x)
    x = torch.from_numpy(inputs).view(ROWS, *model.layout.grid, -1).permute(0, 3, 1, 2)
    y = torch.from_numpy(job.problem.y).long()
    weights = [torch.tensor(w) for w in model.matrices]
    for j in range(len(config.channels) if config.model == "conv" else len(weights) - 1):
        weights[j] = weights[j].view(len(weights[j]), *[config.kernel] * 2, -1).permute(0, 3, 1, 2)
    same = model.log_output(inputs[:8].astype(float))[0]
    np.testing.assert_allclose(torch_outputs(config, weights, x[:8]), same, atol=1e-2)
    groups = [
        {"params": [w.requires_grad_()], "lr": 0.025 * float(w.detach().std())} for w in weights
    ]
    optimizer = torch.optim.Adam(groups, betas=(0.9, 0.99), fused=True)

    def epoch() -> None:
        for rows in torch.randperm(ROWS).view(-1, config.batch_size):
            batch = x[rows].contiguous(memory_format=torch.channels_last)
            optimizer.zero_grad()
            functional.cross_entropy(8 * torch_outputs(config, weights, batch), y[rows]).backward()
            optimizer.step()
            with torch.no_grad():
                for w, radius in zip(weights, job.learner.radii, strict=True):
                    w.mul_((radius / torch.linalg.vector_norm(w)).clamp(max=1))

    return epoch


print("| network | pnnjax, ms | PyTorch, ms | faster than PyTorch |\n|---|---|---|---|")
for name, network in NETWORKS.items():
    job = prepared(*network)
    contestants = {"ours": trainers_epoch(job), "theirs": theirs(job)}
    steps = ROWS // job.settings.batch_size
    ours, rival = (1000 * s / steps for s in median_seconds(contestants, ROUNDS).values())
    print(f"| {name} | {ours:.1f} | {rival:.1f} | {rival / ours:.2f}× |", flush=True)
