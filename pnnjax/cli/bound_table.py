"""What `pnnjax bound` prints."""

from collections.abc import Mapping, Sequence
from typing import Any

from pnnjax.bounds import Result
from pnnjax.report.table import Table
from pnnjax.report.terminal import say, show


def print_bounds(
    stated: Mapping[str, Any],
    sections: Mapping[str, Mapping[str, Result]],
    notes: Sequence[str],
    *,
    own_radii: bool,
) -> None:
    headings = {
        "complexity": "Rademacher complexity R",
        "gap": "Gap in ramp loss",
        "sample_complexity": f"Rows for a gap of {stated['epsilon']:g}",
        "rates": "Rates",
    }
    rows: list[list[str]] = []
    failures: list[str] = []
    for name, section in sections.items():
        rows += [[headings[name], "", "", ""]] if section else []
        for result in section.values():
            value = result.text
            if name == "sample_complexity" and result.rows:
                value = f"{result.rows:,}"
            failures += [condition for condition in result.failed if condition not in failures]
            marks = "".join(f" ({failures.index(condition) + 1})" for condition in result.failed)
            source = result.source.split(", with")[0]
            source += f", r = {result.layer}" if result.layer else ""
            rows.append([f"  {result.name}", value, result.kind + marks, source])

    radii = f"radii {stated['radii']}" if own_radii else "Theorem 4.3's radii"
    origin = stated["data"] or "any sample in the ball"
    opening = (
        "Depth {depth}, degree {degree} ({activation}), p = {p}, {0}, B = 1.",
        "{rows:,} rows of {features:,} features, from {1}.",
        "Gaps: outputs = {outputs}, margin 2^-{level}, δ = {delta:g}.",
    )
    say(line.format(radii, origin, **stated) for line in opening)
    show(Table("", ("", "value", "kind", "source"), rows))
    say(f"({number}) Failed: {condition}." for number, condition in enumerate(failures, start=1))
    say(notes)
