"""`pnnjax bound`: print every bound and rate for one class of networks, side by side."""

import json as json_text
import math
from typing import Any

from pnnjax.analysis.compare import BoundComparison, ComparisonSettings, compare_bounds
from pnnjax.bounds import theorem_radii
from pnnjax.cli.flags import Command
from pnnjax.report.terminal import say, show
from pnnjax.report.wording import Table


def bound(*, json: bool = False, **flags: Any) -> None:
    """Compare the bounds and rates for Theorem 4.3's class, on a sample size or on data.

    Args:
        json: Print one JSON object instead of the table.
    """
    settings = ComparisonSettings(**flags)
    comparison = compare_bounds(settings)
    inputs = _describe_inputs(settings, comparison)
    if json:
        sections = {
            name: {key: result.to_dict() for key, result in section.items()}
            for name, section in comparison.sections.items()
        }
        record = inputs | sections | {"notes": comparison.notes}
        print(json_text.dumps(record, indent=2, allow_nan=False))
    else:
        _print_comparison(inputs, comparison)


def _describe_inputs(settings: ComparisonSettings, comparison: BoundComparison) -> dict[str, Any]:
    """List what the results were computed for, with each value that was left open filled in."""
    networks = comparison.networks
    return {
        "depth": len(networks.radii),
        "degree": settings.degree[0] if len(settings.degree) == 1 else settings.degree,
        "radii": networks.radii,
        "constraint": settings.constraint,
        "p": "inf" if networks.p == math.inf else networks.p,
        "activation": settings.activation,
        "data": settings.data,
        "rows": comparison.sample.rows,
        "features": comparison.sample.features,
        "outputs": comparison.outputs,
        "level": settings.level,
        "delta": settings.delta,
        "candidates": comparison.delta_divisor,
        "epsilon": settings.epsilon,
        "floor": settings.floor,
    }


def _print_comparison(inputs: dict[str, Any], comparison: BoundComparison) -> None:
    """Print the inputs, one table of all results, and a footnote for each failed condition."""
    headings = {
        "complexity": "Rademacher complexity R",
        "gap": "Gap in ramp loss",
        "sample_complexity": f"Rows for a gap of {inputs['epsilon']:g}",
        "rates": "Rates",
    }
    rows: list[list[str]] = []
    failures: list[str] = []
    for name, section in comparison.sections.items():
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

    networks = comparison.networks
    has_theorem_radii = networks.radii == theorem_radii(networks.degrees)
    phrases = {
        "balls": "Theorem 4.3's radii" if has_theorem_radii else f"radii {networks.radii}",
        "origin": inputs["data"] or "any sample in the ball",
    }
    opening = (
        "Depth {depth}, degree {degree} ({activation}), p = {p}, {balls}, B = 1.",
        "{rows:,} rows of {features:,} features, from {origin}.",
        "Gaps: outputs = {outputs}, margin 2^-{level}, δ = {delta:g}.",
    )
    say(line.format(**inputs, **phrases) for line in opening)
    show(Table("", ("", "value", "kind", "source"), rows))
    say(f"({number}) Failed: {condition}." for number, condition in enumerate(failures, start=1))
    say(comparison.notes)


BOUND = Command(bound, (ComparisonSettings,))
