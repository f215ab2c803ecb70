"""`pnnjax bound`: print every bound and rate for one class of networks, side by side."""

import json as json_text
import math
from typing import Any

from pnnjax.analysis.compare import BoundComparison, ComparisonSettings
from pnnjax.bounds import Result, theorem_radii
from pnnjax.cli.flags import Command
from pnnjax.report.terminal import say, show
from pnnjax.report.wording import Table

_OPENING = (
    "Depth {depth}, degree {degree} in each layer ({activation}), p = {p}, {balls}, B = 1.",
    "{rows:,} rows of {features:,} features, from {origin}.",
    "The gaps assume --outputs {outputs}, the margin γ = 2^-{level} (--level) and δ = {delta:g}.",
    "A gap of 1 or more says nothing. A rate is an O(·) with its constant set by --constant.",
)


def bound(*, json: bool = False, **flags: Any) -> None:
    """Compare the bounds and rates for Theorem 4.3's class, on a sample size or on data.

    Args:
        json: Print one JSON object instead of the table.
    """
    settings = ComparisonSettings(**flags)
    comparison = BoundComparison(settings)
    sections = comparison.compute_sections()
    # What the results were computed for, with each value that was left open filled in.
    inputs = {
        "depth": len(comparison.radii),
        "degree": settings.degree[0] if len(settings.degree) == 1 else settings.degree,
        "radii": comparison.radii,
        "constraint": settings.constraint,
        "p": "inf" if comparison.p == math.inf else comparison.p,
        "activation": settings.activation,
        "data": settings.data,
        "rows": comparison.sample.rows,
        "features": comparison.sample.features,
        "outputs": comparison.outputs,
        "level": settings.level,
        "delta": settings.delta,
        "candidates": comparison.budget.training_divisor,
        "epsilon": settings.epsilon,
        "floor": settings.floor,
    }
    if json:
        record = inputs | sections | {"notes": comparison.notes}
        print(json_text.dumps(record, indent=2, allow_nan=False, default=Result.to_dict))
        return
    has_theorem_radii = comparison.radii == theorem_radii(comparison.degrees)
    balls = "Theorem 4.3's radii" if has_theorem_radii else f"radii {comparison.radii}"
    origin = settings.data or "the worst data set with ‖x‖ ≤ B"
    say(line.format(**inputs, balls=balls, origin=origin) for line in _OPENING)
    _print_sections(sections, settings.epsilon)
    say(comparison.notes)


def _print_sections(sections: dict[str, dict[str, Result]], epsilon: float) -> None:
    """Print one table of all results, and a footnote for each failed condition."""
    headings = {
        "complexity": "Rademacher complexity R",
        "gap": "Gap in ramp loss",
        "sample_complexity": f"Rows for a gap of {epsilon:g}",
        "rates": "Rates",
    }
    rows: list[list[str]] = []
    failures: list[str] = []
    for name, section in sections.items():
        if section:
            rows.append([headings[name], "", "", ""])
        for result in section.values():
            value = result.text
            if name == "sample_complexity" and result.rows:
                value = f"{result.rows:,}"
            failures += [condition for condition in result.failed if condition not in failures]
            marks = "".join(f" ({failures.index(condition) + 1})" for condition in result.failed)
            source = result.source.split(", with")[0]
            source += f", r = {result.layer}" if result.layer else ""
            rows.append([f"  {result.name}", value, result.kind + marks, source])
    show(Table("", ("", "value", "kind", "source"), rows))
    say(f"({number}) Failed: {condition}." for number, condition in enumerate(failures, start=1))


BOUND = Command(bound, (ComparisonSettings,))
