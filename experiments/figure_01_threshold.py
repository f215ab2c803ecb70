"""The paper's Figure 1: how large an input may be while t^k stays 1-Lipschitz."""

import pandas as pd
from common import BLUE, panels, save

from pnnjax.bounds import lipschitz_threshold

table = pd.DataFrame({"k": range(2, 101)})
table["threshold"] = table.k.map(lipschitz_threshold)

figure, (axes,) = panels(1, "The paper's Figure 1: the constraint of Eq. (2)")
axes.plot(table.k, table.threshold, color=BLUE, label="$(1/k)^{1/(k-1)}$ (exact)")
axes.axhline(1, color="grey", linestyle=":", label="limit")
axes.set(xlabel="degree k", ylabel="largest allowed B·R")
save(figure, "01_threshold", table)
