"""Every bound and rate for one class of networks, on one sample, side by side.

This is the computation behind `pnnjax bound`, so its messages name that command's flags. The data
readers and the estimators that take gradients are imported only when they are needed.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

from pnnjax import analysis, bounds
from pnnjax.bounds import Result, Sample, checks
from pnnjax.bounds.allowance import allowance, describe_divisors
from pnnjax.bounds.result import plain_value
from pnnjax.errors import PnnjaxError
from pnnjax.evaluation.budget import Budget
from pnnjax.utils.arrays import HostArray
from pnnjax.utils.settings import one_for_each

if TYPE_CHECKING:
    from pnnjax.data import Split

MAX_TABULATED_DEPTH = 2000
# Up to these sizes a measurement on data takes seconds, and so runs without being asked for.
MAX_ESTIMATE_ENTRIES = 500_000  # Rows × features.
MAX_FOURTH_MOMENT_PRODUCTS = 10**11  # Rows² × features.
MAX_OPERATOR_NORM_ROWS = 1500

_CONSTRAINT_NOTE = (
    "The estimate under the constraint is at width {}, on the same sign vectors as the balls'. A "
    "search can only fall short. The bounds are for the balls, and so for any set inside them."
)


@dataclass(frozen=True, kw_only=True)
class ComparisonSettings:
    """What to compare. Each field is a flag of `pnnjax bound`, and its docstring is the help."""

    depth: int | None = None
    """The number of matrices; 3 by default, or as a list of radii or degrees implies."""
    degree: tuple[int, ...] = (2,)
    """The power k of all activations, or of each."""
    radii: tuple[float, ...] = ()
    """One for each matrix; Theorem 4.3's by default."""
    constraint: tuple[str, ...] = ()
    """With --data: estimate the complexity under this constraint too, named as for
    train, for all matrices or for each."""
    p: float = 2.0
    """The norm of the inputs, from 1 to inf."""
    rows: int | None = None
    """The sample size m: 10000 by default, or with --data all rows that bounds may count."""
    features: int | None = None
    """The input dimension without --data; 784 by default."""
    data: str | None = None
    """A name from `pnnjax datasets`, or a file. Without it the worst sample is assumed."""
    data_dir: str | None = None
    """The folder that holds a named dataset's files."""
    target: str | None = None
    """The column to predict; the last by default."""
    classes: str | None = None
    """Keep or merge classes: "3,8" is a pair, and "0-4,5-9" two groups."""
    ignore: tuple[str, ...] = ()
    """Columns to leave out, by name or number."""
    assume_independent: bool = False
    """State that the rows are independent draws, even if they fail a check."""
    activation: Literal["power", "abs", "relu"] = "power"
    """t^k, |t|^k or relu(t)^k."""
    outputs: int | None = None
    """1 for a sign classifier, else the number of classes; by default 1 or the data's."""
    level: int = 5
    """The gap is bounded at the margin 2^-level."""
    delta: float = 0.05
    """The probability with which a gap bound may fail."""
    candidates: int = 1
    """How many input maps or degrees you chose among: δ is divided by it."""
    epsilon: float = 0.1
    """The gap that the sample complexity must reach."""
    floor: float = 1.0
    """The rates' lower limit on the product of the largest row norms."""
    constant: float = 1.0
    """The unknown constant of the rates."""
    width: tuple[int, ...] = (128,)
    """Of all hidden layers or each. Only --constraint and the parameter count use it."""
    draws: int | None = None
    """Sign vectors for the estimate on data; 0 skips it. By default 64 on small data,
    or 16 with --constraint."""
    seed: int = 0
    """Of the split and the estimate."""


