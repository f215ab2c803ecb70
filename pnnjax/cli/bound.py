"""`pnnjax bound`: every bound and rate for one class of networks, side by side."""

import json as json_text
import math
import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

from pnnjax import bounds
from pnnjax.bounds import Result, Sample, checks
from pnnjax.bounds.allowance import allowance_note
from pnnjax.bounds.result import plain_value
from pnnjax.cli.bound_table import print_bounds
from pnnjax.errors import PnnjaxError
from pnnjax.evaluation.allowance import allowance
from pnnjax.utils.settings import one_for_each

if TYPE_CHECKING:
    from pnnjax.data import Split

_DEEPEST = 2000
# Rows times features up to which the estimate takes seconds, and so runs unasked.
_QUICK_ENTRIES = 500_000
# The same for the fourth-moment bound, in rows² times features, and for the operator norm.
_QUICK_PRODUCTS = 10**11
_QUICKLY_FACTORED_ROWS = 1500
_ABOUT_CONSTRAINTS = (
    "The estimate under the constraint is at width {}, on the same sign vectors as the balls'. A "
    "search can only fall short. The bounds are for the balls, and so for any set inside them."
)


def bound(
    *,
    depth: int | None = None,
    degree: tuple[int, ...] = (2,),
    radii: tuple[float, ...] = (),
    constraint: tuple[str, ...] = (),
    p: float = 2.0,
    rows: int | None = None,
    features: int | None = None,
    data: str | None = None,
    data_dir: str | None = None,
    target: str | None = None,
    classes: str | None = None,
    ignore: tuple[str, ...] = (),
    assume_independent: bool = False,
    activation: Literal["power", "abs", "relu"] = "power",
    outputs: int | None = None,
    level: int = 5,
    delta: float = 0.05,
    candidates: int = 1,
    epsilon: float = 0.1,
    floor: float = 1.0,
    constant: float = 1.0,
    width: tuple[int, ...] = (128,),
    draws: int | None = None,
    seed: int = 0,
    json: bool = False,
) -> None:
    """Compare the bounds and rates for Theorem 4.3's class, on a sample size or on data.

    Args:
        depth: The number of matrices; 3 by default, or as a list of radii or degrees implies.
        degree: The power k of all activations, or of each.
        radii: One for each matrix; Theorem 4.3's by default.
        constraint: With --data: estimate the complexity under this constraint too, named as for
            train, for all matrices or for each.
        p: The norm of the inputs, from 1 to inf.
        rows: The sample size m: 10000 by default, or with --data all rows that bounds may count.
        features: The input dimension without --data; 784 by default.
        data: A name from `pnnjax datasets`, or a file. Without it the worst sample is assumed.
        data_dir: The folder that holds a named dataset's files.
        target: The column to predict; the last by default.
        classes: Keep or merge classes: "3,8" is a pair, and "0-4,5-9" two groups.
        ignore: Columns to leave out, by name or number.
        assume_independent: Your word that the rows are honest draws, even if they fail a check.
        activation: t^k, |t|^k or relu(t)^k.
        outputs: 1 for a sign classifier, else the number of classes; by default 1 or the data's.
        level: The gap is bounded at the margin 2^-level.
        delta: The probability with which a gap bound may fail.
        candidates: How many input maps or degrees you chose among: δ is divided by it.
        epsilon: The gap that the sample complexity must reach.
        floor: The rates' lower limit on the product of the largest row norms.
        constant: The unknown constant of the rates.
        width: Of all hidden layers or each. Only --constraint and the parameter count use it.
        draws: Sign vectors for the estimate on data; 0 skips it. By default 64 on small data,
            or 16 with --constraint.
        seed: Of the split and the estimate.
        json: Print one JSON object instead of the table.
    """
    if depth is None:
        depth = len(radii) or (len(degree) + 1 if len(degree) > 1 else 3)
    if checks.count("--depth", depth) > _DEEPEST:
        raise PnnjaxError(f"--depth is {depth}, too deep to tabulate; use at most {_DEEPEST}")
    degree = tuple(checks.count("--degree", k, 2) for k in degree)
    degrees = _for_each("--degree", degree, depth - 1, "hidden layers")
    widths = _for_each("--width", width, depth - 1, "hidden layers")
    radii = _for_each("--radii", radii or bounds.theorem_radii(degrees), depth, "matrices")
    p, log_reach = checks.exponent(p), bounds.log_reach(radii, degrees)[-1]
    notes: list[str] = []
    benchmark, is_independent = None, True
    if data is None:
        if {data_dir, target, classes, draws} != {None} or ignore or constraint:
            raise PnnjaxError(
                "--data-dir, --target, --classes, --ignore, --constraint and --draws need data; "
                "give --data as well"
            )
        shape = (10_000 if rows is None else rows, 784 if features is None else features)
        sample, class_count = Sample.worst_case(*shape, p), 2
    elif features is not None:
        raise PnnjaxError(f"--features is {features}, but --data decides it; give only one")
    else:
        source = {"data": data, "data_dir": data_dir, "target": target, "subset": rows}
        source["classes"] = classes
        x, split = _inputs(p, seed, ignore=ignore, assume_independent=assume_independent, **source)
        notes += [*split.warnings, *split.provenance.assumptions()]
        class_count, benchmark = len(split.encoding.classes or ()), split.benchmark
        is_independent = split.provenance.allows_bounds
        # New rows may use the columns of a sparse file that these do not.
        all_features = x.shape[1] + split.encoding.unused_columns
        sample = replace(Sample.of(x, p, input_bound=1.0), features=all_features)
    divisor = checks.count("--candidates", candidates) * allowance(benchmark)
    if data is not None and is_independent:
        notes.append(allowance_note(benchmark, divisor))
    if outputs is None:
        outputs = class_count if class_count > 2 else 1

    problem = (sample, radii, degrees, p)
    complexity = {
        "printed": bounds.printed_bound(*problem, activation=activation),
        "peeling": bounds.peeling_bound(*problem, activation=activation),
        "range": bounds.range_bound(*problem, activation=activation),
    }
    if activation == "power":
        complexity["tensor"] = bounds.tensor_bound(*problem)
    tightest = bounds.rademacher_bound(*problem, activation=activation)
    complexity["tightest"] = replace(tightest, name=f"tightest ({tightest.name.split()[0]})")

    gaps, needed, share = {}, {}, checks.probability("delta", delta) / divisor
    for key, formula in (("printed", bounds.printed_bound), ("tightest", bounds.rademacher_bound)):
        settings: dict[str, Any] = {"level": level, "outputs": outputs, "delta": share}
        gap = bounds.gap_bound(formula(*problem, activation=activation), **settings)
        gaps[key] = replace(gap, name=f"with {key} R", delta=delta)
        settings |= {"features": sample.features, "activation": activation, "bound": formula}
        epsilon = checks.positive("--epsilon", epsilon)
        search = partial(bounds.sample_complexity, epsilon, radii, degrees, p, **settings)
        if found := _or_note(search, f"No sample size with {key} R", notes):
            needed[key] = replace(found, name=f"with {key} R", delta=delta)
    if not class_count:
        gaps, needed = {}, {}
        notes.append("A regression's gap depends on its gain: `pnnjax train` reports it.")

    sizes = [sample.features, *widths, outputs]
    rates = _rates(problem, activation, tightest, log_reach, floor, constant)
    rates["parameter_count"] = bounds.parameter_count_rate(sample.rows, sizes, constant=constant)

    is_euclidean = data is not None and p == 2 and activation == "power"
    if is_euclidean and len(x) ** 2 * x.shape[1] > _QUICK_PRODUCTS:
        notes.append("The fourth-moment bound is slow on this much data: lower --rows to see it.")
    elif is_euclidean:
        complexity["fourth_moment"] = bounds.fourth_moment_bound(x, radii, degrees, input_bound=1.0)
        if class_count:
            gap = bounds.gap_bound(
                complexity["fourth_moment"], level=level, outputs=outputs, delta=share
            )
            gaps["fourth_moment"] = replace(gap, name="with fourth-moment R", delta=delta)

    if constraint and draws == 0:
        raise PnnjaxError("--constraint is estimated from sign vectors; give --draws 2 or more")
    if data is not None and draws is None and x.size > _QUICK_ENTRIES:
        if constraint:
            raise PnnjaxError(
                "--constraint is slow on this much data; lower --rows, or insist with --draws 16"
            )
        notes.append("The estimate is slow on this much data: ask with --draws, or lower --rows.")
    elif data is not None and draws != 0:
        draws = (16 if constraint else 64) if draws is None else checks.count("--draws", draws, 2)
        options: dict[str, Any] = {"activation": activation, "draws": draws, "seed": seed}
        for key, estimator in _estimators(is_euclidean, len(x)).items():
            measure = partial(estimator, x, radii, degrees, p, **options)
            if found := _or_note(measure, f"No {key.replace('_', ' ')}", notes):
                complexity[key] = found
        if constraint:
            from pnnjax.analysis import constrained_rademacher

            specs = _for_each("--constraint", constraint, depth, "matrices")
            found = constrained_rademacher(x, radii, degrees, p, specs, width=widths, **options)
            name = f"lower estimate, under {' '.join(constraint)}"
            complexity["constrained_estimate"] = replace(found, name=name)
            if of_balls := complexity.get("estimate"):
                complexity["estimate"] = replace(of_balls, name="lower estimate, under the balls")
            notes.append(_ABOUT_CONSTRAINTS.format(" ".join(map(str, width))))

    if not is_independent:  # A complexity is a fact about these very rows, and stands.
        gaps, needed = {}, {}
    sections = {"complexity": complexity, "gap": gaps, "sample_complexity": needed, "rates": rates}
    stated = {
        "depth": depth,
        "degree": degree[0] if len(degree) == 1 else degree,
        "radii": radii,
        "constraint": constraint,
        "p": "inf" if p == math.inf else p,
        "activation": activation,
        "data": data,
        "rows": sample.rows,
        "features": sample.features,
        "outputs": outputs,
        "level": level,
        "delta": delta,
        "candidates": divisor,
        "epsilon": epsilon,
        "floor": floor,
    }
    if json:
        records = {
            name: {key: result.to_dict() for key, result in section.items()}
            for name, section in sections.items()
        }
        print(json_text.dumps(stated | records | {"notes": notes}, indent=2, allow_nan=False))
    else:
        print_bounds(stated, sections, notes, own_radii=radii != bounds.theorem_radii(degrees))


