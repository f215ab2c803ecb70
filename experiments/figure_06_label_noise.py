"""Whether the certificate follows the true error as labels become random."""

from common import BLACK, GREEN, ORANGE, PLENTY, counted_rows, curve, name_of, panels, save, swept

OBJECTIVES = ("accuracy", "certificate")
rows = min(8000, counted_rows(PLENTY))
settings = PLENTY | {"depth": 3, "width": 32, "subset": rows, "epochs": 15, "margin": "none"}
table = swept(settings, objective=OBJECTIVES, label_noise=[j / 5 for j in range(6)], seed=range(2))

title = f"Label noise ({name_of(PLENTY)}, {rows:,} rows, depth 3; mean and range of 2 seeds)"
figure, plots = panels(2, title, sharey=True)
for axes, objective in zip(plots, OBJECTIVES, strict=True):
    part = table[table.objective == objective]
    curve(axes, part, "label_noise", "certificate", "PAC-Bayes certificate", "bound", GREEN)
    curve(axes, part, "label_noise", "train_error", "training error", "measured", ORANGE)
    curve(axes, part, "label_noise", "test_error", "test error", "measured", BLACK)
    axes.set(xlabel="share of labels drawn at random", ylabel="error on the noisy labels")
    axes.set(title=f"objective {objective}", ylim=(0, 1.03))
    axes.label_outer()
save(figure, "06_label_noise", table)
