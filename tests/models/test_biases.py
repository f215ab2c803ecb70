"""A network with biases, and the bias-free one that is one unit wider."""

import json
from fractions import Fraction

import numpy as np
import pytest
from scipy.signal import correlate
from support import SMALL, plain_output

import pnnjax
from pnnjax import PnnjaxError

exact = np.vectorize(lambda value: Fraction(float(value)), otypes=[object])


def with_biases(matrices, degrees, z):
    """An ordinary network on one row z, whose biases are read off the wider matrices."""
    constant = 1
    for w, k in zip(matrices, degrees, strict=False):
        bias = w[:-1, -1] * constant
        z, constant = (w[:-1, :-1] @ z + bias) ** k, (w[-1, -1] * constant) ** k
    return matrices[-1][:, :-1] @ z + matrices[-1][:, -1] * constant


@pytest.mark.parametrize("settings", [{}, {"p": 1.5, "degree": (3, 2)}], ids=str)
def test_both_forms_are_the_same_function_in_exact_arithmetic(settings, tmp_path):
    run = pnnjax.train(**SMALL, **settings, bias=True)
    run.export(tmp_path / "model.npz", rows=True)
    stored = np.load(tmp_path / "model.npz")
    matrices, degrees = [exact(stored[f"W{j}"]) for j in (1, 2, 3)], run.model.degrees
    assert [w.shape for w in matrices] == [(9, 14), (9, 9), (3, 9)]
    assert all(w[:-1, -1].all() for w in matrices)
    x = exact(stored["x"][:12])
    assert len(set(x[:, -1])) == 12  # The constant differs from row to row.
    for row, wider in zip(x, plain_output("cascade", matrices, degrees, x), strict=True):
        biased = with_biases(matrices, degrees, row[:-1] / row[-1])
        assert list(biased * row[-1] ** run.model.degree) == list(wider)
    assert all(layer["feasible"] for record in run.history for layer in record["layers"])
    assert {"printed", "tensor"} <= set(run.summary["bounds"]) and run.summary["certificate"]


def test_a_convolution_has_one_bias_for_each_channel_even_at_the_edges():
    settings = {"model": "conv", "channels": (2, 3), "depth": 1, "subset": 200, "epochs": 2}
    run = pnnjax.train(**settings, bias=True, evaluations=1)
    *filters, last = (np.asarray(w, float) for w in run.model.matrices)
    for row in np.asarray(run.problem.x[:5], float):
        z, constant = row.reshape(8, 8, 2)[..., :1] / row[-1], 1
        for w in filters:
            taps, side = w.reshape(len(w), 3, 3, -1), len(z) // 2
            padded = np.pad(z, ((1, 1), (1, 1), (0, 0)))
            z = np.dstack([correlate(padded, f[..., :-1], "valid", "direct") for f in taps[:-1]])
            z = (z + taps[:-1, 1, 1, -1] * constant) ** 2
            z = z.reshape(side, 2, side, 2, -1).mean(axis=(1, 3))
            constant = (taps[-1, 1, 1, -1] * constant) ** 2
        by_pixel = last.reshape(10, 4, -1)
        biased = (
            by_pixel[..., :-1].reshape(10, -1) @ z.ravel() + by_pixel[..., -1].sum(1) * constant
        )
        np.testing.assert_allclose(run.model.in_float64()(row), biased * row[-1] ** 4, rtol=1e-9)


@pytest.mark.slow
def test_a_warm_start_keeps_the_biases_and_a_picking_run_retrains():
    parent = pnnjax.train(**SMALL, bias=True)
    child = pnnjax.train(init=parent)
    assert child.config.bias and not child.model.matrices[1][-1, :-1].any()
    wider = pnnjax.train(init=parent, constraint="spectral")
    assert (wider.config.bias, wider.config.width) == (False, (9, 9))
    assert wider.history[0]["train_error"] == parent.summary["train_error"]
    assert pnnjax.train(init=parent, bias=False).config.width == (9, 9)
    conv = pnnjax.train(model="conv", depth=1, subset=50, epochs=1, bias=True)
    assert pnnjax.train(init=conv, bias=False).config.channels == (17, 33)
    with pytest.raises(PnnjaxError, match="its bias is False"):
        pnnjax.train(init=wider, bias=True, width=8, constraint="ball")
    assert pnnjax.train(**SMALL, bias=True, pick_rows=12).retrain()


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"model": "ccp"}, "needs a chain of layers"),
        ({"constraint": "spectral"}, "leave an entry of 0 at 0"),
        ({"features": "raw"}, "needs a constant input"),
    ],
)
def test_it_is_refused_where_it_cannot_be_kept(settings, cause, tmp_path):
    with pytest.raises(PnnjaxError, match=cause):
        pnnjax.train(**SMALL, **settings, bias=True, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("settings", "wanted"),
    [
        ({}, True),
        ({"model": "mlp"}, True),
        ({"bias": False}, False),
        ({"objective": "paper", "margin": None}, False),
        ({"model": "ccp"}, False),
        ({"constraint": "spectral"}, False),
        ({"features": "raw"}, False),
        ({"data": "digits", "subset": 100}, False),
    ],
    ids=str,
)
def test_by_default_a_classifier_of_a_table_has_them_where_it_can(settings, wanted):
    run = pnnjax.train(**SMALL | settings)
    assert run.summary["bias"] == run.config.bias == wanted
    assert len(run.model.matrices[0]) == 8 + wanted


def test_a_sweep_has_them_by_default_in_all_of_its_runs_or_in_none(tmp_path):
    def biases(name, **grid):
        found = pnnjax.sweep(SMALL | {"grid": grid}, tmp_path / name)
        return [pnnjax.load(found.folder / row["run"]).config.bias for row in found.rows]

    assert biases("seeds", seed=[0, 1]) == [True, True]
    assert biases("constraints", constraint=["ball", "spectral"]) == [False, False]
    assert biases("asked", bias=[False, True]) == [False, True]


def test_a_sweep_that_an_earlier_release_began_goes_on_without_them(tmp_path):
    settings = SMALL | {"grid": {"seed": [0, 1]}}
    pnnjax.sweep(settings, tmp_path, index=0, count=2)
    record = tmp_path / "grid.json"
    runs = json.loads(record.read_text())["runs"]
    record.write_text(json.dumps({"format_version": 2, "runs": runs}))
    pnnjax.sweep(settings, tmp_path)
    assert not pnnjax.load(tmp_path / "run-001").config.bias
