"""Draw the manual's picture of a quadratic network's eigenvectors."""

from pathlib import Path

import pnnjax

run = pnnjax.train(features="none", objective="certificate", depth=2, width=32, evaluations=1)
run.polynomial().plot(Path(__file__).parent.parent / "docs/figures/eigenvectors.png")
