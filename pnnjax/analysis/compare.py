"""Every bound and rate for one class of networks, on one sample, side by side.

This is the computation behind `pnnjax bound`, so its messages name that command's flags. The data
readers and the estimators that take gradients are imported only when they are needed.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

from pnnjax import bounds
from pnnjax.bounds import Result, Sample, checks
from pnnjax.bounds.allowance import allowance, describe_divisors
from pnnjax.bounds.result import plain_value
from pnnjax.errors import PnnjaxError
from pnnjax.evaluation.budget import Budget
from pnnjax.utils.arrays import HostArray
from pnnjax.utils.settings import one_for_each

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


@dataclass(frozen=True, kw_only=True)
class NetworkClass:
    """The cascades whose matrices lie in (q,p) balls.

    There is a radius for each matrix, and a degree and a width for each hidden layer.
    """

    radii: tuple[float, ...]
    degrees: tuple[int, ...]
    widths: tuple[int, ...]
    p: float
    activation: str
    log_output_bound: float
    """The logarithm of a bound on the outputs, for inputs in the unit ball."""

    def apply(self, formula: Callable[..., Result], inputs: object, **options: Any) -> Result:
        """Call a formula that takes a sample or its rows, and then the radii, degrees and p."""
        return formula(inputs, self.radii, self.degrees, self.p, **options)


@dataclass(frozen=True, kw_only=True)
class _SampleSource:
    """The sample of a comparison, and what is known about the data that it comes from."""

    sample: Sample
    x: HostArray | None = None
    """The counted rows as the network sees them, or None for the worst sample of a given size."""
    class_count: int = 2
    """The number of classes, which is 0 in regression."""
    benchmark: str | None = None
    is_independent: bool = True
    """Whether the rows may be taken as independent draws, which every gap bound needs."""
    notes: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class BoundComparison:
    """The results of `compare_bounds`, and what they were computed for."""

    networks: NetworkClass
    sample: Sample
    outputs: int
    delta_divisor: int
    """What δ was divided by: the user's candidates times the benchmark's allowance."""
    sections: dict[str, dict[str, Result]]
    """The results, under "complexity", "gap", "sample_complexity" and "rates"."""
    notes: list[str]
    """Sentences on what was assumed, and on why any result is absent."""


def compare_bounds(settings: ComparisonSettings) -> BoundComparison:
    """Compute every bound, estimate and rate that applies to a class of networks on a sample.

    Args:
        settings: The class of networks, the data or a sample size, and the terms of the gap.

    Returns:
        The Rademacher complexities, the gap bounds that follow from them, the sample sizes that
        reach a gap of `epsilon`, and the rates.

    >>> found = compare_bounds(ComparisonSettings(depth=5, rows=10_000))
    >>> round(float(found.sections["complexity"]["tensor"]), 6)
    0.005
    """
    networks = _build_network_class(settings)
    if settings.data is None:
        source = _assume_worst_sample(settings, networks.p)
    else:
        source = _load_sample(settings, settings.data, networks.p)
    sample, notes = source.sample, list(source.notes)
    candidates = checks.count("--candidates", settings.candidates)
    delta = checks.probability("delta", settings.delta)
    # These bounds are about a class and no trained network, so only the checks of the rows matter.
    budget = Budget(delta, candidates=candidates, allowance=allowance(source.benchmark))
    divisor = budget.training_divisor
    if source.x is not None and source.is_independent:
        notes.append(describe_divisors(source.benchmark, divisor))
    outputs = settings.outputs
    if outputs is None:
        outputs = source.class_count if source.class_count > 2 else 1

    complexity = _bound_complexity(networks, sample)
    delta_share = budget.training_delta
    gap_terms: dict[str, Any] = {"level": settings.level, "outputs": outputs, "delta": delta_share}
    gaps, sample_sizes = _bound_gaps(networks, sample, gap_terms, settings.epsilon, notes)
    if not source.class_count:
        notes.append("A regression's gap depends on its gain: `pnnjax train` reports it.")
    rates = _compute_rates(networks, sample, outputs, settings)
    if source.x is not None:
        if fourth_moment := _bound_by_fourth_moment(networks, source.x, notes):
            complexity["fourth_moment"] = fourth_moment
            if source.class_count:
                gap = bounds.gap_bound(fourth_moment, **gap_terms)
                gaps["fourth_moment"] = replace(gap, name="with fourth-moment R")
        complexity |= _estimate_complexity(networks, source.x, settings, notes)

    # A complexity is a fact about these very rows. A gap needs classes, and independent draws.
    if not (source.class_count and source.is_independent):
        gaps, sample_sizes = {}, {}
    # Each statement used a share of δ. It is reported with the whole δ, which covers the choice.
    sections = {
        "complexity": complexity,
        "gap": {key: budget.restate(gap) for key, gap in gaps.items()},
        "sample_complexity": {key: budget.restate(size) for key, size in sample_sizes.items()},
        "rates": rates,
    }
    return BoundComparison(
        networks=networks,
        sample=sample,
        outputs=outputs,
        delta_divisor=divisor,
        sections=sections,
        notes=notes,
    )


def _build_network_class(settings: ComparisonSettings) -> NetworkClass:
    """Check the settings of the networks, and give each layer its own value."""
    depth = settings.depth
    if depth is None:
        depth = len(settings.radii) or (len(settings.degree) + 1 if len(settings.degree) > 1 else 3)
    if checks.count("--depth", depth) > MAX_TABULATED_DEPTH:
        raise PnnjaxError(
            f"--depth is {depth}, too deep to tabulate; use at most {MAX_TABULATED_DEPTH}"
        )
    powers = tuple(checks.count("--degree", k, 2) for k in settings.degree)
    degrees = _broadcast("--degree", powers, depth - 1, "hidden layers")
    widths = _broadcast("--width", settings.width, depth - 1, "hidden layers")
    radii = _broadcast(
        "--radii", settings.radii or bounds.theorem_radii(degrees), depth, "matrices"
    )
    return NetworkClass(
        radii=radii,
        degrees=degrees,
        widths=widths,
        p=checks.exponent(settings.p),
        activation=settings.activation,
        log_output_bound=bounds.log_reach(radii, degrees)[-1],
    )


def _broadcast(flag: str, values: tuple[Any, ...], wanted: int, unit: str) -> tuple[Any, ...]:
    """Repeat a flag's single value `wanted` times, or check that it has that many."""
    return one_for_each(flag, values[0] if len(values) == 1 else values, wanted, unit)


