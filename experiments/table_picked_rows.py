"""The certificate from picked rows with default settings, beside depth 1 and the other bounds.

Each argument is a file or a dataset's name. Any failed check of the rows is overruled, and listed.
"""

import sys
import warnings
from pathlib import Path

import pnnjax
from pnnjax.report.wording import percent_up

warnings.simplefilter("ignore", pnnjax.PnnjaxWarning)


def summary(data: str, **settings: object) -> dict:
    return pnnjax.train(data=data, evaluations=1, assume_independent=True, **settings).summary


print("| Data | Rows | Picked | Certificate | Depth 1 | PAC-Bayes | Held-out | Test | Checks |")
print("|---" * 9 + "|")
for data in sys.argv[1:]:
    deep, linear = (summary(data, pick_rows="auto", depth=depth) for depth in (3, 1))
    by_norm = summary(data, objective="certificate", depth=2)
    bounds = [each["certificate"] for each in (deep, linear, by_norm)]
    bounds.append(deep["certificates"]["held_out"]["value"])
    has_failed = any("Found, and overruled" in line for line in deep["assumptions"])
    cells = [
        Path(data).stem,
        f"{deep['rows']:,}",
        f"{deep['picked_rows']:,}",
        *map(percent_up, bounds),
    ]
    cells += [f"{deep['test_error']:.2%}", "overruled" if has_failed else "passed"]
    print(f"| {' | '.join(cells)} |", flush=True)
