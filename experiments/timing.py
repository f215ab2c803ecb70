"""What the step benchmarks share."""

import statistics
import time
from collections.abc import Callable, Mapping

import jax

from pnnjax.training.epochs import epoch_order
from pnnjax.training.job import Job

Epoch = Callable[[], object]


def trainers_epoch(job: Job) -> Epoch:
    """The trainer's own epoch. It is internal, as every public call also evaluates."""
    carry, *fixed = jax.device_put((job.start.carry, job.hyper, job.rows))
    steps = jax.jit(job.learner.steps)
    order = epoch_order(len(job.rows.x), job.batch_size, 0, 0)

    def epoch() -> None:
        nonlocal carry
        carry, _ = jax.block_until_ready(steps(carry, *fixed, order, order, len(order)))

    return epoch


def median_seconds(contestants: Mapping[str, Epoch], rounds: int) -> dict[str, float]:
    """They take turns, after one round in which to compile."""
    seconds: dict[str, list[float]] = {name: [] for name in contestants}
    for _ in range(rounds + 1):
        for name, run_epoch in contestants.items():
            began = time.perf_counter()
            run_epoch()
            seconds[name].append(time.perf_counter() - began)
    return {name: statistics.median(times[1:]) for name, times in seconds.items()}
