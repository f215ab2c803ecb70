"""The registry of certificates: one file for each, and their names."""

from collections.abc import Mapping

from pnnjax.analysis.certificates.base import Certificate
from pnnjax.analysis.certificates.held_out import HeldOut
from pnnjax.analysis.certificates.pac_bayes import PacBayes
from pnnjax.analysis.certificates.randomised import Randomised
from pnnjax.analysis.certificates.tensor_margin import TensorMargin
from pnnjax.errors import PnnjaxError
from pnnjax.utils.plugins import resolve_plugin

CERTIFICATES: dict[str, Certificate] = {
    "tensor_margin": TensorMargin(),
    "certificate": PacBayes(),
    "randomised": Randomised(),
    "held_out": HeldOut(),
}
_CLASS_BOUNDS = ("printed", "repaired", "peeling", "tensor", "fourth_moment")


def with_own_certificates(given: Mapping[str, object] | None) -> dict[str, Certificate]:
    """Add to the registry a user's own, each an instance, a class or `file.py:name`."""
    if not isinstance(given, Mapping | None):
        raise PnnjaxError('certificates is no mapping; give it as {"name": MyCertificate()}')
    certificates = dict(CERTIFICATES)
    for name, entry in (given or {}).items():
        found = resolve_plugin(entry, "certificate", inputs=0)
        if name in (*CERTIFICATES, *_CLASS_BOUNDS):
            raise PnnjaxError(f"the bound {name!r} exists; give your certificate another name")
        if not (isinstance(found, Certificate) and found.rows in ("train", "test")):
            raise PnnjaxError(
                f"the certificate {name!r} cannot be used; give a subclass of pnnjax.Certificate "
                'whose `rows` is "train" or "test"'
            )
        certificates[name] = found
    return certificates
