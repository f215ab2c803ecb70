"""Choose the rows on which a classifier's probabilities are calibrated.

A network is overconfident on rows that it has been trained on. So calibration uses the validation
rows if there are any, and otherwise some reserved rows, which are then held back from training.
Rows are recognised by their keys, which are hashes, so that a warm start can avoid the rows that
its ancestors were trained on.
"""

from dataclasses import replace

import numpy as np

from pnnjax.data import Split
from pnnjax.store.run import Run
from pnnjax.store.spec import MAX_CALIBRATION_ROWS, RunSpec
from pnnjax.utils.arrays import HostArray

_OVERCONFIDENT = (
    "The probabilities may be overconfident, as the weights of init may have learned the rows that "
    "they are fitted on; train without init, or on more rows that are new to it."
)
# Calibration fits one or two numbers, so a few hundred rows suffice. Each is lost to training.
_MAX_HELD_BACK, _USUAL_MIN_HELD_BACK = 500, 20
_MIN_UNSEEN = 5


def set_calibration_rows(spec: RunSpec, split: Split, parent: Run | None) -> RunSpec:
    """Choose the calibration rows, and record all the rows that the weights will have learned."""
    if parent is not None:
        theirs = parent.spec
        if theirs.fingerprint == spec.fingerprint and theirs.calibration_rows is not None:
            return keep_calibration_rows(spec, parent)
    before = split.keys[:0] if parent is None else parent.learned_keys()
    known = split.keys[:0] if before is None else before
    rows = choose_calibration_rows(split, known)
    trained, calibrating = _split_keys(split, rows)
    learned = None if before is None else np.union1d(before, trained)
    spec = replace(spec, calibration_rows=rows, learned=learned)
    may_be_learned = before is None or np.isin(calibrating, known).any()
    return _flag_overconfidence(spec, bool(rows and may_be_learned))


def keep_calibration_rows(spec: RunSpec, parent: Run) -> RunSpec:
    """Hold back the same rows as the parent did, for a run on its very rows."""
    theirs = parent.spec
    spec = replace(spec, calibration_rows=theirs.calibration_rows, learned=parent.learned_keys())
    held_none_back = theirs.calibration_rows is None and parent.position.best_epoch is None
    may_be_learned = held_none_back or theirs.overconfident
    return _flag_overconfidence(spec, bool(parent.classes and may_be_learned))


def _flag_overconfidence(spec: RunSpec, overconfident: bool) -> RunSpec:
    """Record whether the weights may have learned the calibration rows, with a warning if so."""
    warnings = (*spec.warnings, _OVERCONFIDENT) if overconfident else spec.warnings
    return replace(spec, overconfident=overconfident, warnings=warnings)


def count_held_back(training_rows: int) -> int:
    """Choose how many rows to hold back: a twentieth, from 20 to 500, but at most a tenth.

    >>> count_held_back(100), count_held_back(1000), count_held_back(10**6)
    (10, 50, 500)
    """
    wanted = min(max(training_rows // 20, _USUAL_MIN_HELD_BACK), _MAX_HELD_BACK)
    return max(1, min(wanted, training_rows // 10))


def choose_calibration_rows(split: Split, learned_before: HostArray) -> tuple[int, ...]:
    """Return indices into the validation rows if there are any, and else into the reserved rows.

    Copies of training rows are avoided, and so are the rows that the starting weights were trained
    on, whose keys are `learned_before`. They are used only if hardly any other row remains.
    """
    if split.encoding.classes is None:
        return ()
    training_keys, validation_keys = np.split(split.keys, [len(split.y)])
    if split.validation is not None:
        keys, others, wanted = validation_keys, training_keys, MAX_CALIBRATION_ROWS
        usable = _has_weight(split.validation.weight, len(keys))
    else:
        keys, others = np.split(training_keys, [split.reserved])
        distinct, counts = np.unique(keys, return_counts=True)
        others = np.concatenate([others, distinct[counts > 1]])
        wanted, usable = count_held_back(len(split.y)), _can_be_spared(split)
    is_new = ~np.isin(keys, learned_before)
    if not split.provenance.assume_independent:
        is_new &= ~np.isin(keys, others)
    unseen = np.flatnonzero(usable & is_new)
    chosen = unseen if len(unseen) >= min(wanted, _MIN_UNSEEN) else np.flatnonzero(usable)
    return tuple(chosen[:wanted].tolist())


def _split_keys(split: Split, calibration_rows: tuple[int, ...]) -> tuple[HostArray, HostArray]:
    """Return the keys of the rows that are trained on, and of the calibration rows."""
    training_keys, validation_keys = np.split(split.keys, [len(split.y)])
    rows = np.array(calibration_rows, int)
    if split.validation is not None:
        return training_keys, validation_keys[rows]
    return np.delete(training_keys, rows), training_keys[rows]


def _can_be_spared(split: Split) -> HostArray:
    """Mark the reserved rows that have weight, and whose class the counted rows also have."""
    counts, reserved = _has_weight(split.weight, len(split.y)), split.reserved
    taught = split.y[reserved:][counts[reserved:]]
    return counts[:reserved] & np.isin(split.y[:reserved], taught)


def _has_weight(weight: HostArray | None, rows: int) -> HostArray:
    return np.ones(rows, bool) if weight is None else weight > 0
