"""What is fixed at compile time, and the step and the epoch that are compiled from it."""

import math
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from pnnjax.constraints import Constraint, projection, resolve_constraint
from pnnjax.constraints.protocol import require_constraint
from pnnjax.data.wording import listed
from pnnjax.errors import PnnjaxError
from pnnjax.models import ImageNetwork, PolynomialNetwork
from pnnjax.models.network import Params
from pnnjax.models.operators import Grid
from pnnjax.models.resolve import architecture
from pnnjax.models.signals import Array
from pnnjax.training.architectures import hidden_sizes, laid_out
from pnnjax.training.compiled import jitted
from pnnjax.training.objectives import OBJECTIVES, objective_for
from pnnjax.training.objectives.base import Batch, Context, Objective
from pnnjax.training.optimizers import Tuning, named_optimizer, with_plain_keys
from pnnjax.training.settings import TrainingSettings, one_for_each
from pnnjax.training.tasks import Task
from pnnjax.utils.plugins import reported

# Logarithms of outputs grow with the degree, and have to fit float32.
_MAX_DEGREE = 10**30
_MAX_WEIGHTS = 10**9
_MAX_LAYERS = 256


class Carry(NamedTuple):
    """All that a step changes. Checkpoints name their arrays by these fields."""

    params: Params
    optimizer: Any
    step: Array


@dataclass(frozen=True)
class Program:
    """The network, constraints, objective and optimiser. It compiles once for each shape."""

    architecture: type[PolynomialNetwork]
    hidden_layers: int
    degrees: tuple[int, ...]
    activation: str
    p: float
    radii: tuple[float, ...]
    constraints: tuple[Constraint, ...]
    objective: Objective
    optimizer: Any
    key: Hashable
    """Equal for programs that do the same, so that their runs can train together."""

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
        if (layers := settings.depth + len(settings.channels or ())) > _MAX_LAYERS:
            raise PnnjaxError(
                f"{layers:,} layers are past the limit of {_MAX_LAYERS}, as each one is compiled "
                "on its own; use a smaller depth"
            )
        names = ("model", "constraint", "objective", "optimizer")
        given = {name: objects.get(name, getattr(settings, name)) for name in names}
        kind = laid_out(architecture(given["model"]), settings, grid)
        hidden = hidden_sizes(kind, settings)
        count, degrees = _checked_sizes(kind, hidden, settings)
        default = kind.radii_at(settings.p, count, degrees)
        radii = kind.checked_radii(
            default if settings.radii is None else settings.radii, count, degrees
        )
        radii = kind.checked_radii([settings.radius_scale * r for r in radii], count, degrees)
        specs = one_for_each("constraint", given["constraint"], count, "matrices")
        constraints = tuple(_built(s, settings.p, r) for s, r in zip(specs, radii, strict=True))
        objective = objective_for(given["objective"], settings, task)
        network = (len(hidden), degrees, settings.activation, settings.p, radii)
        parts = (id(objects[name]) if name in objects else given[name] for name in names)
        layout = kind.layout if issubclass(kind, ImageNetwork) else None
        key = (*network, task.name, layout, *parts)
        program = Program(kind, *network, constraints, objective, given["optimizer"], key)
        # A user's object may be unhashable, or may have changed since it was last compiled.
        return _first_equal(program) if program.is_built_in else program

    @cached_property
    def degree(self) -> int:
        """The degree D of the polynomial."""
        wiring = self.hidden_layers, len(self.radii), self.degrees, self.activation
        with reported(f"Building the model {self.architecture.own_name()}", "check its arguments"):
            return self.architecture.thin(*wiring).degree

    def build(self, params: Params) -> PolynomialNetwork:
        """The network with these parameters."""
        model = self.architecture(params["weights"], self.degrees, self.activation)
        return model.with_extras(params["extras"])

    def loss(self, params: Params, tuning: Tuning, batch: Batch, progress: Array) -> Array:
        context = Context(params["scalars"], tuning.constants, progress, self.p)
        return self.objective.loss(self.build(params), batch, context)

    def check_loss(self, params: Params, tuning: Tuning, batch: Batch) -> None:
        """Refuse a loss that cannot be traced or is not one number, without compiling it."""
        if self.is_built_in:
            return
        with reported("Tracing the objective", "write it and the model with jax.numpy"):
            if tuning.feed is not None:
                batch = batch._replace(x=tuning.feed.input_map.apply(batch.x))
            found = jax.eval_shape(self.loss, params, tuning, batch, np.float32(0.5))
        shape = getattr(found, "shape", type(found).__name__)
        if shape != () or not jnp.issubdtype(found.dtype, jnp.floating):
            raise PnnjaxError(f"the objective's `loss` gave shape {shape}; return a single float")

    def initial_carry(self, params: Params, tuning: Tuning) -> Carry:
        """The carry before the first step, with the weights inside their constraints."""
        pairs = zip(self.constraints, params["weights"], strict=True)
        if self.is_built_in and all(c.contains(w) for c, w in pairs):
            # The named optimisers start from zeros, so there is nothing to compile.
            shapes = jax.eval_shape(self._transformation(tuning, 0.0).init, params)
            zeros = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)
            return Carry(params, zeros, np.zeros((), np.int32))
        carry: Carry = jax.device_get(jitted(self._start)(params, tuning))
        return carry

    def step(self, carry: Carry, tuning: Tuning, batch: Batch) -> tuple[Carry, Array]:
        """One update and its projection."""
        progress = (carry.step + 0.5) / tuning.total_steps

        def loss_of(params: Params) -> Array:
            return self.loss(params, tuning, batch, progress)

        loss, grads = jax.value_and_grad(loss_of)(carry.params)
        updates, optimizer = self._transformation(tuning, progress).update(
            grads, carry.optimizer, carry.params, value=loss, grad=grads, value_fn=loss_of
        )
        return Carry(optax.apply_updates(carry.params, updates), optimizer, carry.step + 1), loss

    @property
    def epoch(self) -> Callable[..., tuple[Carry, Array]]:
        """(carry, tuning, rows, order) ↦ (carry, mean loss), for an order from `epoch_order`."""
        return jitted(self._epoch)

    @property
    def epoch_together(self) -> Callable[..., tuple[Carry, Array]]:
        """`epoch` over a leading axis of runs."""
        return jitted(self._epochs)

    def _epochs(self, *stacked: Any) -> tuple[Carry, Array]:
        return jax.vmap(self._epoch)(*stacked)

    def _epoch(
        self, carry: Carry, tuning: Tuning, rows: Batch, order: Array, numbers: Array = None
    ) -> tuple[Carry, Array]:
        """If `rows` are only some of the run's, `numbers` has the run's own for `order`."""

        def body(carry: Carry, indices: tuple[Array, Array]) -> tuple[Carry, Array]:
            chosen, numbered = indices
            real = (chosen >= 0).astype(rows.weight.dtype)
            batch = jax.tree.map(lambda part: part[jnp.maximum(chosen, 0)], rows)
            if tuning.feed is not None:
                batch = batch._replace(x=tuning.feed(batch.x, numbered, carry.step))
            return self.step(
                carry, tuning, batch._replace(weight=batch.weight * (real / real.sum()))
            )

        carry, losses = jax.lax.scan(body, carry, (order, order if numbers is None else numbers))
        return carry, losses.mean()

    def _start(self, params: Params, tuning: Tuning) -> Carry:
        pairs = zip(self.constraints, params["weights"], strict=True)
        params = params | {"weights": tuple(c.project(w) for c, w in pairs)}
        return Carry(params, self._transformation(tuning, 0.0).init(params), jnp.int32(0))

    def _transformation(self, tuning: Tuning, progress: Array) -> Any:
        # Stored checkpoints name the optimiser's arrays by their place in this chain.
        constraints = {f"weights/{j}": c for j, c in enumerate(self.constraints)}
        if isinstance(self.optimizer, str):
            optimizer = named_optimizer(self.optimizer, tuning, progress)
        else:
            optimizer = with_plain_keys(self.optimizer)
        return optax.chain(optimizer, projection(constraints, layout="out_in"))

    @property
    def is_built_in(self) -> bool:
        return (
            self.architecture.is_built_in()
            and isinstance(self.optimizer, str)
            and any(self.objective is objective for objective in OBJECTIVES.values())
            and all(type(c).__module__.startswith("pnnjax.constraints") for c in self.constraints)
        )


