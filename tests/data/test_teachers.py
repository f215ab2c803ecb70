"""The synthetic teachers, against their formulas."""

import numpy as np
import pytest

import pnnjax
from pnnjax import PnnjaxError
from pnnjax.data import DataSettings, load_split
from pnnjax.data.input_map import InputMap
from pnnjax.data.split import split_arrays


def rows(data, **settings):
    split = load_split(DataSettings(data=data, test_fraction=0, **settings))
    assert not split.warnings
    return split.x, split.y


def quadratic_form(x, y):
    """Fit y = xᵀAx + c by least squares, and return A with the largest residual."""
    products = np.c_[np.einsum("ri,rj->rij", x, x).reshape(len(x), -1), np.ones(len(x))]
    fit = np.linalg.lstsq(products, y)[0]
    return fit[:-1].reshape(x.shape[1], -1), abs(products @ fit - y).max()


def test_the_sparse_polynomial():
    x, y = rows("sparse-polynomial", teacher_features=20)
    assert x.shape == (5000, 20) and np.array_equal(y, x[:, 0] * x[:, 1] + x[:, 2] * x[:, 3] > 0)
    x, y = rows("sparse-polynomial", teacher_sparsity=2, teacher_noise=0.3, task="regression")
    assert np.std(y - x[:, 0] * x[:, 1]) == pytest.approx(0.3, rel=0.05)


def test_a_rotation_keeps_the_spectrum_and_loses_the_sparsity():
    plain, rotated = (
        quadratic_form(*rows("sparse-polynomial", task="regression", teacher_rotated=is_rotated))[0]
        for is_rotated in (False, True)
    )
    np.testing.assert_allclose(np.linalg.eigvalsh(rotated), np.linalg.eigvalsh(plain), atol=1e-9)
    assert (np.sum(abs(plain) > 1e-6), np.sum(abs(rotated) > 1e-6)) == (4, 64)


def test_the_parity():
    x, y = rows("parity", teacher_features=40, teacher_sparsity=3)
    assert set(np.unique(x)) == {-1, 1} and np.array_equal(y, x[:, :3].prod(axis=1) > 0)


def test_the_low_rank_quadratic():
    x, y = rows("low-rank-quadratic", teacher_rank=3, teacher_rows=20_000)
    form, residual = quadratic_form(x, y)
    assert residual < 1e-9 and np.sum(np.linalg.eigvalsh(form) > 1e-9) == 3
    assert (y.mean(), y.std()) == pytest.approx((0, 1), abs=0.05)


def test_modular_addition_has_every_residue_even_if_the_reserved_rows_do_not():
    x, y = rows("modular-addition", teacher_modulus=13, teacher_rows=400, reserved=5)
    assert x.shape == (400, 26)
    values = load_split(DataSettings(data="modular-addition", teacher_modulus=13)).encoding.columns
    a, b = (np.array(list(map(int, rule.categories))) for rule in values)
    assert np.array_equal(y, (x[:, :13] @ a + x[:, 13:] @ b) % 13)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"data": "parity", "teacher_sparsity": 9}, "has only 8"),
        ({"data": "sparse-polynomial", "teacher_sparsity": 3}, "even number"),
        ({"data": "modular-addition", "task": "regression"}, "no real target"),
        ({"data": "modular-addition", "teacher_modulus": 10**9}, "teacher"),
        ({"data": "low-rank-quadratic", "teacher_rank": 10**12}, "teacher"),
    ],
)
def test_impossible_teachers_are_refused(settings, message):
    with pytest.raises(PnnjaxError, match=message):
        pnnjax.train(**settings)


def test_a_setting_of_another_teacher_gets_a_warning():
    (warning,) = load_split(DataSettings(data="low-rank-quadratic", teacher_modulus=5)).warnings
    assert "teacher_modulus = 5" in warning


@pytest.mark.parametrize(("shift", "spread"), [(0, 1), (100, 7)])
def test_columns_that_look_alike_share_a_centre_and_a_scale(shift, spread):
    x = shift + spread * np.random.default_rng(0).normal(size=(300, 40))

    def fitted(x):
        return InputMap.fit(split_arrays(x, np.arange(300) % 2), p=2)

    alike = fitted(x)
    assert np.ptp(alike.centre) == np.ptp(alike.scale) == 0
    assert alike.centre[0] == (pytest.approx(shift, abs=0.5) if shift else 0)
    x[:, 0] = 30 * x[:, 0] + 200 * spread
    apart = fitted(x)
    assert apart.centre[0] == pytest.approx(x[:, 0].mean(), abs=20 * spread)
    assert apart.scale[0] > 15 * apart.scale[1]