def _assume_worst_sample(settings: ComparisonSettings, p: float) -> _SampleSource:
    """Stand in for data by the worst sample of the given size in the unit ball."""
    for_data = {settings.data_dir, settings.target, settings.classes, settings.draws}
    if for_data != {None} or settings.ignore or settings.constraint:
        raise PnnjaxError(
            "--data-dir, --target, --classes, --ignore, --constraint and --draws need data; "
            "give --data as well"
        )
    rows = 10_000 if settings.rows is None else settings.rows
    features = 784 if settings.features is None else settings.features
    return _SampleSource(sample=Sample.worst_case(rows, features, p))


def _load_sample(settings: ComparisonSettings, data: str, p: float) -> _SampleSource:
    """Load the counted rows, and map them into the unit ℓp ball."""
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
    x = InputMap.fit(split, p=p).apply(split.x[split.reserved :])
    # New rows may use the columns of a sparse file that these do not.
    all_features = x.shape[1] + split.encoding.unused_columns
    return _SampleSource(
        sample=replace(Sample.of(x, p, input_bound=1.0), features=all_features),
        x=x,
        class_count=len(split.encoding.classes or ()),
        benchmark=split.benchmark,
        is_independent=split.provenance.allows_bounds,
        notes=(*split.warnings, *split.provenance.assumptions()),
    )


def _bound_complexity(networks: NetworkClass, sample: Sample) -> dict[str, Result]:
    """Bound the Rademacher complexity by each closed form that applies, and by the tightest."""
    activation = networks.activation
    found = {
        "printed": networks.apply(bounds.printed_bound, sample, activation=activation),
        "peeling": networks.apply(bounds.peeling_bound, sample, activation=activation),
        "range": networks.apply(bounds.range_bound, sample, activation=activation),
    }
    if activation == "power":
        found["tensor"] = networks.apply(bounds.tensor_bound, sample)
    tightest = networks.apply(bounds.rademacher_bound, sample, activation=activation)
    found["tightest"] = replace(tightest, name=f"tightest ({tightest.name.split()[0]})")
    return found


def _bound_gaps(
    networks: NetworkClass,
    sample: Sample,
    gap_terms: dict[str, Any],
    epsilon: float,
    notes: list[str],
) -> tuple[dict[str, Result], dict[str, Result]]:
    """Bound the gap by Theorem 4.3's complexity as printed, and by the tightest one.

    Args:
        networks: The class of networks.
        sample: The sample.
        gap_terms: The margin's level, the number of outputs and the share of δ.
        epsilon: The gap that a sample size must reach.
        notes: The reason is added here if no sample size reaches it.

    Returns:
        The gap bounds on this sample, and the sample sizes at which they fall to `epsilon`.
    """
    gaps, sample_sizes = {}, {}
    for key, formula in (("printed", bounds.printed_bound), ("tightest", bounds.rademacher_bound)):
        name = f"with {key} R"
        complexity = networks.apply(formula, sample, activation=networks.activation)
        gaps[key] = replace(bounds.gap_bound(complexity, **gap_terms), name=name)
        checks.positive("--epsilon", epsilon)
        try:
            size = bounds.sample_complexity(
                epsilon,
                networks.radii,
                networks.degrees,
                networks.p,
                features=sample.features,
                activation=networks.activation,
                bound=formula,
                **gap_terms,
            )
            sample_sizes[key] = replace(size, name=name)
        except PnnjaxError as refusal:
            notes.append(f"No sample size {name}: {refusal}.")
    return gaps, sample_sizes


