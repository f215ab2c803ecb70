"""What is measured at one evaluation, as strict JSON. docs/formats.md lists its keys."""

from typing import Any

from pnnjax.data.provenance import NO_BOUNDS, Provenance

Record = dict[str, Any]

_CERTIFICATE_NUMBERS = ("certificate", "randomised_certificate", "isotropic_certificate")


def is_final(record: Record) -> bool:
    """Whether this is the last record of a finished run."""
    return bool(record["precision"] == "float64")


def screened(record: Record, provenance: Provenance) -> Record:
    """Take every bound out of the record if the data failed a check, and say why."""
    if provenance.allows_bounds:
        return record
    reasons: Record = {"no_bounds": NO_BOUNDS, "failed_checks": list(provenance.failed_checks)}
    if "log_gain" not in record:  # A regression has no certificates to miss.
        reasons |= {"certificates": {}, "no_certificate": NO_BOUNDS}
    return without_certificate(record) | {"bounds": {}, "log10_rows_needed": {}} | reasons


def without_certificate(record: Record) -> Record:
    """Take out the PAC-Bayes certificate, in all the places that hold a form of it."""
    kept = {key: value for key, value in record.items() if key != "randomised"}
    absent = {key: None for key in _CERTIFICATE_NUMBERS if key in record}
    return without_bound(kept | absent, "certificate")


def without_bound(record: Record, name: str) -> Record:
    """Take one entry out of the record's certificates."""
    if name not in record.get("certificates", {}):
        return record
    others = {key: bound for key, bound in record["certificates"].items() if key != name}
    return record | {"certificates": others}
