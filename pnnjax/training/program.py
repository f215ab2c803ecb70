"""What is fixed at compile time, and the step and the epoch that are compiled from it."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from pnnjax.constraints import Constraint, projection
from pnnjax.constraints.resolve import constraint_from
from pnnjax.data.wording import join_values
from pnnjax.errors import PnnjaxError
from pnnjax.models.architecture import Architecture
from pnnjax.models.base import PolynomialNetwork, name_of, set_extras
from pnnjax.models.biases import bias_masks, require_chain
from pnnjax.models.modules import resolve_model
from pnnjax.models.network import Params
from pnnjax.models.operators import Grid
from pnnjax.training import compiled
from pnnjax.training.architectures import hidden_sizes, pixels_of, with_layout
from pnnjax.training.objectives import objective_for
from pnnjax.training.objectives.base import Batch, Context, Objective
from pnnjax.training.optimizers import Hyperparameters, named_optimizer, with_plain_keys
from pnnjax.training.settings import TrainingSettings
from pnnjax.training.tasks import Task
from pnnjax.utils.arrays import Array, HostArray, Scalar
from pnnjax.utils.plugins import reported
from pnnjax.utils.settings import one_for_each

# Logarithms of outputs grow with the degree, and have to fit float32.
_MAX_DEGREE = 10**30
_MAX_WEIGHTS = 10**9
_MAX_LAYERS = 256


class Carry(NamedTuple):
    """All that a step changes. Checkpoints name their arrays by these fields."""

    params: Params
    optimizer: optax.OptState
    step: Array


@dataclass(frozen=True, eq=False)
class Program:
    """The network, constraints, objective and optimiser. Equal programs share what is compiled."""

    architecture: Architecture
    template: PolynomialNetwork
    """The model at width 1, for all that its wiring decides."""
    p: float
    radii: tuple[float, ...]
    constraints: tuple[Constraint, ...]
    objective: Objective
    optimizer: str | optax.GradientTransformation
    bias: bool
    origin: Hashable
    """What it was made from. Runs of one sweep that have this in common can train together."""

    @staticmethod
    def of(
        settings: TrainingSettings,
        objects: Mapping[str, Any],
        task: type[Task],
        grid: Grid | None = None,
    ) -> "Program":
        """Check the settings against each other. `objects` stand in for those they name.

        `grid` is the size of the images, if the rows are images.
        """
        names = ("model", "constraint", "objective", "optimizer")
        given = {name: objects.get(name, getattr(settings, name)) for name in names}
        architecture = with_layout(resolve_model(given["model"]), settings, grid)
        template = _template(architecture, settings)
        count, degrees, p = len(template.matrices), template.degrees, settings.p
        radii = template.radii_for(p) if settings.radii is None else settings.radii
        radii = template.checked_radii(radii, count, degrees)
        radii = template.checked_radii([settings.radius_scale * r for r in radii], count, degrees)
        specs = one_for_each("constraint", given["constraint"], count, "matrices")
        constraints = tuple(
            constraint_from(spec, p=p, radius=r) for spec, r in zip(specs, radii, strict=True)
        )
        objective = objective_for(given["objective"], settings, task)
        parts = (id(objects[name]) if name in objects else given[name] for name in names[1:])
        origin = (architecture, *parts, count, degrees, settings.activation, p, radii, task.name)
        if bias := bool(settings.bias):
            _require_room_for_bias(template, constraints)
        return Program(
            architecture,
            template,
            p,
            radii,
            constraints,
            objective,
            given["optimizer"],
            bias,
            (*origin, bias),
        )

    @cached_property
    def _identity(self) -> Hashable:
        """The program as a value, or a token of its own if a part could change between runs."""
        # A subclass may add state, so the declaration is not inherited.
        parts = (self.objective, *self.constraints)
        if isinstance(self.optimizer, str) and all(vars(type(p)).get("stateless") for p in parts):
            try:
                circuit = self.template.circuit(sums=True)
                return self.architecture, circuit, self.bias, self.p, self.optimizer, *parts
            except PnnjaxError:
                pass
        return object()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Program) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    @property
    def has_room_for_bias(self) -> bool:
        """Whether each hidden layer can grow by a constant unit, and lose none of its own."""
        try:
            _require_room_for_bias(self.template, self.constraints)
        except PnnjaxError:
            return False
        # The template has width 1, so a taller matrix is of a size that the model fixes.
        return all(len(w) == 1 for w in self.template.matrices)

    def build(self, params: Params) -> PolynomialNetwork:
        """Build the model with these parameters."""
        template = self.template
        model = self.architecture(params["weights"], template.degrees, template.activation)
        set_extras(model, params["extras"])
        return model

    def initial_carry(self, params: Params, hyper: Hyperparameters, batch: Batch) -> Carry:
        """Put the weights inside their constraints, once the loss has been traced on a batch."""
        shapes = compiled.shapes_of(params, hyper, batch)
        with reported("Tracing the objective", "write it and the model with jax.numpy"):
            first_loss = compiled.jitted(Program._first_loss, (self,), shapes)
            loss = first_loss.eval_shape(params, hyper, batch)
        shape = getattr(loss, "shape", type(loss).__name__)
        if shape != () or not jnp.issubdtype(loss.dtype, jnp.floating):
            raise PnnjaxError(f"the objective's `loss` gave shape {shape}; return a single float")
        start = compiled.jitted(Program._start, (self,), shapes)
        pairs = zip(self.constraints, params["weights"], strict=True)
        if not (isinstance(self.optimizer, str) and all(c.contains(w) for c, w in pairs)):
            carry: Carry = jax.device_get(start(params, hyper))
            self._require_projected(params, carry.params)
            return carry
        # The named optimisers start from zeros, so there is nothing to compile.
        zeros = jax.tree.map(lambda a: np.zeros(a.shape, a.dtype), start.eval_shape(params, hyper))
        return zeros._replace(params=params)

    def loss(self, params: Params, hyper: Hyperparameters, batch: Batch, progress: Scalar) -> Array:
        context = Context(params["scalars"], hyper.constants, progress, self.p)
        return self.objective.loss(self.build(params), batch, context)

    def step(self, carry: Carry, hyper: Hyperparameters, batch: Batch) -> tuple[Carry, Array]:
        """Take one update, and project."""
        progress = (carry.step - hyper.first_step + 0.5) / hyper.total_steps

        def loss_of(params: Params) -> Array:
            return self.loss(params, hyper, batch, progress)

        loss, grads = jax.value_and_grad(loss_of)(carry.params)
        updates, optimizer = self._transformation(hyper, progress).update(
            grads, carry.optimizer, carry.params, value=loss, grad=grads, value_fn=loss_of
        )
        return Carry(optax.apply_updates(carry.params, updates), optimizer, carry.step + 1), loss

    def steps(
        self,
        carry: Carry,
        hyper: Hyperparameters,
        rows: Batch,
        order: Array,
        numbers: Array | None = None,
    ) -> tuple[Carry, Array]:
        """Take a step for each line of `order`, (steps, batch), and return the mean loss.

        `order` holds places in `rows`, or -1 for padding. `numbers` has the same shape, and seeds
        each row's augmentation in place of it.
        """

        def body(carry: Carry, indices: tuple[Array, Array]) -> tuple[Carry, Array]:
            chosen, numbered = indices
            real = (chosen >= 0).astype(rows.weight.dtype)
            batch = jax.tree.map(lambda part: part[jnp.maximum(chosen, 0)], rows)
            if hyper.images is not None:
                batch = batch._replace(x=hyper.images(batch.x, numbered, carry.step))
            return self.step(
                carry, hyper, batch._replace(weight=batch.weight * (real / real.sum()))
            )

        carry, losses = jax.lax.scan(body, carry, (order, order if numbers is None else numbers))
        return carry, losses.mean()

    def ensemble_steps(self, *stacked: Any) -> tuple[Carry, Array]:
        """Map `steps` over a leading axis of runs."""
        return jax.vmap(self.steps)(*stacked)

    def _require_projected(self, before: Params, after: Params) -> None:
        """Repeat outside `jit` any projection that failed, as only there can it say why."""
        for c, w, found in zip(self.constraints, before["weights"], after["weights"], strict=True):
            if not np.isfinite(found).all():
                c.project(jnp.asarray(w))

    def _first_loss(self, params: Params, hyper: Hyperparameters, batch: Batch) -> Array:
        if hyper.images is not None:
            batch = batch._replace(x=hyper.images.input_map.traced(batch.x))
        return self.loss(params, hyper, batch, jnp.float32(0.5))

    def _start(self, params: Params, hyper: Hyperparameters) -> Carry:
        pairs = zip(self.constraints, params["weights"], strict=True)
        params = {**params, "weights": tuple(c.project(jnp.asarray(w)) for c, w in pairs)}
        return Carry(params, self._transformation(hyper, 0.0).init(params), jnp.int32(0))

    def _transformation(
        self, hyper: Hyperparameters, progress: Scalar
    ) -> optax.GradientTransformationExtraArgs:
        # Stored checkpoints name the optimiser's arrays by their place in this chain.
        constraints = {f"weights/{j}": c for j, c in enumerate(self.constraints)}
        if isinstance(self.optimizer, str):
            optimizer = named_optimizer(self.optimizer, hyper, progress)
        else:
            optimizer = with_plain_keys(self.optimizer)
        if self.bias:
            optimizer = optax.chain(optimizer, optax.stateless(self._masked))
        return optax.chain(optimizer, projection(constraints, layout="out_in"))

    def _masked(self, updates: Params, params: Params) -> Params:
        """Keep each constant unit from reading anything but the constant before it."""
        steps = updates["weights"]
        masks = bias_masks(self.template.circuit(), [step.shape for step in steps])
        return updates | {"weights": tuple(map(jnp.multiply, steps, masks))}


def _require_room_for_bias(template: PolynomialNetwork, constraints: Sequence[Constraint]) -> None:
    require_chain(template.circuit("bias"), name_of(type(template)))
    for constraint in constraints[:-1]:
        if not getattr(constraint, "keeps_zeros", False):
            raise PnnjaxError(
                f"bias needs constraints that leave an entry of 0 at 0, and "
                f"{type(constraint).__name__} may not; leave bias out, or if yours does, give it "
                "the attribute keeps_zeros = True"
            )


def _template(architecture: Architecture, settings: TrainingSettings) -> PolynomialNetwork:
    """Check the network's size against the limits, and build it at width 1."""
    if (layers := settings.depth + len(settings.channels or ())) > _MAX_LAYERS:
        raise PnnjaxError(
            f"{layers:,} layers are past the limit of {_MAX_LAYERS}, as each one is compiled "
            "on its own; use a smaller depth"
        )
    hidden, inputs = hidden_sizes(architecture, settings), pixels_of(architecture)
    if sum(map(math.prod, architecture.shapes([inputs, *hidden, 1]))) > _MAX_WEIGHTS:
        raise PnnjaxError(
            f"layers of {join_values(hidden, 4)} need over 1e9 weights; use smaller ones"
        )
    shapes = architecture.shapes([inputs, *[1] * len(hidden), 1])
    degrees = architecture.checked_degrees(settings.degree, settings.activation, len(shapes))
    if math.prod(degrees) > _MAX_DEGREE or max(degrees, default=2) > 50:
        raise PnnjaxError(
            f"depth {settings.depth} with degree {max(degrees)} is beyond float32 training; "
            "keep each degree at 50 or less and their product below 1e30"
        )
    with reported(f"Building the model {name_of(architecture.kind)}", "check its arguments"):
        return architecture([np.ones(shape) for shape in shapes], degrees, settings.activation)


def epoch_order(rows: int, batch_size: int, seed: int, epoch: int) -> HostArray:
    """Shuffle the rows into (steps, batch), with -1 for padding, which is spread over the steps."""
    steps = -(-rows // batch_size)
    order = np.full(steps * min(batch_size, rows), -1, np.int32)
    order[:rows] = np.random.default_rng([seed, epoch]).permutation(rows)
    return order.reshape(-1, steps).T
