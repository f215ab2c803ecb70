"""The pictures of one run that need its rows as well as its history."""

from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from pnnjax.errors import PnnjaxError
from pnnjax.evaluation.outputs import float64_outputs, regression_outputs
from pnnjax.report.markup import paragraphs
from pnnjax.store.run import Run
from pnnjax.store.spec import RunSpec, recover_images
from pnnjax.utils.arrays import HostArray
from pnnjax.utils.blocks import take_rows

_MOST_IMAGES, _MOST_DRAWN_ROWS = 100, 20_000


def run_figure(run: Run) -> Any:
    """The plots of one run: its answers on the test rows, if they are at hand, and its history."""
    from pnnjax.report.fit_plots import plot_confusion, plot_predictions
    from pnnjax.report.plots import history_figure

    first, summary = None, run.summary
    if summary.get("confusion"):
        first = partial(plot_confusion, summary["confusion"], run.classes or ())
    elif run.classes is None and summary["test_rows"]:
        with suppress(PnnjaxError):
            first = partial(plot_predictions, *_true_and_predicted(run), summary.get("interval"))
    return history_figure(run.history, first)


def _true_and_predicted(run: Run) -> tuple[HostArray, HostArray]:
    problem, (centre, scale, log_gain) = run.problem, run.predictor.target
    outputs = float64_outputs(run.network, take_rows(problem.x_test, slice(_MOST_DRAWN_ROWS)))
    true, predicted = problem.y_test[:_MOST_DRAWN_ROWS], regression_outputs(*outputs, log_gain)
    return centre + scale * true.astype(float), centre + scale * np.asarray(predicted)


def picked_images(run: Run, may_show: bool) -> str:
    """Draw an even sample of the picked images, if the rows are images."""
    from pnnjax.report.drawing import as_svg
    from pnnjax.report.plots import images_figure

    if run.picked is None or not len(run.picked) or len(run.encoding.shape) < 2:
        return ""
    if not may_show:
        return paragraphs(["`pnnjax report RUN --with-rows` adds the picked images."], "note")
    count = min(len(run.picked), _MOST_IMAGES)
    shown = run.picked[np.linspace(0, len(run.picked) - 1, count).astype(int)]
    try:
        setup, problem = run.spec, run.problem
    except PnnjaxError:
        return paragraphs(["The picked images are left out, as the rows are not at hand."], "note")
    x, y = problem.counted
    if (images := recover_images(take_rows(x, shown), setup)) is None:
        return ""
    caption = f"{count} of the {len(run.picked):,}, in the order of picking, under their labels."
    drawn = as_svg(images_figure(images, _labels_of(y[shown], setup)))
    return f"<h2>Picked images</h2>{drawn}{paragraphs([caption], 'note')}"


def _labels_of(y: HostArray, setup: RunSpec) -> list[Any]:
    if setup.encoding.classes is not None:
        return setup.encoding.decode(y).tolist()
    return [f"{setup.target_centre + setup.target_scale * value:.3g}" for value in y.tolist()]
