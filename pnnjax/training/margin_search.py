"""Choose the margin γ of the loss by cross-validation on the training rows.

A loss on f(x)/γ makes the constraints act: the larger γ is, the more of their room a network needs
for each row that it fits. Changing γ is the same as changing the radii, so a run keeps Theorem
4.3's radii and chooses γ. The candidates train together under `vmap`, on the same batches.

The choice costs no δ. The class bounds and the certificates from norms hold for all weights at
once, however they were found, and the test rows play no part in it.
"""

import math
from dataclasses import replace
from functools import partial

import jax
import numpy as np

from pnnjax.evaluation.compiled import find_circuit
from pnnjax.evaluation.outputs import float64_outputs
from pnnjax.evaluation.problem import Regression, select_rows
from pnnjax.training.callbacks import Hooks, State
from pnnjax.training.epochs import Epochs
from pnnjax.training.job import Job
from pnnjax.utils.arrays import HostArray
from pnnjax.utils.blocks import all_cores, map_ahead

_CANDIDATES = 7
# A candidate is (s / 2^t)^D, for the degree D and the root mean square s of an input's entries. The
# exponent t runs through this range. At its upper end the constraints hardly act.
_TIGHTEST, _LOOSEST = 1.0, 5.5
# Standardised targets are about four times smaller than the logits of confident answers.
_LOG_FACTOR_IN_REGRESSION = math.log(4)
# A quarter of the rows is held out, in turn for as many quarters as fit into this many steps.
_FOLDS, _MAX_STEPS, _MAX_HELD_OUT = 4, 2400, 2000
_SAMPLE_ROWS = 256


def choose_margin(job: Job) -> tuple[float, int]:
    """Train the job with each candidate for γ on part of its rows, and judge it on the others.

    Returns:
        ln of the best γ, and its place among the candidates. At 0 the constraints act least.
    """
    log_margins = list_candidates(job)
    usable = np.flatnonzero(job.rows.weight > 0)
    shuffled = np.random.default_rng([job.settings.seed, len(usable)]).permutation(usable)
    steps_per_epoch = math.ceil(len(job.rows.x) / job.batch_size)
    epochs = min(job.epochs, max(_MAX_STEPS // steps_per_epoch, 1))
    folds = min(max(_MAX_STEPS // (epochs * steps_per_epoch), 1), _FOLDS)
    parts = np.array_split(shuffled, _FOLDS)[:folds]
    held_out = [part[:_MAX_HELD_OUT] for part in parts if 0 < len(part) < len(usable)]
    score = partial(_score_candidates, job, log_margins, epochs=epochs)
    # One fold's small steps keep only one core busy. Several processes must keep to one order.
    with all_cores() as cores:
        threads = cores if jax.process_count() == 1 else 1
        total = sum(map_ahead(score, held_out, threads), np.zeros(len(log_margins)))
    best = pick_candidate(total)
    return float(log_margins[best]), best


def list_candidates(job: Job) -> HostArray:
    """List ln γ for each candidate, from the one under which the constraints act least."""
    start, x = job.learner.build_model(job.start.carry.params), job.visible.x[:_SAMPLE_ROWS]
    log_unit = start.degree * math.log(np.mean(np.square(x, dtype=float)) or 1) / 2
    if isinstance(job.problem.task, Regression):
        log_unit += _LOG_FACTOR_IN_REGRESSION
    circuit = find_circuit(start)
    if circuit is not None and not circuit.homogeneity.has_sums:
        usual = start.radii_for(job.learner.p)
        log_unit += circuit.log_radii(job.learner.radii) - circuit.log_radii(usual)
    # A wide or deep network starts with far smaller outputs, and the range must reach below those.
    per_halving = start.degree * math.log(2)
    log_start = np.median(float64_outputs(start, x)[1])
    to_start = (log_unit - log_start + math.log(4)) / per_halving
    loosest = max(_LOOSEST, to_start) if np.isfinite(to_start) else _LOOSEST
    return log_unit - per_halving * np.geomspace(loosest, _TIGHTEST, _CANDIDATES)


def pick_candidate(losses: HostArray) -> int:
    """Return the index of the best candidate, given each one's loss on the held-out rows.

    A few rows give noisy losses, so each is averaged with those of its neighbours. The loss may
    rise steeply on one side of the best γ, so a neighbour counts as at most twice as bad.

    >>> pick_candidate(np.array([9.0, 8.0, 8.0, 8.0, 12.0, 7.0, 30.0]))
    2
    """
    padded = np.pad(losses, 1, mode="edge")
    neighbours = np.minimum([padded[:-2], padded[2:]], 2 * losses)
    return int(np.argmin(2 * losses + neighbours.sum(axis=0)))


def _score_candidates(
    job: Job, log_margins: HostArray, held_out: HostArray, epochs: int
) -> HostArray:
    """Train all candidates without the `held_out` rows, and sum each one's losses on those."""
    weight = np.array(job.rows.weight)
    weight[held_out] = 0
    hyper = job.hyper._replace(
        total_steps=np.array(job.hyper.total_steps / job.epochs * epochs, np.float32),
        log_margins=log_margins.astype(np.float32),
    )
    stacked = jax.tree.map(lambda leaf: np.stack([leaf] * len(log_margins)), job.start.carry)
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
    for j, log_margin in enumerate(log_margins):
        params = jax.tree.map(lambda leaf, j=j: leaf[j], trained.carry.params)
        with np.errstate(all="ignore"):  # A candidate may have diverged.
            losses = judge.with_margin(log_margin).evaluation(params, final=True).losses("train")
        totals.append(np.nan_to_num(losses.astype(float), nan=1) @ job.rows.weight[held_out])
    return np.array(totals)
