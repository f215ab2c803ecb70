"""The certificate of a network that trained only on rows that it picked; see docs/picking.md."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from pnnjax.analysis.certificates.base import Certificate, Evidence
from pnnjax.bounds import Result, compression_bound
from pnnjax.errors import PnnjaxError
from pnnjax.models.network import Params
from pnnjax.utils.arrays import HostArray

PICKING_ASSUMPTIONS = (
    "No setting at all was chosen by the counted rows, except among the candidates that δ is "
    "divided by. With picked rows every rate, width, seed and budget that you compared counts.",
    "The certificate is about what `predict` computes in float64, against the labels as they come.",
)


@dataclass(frozen=True, eq=False)
class PickedRows(Certificate):
    """Counts the picked rows, and the others that the network gets wrong."""

    picked: HostArray
    """Their places among the counted rows."""
    stops: int = 1
    """At how many rounds the run could have been stopped by someone who saw its figures."""

    def bound(self, evidence: Evidence) -> Result:
        size = len(compression_set(self.picked, evidence.mistakes))
        return compression_bound(size, len(evidence.y), evidence.delta / self.stops)

    def choices(self, evidence: Evidence) -> Mapping[str, float | None]:
        size = len(compression_set(self.picked, evidence.mistakes))
        return {"picked_rows": len(self.picked), "compression_size": size, "stops": self.stops}


def compression_set(picked: HostArray, mistakes: HostArray) -> HostArray:
    """List the places of the rows that were picked or are misclassified, in increasing order."""
    return np.union1d(picked, np.flatnonzero(mistakes))


def with_picked_rows(
    certificates: Mapping[str, Certificate], picks: PickedRows | None
) -> Mapping[str, Certificate]:
    """Put this certificate in place of those from the tensor norm, which suit another training."""
    if picks is None:
        return certificates
    others = {k: c for k, c in certificates.items() if k not in ("tensor_margin", "randomised")}
    return others | {"certificate": picks}


def seal(params: Params, picked: HostArray | None) -> str:
    """Hash a network's parameters together with any picks.

    Bounds from norms hold for any weights. A count of picks or a stored interval holds for one set.
    """
    digest = hashlib.sha256()
    extras = (value for _, value in sorted(params["extras"].items()))
    for array in (*params["weights"], *extras, () if picked is None else picked):
        digest.update(np.ascontiguousarray(array, np.float64).tobytes())
    return digest.hexdigest()[:32]


def require_seal(stored: object, found: str) -> None:
    if stored != found:
        raise PnnjaxError(
            "the weights or the picked rows are not those that training ended with, and this "
            "guarantee holds for no others; restore them, or use pnnjax.evaluate for the bounds "
            "that hold for any weights"
        )
