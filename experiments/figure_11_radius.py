"""The radius as a regulariser: test error, gap and bound under a loss of fixed scale."""

from common import (
    DATA,
    GREEN,
    ORANGE,
    counted_rows,
    curve,
    gap_curves,
    log_axes,
    name_of,
    panels,
    save,
    swept,
)

SCALES = (1, 2, 4, 8, 16, 32, 64)
rows = min(300, counted_rows(DATA))
settings = DATA | {"subset": rows, "label_noise": 0.3, "depth": 2, "width": 64}
settings |= {"objective": "fixed-scale", "epochs": 150}
table = swept(settings, radius_scale=SCALES, seed=range(3))

title = (
    f"The radius ({name_of(DATA)}, {rows} rows, label noise 0.3, fixed-scale; mean and range of 3)"
)
figure, (error, gap) = panels(2, title)
curve(error, table, "radius_scale", "test_error", "test error", "measured", GREEN)
curve(error, table, "radius_scale", "train_error", "training error", "measured", ORANGE)
error.set(ylabel="error on the noisy labels", ylim=(0, None))
gap_curves(gap, table, "radius_scale")
log_axes([gap], shade_vacuous=True, ceiling=1e15)
for axes in (error, gap):
    axes.set(xlabel="radii, as multiples of Theorem 4.3's", xscale="log")
    axes.set_xticks(SCALES, map(str, SCALES))
    axes.set_xticks([], minor=True)
save(figure, "11_radius", table)