class BoundComparison:
    """The bounds, estimates and rates for the cascades whose matrices lie in (q,p) balls.

    The constructor checks the settings and loads any data. `compute_sections` does the rest.

    Attributes:
        settings: What was asked for.
        radii: The radius of each matrix.
        degrees: The degree of each hidden layer.
        widths: The width of each hidden layer.
        p: The exponent of the balls.
        sample: A summary of the counted rows, or without data of the worst sample of that size.
        outputs: The number of outputs, which the gap depends on.
        budget: δ, and what it is divided by: the user's candidates and a benchmark's allowance.
        notes: Sentences on what was assumed, and on why any result is absent.

    >>> comparison = BoundComparison(ComparisonSettings(depth=5, rows=10_000))
    >>> round(float(comparison.compute_sections()["complexity"]["tensor"]), 6)
    0.005
    """

    def __init__(self, settings: ComparisonSettings) -> None:
        self.settings = settings
        depth = _choose_depth(settings)
        powers = tuple(checks.count("--degree", k, 2) for k in settings.degree)
        self.degrees = _broadcast("--degree", powers, depth - 1, "hidden layers")
        self.widths = _broadcast("--width", settings.width, depth - 1, "hidden layers")
        radii = settings.radii or bounds.theorem_radii(self.degrees)
        self.radii = _broadcast("--radii", radii, depth, "matrices")
        self.p = checks.exponent(settings.p)
        self._log_output_bound = bounds.log_reach(self.radii, self.degrees)[-1]
        # The sharper measurements on data hold only for these networks.
        self._is_euclidean_polynomial = self.p == 2 and settings.activation == "power"

        self.notes: list[str] = []
        self._x: HostArray | None = None
        if settings.data is None:
            self.sample = _assume_worst_sample(settings, self.p)
            class_count, benchmark, self._is_independent = 2, None, True
        else:
            self._x, split = _load_inputs(settings, settings.data, self.p)
            # New rows may use the columns of a sparse file that these do not.
            features = self._x.shape[1] + split.encoding.unused_columns
            self.sample = replace(Sample.of(self._x, self.p, input_bound=1.0), features=features)
            class_count, benchmark = len(split.encoding.classes or ()), split.benchmark
            self._is_independent = split.provenance.allows_bounds
            self.notes += [*split.warnings, *split.provenance.assumptions()]
        self._is_regression = not class_count
        usual_outputs = class_count if class_count > 2 else 1
        self.outputs = usual_outputs if settings.outputs is None else settings.outputs

        candidates = checks.count("--candidates", settings.candidates)
        delta = checks.probability("delta", settings.delta)
        # These bounds are about a class and no trained network, so only the rows' checks matter.
        self.budget = Budget(delta, candidates=candidates, allowance=allowance(benchmark))
        if self._x is not None and self._is_independent:
            self.notes.append(describe_divisors(benchmark, self.budget.training_divisor))

    def compute_sections(self) -> dict[str, dict[str, Result]]:
        """Compute every result that applies, and add to `notes` why any other is absent.

        Returns:
            The Rademacher complexities under "complexity", the bounds that follow from them under
            "gap", the rows that reach a gap of `epsilon` under "sample_complexity", and "rates".
        """
        sample, activation = self.sample, self.settings.activation
        complexity = {
            "printed": self._apply(bounds.printed_bound, sample, activation=activation),
            "peeling": self._apply(bounds.peeling_bound, sample, activation=activation),
            "range": self._apply(bounds.range_bound, sample, activation=activation),
        }
        if activation == "power":
            complexity["tensor"] = self._apply(bounds.tensor_bound, sample)
        tightest = self._apply(bounds.rademacher_bound, sample, activation=activation)
        complexity["tightest"] = replace(tightest, name=f"tightest ({tightest.name.split()[0]})")

        gaps = {
            "printed": self._bound_gap(complexity["printed"], "with printed R"),
            "tightest": self._bound_gap(tightest, "with tightest R"),
        }
        sizes = self._find_sample_sizes()
        if self._is_regression:
            self.notes.append("A regression's gap depends on its gain: `pnnjax train` reports it.")
        rates = self._compute_rates(tightest)
        if self._x is not None:
            if fourth_moment := self._bound_by_fourth_moment(self._x):
                complexity["fourth_moment"] = fourth_moment
                gaps["fourth_moment"] = self._bound_gap(fourth_moment, "with fourth-moment R")
            if draws := self._choose_draws(self._x):
                complexity |= self._estimate_complexity(self._x, draws)

        # A complexity is a fact about these very rows. A gap needs classes, and independent draws.
        if self._is_regression or not self._is_independent:
            gaps, sizes = {}, {}
        return {"complexity": complexity, "gap": gaps, "sample_complexity": sizes, "rates": rates}

    def _apply(self, formula: Callable[..., Result], first: object, **options: Any) -> Result:
        """Call a formula that takes the radii, the degrees and p after its first argument."""
        return formula(first, self.radii, self.degrees, self.p, **options)

    def _bound_gap(self, complexity: Result, name: str) -> Result:
        """Bound the gap at a share of δ, and label it with the whole δ, which covers the choice."""
        level, share = self.settings.level, self.budget.training_delta
        gap = bounds.gap_bound(complexity, level=level, outputs=self.outputs, delta=share)
        return self.budget.restate(replace(gap, name=name))

    def _find_sample_sizes(self) -> dict[str, Result]:
        """Find the rows at which the gap falls to `epsilon`, for the printed and the tightest R."""
        formulas = {"printed": bounds.printed_bound, "tightest": bounds.rademacher_bound}
        epsilon, sizes = checks.positive("--epsilon", self.settings.epsilon), {}
        for key, formula in formulas.items():
            try:
                size = self._apply(
                    bounds.sample_complexity,
                    epsilon,
                    features=self.sample.features,
                    level=self.settings.level,
                    outputs=self.outputs,
                    delta=self.budget.training_delta,
                    activation=self.settings.activation,
                    bound=formula,
                )
                sizes[key] = self.budget.restate(replace(size, name=f"with {key} R"))
            except PnnjaxError as refusal:
                self.notes.append(f"No sample size with {key} R: {refusal}.")
        return sizes

    def _compute_rates(self, tightest: Result) -> dict[str, Result]:
        """Compute the rates for a 1-Lipschitz loss, which puts them on the complexity's scale."""
        sample, activation, constant = self.sample, self.settings.activation, self.settings.constant
        rates = {}
        if output_bound := plain_value(self._log_output_bound):
            rates["composition"] = bounds.composition_rate(
                tightest, lipschitz=1.0, output_bound=output_bound, constant=constant
            )
        terms = {"floor": self.settings.floor, "constant": constant}
        sizes = [sample.features, *self.widths, self.outputs]
        return rates | {
            "split": self._apply(bounds.split_rate, sample, activation=activation, **terms),
            "depth_independent": self._apply(bounds.depth_independent_rate, sample, **terms),
            "golowich": self._apply(bounds.golowich_rate, sample, **terms),
            "neyshabur": self._apply(bounds.neyshabur_rate, sample, constant=constant),
            "bartlett": self._apply(bounds.bartlett_rate, sample, constant=constant),
            "parameter_count": bounds.parameter_count_rate(sample.rows, sizes, constant=constant),
        }

    def _bound_by_fourth_moment(self, x: HostArray) -> Result | None:
        """Compute the fourth-moment bound if it applies. If it would be slow, add a note."""
        if not self._is_euclidean_polynomial:
            return None
        if len(x) ** 2 * x.shape[1] > MAX_FOURTH_MOMENT_PRODUCTS:
            self.notes.append(
                "The fourth-moment bound is slow on this much data: lower --rows to see it."
            )
            return None
        return bounds.fourth_moment_bound(x, self.radii, self.degrees, input_bound=1.0)

    def _choose_draws(self, x: HostArray) -> int:
        """Choose how many sign vectors to draw. By default that is 0 on large data, with a note."""
        draws, constraint = self.settings.draws, self.settings.constraint
        if draws == 0 and constraint:
            raise PnnjaxError("--constraint is estimated from sign vectors; give --draws 2 or more")
        if draws is not None:
            return checks.count("--draws", draws, 2) if draws else 0
        if x.size <= MAX_ESTIMATE_ENTRIES:
            return 16 if constraint else 64
        if constraint:
            raise PnnjaxError(
                "--constraint is slow on this much data; lower --rows, or insist with --draws 16"
            )
        self.notes.append(
            "The estimate is slow on this much data: ask with --draws, or lower --rows."
        )
        return 0

    def _estimate_complexity(self, x: HostArray, draws: int) -> dict[str, Result]:
        """Estimate the complexity from random signs, under the balls and under any constraint.

        An estimate under the balls that fails gets a note, so that the user still has the rest.
        """
        estimators: dict[str, Callable[..., Result]] = {"estimate": bounds.neuron_complexity}
        if not self._is_euclidean_polynomial:
            estimators["estimate"] = analysis.estimate_rademacher
        elif len(x) <= MAX_OPERATOR_NORM_ROWS:
            estimators["upper_estimate"] = bounds.operator_norm_estimate
        settings, found = self.settings, {}
        options = {"activation": settings.activation, "draws": draws, "seed": settings.seed}
        for key, estimator in estimators.items():
            try:
                found[key] = self._apply(estimator, x, **options)
            except PnnjaxError as refusal:
                self.notes.append(f"No {key.replace('_', ' ')}: {refusal}.")
        if settings.constraint:
            specs = _broadcast("--constraint", settings.constraint, len(self.radii), "matrices")
            estimator = analysis.constrained_rademacher
            estimate = self._apply(estimator, x, constraint=specs, width=self.widths, **options)
            name = f"lower estimate, under {' '.join(settings.constraint)}"
            found["constrained_estimate"] = replace(estimate, name=name)
            if of_balls := found.get("estimate"):
                found["estimate"] = replace(of_balls, name="lower estimate, under the balls")
            self.notes.append(_CONSTRAINT_NOTE.format(" ".join(map(str, settings.width))))
        return found


