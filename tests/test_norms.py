import math
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from pnnjax.errors import PnnjaxError
from pnnjax.norms import (
    conjugate,
    frobenius_norm,
    mixed_norm,
    schatten_norm,
    spectral_norm,
    vector_norm,
)

W = [[3, -1, 0.5], [0, 2, -2]]


@pytest.mark.parametrize(
    ("p", "expected"), [(2, 4.272002), (math.inf, 4.5), (1, 5), (3, 4.215263), (1.5, 4.423419)]
)
def test_worked_values(p, expected):
    on_host = mixed_norm(W, conjugate(p), p)
    assert isinstance(on_host, np.float64)
    assert on_host == pytest.approx(expected, abs=1e-6)
    compiled = jax.jit(lambda w: mixed_norm(w, conjugate(p), p))(jnp.array(W))
    assert float(compiled) == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("p", [1, 1.5, 2, 7, math.inf])
def test_agreement_with_numpy(p):
    w = np.random.default_rng(0).normal(size=(4, 7))
    for axis, keepdims in [(0, False), (-1, True)]:
        expected = np.linalg.norm(w, p, axis=axis, keepdims=keepdims)
        np.testing.assert_allclose(vector_norm(w, p, axis, keepdims), expected, strict=True)
    values = np.sqrt(np.linalg.eigvalsh(w @ w.T))
    assert schatten_norm(w, p) == pytest.approx(np.linalg.norm(values, p))
    assert spectral_norm(w) == pytest.approx(values.max())
    assert frobenius_norm(w) == pytest.approx(np.linalg.norm(w))


@pytest.mark.parametrize("p", [2, 1.001, 1e9, 1e300])
def test_extreme_entries_and_exponents(p):
    scales = np.array([1e-25, 1.0, 1e25, 4e37])
    x = scales[:, None] * [3, -4]
    expected = scales * 4 * (1 + 0.75**p) ** (1 / p)
    np.testing.assert_allclose(jax.jit(lambda x: vector_norm(x, p))(x), expected, rtol=1e-6)
    np.testing.assert_allclose(vector_norm(x * 1e250, p), expected * 1e250)


@pytest.mark.parametrize("p", [1, 1.5, 2, 3, math.inf])
def test_gradients_are_right_and_finite_at_zero(p):
    x = np.array([[3.0, -1.0, 0.5], [0.0, 0.0, 0.0]])
    gradient = jax.jit(jax.grad(lambda x: vector_norm(x, p).sum()))(x)
    slopes = [
        (np.linalg.norm(x[0] + h, p) - np.linalg.norm(x[0] - h, p)) / 2e-6 for h in 1e-6 * np.eye(3)
    ]
    np.testing.assert_allclose(gradient[0], slopes, atol=1e-5)
    assert np.isfinite(gradient[1]).all()


def test_matrix_norm_gradients_are_finite_at_zero():
    gradient = jax.jit(jax.grad(lambda w: mixed_norm(w, 1.5, 3) + schatten_norm(w, 3)))
    assert np.isfinite(gradient(jnp.zeros((2, 3)))).all()


@pytest.mark.parametrize("norm", [lambda w: mixed_norm(w, math.inf, 1), spectral_norm])
def test_nan_is_not_lost(norm):
    w = np.ones((64, 200), np.float32)
    w[3, 100] = np.nan
    assert np.isnan(norm(w))
    assert np.isnan(jax.jit(norm)(w))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: conjugate(0.5), "p = 0.5"),
        (lambda: mixed_norm(W, math.nan, 2), "q = nan"),
        (lambda: vector_norm([1], "2"), "p = '2'"),
        (lambda: vector_norm(3.0, 2), "not a vector"),
        (lambda: vector_norm([1j], 2), "complex128"),
        (lambda: mixed_norm([[1], [1, 2]], 2, 2), "rectangular"),
        (lambda: spectral_norm([1, 2]), r"shape \(2,\)"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(PnnjaxError, match=message):
        call()


def test_numpy_input_does_not_import_jax():
    code = "import sys, pnnjax.norms as n; n.spectral_norm([[1]]); sys.exit('jax' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
