"""Check a compression certificate, by training the run again on its compression set alone.

The certificate assumes that no other counted row affected the network. If so, training without
those rows gives the same picks and the same weights, bit for bit.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import jax
import numpy as np

from pnnjax.evaluation.certificates import compression_set
from pnnjax.evaluation.guarantees import digest_weights
from pnnjax.evaluation.measurements import Measurements, Position, RegressionMeasurements
from pnnjax.evaluation.outputs import float64_outputs, mistakes
from pnnjax.evaluation.problem import Problem, select_rows
from pnnjax.models.network import Network
from pnnjax.store import migrate
from pnnjax.store.config import Config, check_keys
from pnnjax.store.network import StoredNetwork
from pnnjax.store.objects import refuse_unnamed_code, require_objects, split_off_objects
from pnnjax.store.spec import RunSpec
from pnnjax.training.devices import describe_hardware, fix_threads
from pnnjax.training.job import Job, build_job
from pnnjax.training.learner import build_learner
from pnnjax.training.picking import Rounds
from pnnjax.utils.arrays import HostArray
from pnnjax.utils.settings import names_in


class Retraining(NamedTuple):
    """The result of training a run again on its compression set alone.

    Attributes:
        outcome: Whether the picks and the weights came out the same. "other arithmetic" means that
            they did not, but that this machine may round differently.
        differences: In that case, how this machine differs from the one that trained the run.
    """

    outcome: Literal["the same", "other arithmetic", "not the same"]
    differences: tuple[str, ...] = ()


def retrain(
    spec: RunSpec,
    problem: Problem,
    weights: StoredNetwork,
    picked: HostArray,
    position: Position,
    found: Measurements,
    code: Mapping[str, Any],
) -> Retraining:
    """Find out whether the compression set alone gives the same picks and weights, bit for bit.

    `position` and `found` are from the run's last record, and `code` is as for `Run.retrain`.
    """
    if spec.hardware:
        fix_threads(spec.hardware["threads"])
    kept = _find_compression_set(spec, problem, weights.network, picked, found)
    job = rebuild_job(spec, problem, weights, kept, code)
    assert job.plan is not None
    # Validation rows may have chosen the weights of an earlier round.
    chose_best = position.final and position.best_epoch is not None
    kept_round = position.best_epoch if chose_best else position.epoch
    state, params = job.start, job.start.params
    for state in Rounds(job).train(job.start, job.plan, position.epoch):
        params = state.params if state.epoch == kept_round else params
    new, old = (jax.tree.leaves((p["weights"], p["extras"])) for p in (params, weights.params))
    if np.array_equal(kept[state.picked], picked) and all(map(np.array_equal, new, old)):
        return Retraining("the same")

    # The first picks follow from the rows' hashes, and so from no arithmetic but a feature map's.
    first = slice(job.plan.totals[0])
    is_exact = spec.input_map.is_pixelwise
    starts_otherwise = is_exact and not np.array_equal(kept[state.picked][first], picked[first])
    is_edited = found.weights_digest != digest_weights(weights.params, picked)
    differences = _compare_hardware(spec.hardware)
    if starts_otherwise or is_edited or not differences:
        return Retraining("not the same")
    return Retraining("other arithmetic", differences)


def _compare_hardware(then: Mapping[str, Any] | None) -> tuple[str, ...]:
    """List how this machine's arithmetic may differ from that which a run recorded."""
    if then is None:
        return ("the run did not record its hardware",)
    if "resumed_on" in then:
        return ("the run was resumed on other hardware than it began on",)
    now = describe_hardware().items()
    return tuple(
        f"{key} was {then.get(key)!r} and is {new!r}" for key, new in now if then.get(key) != new
    )


def _find_compression_set(
    spec: RunSpec, problem: Problem, network: Network, picked: HostArray, found: Measurements
) -> HostArray:
    """List the picked rows and the mistakes, or in regression those and the largest residuals."""
    x, y = problem.counted
    outputs = float64_outputs(network, x)
    if not isinstance(found.task, RegressionMeasurements):
        return compression_set(picked, mistakes(outputs[0], y))
    scale = spec.output_scale(found.task.log_gain)
    misses = scale.ceilings(outputs, y)
    misses[picked] = np.inf
    size = found.compression_size or len(picked)
    return np.union1d(picked, np.argsort(-misses, kind="stable")[:size])


def rebuild_job(
    spec: RunSpec,
    problem: Problem,
    weights: StoredNetwork,
    counted: HostArray,
    code: Mapping[str, Any],
) -> Job:
    """Set a run up again with its plan, its reserved rows, and only these of its counted rows."""
    assert spec.plan is not None
    check_keys(code, names_in(Config, "code"))
    texts, objects = split_off_objects(code)
    if "model" not in code:
        objects |= weights.own_architecture(spec.config.model)
    # The rows are mapped already, and nothing is measured.
    unused = dict.fromkeys(names_in(Config, "hooks"), ()) | {"features": None}
    config = spec.config.updated(**texts | unused)
    refuse_unnamed_code(config, {**code, **objects}, "this run")
    require_objects(config, objects)
    learner = build_learner(config, objects, type(problem.task), spec.grid)
    learner = replace(learner, has_plain_steps=migrate.is_earlier(spec.format_version))
    rows = np.concatenate([np.arange(problem.reserved), problem.reserved + counted])
    fewer = replace(select_rows(problem, rows), reserved=problem.reserved)
    return build_job(config, learner, fewer, spec.budget).with_plan(spec.plan, spec.budget)