def _choose_depth(settings: ComparisonSettings) -> int:
    """Check the depth, which by default is what the lists of radii or degrees imply, or else 3."""
    depth = settings.depth
    if depth is None:
        depth = len(settings.radii) or (len(settings.degree) + 1 if len(settings.degree) > 1 else 3)
    if checks.count("--depth", depth) > MAX_TABULATED_DEPTH:
        raise PnnjaxError(
            f"--depth is {depth}, too deep to tabulate; use at most {MAX_TABULATED_DEPTH}"
        )
    return depth


def _broadcast(flag: str, values: tuple[Any, ...], wanted: int, unit: str) -> tuple[Any, ...]:
    """Repeat a flag's single value `wanted` times, or check that it has that many."""
    return one_for_each(flag, values[0] if len(values) == 1 else values, wanted, unit)


def _assume_worst_sample(settings: ComparisonSettings, p: float) -> Sample:
    """Stand in for data by the worst sample of the given size in the unit ball."""
    for_data = {settings.data_dir, settings.target, settings.classes, settings.draws}
    if for_data != {None} or settings.ignore or settings.constraint:
        raise PnnjaxError(
            "--data-dir, --target, --classes, --ignore, --constraint and --draws need data; "
            "give --data as well"
        )
    rows = 10_000 if settings.rows is None else settings.rows
    features = 784 if settings.features is None else settings.features
    return Sample.worst_case(rows, features, p)


def _load_inputs(settings: ComparisonSettings, data: str, p: float) -> tuple[HostArray, "Split"]:
    """Return the counted rows, mapped into the unit ℓp ball, and the split that they are from."""
    from pnnjax.data import DataSettings, load_split
    from pnnjax.data.input_map import InputMap

    if settings.features is not None:
        raise PnnjaxError(
            f"--features is {settings.features}, but --data decides it; give only one"
        )
    try:
        data_settings = DataSettings(
            data=data,
            data_dir=settings.data_dir,
            target=settings.target,
            subset=settings.rows,
            classes=settings.classes,
            ignore=settings.ignore,
            assume_independent=settings.assume_independent,
        )
        split = load_split(data_settings, settings.seed)
    except PnnjaxError as refusal:
        # What is `subset` there is --rows here. A file or a column may be called "subset" too.
        message = re.sub(r"^subset(?= = )|(?<=--)subset(?=\.$)", "rows", str(refusal))
        raise PnnjaxError(message) from refusal
    return InputMap.fit(split, p=p).apply(split.x[split.reserved :]), split
