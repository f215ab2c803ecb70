"""The compiled training step: take the gradient of the loss, update, and project.

One step is projected gradient descent,

    W_j ← Π_j(W_j + update_j),

where the update comes from an optax optimiser, and Π_j is the projection onto the constraint of
matrix j. The compiled program is a loop over such steps, and a sweep maps that loop over its runs
with `vmap`.

What a step depends on comes in three parts. A `Learner` is fixed when the step is compiled.
`Hyperparameters` are traced, and so are the rows and the number of steps, so runs that differ only
in those share one compiled program. A `Carry` is what changes from step to step.
"""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import optax

from pnnjax.constraints.base import Constraint
from pnnjax.constraints.registry import resolve_constraint
from pnnjax.constraints.transform import projection
from pnnjax.evaluation.compiled import find_circuit
from pnnjax.models.architecture import Architecture
from pnnjax.models.base import PolynomialNetwork, set_extras
from pnnjax.models.biases import bias_masks
from pnnjax.models.network import Outputs, Params
from pnnjax.training.objectives.base import Batch, Context, Objective
from pnnjax.training.optimizers import Hyperparameters, named_optimizer, with_plain_keys
from pnnjax.utils.arrays import Array, Scalar


class Carry(NamedTuple):
    """The parameters, the optimiser's state, and the number of steps taken so far."""

    # Checkpoints name their arrays after these fields, so renaming one breaks stored runs.
    params: Params
    optimizer: optax.OptState
    step: Array


def is_stateless(part: object) -> bool:
    """Tell whether an objective or a constraint, or its name, always acts as its equals do."""
    # `stateless` counts only if a class sets it itself, because a subclass may add state.
    return isinstance(part, str) or bool(vars(type(part)).get("stateless"))


