"""The settings of the network, its constraints and its training, and the plan for picking rows.

The string under each setting is its help text, for the command line and docs/settings.md.
"""

import math
from dataclasses import dataclass
from typing import Literal, get_args

from pnnjax.errors import PnnjaxError
from pnnjax.norms import checked_exponent
from pnnjax.utils.plugins import CUSTOM
from pnnjax.utils.settings import (
    Count,
    CountOrZero,
    NonNegative,
    OpenShare,
    Positive,
    Share,
    Usual,
    names_in,
    one_for_each,
    setting,
)

PickRule = Literal["boundary", "worst", "hash"]
PICK_RULES: tuple[PickRule, ...] = get_args(PickRule)


@dataclass(frozen=True, kw_only=True)
class TrainingSettings:
    """The settings that do not concern the data. None means "decide from the rest"."""

    model: str = setting("cascade", "code", "network")
    """The architecture: cascade (the paper's), ccp, ncp, conv, conv-ccp, mlp (a ReLU baseline), or
    your own as file.py:name."""
    depth: Count = setting(Usual(3), "network")
    """The number of layers, the output matrix included. Model conv has its convolutions before
    these. Under robust the default gives degree 2, and under objective smooth-fit it is
    cross-validated."""
    width: Count | tuple[Count, ...] = setting(Usual(128), "network")
    """One width for all hidden layers, or one for each. Under robust the default suits the data."""
    channels: tuple[Count, ...] | None = setting(None, "network")
    """The channels of each convolution: 16 32 by default, and 16 for all factors of conv-ccp."""
    kernel: Count | None = setting(None, "network")
    """The side of each filter, an odd number: 3 by default, and 7 for conv-ccp."""
    pool: Count | tuple[Count, ...] | None = setting(None, "network")
    """The side of the squares that are averaged after all convolutions or each: 2 by default, and
    1, which is no pooling, for conv-ccp."""
    degree: int | tuple[int, ...] | None = setting(None, "network")
    """The cascade's power k, for all hidden layers or for each; 2 by default."""
    activation: Literal["power", "abs", "relu"] = setting("power", "network")
    """t^k, |t|^k or relu(t)^k. Only t^k has a tensor bound and a certificate."""
    bias: bool | None = setting(None, "network")
    """Give each hidden layer biases, as one more unit that is constant. Every bound still holds. By
    default only a network for a table has them, under objective accuracy or smooth-fit."""
    p: float = setting(2.0, "input map")
    """The p of the (q,p) balls, from 1 to inf; q is its conjugate."""
    radii: tuple[float, ...] | None = None
    """One radius for each matrix; Theorem 4.3's by default."""
    radius_scale: Positive = 1.0
    """Multiplies every radius. It acts under objective fixed-scale, or paper with a margin."""
    constraint: str | tuple[str, ...] = setting("ball", "code")
    """For all matrices or each: ball, rescale, spectral, schatten, schatten(P), row-l1,
    mixed(Q,P), non-negative, sparse(K), low-rank(R), orthogonal, none, "A & B", or your own as
    file.py:name or module:name."""
    objective: str = setting("accuracy", "code")
    """What training minimises: accuracy, certificate, bound, fixed-scale, paper, smooth-fit,
    squared-error, robust, isotropic-certificate, or your own as file.py:name. Under robust,
    accuracy means robust. In regression it means smooth-fit where that applies, and otherwise
    squared-error."""
    robust: Positive | None = setting(None, "input map", "follows data")
    """Train against attacks that move a row by up to this ℓ2 distance, in the data's own units, and
    certify the accuracy under them."""
    bound: str = setting("tensor", "follows objective")
    """Which bound objective bound minimises: tensor, or printed for Theorem 4.3. Without t^k,
    tensor gives way to the model's own, repaired or peeling, and the run records that."""
    complexity_weight: Positive = setting(1.0, "follows objective")
    """Below 1 buys accuracy with a looser bound; under squared-error, the ridge strength."""
    penalty: Positive | None = setting(None, "follows objective")
    """The penalty on the weights under objective smooth-fit; by default it is cross-validated."""
    margin: Positive | Literal["auto", "none"] | None = setting(None, "follows objective")
    """The γ by which the loss divides the output. The larger it is, the more the constraints
    regularise. With auto it is chosen on training rows, and with none the loss ignores the output's
    size. By default it is auto wherever that does no worse; under objective paper it is the initial
    network's median output."""
    smoothing: NonNegative | None = setting(None, "follows objective")
    """The accuracy objective's pull toward a linear classifier; by default chosen from the training
    rows of a small table, and otherwise 0."""
    class_weight: tuple[str, ...] = setting((), "follows data")
    """balanced, or LABEL=WEIGHT for some classes. Errors and bounds stay unweighted."""
    pick_rows: Count | Literal["auto"] | None = setting(None, "picking")
    """Train only on this many rows, which the network picks round by round, and certify it by
    counting them and its other mistakes. With auto the number is found by trial."""
    pick_rule: PickRule | None = setting(None, "picking")
    """With pick_rows, which mistakes are picked first: those nearest the boundary, the worst, or
    any in the order of their hash. By default it suits the data."""
    round_steps: Count | None = setting(None, "picking")
    """With pick_rows: the steps of each round but the last."""
    final_steps: Count | None = setting(None, "picking")
    """With pick_rows: the steps of the last round."""
    augment: bool | None = None
    """Move each image at random whenever it is trained on; by default only with pick_rows."""
    shift: CountOrZero | None = setting(None, "follows augment")
    """With augment: the most pixels in each direction; by default a fourteenth of the side."""
    flip: bool | None = setting(None, "follows augment")
    """With augment: mirror left and right; by default only on Fashion-MNIST and CIFAR-10."""
    rotate: NonNegative | None = setting(None, "follows augment")
    """With augment: the most degrees in each direction; by default 0, unless with pick_rows."""
    zoom: Share | None = setting(None, "follows augment")
    """With augment: the largest share by which each side grows or shrinks; by default likewise."""
    warp: NonNegative | None = setting(None, "follows augment")
    """With augment: the most pixels of a smooth distortion; by default likewise."""
    optimizer: str = setting("adam", "code")
    """adam, adamw or sgd."""
    learning_rate: Positive | None = setting(None, "follows objective", "follows optimizer")
    """The peak rate, relative to each layer's scale; by default it suits the objective."""
    weight_decay: NonNegative | None = setting(None, "follows optimizer")
    """AdamW's decay; 0.01 by default."""
    schedule: Literal["cosine", "constant"] = setting("cosine", "follows optimizer")
    """The learning rate warms up and then follows a cosine, or is constant."""
    initial_scale: Positive = 1.0
    """The norm at which each random matrix starts, as a share of its radius."""
    epochs: Count | None = None
    """Passes over the training rows, or with pick_rows the rounds; by default it suits the data."""
    steps: Count | None = None
    """In place of epochs: train for this many steps, rounded up to a whole epoch."""
    batch_size: Count | None = None
    """Rows in a step; by default 32 for small data and 128 for large."""
    evaluations: Count = 20
    """How many times, at most, the run is measured after its start."""
    patience: Count | None = None
    """Stop after this many evaluations without a better validation error."""
    metrics: tuple[str, ...] = setting((), "hooks")
    """Your own measurements, each as file.py:name or LABEL=file.py:name."""
    callbacks: tuple[str, ...] = setting((), "hooks")
    """Your own functions to call at each evaluation, each as file.py:name."""
    certificates: tuple[str, ...] = setting((), "hooks")
    """Your own certificates, each as file.py:name or LABEL=file.py:name."""
    delta: OpenShare = 0.05
    """The probability with which each bound may fail."""
    seed: CountOrZero = 0
    """Seeds the weights and the order of rows, and the split unless split_seed is set."""

    def __post_init__(self) -> None:
        """Refuse what the annotations cannot rule out. `Config` has converted the fields."""
        checked_exponent(self.p)
        if self.seed >= 2**32:
            raise PnnjaxError(f"seed {self.seed} is too large; use one below 2^32")
        if isinstance(self.width, tuple):
            one_for_each("width", self.width, self.depth - 1, "hidden layers")
        if self.optimizer not in ("adam", "adamw", "sgd", CUSTOM):
            raise PnnjaxError(
                f"optimizer {self.optimizer!r} is unknown; use adam, adamw or sgd, "
                "or pass an optax optimiser from Python"
            )
        augments = self.augment or (self.augment is None and self.pick_rows)
        for name, applies, where in (
            ("weight_decay", self.optimizer == "adamw", "optimizer adamw"),
            ("margin", self.margin != "auto" or not self.pick_rows, "a run without pick_rows"),
            (
                "schedule",
                self.schedule == "cosine" or self.optimizer != CUSTOM,
                "a named optimizer",
            ),
            ("steps", not self.pick_rows, "a run without pick_rows"),
            ("learning_rate", self.optimizer != CUSTOM, "a named optimizer"),
            *((name, augments, "augment") for name in names_in(self, "follows augment")),
            *((name, self.pick_rows, "pick_rows") for name in names_in(self, "picking")),
        ):
            if getattr(self, name) is not None and not applies:
                raise PnnjaxError(
                    f"{name} = {getattr(self, name)} applies only to {where}; "
                    "leave it out, or choose that"
                )

    @property
    def widths(self) -> tuple[int, ...]:
        """The width of each hidden layer."""
        return one_for_each("width", self.width, self.depth - 1, "hidden layers")


