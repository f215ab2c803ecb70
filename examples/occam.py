"""A certificate of your own: `pnnjax train --certificates occam=examples/occam.py:Occam`.

A network of N weights in float32 is one of at most 2^(32N), so a union bound costs 32N ln 2.
"""

import math

import numpy as np

import pnnjax
from pnnjax.bounds import Result, kl_inverse


class Occam(pnnjax.Certificate):
    rows = "train"
    predictor = "network"
    quantity = "error"

    def bound(self, evidence: pnnjax.Evidence) -> Result | None:
        if not evidence.final:
            return None  # Pass while the run is in progress.
        # This refuses a model that has parameters besides its matrices.
        matrices = evidence.network.to_frozen().matrices
        if any((w != w.astype(np.float32)).any() for w in matrices):
            raise pnnjax.PnnjaxError("the weights do not fit in 32 bits each")
        cost = 32 * sum(w.size for w in matrices) * math.log(2) - math.log(evidence.delta)
        value = kl_inverse(evidence.mistakes.mean(), cost / len(evidence.y))
        return Result(
            "Occam bound", math.log(value), "bound", "a union bound", delta=evidence.delta
        )
