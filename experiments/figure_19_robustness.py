"""Exact robustness at degree 2: nearest counterexamples, and certified accuracy against ε.

On MNIST the curve stands beside published figures for the ℓ2 distance 1.58, which is 402.9 for
pixels from 0 to 255. Those are from the leaderboard of Li, Xie and Li (2023), and are the best
deterministic entry, and the best for a network that is certified against every class.
"""

import time

import numpy as np
import pandas as pd
from common import BLACK, BLUE, DATA, GREEN, ORANGE, PINK, RED, name_of, save
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

import pnnjax
from pnnjax.data import DataSettings, load_split

PUBLISHED = {
    "Voráček and Hein (2022)": (0.730, PINK),
    "Leino et al. (2021)": (0.628, ORANGE),
}
SHOWN = 8

split = load_split(DataSettings(**DATA))
if not (split.image and split.x.ndim == 3):
    raise pnnjax.PnnjaxError("this figure shows grey images; give --data mnist, or leave it out")
# Distances are for pixels from 0 to 1, and ε keeps MNIST's ratio to the side of an image.
white, epsilon = float(split.x[: split.reserved].max()), round(1.58 * split.x.shape[1] / 28, 2)
began = time.perf_counter()
run = pnnjax.train(**DATA, robust=epsilon * white, evaluations=1)
found, trained = run.summary["robustness"], time.perf_counter()
run.is_certified(run.problem.raw_test, epsilon * white)
print(
    f"{trained - began:.0f} s for the run; {time.perf_counter() - trained:.0f} s to certify again"
)
print({key: value for key, value in found.items() if key != "curve"})
print("Held-out bound under attack:", run.summary["certificates"]["robust_held_out"]["value"])

images = np.asarray(run.problem.raw_test[:SHOWN], float)
nearest, radii = run.counterexamples(images), run.certified_radii(images) / white
figure = Figure(figsize=(11, 4.6), layout="constrained")
figure.suptitle(f"Exact robustness of a network of degree 2 on {name_of(DATA)}")
left, right = figure.subfigures(1, 2, width_ratios=(3, 2))
grid = left.subplots(3, SHOWN)
pairs = zip(run.predict(nearest), radii, strict=True)
rows = {
    "test image": (images, run.predict(images)),
    "nearest change\nof class": (nearest, [f"{label} at {radius:.2f}" for label, radius in pairs]),
    "change": (nearest - images, [""] * SHOWN),
}
for plots, (name, (pictures, titles)) in zip(grid, rows.items(), strict=True):
    shades = {"cmap": "gray_r", "vmin": 0, "vmax": white}
    if name == "change":
        shades = {"cmap": "RdBu_r", "vmin": -white / 2, "vmax": white / 2}
    for axes, picture, title in zip(plots, pictures, titles, strict=True):
        axes.imshow(picture, **shades)
        axes.set_title(title, size=9, parse_math=False)
        axes.set(xticks=[], yticks=[], frame_on=False)
    plots[0].set_ylabel(name, size=9)

axes = right.subplots()
table = pd.DataFrame({"certified_on_ball": found["curve"]})
table.insert(0, "epsilon", np.linspace(0, 2 * epsilon, len(table)))
axes.plot(table.epsilon, table.certified_on_ball, color=BLUE, label="exact, for any attack")
axes.plot(epsilon, found["attacked"], "v", color=RED, ms=7, label="under PGD, within [0, 1]")
axes.plot(epsilon, found["certified"], "o", color=GREEN, label="certified within [0, 1]")
for name, (accuracy, colour) in PUBLISHED.items() if DATA["data"] == "mnist" else ():
    axes.plot(epsilon, accuracy, "s", color=colour, markeredgecolor=BLACK, label=name)
axes.set(xlabel="ε, in ℓ2 for pixels from 0 to 1", ylabel="test accuracy", ylim=(0, 1))
axes.yaxis.set_major_formatter(PercentFormatter(1))
axes.legend(loc="lower left")
save(figure, "19_robustness", table, legend=False)
