"""`pnnjax bound`: every bound and rate for one class of networks, side by side."""

import json as json_text
import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

from rich import box
from rich.console import Console
from rich.table import Column, Table

from pnnjax import bounds
from pnnjax.bounds import Result, Sample, checks
from pnnjax.bounds.allowance import allowance, allowance_note
from pnnjax.errors import PnnjaxError, visible

if TYPE_CHECKING:
    from pnnjax.data import Split

_DEEPEST = 2000
# Rows times features up to which the estimate takes seconds, and so runs unasked.
_QUICK_ENTRIES = 500_000
# The same for the fourth-moment bound, in rows² times features, and for the operator norm.
_QUICK_PRODUCTS = 10**11
_QUICKLY_FACTORED_ROWS = 1500


def bound(
    *,
    depth: int = 3,
    degree: int = 2,
    p: float = 2.0,
    rows: int | None = None,
    features: int | None = None,
    data: str | None = None,
    data_dir: str | None = None,
    target: str | None = None,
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
    width: int = 128,
    draws: int | None = None,
    seed: int = 0,
    json: bool = False,
) -> None:
    """Compare the bounds and rates for Theorem 4.3's class, on a sample size or on data.

    Args:
        depth: The number of matrices.
        degree: The power k of each activation.
        p: The norm of the inputs, from 1 to inf.
        rows: The sample size m: 10000 by default, or with --data all rows that bounds may count.
        features: The input dimension without --data; 784 by default.
        data: A name from `pnnjax datasets`, or a file. Without it the worst sample is assumed.
        data_dir: The folder that holds a named dataset's files.
        target: The column to predict; the last by default.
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
        width: The hidden width, which only the parameter count uses.
        draws: Sign vectors for the estimate on data; 0 skips it. By default 64 on small data.
        seed: Of the split and the estimate.
        json: Print one JSON object instead of the table.
    """
    if checks.count("--depth", depth) > _DEEPEST:
        raise PnnjaxError(f"--depth is {depth}, too deep to tabulate; use at most {_DEEPEST}")
    degrees = (checks.count("--degree", degree, 2),) * (depth - 1)
    radii, p = bounds.theorem_radii(degrees), checks.exponent(p)
    notes: list[str] = []
    benchmark, is_independent = None, True
    if data is None:
        if (data_dir, target, draws) != (None, None, None) or ignore:
            raise PnnjaxError(
                "--data-dir, --target, --ignore and --draws need data; give --data as well"
            )
        shape = (10_000 if rows is None else rows, 784 if features is None else features)
        sample, classes = Sample.worst_case(*shape, p), 2
    elif features is not None:
        raise PnnjaxError(f"--features is {features}, but --data decides it; give only one")
    else:
        source = {"data": data, "data_dir": data_dir, "target": target, "subset": rows}
        x, split = _inputs(p, seed, ignore=ignore, assume_independent=assume_independent, **source)
        notes += [*split.warnings, *split.provenance.assumptions()]
        classes, benchmark = len(split.encoding.classes or ()), split.benchmark
        is_independent = split.provenance.allows_bounds
        # New rows may use the columns of a sparse file that these do not.
        all_features = x.shape[1] + split.encoding.unused_columns
        sample = replace(Sample.of(x, p, input_bound=1.0), features=all_features)
    divisor = checks.count("--candidates", candidates) * allowance(benchmark)
    if data is not None and is_independent:
        notes.append(allowance_note(benchmark, divisor))
    if outputs is None:
        outputs = classes if classes > 2 else 1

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
    if not classes:
        gaps, needed = {}, {}
        notes.append("A regression's gap depends on its gain: `pnnjax train` reports it.")

    sizes = [sample.features, *[width] * len(degrees), outputs]
    rates = _rates(problem, activation, tightest, floor, constant)
    rates["parameter_count"] = bounds.parameter_count_rate(sample.rows, sizes, constant=constant)

    is_euclidean = data is not None and p == 2 and activation == "power"
    if is_euclidean and len(x) ** 2 * x.shape[1] > _QUICK_PRODUCTS:
        notes.append("The fourth-moment bound is slow on this much data: lower --rows to see it.")
    elif is_euclidean:
        complexity["fourth_moment"] = bounds.fourth_moment_bound(x, radii, degrees, input_bound=1.0)
        if classes:
            gap = bounds.gap_bound(
                complexity["fourth_moment"], level=level, outputs=outputs, delta=share
            )
            gaps["fourth_moment"] = replace(gap, name="with fourth-moment R", delta=delta)

    if data is not None and draws is None and x.size > _QUICK_ENTRIES:
        notes.append("The estimate is slow on this much data: ask with --draws, or lower --rows.")
    elif data is not None and draws != 0:
        options = {
            "draws": checks.count("--draws", 64 if draws is None else draws, 2),
            "seed": seed,
        }
        for key, estimator in _estimators(is_euclidean, len(x)).items():
            measure = partial(estimator, x, radii, degrees, p, activation=activation, **options)
            if found := _or_note(measure, f"No {key.replace('_', ' ')}", notes):
                complexity[key] = found

    if not is_independent:  # A complexity is a fact about these very rows, and stands.
        gaps, needed = {}, {}
    sections = {"complexity": complexity, "gap": gaps, "sample_complexity": needed, "rates": rates}
    stated = {
        "depth": depth,
        "degree": degree,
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
        _print_table(stated, sections, notes)


def _inputs(p: float, seed: int, **settings: Any) -> tuple[Any, "Split"]:
    """Return the counted rows as a network sees them, and their split."""
    from pnnjax.data import DataSettings, load_split
    from pnnjax.data.input_map import InputMap

    try:
        split = load_split(DataSettings(**settings), seed)
    except PnnjaxError as refusal:
        raise PnnjaxError(str(refusal).replace("subset", "rows")) from refusal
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
    floor: float,
    constant: float,
) -> dict[str, Result]:
    """Return the rates for a 1-Lipschitz loss, which puts them on the complexity's scale."""
    shared: dict[str, Any] = {"floor": floor, "constant": constant}
    return {
        "composition": bounds.composition_rate(
            complexity, lipschitz=1.0, output_bound=0.5, constant=constant
        ),
        "split": bounds.split_rate(*problem, activation=activation, **shared),
        "depth_independent": bounds.depth_independent_rate(*problem, **shared),
        "golowich": bounds.golowich_rate(*problem, **shared),
        "neyshabur": bounds.neyshabur_rate(*problem, constant=constant),
        "bartlett": bounds.bartlett_rate(*problem, constant=constant),
    }