def _for_each(flag: str, values: tuple[Any, ...], wanted: int, of: str) -> tuple[Any, ...]:
    return one_for_each(flag, values[0] if len(values) == 1 else values, wanted, of)


def _inputs(p: float, seed: int, **settings: Any) -> tuple[Any, "Split"]:
    """Return the counted rows as a network sees them, and their split."""
    from pnnjax.data import DataSettings, load_split
    from pnnjax.data.input_map import InputMap

    try:
        split = load_split(DataSettings(**settings), seed)
    except PnnjaxError as refusal:
        # This command's --rows is the setting subset. A file or a column may have that name too.
        message = re.sub(r"^subset(?= = )|(?<=--)subset(?=\.$)", "rows", str(refusal))
        raise PnnjaxError(message) from refusal
    return InputMap.fit(split, p=p).apply(split.x[split.reserved :]), split


def _estimators(is_euclidean: bool, rows: int) -> dict[str, Callable[..., Result]]:
    if not is_euclidean:
        from pnnjax.analysis import estimate_rademacher

        return {"estimate": estimate_rademacher}
    if rows > _QUICKLY_FACTORED_ROWS:
        return {"estimate": bounds.neuron_complexity}
    return {"estimate": bounds.neuron_complexity, "upper_estimate": bounds.operator_norm_estimate}


def _or_note(compute: Callable[[], Result], lead: str, notes: list[str]) -> Result | None:
    """One line that cannot be had should not cost the user the table."""
    try:
        return compute()
    except PnnjaxError as refusal:
        notes.append(f"{lead}: {refusal}.")
        return None


def _rates(
    problem: tuple[Sample, tuple[float, ...], tuple[int, ...], float],
    activation: str,
    complexity: Result,
    log_reach: float,
    floor: float,
    constant: float,
) -> dict[str, Result]:
    """Return the rates for a 1-Lipschitz loss, which puts them on the complexity's scale."""
    shared: dict[str, Any] = {"floor": floor, "constant": constant}
    rates = {}
    if reach := plain_value(log_reach):
        rates["composition"] = bounds.composition_rate(
            complexity, lipschitz=1.0, output_bound=reach, constant=constant
        )
    return rates | {
        "split": bounds.split_rate(*problem, activation=activation, **shared),
        "depth_independent": bounds.depth_independent_rate(*problem, **shared),
        "golowich": bounds.golowich_rate(*problem, **shared),
        "neyshabur": bounds.neyshabur_rate(*problem, constant=constant),
        "bartlett": bounds.bartlett_rate(*problem, constant=constant),
    }
