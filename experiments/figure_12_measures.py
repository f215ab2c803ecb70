"""Which measures rank polynomial networks as their gaps do."""

from common import DATA, counted_rows, name_of, panels, save, sweeping

most = min(1200, counted_rows(DATA))
GRID = {"depth": [2, 3, 4], "width": [16, 64], "subset": [most // 6, most * 5 // 12, most]}
GRID |= {"label_noise": [0.0, 0.15, 0.3]}
SHOWN = {
    "printed_log10_gap_bound": "Theorem 4.3 (bound)",
    "tensor_log10_gap_bound": "tensor bound",
    "certificate": "PAC-Bayes certificate (bound)",
    "log10_neyshabur": "Neyshabur (rate)",
    "log10_bartlett": "Bartlett (rate)",
    "log10_golowich": "Golowich (rate)",
    "log10_spectral_product_over_margin": "spectral norms / margin",
    "log10_frobenius_product_over_margin": "Frobenius norms / margin",
    "log10_two_one_over_margin": "(2,1) measure / margin",
    "log10_path_norm_over_margin": "path norm / margin",
    "log10_tensor_norm_over_margin": "tensor norm / margin",
    "log10_spectral_product": "spectral norms",
    "log10_frobenius_product": "Frobenius norms",
    "log10_path_norm": "path norm",
    "log10_tensor_norm": "tensor norm",
    "log10_distance_from_start": "distance from the start",
}

with sweeping(DATA | {"bias": False, "margin": "none"}, **GRID) as sweep:
    table = sweep.correlations().loc[list(SHOWN)]

title = f"Kendall's τ with test − training error ({name_of(DATA)}, {len(sweep.rows)} cascades)"
figure, (axes,) = panels(1, title, rows=1)
figure.set_size_inches(7.5, 6)
picture = axes.imshow(table, cmap="RdBu", vmin=-1, vmax=1, aspect="auto")
for row, taus in enumerate(table.to_numpy()):
    for column, tau in enumerate(taus):
        colour = "white" if abs(tau) > 0.6 else "black"
        axes.text(column, row, f"{tau:+.2f}", ha="center", va="center", color=colour, size=9)
axes.set_xticks(range(table.shape[1]), ["all runs", "depth", "width", "rows", "label noise"])
axes.set_yticks(range(len(table)), SHOWN.values())
axes.set_xlabel("over all runs, and as one setting varies")
axes.grid(visible=False)
figure.colorbar(picture, label="+1: ranks the runs as their gaps do")
save(figure, "12_measures", table.reset_index(), legend=False)
