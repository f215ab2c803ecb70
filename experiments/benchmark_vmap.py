"""When an epoch of eight runs is faster under `vmap` than one run after another."""

import jax
import numpy as np
from timing import median_seconds, trainers_epoch

from pnnjax.experiment.launch import set_up
from pnnjax.experiment.request import make_request
from pnnjax.training.epochs import epoch_order

RUNS, WIDTHS = 8, (8, 16, 32, 64, 128, 256)
DATA = {"digits": {}, "fashion-mnist": {"subset": 5000}}


def speed_up(**settings: object) -> str:
    _, job = set_up(make_request(None, settings), None)
    batch_size = job.batch_size
    order = epoch_order(len(job.rows.x), batch_size, 0, 0)
    inputs = (job.start.carry, job.hyper, job.rows, order, order, np.int32(len(order)))
    stacked = jax.device_put(jax.tree.map(lambda leaf: np.stack([leaf] * RUNS), inputs))
    epoch = trainers_epoch(job)
    together = jax.jit(job.learner.ensemble_steps)
    contestants = {
        "apart": lambda: [epoch() for _ in range(RUNS)],
        "together": lambda: jax.block_until_ready(together(*stacked)),
    }
    seconds = median_seconds(contestants, 5)
    products = batch_size * sum(w.size for w in job.start.carry.params["weights"])
    return f"{seconds['apart'] / seconds['together']:.2f}× ({products / 1e6:.2g})"


print(f"| width | {' | '.join(map(str, WIDTHS))} |\n|---{'|---' * len(WIDTHS)}|")
for data, more in DATA.items():
    print(f"| {data} | {' | '.join(speed_up(data=data, width=w, **more) for w in WIDTHS)} |")
