"""`init` given as a model that was built by hand."""

import numpy as np
import pytest
from flax import nnx

import pnnjax
from pnnjax import PnnjaxError
from pnnjax.models import MLP, NCP, Cascade, Conv, ConvCCP

WINE = {"data": "wine", "epochs": 2, "evaluations": 1}
DIGITS = WINE | {"data": "digits", "subset": 100}


def built(kind, sizes, *more, **keywords):
    return kind.random(sizes, *more, rngs=nnx.Rngs(7), **keywords)


@pytest.mark.parametrize(
    ("build", "data"),
    [
        (lambda: built(Cascade, [14, 5, 4, 3], [3, 2], activation="abs"), WINE),
        (lambda: built(Cascade, [14, 3]), WINE),
        (lambda: built(MLP, [14, 5, 3]), WINE),
        (lambda: built(NCP, [14, 5, 4, 3]), WINE),
        (lambda: built(Conv.on((8, 8), 3, [2, 1]), [128, 3, 2, 6, 10]), DIGITS),
        (lambda: built(ConvCCP.on((8, 8), 5, [2]), [128, 3, 3, 10]), DIGITS),
    ],
    ids=["cascade", "linear", "mlp", "ncp", "conv", "conv-ccp"],
)
def test_a_run_takes_the_models_architecture_and_weights(build, data, tmp_path):
    model, first = build(), []
    before = [np.array(w) for w in model.matrices]
    watch = [lambda record, current: first.append(current.matrices)]
    run = pnnjax.train(**data, init=model, callbacks=watch, out=tmp_path)
    for start, wanted, kept in zip(first[0], before, model.matrices, strict=True):
        np.testing.assert_allclose(start, wanted, rtol=1e-4)
        np.testing.assert_array_equal(kept, wanted)
    assert pnnjax.load(tmp_path).model.circuit() == model.circuit()
    assert "held_out" not in run.summary["certificates"]
    assert "may have seen the test rows" in run.summary["no_held_out"]


def test_it_resumes_without_the_model_and_can_be_swept(tmp_path):
    def stop(record, _):
        if record["epoch"] == 1:
            raise KeyboardInterrupt

    settings = WINE | {"evaluations": 2, "init": built(Cascade, [14, 5, 3])}
    with pytest.raises(KeyboardInterrupt):
        pnnjax.train(**settings, callbacks=[stop], out=tmp_path / "run")
    with pytest.warns(pnnjax.PnnjaxWarning):
        resumed = pnnjax.train(out=tmp_path / "run", resume=True)
    whole = pnnjax.train(**settings)
    np.testing.assert_array_equal(resumed.model.matrices[0], whole.model.matrices[0])
    rows = pnnjax.sweep(settings | {"grid": {"seed": [0, 1]}}, tmp_path / "sweep").rows
    assert rows[0]["train_error"] == whole.summary["train_error"] and "held_out" not in rows[0]


@pytest.mark.parametrize(
    ("sizes", "settings", "cause"),
    [
        ([13, 5, 3], {}, r"this run needs \(\(5, 14\)"),
        ([14, 5, 3], {"degree": 3}, "its degrees is"),
        ([14, 5, 3], {"bias": True}, "bias cannot be added"),
        ([14, 5, 3], {"pick_rows": 10}, "cannot start from init"),
    ],
)
def test_a_model_that_does_not_fit_is_refused(sizes, settings, cause, tmp_path):
    with pytest.raises(PnnjaxError, match=cause):
        pnnjax.train(**WINE, **settings, init=built(Cascade, sizes), out=tmp_path / "run")
    assert not (tmp_path / "run").exists()
