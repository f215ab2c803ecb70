"""Compare values of one constant of the loss, by cross-validation on the training rows.

The candidates train together under `vmap`, on the same batches. The comparison costs no δ: the
class bounds and the certificates from norms hold for all weights at once, however those were found,
and the test rows play no part in it.
"""

import math
from dataclasses import replace
from functools import partial

import jax
import numpy as np

from pnnjax.evaluation.problem import select_rows
from pnnjax.training.callbacks import Hooks, State
from pnnjax.training.epochs import Epochs
from pnnjax.training.job import Job
from pnnjax.utils.arrays import HostArray
from pnnjax.utils.blocks import all_cores, map_ahead

FOLDS = 4
MAX_HELD_OUT = 2000


def cross_validate(job: Job, name: str, values: HostArray, epochs: int, folds: int) -> HostArray:
    """Find the mean loss on held-out rows, for each value of the loss's constant of this name.

    Args:
        job: The run, before its first step.
        name: A key of the objective's `constants`.
        values: The candidates.
        epochs: How long each one trains.
        folds: A quarter of the rows is held out, in turn for this many of the `FOLDS` quarters.
    """
    usable = np.flatnonzero(job.rows.weight > 0)
    shuffled = np.random.default_rng([job.settings.seed, len(usable)]).permutation(usable)
    parts = np.array_split(shuffled, FOLDS)[:folds]
    held_out = [part[:MAX_HELD_OUT] for part in parts if 0 < len(part) < len(usable)]
    score = partial(_score_candidates, job, name, values, epochs=epochs)
    # One fold's small steps keep only one core busy. Several processes must keep to one order.
    with all_cores() as cores:
        threads = cores if jax.process_count() == 1 else 1
        total = sum(map_ahead(score, held_out, threads), np.zeros(len(values)))
    return total / (sum(float(job.rows.weight[part].sum()) for part in held_out) or 1)


def count_steps(job: Job) -> int:
    """Count the steps of one epoch."""
    return math.ceil(len(job.rows.x) / job.batch_size)


def pick_candidate(losses: HostArray) -> int:
    """Return the index of the best candidate, given each one's loss on the held-out rows.

    A few rows give noisy losses, so each is averaged with those of its neighbours. The loss may
    rise steeply on one side of the best value, so a neighbour counts as at most twice as bad.

    >>> pick_candidate(np.array([9.0, 8.0, 8.0, 8.0, 12.0, 7.0, 30.0]))
    2
    """
    padded = np.pad(losses, 1, mode="edge")
    neighbours = np.minimum([padded[:-2], padded[2:]], 2 * losses)
    return int(np.argmin(2 * losses + neighbours.sum(axis=0)))


def _score_candidates(
    job: Job, name: str, values: HostArray, held_out: HostArray, epochs: int
) -> HostArray:
    """Train all candidates without the `held_out` rows, and sum each one's losses on those."""
    weight = np.array(job.rows.weight)
    weight[held_out] = 0
    hyper = job.hyper._replace(
        total_steps=np.array(job.hyper.total_steps / job.epochs * epochs, np.float32),
        candidates={name: values.astype(np.float32)},
    )
    stacked = jax.tree.map(lambda leaf: np.stack([leaf] * len(values)), job.start.carry)
    trial = replace(
        job,
        settings=replace(job.settings, evaluations=1),
        hyper=hyper,
        rows=job.rows._replace(weight=weight / weight.mean()),
        epochs=epochs,
        start=State(stacked),
        hooks=Hooks(),
    )
    # One device suffices, but several processes can only compute together.
    (trained,) = Epochs([trial], 1 if jax.process_count() == 1 else None).advance([trial.start])

    judge, totals = replace(job, problem=select_rows(job.visible, held_out)), []
    for j, value in enumerate(values):
        params = jax.tree.map(lambda leaf, j=j: leaf[j], trained.carry.params)
        with np.errstate(all="ignore"):  # A candidate may have diverged.
            losses = judge.with_constant(name, value).evaluation(params, final=True).losses("train")
        totals.append(np.nan_to_num(losses.astype(float), nan=1) @ job.rows.weight[held_out])
    return np.array(totals)