def _compute_rates(
    networks: NetworkClass, sample: Sample, outputs: int, settings: ComparisonSettings
) -> dict[str, Result]:
    """Compute the rates for a 1-Lipschitz loss, which puts them on the complexity's scale."""
    activation, constant = networks.activation, settings.constant
    rates = {}
    if output_bound := plain_value(networks.log_output_bound):
        tightest = networks.apply(bounds.rademacher_bound, sample, activation=activation)
        rates["composition"] = bounds.composition_rate(
            tightest, lipschitz=1.0, output_bound=output_bound, constant=constant
        )
    terms = {"floor": settings.floor, "constant": constant}
    sizes = [sample.features, *networks.widths, outputs]
    return rates | {
        "split": networks.apply(bounds.split_rate, sample, activation=activation, **terms),
        "depth_independent": networks.apply(bounds.depth_independent_rate, sample, **terms),
        "golowich": networks.apply(bounds.golowich_rate, sample, **terms),
        "neyshabur": networks.apply(bounds.neyshabur_rate, sample, constant=constant),
        "bartlett": networks.apply(bounds.bartlett_rate, sample, constant=constant),
        "parameter_count": bounds.parameter_count_rate(sample.rows, sizes, constant=constant),
    }


def _is_euclidean_polynomial(networks: NetworkClass) -> bool:
    """Tell whether p is 2 and the activation t^k, which the sharper measurements on data need."""
    return networks.p == 2 and networks.activation == "power"


def _bound_by_fourth_moment(
    networks: NetworkClass, x: HostArray, notes: list[str]
) -> Result | None:
    """Compute the fourth-moment bound if it applies. If it would be slow, add a note instead."""
    if not _is_euclidean_polynomial(networks):
        return None
    if len(x) ** 2 * x.shape[1] > MAX_FOURTH_MOMENT_PRODUCTS:
        notes.append("The fourth-moment bound is slow on this much data: lower --rows to see it.")
        return None
    return bounds.fourth_moment_bound(x, networks.radii, networks.degrees, input_bound=1.0)


def _estimate_complexity(
    networks: NetworkClass, x: HostArray, settings: ComparisonSettings, notes: list[str]
) -> dict[str, Result]:
    """Estimate the complexity on the rows from random signs, under the balls and any constraint.

    An estimate under the balls that fails gets a note, so that the user still has the rest.
    """
    draws = _choose_draws(settings, x, notes)
    if not draws:
        return {}
    options: dict[str, Any] = {
        "activation": networks.activation,
        "draws": draws,
        "seed": settings.seed,
    }
    found = {}
    for key, estimator in _choose_estimators(networks, len(x)).items():
        try:
            found[key] = networks.apply(estimator, x, **options)
        except PnnjaxError as refusal:
            notes.append(f"No {key.replace('_', ' ')}: {refusal}.")
    if settings.constraint:
        from pnnjax.analysis.constrained import constrained_rademacher

        specs = _broadcast("--constraint", settings.constraint, len(networks.radii), "matrices")
        estimate = constrained_rademacher(
            x, networks.radii, networks.degrees, networks.p, specs, width=networks.widths, **options
        )
        name = f"lower estimate, under {' '.join(settings.constraint)}"
        found["constrained_estimate"] = replace(estimate, name=name)
        if "estimate" in found:
            found["estimate"] = replace(found["estimate"], name="lower estimate, under the balls")
        notes.append(_CONSTRAINT_NOTE.format(" ".join(map(str, settings.width))))
    return found


def _choose_draws(settings: ComparisonSettings, x: HostArray, notes: list[str]) -> int:
    """Choose how many sign vectors to draw. By default that is 0 on large data, with a note."""
    if settings.draws == 0:
        if settings.constraint:
            raise PnnjaxError("--constraint is estimated from sign vectors; give --draws 2 or more")
        return 0
    if settings.draws is not None:
        return checks.count("--draws", settings.draws, 2)
    if x.size <= MAX_ESTIMATE_ENTRIES:
        return 16 if settings.constraint else 64
    if settings.constraint:
        raise PnnjaxError(
            "--constraint is slow on this much data; lower --rows, or insist with --draws 16"
        )
    notes.append("The estimate is slow on this much data: ask with --draws, or lower --rows.")
    return 0


def _choose_estimators(networks: NetworkClass, rows: int) -> dict[str, Callable[..., Result]]:
    """Choose the lower estimate of the complexity, and the upper one where that is quick."""
    if not _is_euclidean_polynomial(networks):
        from pnnjax.analysis.complexity import estimate_rademacher

        return {"estimate": estimate_rademacher}
    if rows > MAX_OPERATOR_NORM_ROWS:
        return {"estimate": bounds.neuron_complexity}
    return {"estimate": bounds.neuron_complexity, "upper_estimate": bounds.operator_norm_estimate}
