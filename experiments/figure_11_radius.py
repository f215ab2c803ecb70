"""The radius as a regulariser: test error, gap and bound under a loss of fixed scale."""

import pandas as pd
from common import GREEN, IMAGES, ORANGE, curve, gap_curves, panels, save, trained

SCALES = (1, 2, 4, 8, 16, 32, 64)
settings = {"data": IMAGES, "subset": 300, "label_noise": 0.3, "depth": 2, "width": 64}
settings |= {"objective": "fixed-scale", "epochs": 150}
table = pd.DataFrame(
    trained(**settings, radius_scale=scale, seed=seed) for scale in SCALES for seed in range(3)
)

title = f"The radius ({IMAGES}, 300 rows, label noise 0.3, objective fixed-scale; range of 3 seeds)"
figure, (error, gap) = panels(2, title)
curve(error, table, "radius_scale", "test_error", "test error", "estimate", GREEN)
curve(error, table, "radius_scale", "train_error", "training error", "estimate", ORANGE)
error.set(ylabel="error on the noisy labels", ylim=(0, None))
gap_curves(gap, table, "radius_scale")
for axes in (error, gap):
    axes.set(xlabel="radii, as multiples of Theorem 4.3's", xscale="log")
    axes.set_xticks(SCALES, map(str, SCALES))
    axes.minorticks_off()
save(figure, "11_radius", table)