@lru_cache(maxsize=64)
def _first_equal(program: Program) -> Program:
    """The equal program that was seen first, with all that it has compiled."""
    return program


def _checked_sizes(
    kind: type[PolynomialNetwork], hidden: tuple[int, ...], settings: TrainingSettings
) -> tuple[int, tuple[int, ...]]:
    """The number of matrices, and the degree of each activation."""
    shapes = kind.shapes([kind.smallest_input(), *hidden, 1])
    if sum(map(math.prod, shapes)) > _MAX_WEIGHTS:
        raise PnnjaxError(f"layers of {listed(hidden, 4)} need over 1e9 weights; use smaller ones")
    degrees = kind.checked_degrees(settings.degree, settings.activation, len(shapes))
    if math.prod(degrees) > _MAX_DEGREE or max(degrees, default=2) > 50:
        raise PnnjaxError(
            f"depth {settings.depth} with degree {max(degrees)} is beyond float32 training; "
            "keep each degree at 50 or less and their product below 1e30"
        )
    return len(shapes), degrees


def _built(spec: Any, p: float, radius: float) -> Constraint:
    if isinstance(spec, str):
        return resolve_constraint(spec, p=p, radius=radius)
    is_factory = isinstance(spec, type) or (callable(spec) and not hasattr(spec, "project"))
    return require_constraint(spec(radius) if is_factory else spec, "constraint")


def epoch_order(rows: int, batch_size: int, seed: int, epoch: int) -> Array:
    """Every row once, as (steps, batch) with -1 for padding, which is spread over the steps."""
    steps = -(-rows // batch_size)
    order = np.full(steps * min(batch_size, rows), -1, np.int32)
    order[:rows] = np.random.default_rng([seed, epoch]).permutation(rows)
    return order.reshape(-1, steps).T
