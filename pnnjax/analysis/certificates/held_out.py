"""The Clopper–Pearson bound from the test rows. It holds for any model."""

from pnnjax.analysis.certificates.base import Certificate, Evidence
from pnnjax.bounds import Result, held_out_bound


class HeldOut(Certificate):
    rows = "test"
    mistakes_only = True

    def bound(self, evidence: Evidence) -> Result:
        return held_out_bound(int(evidence.mistakes.sum()), len(evidence.y), evidence.delta)
