"""What to try next, judged from a run's summary."""

from pnnjax.evaluation.records import Record
from pnnjax.report.record_keys import flag_of

# A class is being given up if its recall is under this, while it has under this share of the rows.
_LOW_RECALL, _RARE = 0.5, 0.2


def next_steps(summary: Record, *, weights_classes: bool) -> list[str]:
    """List up to three things, the most pressing first."""
    steps, picks = [], "picked_rows" in summary
    train, test, rows = summary["train_error"], summary["test_error"], summary["test_rows"]
    if summary.get("failed_checks"):
        steps.append("Mend the data as the warning below says: until then there is no bound.")
    # Weights on a rare class raise the error on purpose.
    is_guessing = train >= summary.get("baseline_error", 1) and not weights_classes
    if summary.get("classes_predicted") == 1 or is_guessing:
        steps.append("It has learned nothing. Check the target, and try a lower --learning-rate.")
    neglected = [
        str(entry["label"])
        for entry in summary.get("per_class", ())
        if (entry["recall"] or 0) < _LOW_RECALL and 0 < entry["rows"] < _RARE * rows
    ]
    if neglected and not weights_classes:
        steps.append(f"It misses most of the class {neglected[0]}. Try --class-weight balanced.")
    if test is None:
        steps.append("Hold some rows out with --test-fraction, to see how it does on new ones.")
    elif not picks and test > 1.5 * train + 0.02:
        steps.append("It overfits. Try --validation-fraction 0.2, less depth, or more rows.")
    elif not flag_of(summary) and train > 0.1 * summary.get("baseline_error", 1):
        steps.append("It may have room to fit better. Try more depth or width, or longer training.")
    if picks:
        steps.append("Sweep over depth or constraint, to see which network needs the fewest rows.")
    else:
        steps.append("For the best guarantee from the training rows alone, try --pick-rows auto.")
    return steps[:3]