# XLA compiles this many steps as one call, or a divisor of it.
_STEPS_PER_CALL = 50


@dataclass(frozen=True)
class Plan:
    """The schedule of a run that picks its rows. It is fixed before training, and stored.

    Given the plan, training does not depend on how many counted rows there are. That is what lets
    the run be repeated from its compression set alone.

    Attributes:
        rule: Which mistakes are picked first.
        totals: How many rows have been picked when each round begins to train.
        parts: The rows are dealt into this many parts by their hashes, and a round scores one part.
        round_steps: The steps of each round but the last.
        final_steps: The steps of the last round.
        candidates: How many plans this one may have been chosen from. δ is divided by it.
        may_be_stopped: Whether `candidates` counts each evaluation at which a callback could stop.
        is_repeatable: Whether the run is compiled to round alike on other machines.
        trains_on_reserved: Whether the reserved rows, which no bound counts, are trained on too.
    """

    rule: PickRule
    totals: tuple[int, ...]
    parts: int
    round_steps: int
    final_steps: int
    candidates: int = 1
    may_be_stopped: bool = False
    is_repeatable: bool = True
    trains_on_reserved: bool = False

    @property
    def rounds(self) -> int:
        return len(self.totals)

    @property
    def steps_per_call(self) -> int:
        """The steps in one compiled call. It divides both lengths, so one program serves all."""
        return math.gcd(self.round_steps, self.final_steps, _STEPS_PER_CALL)

    def steps(self, round_: int) -> int:
        """Return the number of steps in a round, counted from 0."""
        return self.final_steps if round_ == self.rounds - 1 else self.round_steps