def _print_table(
    stated: dict[str, Any], sections: dict[str, dict[str, Result]], notes: list[str]
) -> None:
    headings = {
        "complexity": "Rademacher complexity R",
        "gap": "Gap in ramp loss",
        "sample_complexity": f"Rows for a gap of {stated['epsilon']:g}",
        "rates": "Rates",
    }
    columns = [Column(title, overflow="fold") for title in ("value", "kind", "source")]
    columns.insert(0, Column(no_wrap=True))
    table = Table(*columns, box=box.SIMPLE, pad_edge=False, collapse_padding=True)
    failures: list[str] = []
    for name, section in sections.items():
        if section:
            table.add_row(headings[name], style="bold")
        for result in section.values():
            value = result.text
            if name == "sample_complexity" and result.rows:
                value = f"{result.rows:,}"
            failures += [condition for condition in result.failed if condition not in failures]
            marks = "".join(f" ({failures.index(condition) + 1})" for condition in result.failed)
            source = result.source.split(", with")[0]
            source += f", r = {result.layer}" if result.layer else ""
            table.add_row(f"  {result.name}", value, result.kind + marks, source)

    console = Console(markup=False, highlight=False)
    console.print(
        "Depth {depth}, degree {degree} ({activation}), p = {p}, Theorem 4.3's radii, B = 1.\n"
        "{rows:,} rows of {features:,} features, from {origin}.\n"
        "Gaps: outputs = {outputs}, margin 2^-{level}, δ = {delta:g}.".format(
            **stated, origin=stated["data"] or "any sample in the ball"
        )
    )
    console.print(table)
    for number, condition in enumerate(failures, start=1):
        console.print(f"({number}) Failed: {condition}.")
    for note in notes:
        console.print(visible(note))
