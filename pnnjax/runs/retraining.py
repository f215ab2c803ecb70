"""Train a run that picked its rows again, from its compression set alone."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from pnnjax.analysis.certificates.picked_rows import compression_set
from pnnjax.analysis.decisions import float64_outputs, mistakes
from pnnjax.analysis.intervals import Target
from pnnjax.runs.config import Config, check_keys
from pnnjax.runs.images import grid_of
from pnnjax.runs.objects import refuse_unnamed_code, require_objects, separated
from pnnjax.runs.request import own_model_of
from pnnjax.runs.run import Run
from pnnjax.training.job import Job
from pnnjax.training.picking.pool import only_rows
from pnnjax.training.picking.rounds import Rounds
from pnnjax.training.program import Program
from pnnjax.training.trainer import Trainer
from pnnjax.utils.arrays import HostArray
from pnnjax.utils.settings import names_in


def retrains_alike(run: Run, picked: HostArray, code: Mapping[str, Any]) -> bool:
    """Tell whether the compression set gives the same picks and weights, bit for bit."""
    kept = _compression_set(run, picked)
    job, summary = job_on(run, kept, code), run.summary
    assert job.plan is not None
    # Validation rows may have chosen the weights of an earlier round.
    kept_round = summary.get("best_epoch", summary["epoch"])
    kept_round = kept_round if run.unfinished_at is None else summary["epoch"]
    state, params = job.start, job.start.params
    for state in Rounds(job, Trainer([job], devices=1)).train(
        job.start, job.plan, summary["epoch"]
    ):
        params = state.params if state.epoch == kept_round else params
    new, old = (jax.tree.leaves((p["weights"], p["extras"])) for p in (params, run.params))
    return np.array_equal(kept[state.picked], picked) and all(map(np.array_equal, new, old))


def _compression_set(run: Run, picked: HostArray) -> HostArray:
    x, y = run.setup_and_rows()[1].counted
    outputs = float64_outputs(run.network, x)
    if run.classes is not None:
        return compression_set(picked, mistakes(outputs[0], y))
    misses = Target(*run.predictor.target).ceilings(outputs, y)
    misses[picked] = np.inf
    size = run.summary.get("compression_size", len(picked))
    return np.union1d(picked, np.argsort(-misses, kind="stable")[:size])


def job_on(run: Run, places: HostArray, code: Mapping[str, Any]) -> Job:
    """Set the run up again with these of its counted rows, its reserved rows and its plan."""
    check_keys(code, names_in(Config, "code"))
    texts, objects = separated(code)
    if "model" not in code:
        objects |= own_model_of(run)
    # The rows are mapped already, and nothing is measured.
    unused = dict.fromkeys(names_in(Config, "hooks"), ()) | {"features": None}
    config = run.config.updated(**texts | unused)
    refuse_unnamed_code(config, {**code, **objects}, "this run")
    require_objects(config, objects)
    setup, problem = run.setup_and_rows()
    program = Program.of(config, objects, type(problem.task), grid_of(config, setup.encoding.shape))
    rows = np.concatenate([np.arange(problem.reserved), problem.reserved + places])
    fewer = replace(only_rows(problem, rows), reserved=problem.reserved)
    return replace(Job.of(config, program, fewer, setup.known_provenance), plan=setup.plan)
