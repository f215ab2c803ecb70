"""What a run learns late about its bounds applies to all that it shows."""

import numpy as np
import pytest
from support import SMALL

import pnnjax
from pnnjax.bounds import held_out_bound
from pnnjax.models.dense import Cascade

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::pnnjax.PnnjaxWarning")]


class FromTestRows(pnnjax.Metric):
    def measure(self, evaluation):
        wrong = evaluation.losses("test")
        return {"bound": held_out_bound(int(wrong.sum()), len(wrong), evaluation.shared_delta)}


def test_stopping_by_a_test_metric_withholds_the_bounds_of_earlier_records(tmp_path):
    def stop(record, model):
        assert "own.bound" in record["certificates"]
        return record["epoch"] >= 2 and record["test_error"] < 2

    run = pnnjax.train(**SMALL, metrics={"own": FromTestRows()}, callbacks=[stop], out=tmp_path)
    for history in (run.history, pnnjax.load(tmp_path).history):
        assert ["own.bound" in record["certificates"] for record in history] == [False, False]


def test_a_users_class_bounds_are_asked_of_the_final_model():
    models = []

    class Noting(Cascade):
        def class_bounds(self, sample):
            models.append(self)
            return super().class_bounds(sample)

    run = pnnjax.train(**SMALL, model=Noting)
    np.testing.assert_array_equal(models[-1].matrices[0], run.model.matrices[0])


def test_resuming_checks_its_arguments_and_keeps_absolute_paths(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x = np.random.default_rng(0).normal(size=(200, 3))
    np.savez("rows.npz", x=x, y=x[:, 0] + x[:, 1])
    settings = SMALL | {"data": "rows.npz", "out": "run", "resume": True}
    pnnjax.train(**settings)
    with pytest.raises(pnnjax.PnnjaxError, match="devices = 99"):
        pnnjax.train(**settings, devices=99)
    (tmp_path / "run/summary.json").unlink()
    run = pnnjax.train(**settings)
    assert run.config.data == str(tmp_path / "rows.npz")

    run.export("export.npz", rows=True)
    arrays = dict(np.load("export.npz"))
    np.savez("export.npz", **arrays | {"y": arrays["y"][None]})
    with pytest.raises(pnnjax.PnnjaxError, match="y has shape"):
        pnnjax.certify_export("export.npz")
