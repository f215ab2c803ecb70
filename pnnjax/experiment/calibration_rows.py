"""Choose the rows that a classifier's probabilities are fitted on. The weights never learn them."""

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
# One or two numbers are fitted, so a few hundred rows do, and each costs training a row.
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
    warnings = (*spec.warnings, _OVERCONFIDENT) if overconfident else spec.warnings
    return replace(spec, overconfident=overconfident, warnings=warnings)


def count_held_back(training_rows: int) -> int:
    """Take a twentieth of the rows, from 20 to 500, but no more than a tenth."""
    wanted = min(max(training_rows // 20, _USUAL_MIN_HELD_BACK), _MAX_HELD_BACK)
    return max(1, min(wanted, training_rows // 10))


def choose_calibration_rows(split: Split, learned_before: HostArray) -> tuple[int, ...]:
    """Pick places among the validation rows if there are any, and else among the reserved rows.

    Rows that the starting weights have learned, whose keys are `learned_before`, are passed over,
    and so are copies of training rows. Only if hardly any other remains do those have to do.
    """
    if split.encoding.classes is None:
        return ()
    training_keys, validation_keys = np.split(split.keys, [len(split.y)])
    if split.validation is not None:
        keys, others, wanted = validation_keys, training_keys, MAX_CALIBRATION_ROWS
        usable = _has_weight(split.validation.weight, len(keys))
    else:
        keys, others = np.split(training_keys, [split.reserved])
        others = np.concatenate([others, _find_repeats(keys)])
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
    """Mark the reserved rows whose class the counted rows teach too."""
    counts, reserved = _has_weight(split.weight, len(split.y)), split.reserved
    taught = split.y[reserved:][counts[reserved:]]
    return counts[:reserved] & np.isin(split.y[:reserved], taught)


def _has_weight(weight: HostArray | None, rows: int) -> HostArray:
    return np.ones(rows, bool) if weight is None else weight > 0


def _find_repeats(keys: HostArray) -> HostArray:
    distinct, counts = np.unique(keys, return_counts=True)
    return distinct[counts > 1]
