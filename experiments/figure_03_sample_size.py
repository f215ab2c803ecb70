"""The gap and its bounds against the sample size, for networks trained on those bounds."""

from common import (
    PLENTY,
    counted_rows,
    error_curves,
    gap_curves,
    log_axes,
    name_of,
    panels,
    save,
    swept,
    up_to,
)

reserved = min(100, counted_rows(PLENTY) // 4)
SIZES = up_to(counted_rows(PLENTY, reserved=reserved), (30, 125, 500, 2000, 8000, 32_000, 128_000))
settings = PLENTY | {"objective": "bound", "depth": 2, "width": 8, "reserved": reserved}
settings |= {"batch_size": 128, "steps": 2400}
runs = swept(settings, subset=SIZES, bound=["tensor", "printed"], seed=range(3))
# Each bound is shown for the network that was trained for it, and the rest for the tensor bound's.
table = runs[runs.bound == "tensor"].reset_index(drop=True)
for column in ("printed_gap_bound", "printed_error"):
    table[column] = runs[runs.bound == "printed"][column].to_numpy()

title = f"Sample size ({name_of(PLENTY)}, depth 2, objective bound; mean and range of 3 seeds)"
figure, (gap, error) = panels(2, title)
gap_curves(gap, table, "subset")
error_curves(error, table, "subset", "m = {:,}")
for axes in (gap, error):
    axes.set(xlabel="training rows m", xscale="log")
    log_axes([axes], shade_vacuous=True)
save(figure, "03_sample_size", table)
