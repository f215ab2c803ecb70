"""Add to a new run's setup what its sweep, and the run that it starts from, have seen."""

from dataclasses import replace

import numpy as np

from pnnjax.data import Split
from pnnjax.data.provenance import Provenance
from pnnjax.runs.calibration_rows import choose_calibration_rows, keys_of
from pnnjax.runs.request import Request
from pnnjax.runs.run import Run
from pnnjax.runs.setup import Setup

_UNKNOWN_HISTORY = (
    "init is a model whose history pnnjax does not know, and it may have seen the test rows; if it "
    "has not, `pnnjax.evaluate` gives that bound"
)
_BORROWED = (
    "the columns and categories are those of init, and may have been read from rows that this run "
    "counts; keep the rows and the split of init, or train without it"
)
_OVERCONFIDENT = (
    "The probabilities may be overconfident, as the weights of init may have learned the rows that "
    "they are fitted on; train without init, or on more rows that are new to it."
)


def with_ancestry(setup: Setup, request: Request) -> Setup:
    """Record the sweep and the parent in the setup's provenance.

    Bounds from training rows hold for all weights at once, and the input map is this run's own,
    so a warm start costs them nothing. The held-out bound needs test rows that no ancestor saw.
    """
    provenance = replace(setup.known_provenance, sweep_runs=request.sweep_runs)
    if "init" in request.objects:
        provenance = replace(provenance, no_held_out=_UNKNOWN_HISTORY)
    if request.parent is None:
        return setup.with_provenance(provenance)
    theirs = request.parent.reviewed_setup
    same_rows = theirs.fingerprint == setup.fingerprint
    if same_rows and request.config.assume_independent is None:
        # The user's word was about those rows, and carries over to no others.
        word = theirs.known_provenance.assume_independent
        provenance = replace(provenance, assume_independent=word)
    same_test_rows = same_rows or theirs.test_fingerprint == setup.test_fingerprint
    provenance = provenance.after(theirs.known_provenance, same_test_rows=same_test_rows)
    return setup.with_provenance(provenance)


def with_borrowed_columns(setup: Setup, split: Split, parent: Run | None) -> Setup:
    """Withhold the bounds from training rows if they may have shaped the parent's columns.

    The weights of a parent fix which columns and categories are inputs. That costs nothing if this
    run's reserved rows give the same ones, or if the parent has met none of its counted rows.
    """
    if parent is None or not split.borrows_columns:
        return setup
    theirs, learned = parent.reviewed_setup, parent.learned_keys()
    if theirs.fingerprint == setup.fingerprint:
        reason = theirs.known_provenance.no_training_bounds
    else:
        counted = split.keys[split.reserved : len(split.y)]
        reason = _BORROWED if learned is None or np.isin(counted, learned).any() else None
    withheld = Provenance(no_training_bounds=reason)
    return setup.with_provenance(setup.known_provenance.joined(withheld))


def with_calibration_rows(setup: Setup, split: Split, parent: Run | None) -> Setup:
    """Choose the calibration rows, and record all the rows that the weights will have learned."""
    if parent is not None:
        theirs = parent.reviewed_setup
        if theirs.fingerprint == setup.fingerprint and theirs.calibration_rows is not None:
            return with_parents_calibration_rows(setup, parent)
    before = split.keys[:0] if parent is None else parent.learned_keys()
    known = split.keys[:0] if before is None else before
    rows = choose_calibration_rows(split, known)
    trained, calibrating = keys_of(split, rows)
    is_doubtful = rows and (before is None or np.isin(calibrating, known).any())
    warnings = (*setup.warnings, *([_OVERCONFIDENT] if is_doubtful else []))
    learned = None if before is None else np.union1d(before, trained)
    return replace(setup, calibration_rows=rows, learned=learned, warnings=warnings)


def with_parents_calibration_rows(setup: Setup, parent: Run) -> Setup:
    """Hold back the same rows as the parent did, for a run on its very rows."""
    theirs = parent.reviewed_setup
    held_none_back = theirs.calibration_rows is None and "best_epoch" not in parent.summary
    is_doubtful = parent.classes and (held_none_back or _OVERCONFIDENT in theirs.warnings)
    return replace(
        setup,
        calibration_rows=theirs.calibration_rows,
        learned=parent.learned_keys(),
        warnings=(*setup.warnings, *([_OVERCONFIDENT] if is_doubtful else [])),
    )
