"""What `--depth 2 --p inf` reaches with no other setting, beside tuned rivals and p = 2.

It takes about ten minutes.
"""

import math
import tempfile
import warnings

from baselines import RELU, WEIGHT_DECAY

import pnnjax

# The defaults were developed on other seeds.
SEEDS, PARITY_SEEDS = range(20, 25), range(30, 35)
warnings.simplefilter("ignore", pnnjax.PnnjaxWarning)


def test_errors(settings: dict) -> str:
    with tempfile.TemporaryDirectory() as folder:
        settings = {"depth": 2, "evaluations": 1} | settings | {"grid": {"seed": SEEDS}}
        errors = 100 * pnnjax.sweep(settings, folder).frame().test_error
    return f"{errors.median():.1f} ({errors.min():.1f}–{errors.max():.1f})"


print("| Inputs | Rows | p = ∞ | p = 2 | Weight decay | ReLU |\n" + "|---" * 6 + "|")
for inputs, rows in ((100, 400), (100, 800), (400, 1600)):
    data = {"data": "sparse-polynomial", "teacher_features": inputs, "teacher_rows": 10_000}
    data |= {"subset": rows - rows // 10, "reserved": rows // 10}
    rivals = data | {"validation_fraction": 1 / 8, "width": 16, "steps": 800, "batch_size": 64}
    methods = (data | {"p": math.inf}, data, rivals | WEIGHT_DECAY, rivals | RELU)
    cells = map(test_errors, methods)
    print(f"| {inputs} | {rows:,} | {' | '.join(cells)} |", flush=True)

print("\n| Signs | Tensor bound | Test error |\n|---|---|---|")
for inputs in (100, 4000):
    data = {"data": "parity", "teacher_features": inputs, "teacher_rows": 25_000}
    settings = data | {"depth": 2, "p": math.inf, "objective": "bound", "evaluations": 1}
    summaries = [pnnjax.train(**settings, seed=seed).summary for seed in PARITY_SEEDS]
    bounds = [
        math.ceil(1000 * each["bounds"]["tensor"]["error"]["value"]) / 10 for each in summaries
    ]
    errors = [round(100 * each["test_error"], 1) for each in summaries]
    print(
        f"| {inputs:,} | {', '.join(map(str, bounds))} | {', '.join(map(str, errors))} |",
        flush=True,
    )
