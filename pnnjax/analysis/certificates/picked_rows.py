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
    "The task, the number and types of the columns, and which benchmark this is, if any, were read "
    "from the whole file, and are taken as known in advance.",
    "The certificate is about the classes that `predict` computes in float64, against the labels "
    "as they come.",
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
    certificates: Mapping[str, Certificate], picked: HostArray, stops: int = 1
) -> dict[str, Certificate]:
    """Put this certificate in place of those from the tensor norm, which suit another training."""
    others = {k: c for k, c in certificates.items() if k not in ("tensor_margin", "randomised")}
    return others | {"certificate": PickedRows(picked, stops)}


def seal(params: Params, picked: HostArray, y: HostArray) -> str:
    """Hash a network's parameters together with its picks and the counted rows' labels.

    Other bounds hold for any weights. This one holds only for those that the picking gave.
    """
    digest = hashlib.sha256()
    extras = (value for _, value in sorted(params["extras"].items()))
    for array in (*params["weights"], *extras, picked, y):
        digest.update(np.ascontiguousarray(array, np.float64).tobytes())
    return digest.hexdigest()[:32]


def require_seal(stored: object, found: str) -> None:
    if stored != found:
        raise PnnjaxError(
            "the weights, the picked rows or the labels are not those that training ended with, "
            "and the certificate from picked rows holds for no others; restore them, or use "
            "pnnjax.evaluate for the bounds that hold for any weights"
        )
