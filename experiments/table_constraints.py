"""What each constraint buys on digits: its class's complexity, and its picked-rows certificate.

The certificates are from one sweep over three seeds, and have paid for it.
"""

import tempfile

import pnnjax
from pnnjax import analysis, bounds
from pnnjax.data import DataSettings, load_split
from pnnjax.data.input_map import InputMap

CONSTRAINTS = ["ball", "non-negative", "sparse(8)", "low-rank(10)", "orthogonal"]
WIDTH, DEGREES = 64, [2]

split = load_split(DataSettings(data="digits"))
x = InputMap.fit(split, p=2).apply(split.x[split.reserved :])
problem = x, bounds.theorem_radii(DEGREES), DEGREES, 2
print(bounds.printed_bound(*problem), bounds.tensor_bound(*problem), sep="\n")
print(analysis.estimate_rademacher(*problem, draws=16), end="\n\n")

settings = {"depth": 2, "width": WIDTH, "pick_rows": "auto", "pick_rule": "worst", "evaluations": 1}
with tempfile.TemporaryDirectory() as folder:
    sweep = pnnjax.sweep(
        settings | {"grid": {"constraint": CONSTRAINTS, "seed": [0, 1, 2]}}, folder
    )
    table = sweep.table(["compression_size", "certificate", "test_error"])

print("| Constraint | Complexity | Compression set | Certificate, % | Test error, % |")
print("|---" * 5 + "|")
for row in table.itertuples():
    cells = (
        row.constraint,
        analysis.constrained_rademacher(*problem, row.constraint, width=WIDTH).text,
        f"{row.compression_size_mean:.0f} ± {row.compression_size_std:.0f}",
        f"{100 * row.certificate_mean:.1f} ± {100 * row.certificate_std:.1f}",
        f"{100 * row.test_error_mean:.1f} ± {100 * row.test_error_std:.1f}",
    )
    print(f"| {' | '.join(cells)} |", flush=True)
