"""Train a run that picked its rows again, from its compression set alone."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import jax
import numpy as np

from pnnjax.analysis.certificates.picked_rows import compression_set, seal
from pnnjax.analysis.decisions import float64_outputs, mistakes
from pnnjax.analysis.intervals import Target
from pnnjax.data.features import PIXELWISE
from pnnjax.runs.config import Config, check_keys
from pnnjax.runs.images import grid_of
from pnnjax.runs.objects import refuse_unnamed_code, require_objects, separated
from pnnjax.runs.request import own_model_of
from pnnjax.runs.run import Run
from pnnjax.training.arithmetic import describe_hardware, fix_threads
from pnnjax.training.job import Job
from pnnjax.training.picking.pool import only_rows
from pnnjax.training.picking.rounds import Rounds
from pnnjax.training.program import Program
from pnnjax.training.trainer import Trainer
from pnnjax.utils.arrays import HostArray
from pnnjax.utils.settings import names_in


class Retraining(NamedTuple):
    """What came of training a run again on its compression set alone."""

    outcome: Literal["the same", "other arithmetic", "not the same"]
    differences: tuple[str, ...] = ()
    """Under "other arithmetic": how this machine differs from the one that trained the run."""


def retrain(run: Run, picked: HostArray, code: Mapping[str, Any]) -> Retraining:
    """Find out whether the compression set gives the same picks and weights, bit for bit."""
    summary, hardware = run.summary, run.reviewed_setup.hardware
    if hardware:
        fix_threads(hardware["threads"])
    kept = _compression_set(run, picked)
    job = job_on(run, kept, code)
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
    if np.array_equal(kept[state.picked], picked) and all(map(np.array_equal, new, old)):
        return Retraining("the same")
    # The first picks follow from the rows' hashes, and so from no arithmetic but a feature map's.
    first = slice(job.plan.totals[0])
    is_exact = run.reviewed_setup.input_map.features in PIXELWISE
    starts_otherwise = is_exact and not np.array_equal(kept[state.picked][first], picked[first])
    is_edited = summary["seal"] != seal(run.params, picked)
    if starts_otherwise or is_edited or not (found := _differences(hardware)):
        return Retraining("not the same")
    return Retraining("other arithmetic", found)


def _differences(then: Mapping[str, Any] | None) -> tuple[str, ...]:
    """List how this machine's arithmetic may differ from that which a run recorded."""
    if then is None:
        return ("the run did not record its hardware",)
    if "resumed_on" in then:
        return ("the run was resumed on other hardware than it began on",)
    now = describe_hardware().items()
    return tuple(
        f"{key} was {then.get(key)!r} and is {new!r}" for key, new in now if then.get(key) != new
    )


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