@dataclass(frozen=True, eq=False)
class Learner:
    """The architecture, constraints, objective and optimiser of a run.

    `build_learner`, in learner.py, makes one from the settings.

    Attributes:
        architecture: The model's class and, for a convolutional model, the shape of the images.
        template: A copy of the model at width 1, which is used only for its structure.
        p: The exponent of the (q,p) balls.
        radii: The radius of each matrix's constraint.
        constraints: The set that each matrix is projected onto.
        constraint_names: The name of each constraint whose radius is traced, and None for one
            whose radius is compiled into the program.
        geometry: The exponent of the norm on the inputs that suits the first matrix's constraint.
        objective: The loss.
        optimizer: "adam", "adamw", "sgd", or an optax optimiser.
        bias: Whether each hidden layer has a constant unit, whose outgoing weights are biases.
        origin: The settings that it was built from. A sweep batches runs only if these are equal.
        has_plain_steps: Whether the steps ignore the geometry, as those of earlier releases did.
        sweep: Stands for the sweep that the run belongs to, if any.
    """

    architecture: Architecture
    template: PolynomialNetwork
    p: float
    radii: tuple[float, ...]
    constraints: tuple[Constraint, ...]
    constraint_names: tuple[str | None, ...]
    geometry: float
    objective: Objective
    optimizer: str | optax.GradientTransformation
    bias: bool
    origin: Hashable
    has_plain_steps: bool = False
    sweep: Hashable = None

    def build_model(self, params: Params) -> PolynomialNetwork:
        """Return the network that has these parameters."""
        template = self.template
        model = self.architecture(params["weights"], template.degrees, template.activation)
        if params["extras"]:  # Searching the model for them takes as long as building it.
            set_extras(model, params["extras"])
        return model

    def loss(self, params: Params, hyper: Hyperparameters, batch: Batch, progress: Scalar) -> Array:
        """Compute the objective on one batch. `progress` runs from 0 to 1 over the schedule."""
        context = Context(params["scalars"], hyper.constants, progress, self.p)
        return self.objective.loss(self.build_model(params), batch, context)

    def traced_constraints(self, hyper: Hyperparameters) -> list[Constraint]:
        """Return the constraints for use in compiled code, where the radii come from `hyper`."""
        layers = zip(self.constraints, self.constraint_names, hyper.radii, strict=True)
        return [
            resolve_constraint(name, p=self.p, radius=cast(float, radius)) if name else constraint
            for constraint, name, radius in layers
        ]

    def transformation(
        self, hyper: Hyperparameters, progress: Scalar
    ) -> optax.GradientTransformationExtraArgs:
        """Chain the optimiser with the projection, so that updates end inside the constraints."""
        # Checkpoints name the optimiser's arrays after their position in this chain, so changing
        # the chain breaks stored runs.
        if isinstance(self.optimizer, str):
            optimizer = named_optimizer(self.optimizer, hyper, progress)
        else:
            optimizer = with_plain_keys(self.optimizer)
        optimizer = self.objective.wrap_optimizer(optimizer, hyper.constants)
        if self.bias:
            optimizer = optax.chain(optimizer, optax.stateless(self._keep_constant_units))
        constraints = {f"weights/{j}": c for j, c in enumerate(self.traced_constraints(hyper))}
        return optax.chain(optimizer, projection(constraints, layout="out_in"))

    def step(self, carry: Carry, hyper: Hyperparameters, batch: Batch) -> tuple[Carry, Array]:
        """Take one projected gradient step.

        Args:
            carry: The state before the step.
            hyper: The run's learning rate, schedule length and the objective's constants.
            batch: The rows of this step.

        Returns:
            The state after the step, and the loss before it.
        """
        progress = (carry.step - hyper.first_step + 0.5) / hyper.total_steps

        def batch_loss(params: Params) -> Array:
            return self.loss(params, hyper, batch, progress)

        loss, grads = jax.value_and_grad(batch_loss)(carry.params)
        # The extra arguments are for optimisers with a line search, such as L-BFGS.
        updates, optimizer = self.transformation(hyper, progress).update(
            grads, carry.optimizer, carry.params, value=loss, grad=grads, value_fn=batch_loss
        )
        return Carry(optax.apply_updates(carry.params, updates), optimizer, carry.step + 1), loss

    def steps(
        self,
        carry: Carry,
        hyper: Hyperparameters,
        rows: Batch,
        order: Array,
        seeds: Array,
        count: Array,
    ) -> tuple[Carry, Array]:
        """Take a step for each of the first `count` batches. This is the function that is compiled.

        Args:
            carry: The state before the first step.
            hyper: As for `step`.
            rows: All the rows that the batches are drawn from.
            order: Indices into `rows`, of shape (batches, batch size). The index -1 is padding.
            seeds: Numbers of that shape that seed each image's augmentation.
            count: How many steps to take.

        Returns:
            The state after the last step, and each batch's loss, which is 0 for an unused one.
        """

        def body(j: Array, state: tuple[Carry, jax.Array]) -> tuple[Carry, jax.Array]:
            carry, losses = state
            is_real = (order[j] >= 0).astype(rows.weight.dtype)
            batch = jax.tree.map(lambda part: part[jnp.maximum(order[j], 0)], rows)
            if hyper.images is not None:
                batch = batch._replace(x=hyper.images(batch.x, seeds[j], carry.step))
            weight = batch.weight * (is_real / is_real.sum())
            carry, loss = self.step(carry, hyper, batch._replace(weight=weight))
            return carry, losses.at[j].set(loss.astype(losses.dtype))

        return jax.lax.fori_loop(0, count, body, (carry, jnp.zeros(len(order), jnp.float32)))

    def ensemble_steps(self, *stacked: Any) -> tuple[Carry, Array]:
        """Apply `steps` to several runs at once. Each argument has a leading axis of runs.

        The runs' counts may differ. One that has taken its steps waits, unchanged, for the others.
        """
        return jax.vmap(self.steps)(*stacked)

    def candidate_steps(
        self, carry: Carry, hyper: Hyperparameters, *shared: Any
    ) -> tuple[Carry, Array]:
        """Apply `steps` once for each of `hyper.candidates`, on the same batches.

        Only `carry` has a leading axis of candidates. A step's loss is the least among theirs.
        """

        def steps_at(own: Carry, varied: Any) -> tuple[Carry, Array]:
            constants = {**hyper.constants, **varied}
            return self.steps(own, hyper._replace(constants=constants), *shared)

        carry, losses = jax.vmap(steps_at)(carry, hyper.candidates)
        return carry, jnp.nanmin(losses, axis=0)

    def attacked_outputs(
        self, params: Params, hyper: Hyperparameters, x: Array, y: Array
    ) -> Outputs:
        """Run the network on inputs that the objective has attacked."""
        model, context = (
            self.build_model(params),
            Context(params["scalars"], hyper.constants, 1.0, self.p),
        )
        return model.log_output(self.objective.perturb(model, x, y, context))

    def _keep_constant_units(self, updates: Params, params: Params) -> Params:
        """Zero the updates that would make a layer's constant unit depend on the input."""
        steps = updates["weights"]
        masks = bias_masks(self.template.circuit(), [step.shape for step in steps])
        return updates | {"weights": tuple(map(jnp.multiply, steps, masks))}

    # Compiled programs are cached by learner, so equal learners compile only once.

    @cached_property
    def _identity(self) -> object:
        """A value that is equal for equal learners, or a unique one if a part may hold state."""
        pairs = zip(self.constraint_names, self.constraints, strict=True)
        sets = tuple(name or constraint for name, constraint in pairs)
        if isinstance(self.optimizer, str) and all(map(is_stateless, (self.objective, *sets))):
            circuit = find_circuit(self.template)
            if circuit is not None:
                network = self.architecture, circuit, self.bias
                return network, self.p, sets, self.objective, self.optimizer
        # A user's code may change between runs, but not within a sweep.
        return object() if self.sweep is None else (self.sweep, self.origin, self.bias)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Learner) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)
