"""Does projection help? Zhu et al.'s experiment, and our constraints against weight decay.

It takes about 45 minutes of one core. Each seed's results are kept in --out, and a second call
goes on from those. `--full` follows Zhu et al.'s own schedule, which takes 20 times as long.
"""

import math
from collections.abc import Callable, Iterable
from functools import partial

import pandas as pd
import regularisers
import zhu
from common import BLACK, BLUE, DATA, FLAGS, GREEN, ORANGE, RED, curve, panels, save
from matplotlib.ticker import MaxNLocator, PercentFormatter

from pnnjax import PnnjaxError

SEEDS = range(3)
ACCURACIES = {
    "test": ("clean", BLACK),
    "weak_attack": ("attacked, ε = 0.01", ORANGE),
    "strong_attack": ("attacked, ε = 0.1", RED),
}
if set(DATA) - {"data", "data_dir"} or FLAGS.data not in (None, "fashion-mnist"):
    raise PnnjaxError("this experiment is on Fashion-MNIST; give no flag for data but --data-dir")
data = DATA | {"data": "fashion-mnist"}


def over_seeds(name: str, measure: Callable[[int], Iterable[dict]]) -> pd.DataFrame:
    paths = [FLAGS.out / "14_parts" / f"{name}_{seed}.csv" for seed in SEEDS]
    for seed, path in zip(SEEDS, paths, strict=True):
        if not path.exists():
            print(f"Measuring {path.stem}", flush=True)
            found = pd.DataFrame(measure(seed))
            path.parent.mkdir(parents=True, exist_ok=True)
            found.to_csv(path, index=False)
    return pd.concat(map(pd.read_csv, paths), ignore_index=True)


def spread(shares: pd.Series) -> str:
    return f"{100 * shares.mean():.1f} ± {100 * shares.std():.1f}"


def markdown(cells: pd.DataFrame) -> str:
    rows = [["", *cells.columns], ["---"] * (1 + cells.shape[1]), *cells.itertuples()]
    return "".join(f"| {' | '.join(map(str, row))} |\n" for row in rows)


length, schedule = ("original", zhu.ORIGINAL) if FLAGS.full else ("short", zhu.SHORT)
replicated = over_seeds(f"zhu_{length}", partial(zhu.replication, data, schedule=schedule))
tried = over_seeds("regularisers", partial(regularisers.comparison, data))
chosen = tried.loc[tried.groupby(["regime", "method", "seed"], sort=False).validation.idxmax()]

title = "Does projection help? (Fashion-MNIST; mean and range of 3 seeds)"
figure, (left, *others) = panels(3, title)
figure.set_size_inches(13, 5)
is_free = replicated.radius == math.inf
for column, (label, colour) in ACCURACIES.items():
    curve(left, replicated[~is_free], "radius", column, label, "measured", colour)
    left.axhline(replicated[is_free][column].mean(), color=colour, linestyle=":")
left.plot([], [], ":", color="grey", label="with no projection")
left.set(xscale="log", xlabel="radius of each row's ℓ1 ball", ylabel="test accuracy", ylim=(0, 1))
left.set_title("Zhu et al.'s network")
left.xaxis.set_major_formatter(lambda value, _: f"{value:g}")
left.yaxis.set_major_formatter(PercentFormatter(1))
for axes, (regime, part) in zip(others, chosen.groupby("regime", sort=False), strict=True):
    for method, tests in part.groupby("method", sort=False).test:
        is_free = regularisers.METHODS[method][0].get("constraint") == "none"
        colour, label = (GREEN, "unconstrained") if is_free else (BLUE, "projected")
        axes.plot([tests.min(), tests.max()], [method] * 2, color=colour)
        axes.plot(tests.mean(), method, "o", color=colour, label=label)
    axes.set(title=f"ours, on {regime}", xlabel="test accuracy, tuned on validation rows")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    axes.invert_yaxis()
others[1].tick_params(labelleft=False)
save(figure, "14_projection", pd.concat([replicated, chosen]))

by_radius = replicated.groupby("radius", sort=False)[["validation", *ACCURACIES]].agg(spread)
by_method = chosen.pivot_table("test", "method", "regime", spread, sort=False)
text = f"{markdown(by_radius)}\n{markdown(by_method)}"
(FLAGS.out / "14_projection.md").write_text(text, "utf-8")
print(text)
