import json
import math
from dataclasses import replace

import numpy as np
import pytest

from pnnjax import PnnjaxError
from pnnjax.data import DataSettings, split_arrays
from pnnjax.data.features import FEATURES
from pnnjax.data.input_map import InputMap

RNG = np.random.default_rng(0)
TABLE = np.c_[RNG.normal(size=(200, 3)) * [1e-9, 1, 1e12], np.full(200, 0.1)]
IMAGES = RNG.integers(256, size=(200, 12, 10)).astype(np.uint8)


def split_of(x, task="classification"):
    return split_arrays(x, np.arange(len(x)) % 2, DataSettings(task=task))


@pytest.mark.parametrize("p", [1, 1.5, 2, 7, math.inf])
@pytest.mark.parametrize("task", ["classification", "regression"])
@pytest.mark.parametrize("x", [TABLE, IMAGES])
def test_unseen_inputs_stay_in_the_unit_ball(x, task, p):
    split = split_of(x, task)
    unseen = np.concatenate([split.x_test, 1e290 * split.x_test, 0 * split.x_test])
    norms = np.linalg.norm(InputMap.fit(split, p=p).apply(unseen).astype(float), p, axis=1)
    assert norms.max() <= 1
    assert task == "regression" or norms.min() > 1 - 1e-6


def test_regression_inputs_are_not_distorted():
    split = split_of(TABLE, "regression")
    assert np.ptp(InputMap.fit(split, p=2).apply(split.x)[:, -1]) == 0


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_only_the_reserved_rows_are_fitted_on(task):
    split = split_of(TABLE, task)
    other = replace(split, x=np.r_[split.x[: split.reserved], 5 * split.x[split.reserved :]])
    assert InputMap.fit(other, p=2).to_dict() == InputMap.fit(split, p=2).to_dict()


@pytest.mark.parametrize("features", ["none", "sqrt", "gradients", "scattering"])
@pytest.mark.parametrize("x", [IMAGES, np.stack([IMAGES] * 3, axis=-1)])
def test_features_see_one_image_at_a_time_and_survive_storage(features, x):
    fitted = InputMap.fit(split_of(x), p=math.inf, features=features)
    stored = InputMap.from_dict(json.loads(json.dumps(fitted.to_dict(), allow_nan=False)))
    np.testing.assert_allclose(stored.apply(x[3:4]), fitted.apply(x)[3:4], atol=1e-5)
    assert np.isfinite(fitted.apply(0 * x[:1])).all()


def test_an_edge_fills_the_bin_of_its_direction():
    ramp = np.tile(np.linspace(0.1, 1, 28), (1, 28, 1))
    for image, expected in ((ramp, 0), (ramp.swapaxes(1, 2), 4), (ramp[..., ::-1], 8)):
        cells = FEATURES["gradients"].transform(image, {}).reshape(16, 10, 10)
        assert cells[:, 5, 5].argmax() == expected


def test_image_features_are_refused_on_tables():
    with pytest.raises(PnnjaxError, match="needs images"):
        InputMap.fit(split_of(TABLE), p=2, features="gradients")


def test_columns_that_no_reserved_row_has_change_no_other_input():
    narrow, wide = split_of(TABLE), split_of(np.c_[TABLE, np.zeros((200, 40))])
    mapped = [InputMap.fit(split, p=2).apply(split.x) for split in (narrow, wide)]
    np.testing.assert_allclose(mapped[0][:, :-1], mapped[1][:, :4])
