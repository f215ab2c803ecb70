"""A run reports each matrix in the norm that its radius limits."""

from functools import partial

import numpy as np
import pytest
from support import SMALL

import pnnjax

spectral = partial(np.linalg.norm, ord=2)
row_l1 = partial(np.linalg.norm, ord=np.inf)


@pytest.mark.parametrize(
    "norms",
    [
        {"row-l1": row_l1, "spectral": spectral, "none": np.linalg.norm},
        {
            "sparse(3, within='row-l1')": row_l1,
            "row-l1 & ball": lambda w: max(row_l1(w), np.linalg.norm(w)),
            "schatten(1)": partial(np.linalg.norm, ord="nuc"),
        },
    ],
)
def test_each_layer_is_measured_in_its_own_norm(norms):
    run = pnnjax.train(**SMALL, constraint=list(norms))
    layers = zip(run.summary["layers"], run.model.matrices, norms.items(), strict=True)
    for layer, w, (name, norm) in layers:
        assert layer["norm"] == pytest.approx(norm(np.asarray(w, float)))
        assert layer["norm"] <= layer["radius"] or name == "none"
