"""Choose the rows that a classifier's probabilities are fitted on. The weights never learn them."""

import numpy as np

from pnnjax.data import Split
from pnnjax.utils.arrays import HostArray

MOST_VALIDATION_ROWS = 2000
# One or two numbers are fitted, so a few hundred rows do, and each costs training a row.
_MOST_HELD_BACK, _USUAL_FEWEST = 500, 20
_FEWEST_UNSEEN = 5


def held_back_count(training_rows: int) -> int:
    """Take a twentieth of the rows, from 20 to 500, but no more than a tenth."""
    wanted = min(max(training_rows // 20, _USUAL_FEWEST), _MOST_HELD_BACK)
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
        keys, others, wanted = validation_keys, training_keys, MOST_VALIDATION_ROWS
        usable = _has_weight(split.validation.weight, len(keys))
    else:
        keys, others = np.split(training_keys, [split.reserved])
        others = np.concatenate([others, _repeated(keys)])
        wanted, usable = held_back_count(len(split.y)), _can_be_spared(split)
    is_new = ~np.isin(keys, learned_before)
    if not split.provenance.assume_independent:
        is_new &= ~np.isin(keys, others)
    unseen = np.flatnonzero(usable & is_new)
    chosen = unseen if len(unseen) >= min(wanted, _FEWEST_UNSEEN) else np.flatnonzero(usable)
    return tuple(chosen[:wanted].tolist())


def keys_of(split: Split, calibration_rows: tuple[int, ...]) -> tuple[HostArray, HostArray]:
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


def _repeated(keys: HostArray) -> HostArray:
    distinct, counts = np.unique(keys, return_counts=True)
    return distinct[counts > 1]
