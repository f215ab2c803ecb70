"""From a request to a run that is ready for `fit`, with every check made and nothing written."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from pnnjax.analysis.certificates import with_own_certificates
from pnnjax.data.settings import describe_no_effect
from pnnjax.errors import PnnjaxError
from pnnjax.models.network import Params
from pnnjax.runs.config import Config
from pnnjax.runs.description import check_network, describe_network, is_same_entry
from pnnjax.runs.folder import RunFolder
from pnnjax.runs.given_model import params_of_model
from pnnjax.runs.migration import objective_then
from pnnjax.runs.objects import entries_of, require_objects
from pnnjax.runs.picking import require_blindness, with_plan
from pnnjax.runs.planning import Reader, rows_and_program
from pnnjax.runs.request import Request
from pnnjax.runs.run import Run
from pnnjax.runs.setup import Setup
from pnnjax.training.arithmetic import describe_hardware
from pnnjax.training.callbacks import as_callback
from pnnjax.training.job import Job, with_defaults
from pnnjax.training.measurements import measure
from pnnjax.training.metrics import as_metrics
from pnnjax.training.objectives import OBJECTIVES

_WHERE_RADII_ACT = "they act under objective fixed-scale, or paper with a margin"


@dataclass(frozen=True, eq=False)
class PreparedRun:
    """A run before its first step."""

    asked: Config
    config: Config
    """The same, with all that was left open decided."""
    setup: Setup
    job: Job
    init: Params | None


def prepare(
    request: Request, folder: RunFolder | None, read: Reader = Request.split
) -> PreparedRun:
    """Decide all that was left open. A run that `folder` has begun keeps what it decided."""
    asked, objects = request.config, dict(request.objects)
    require_objects(asked, objects)
    begun = folder if folder is not None and folder.is_set_up else None
    config = asked if begun is None else begun.continued(asked)
    if (
        begun
        and (then := objective_then(config.objective, begun.format_version)) != config.objective
    ):
        objects["objective"] = OBJECTIVES[then]
    request = replace(request, config=config, objects=objects)
    config, program, setup, problem = rows_and_program(request, begun, read)
    if setup.known_provenance.assume_independent:  # Perhaps from the parent.
        config = config.updated(assume_independent=True)
    if config.pick_rows:
        require_blindness(config)
    if not problem.has_constant and (config.bias or program.template.needs_constant):
        raise PnnjaxError(
            f"{'bias' if config.bias else 'a sum of signals of different degrees'} needs a "
            "constant input, and features raw has none by default; give one, as in --constant 0.5"
        )
    config = config.updated(augment=bool(config.augment), bias=bool(config.bias))
    config = with_defaults(config, program, problem)

    init = None
    if begun is not None and config.init:
        init, _ = begun.read_params("init.npz")
    elif request.parent is not None:
        init = request.parent.params
    elif "init" in objects:
        init = params_of_model(objects["init"], program)
    job = Job.of(config, program, problem, setup.known_provenance, init)
    model = program.build(job.start.carry.params)
    network = describe_network(model)
    if begun is not None:
        check_network(begun.path, setup.network, model)
        # The release that began the run may have drawn another start.
        job = replace(job, first_matrices=begun.start())
    elif request.parent is not None:
        _require_same_architecture(
            request.parent, network | ({"bias": True} if config.bias else {})
        )
    shapes = tuple(w.shape for w in model.matrices)
    setup = replace(setup, network=network, shapes=shapes, network_digest=config.network_digest)
    if begun is None and model.is_homogeneous and program.objective.cancels_radii(config):
        reason = f"objective {config.objective} cancels the radii; {_WHERE_RADII_ACT}"
        cancelled = describe_no_effect(config, ("radii", "radius_scale"), reason)
        setup = replace(setup, warnings=(*setup.warnings, *cancelled))
    if begun is None:
        choices = program.objective.choices(config, model, job.hyper.constants)
        setup = replace(setup, objective_choices=choices, hardware=describe_hardware())
        config = config.updated(**{k: v for k, v in choices.items() if k in vars(config)})
    elif setup.hardware and setup.hardware != (now := describe_hardware()):
        setup = replace(setup, hardware={**setup.hardware, "resumed_on": now})
    job = _with_hooks(job, config, objects)
    if config.pick_rows:
        setup, job = with_plan(setup, job)
    return PreparedRun(asked, config, setup, job, init)


def _with_hooks(job: Job, config: Config, objects: Mapping[str, object]) -> Job:
    """Add the user's metrics, certificates and callbacks."""
    if config.certificates and config.task != "classification":
        raise PnnjaxError("certificates are for classification; leave them out, or use a metric")
    job = replace(
        job,
        metrics=as_metrics(entries_of("metrics", config, objects)),
        certificates=with_own_certificates(entries_of("certificates", config, objects)),
    )
    if config.metrics or config.certificates:  # Tried now, so that a faulty one leaves no run.
        measure(job.evaluation(job.start.carry.params, final=False), job.certificates, job.metrics)
    callbacks = entries_of("callbacks", config, objects).values()
    return replace(job, callbacks=tuple(map(as_callback, callbacks)))


def _require_same_architecture(parent: Run, wanted: dict[str, object]) -> None:
    found = parent.description | {"bias": bool(parent.config.bias)}
    differing = (key for key in wanted if not is_same_entry(key, wanted[key], found.get(key)))
    if key := next(differing, None):
        raise PnnjaxError(
            f"init has another architecture: its {key} is {found.get(key)!r}, and this run's is "
            f"{wanted[key]!r}; leave that setting out, or start from another run"
        )
