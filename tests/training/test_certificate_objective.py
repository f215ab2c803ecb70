import math

import numpy as np
import pytest
from sklearn.datasets import load_digits
from support import SMALL

import pnnjax
from pnnjax import PnnjaxError
from pnnjax.data.features import PatchFeatures

CERTIFIED = {"objective": "certificate", "depth": 2, "width": 32, "evaluations": 1}


@pytest.fixture(scope="module")
def digits(tmp_path_factory):
    return pnnjax.train(**CERTIFIED, out=tmp_path_factory.mktemp("digits"))


@pytest.mark.slow
def test_digits_is_certified_well_below_the_baseline(digits):
    summary = digits.summary
    assert summary["test_error"] < summary["randomised_certificate"] < summary["certificate"] < 0.55
    assert summary["candidates"] == 2**16


def test_an_export_without_reserved_rows_uses_no_directions(digits, tmp_path):
    digits.export(tmp_path / "whole.npz", rows=True)
    arrays = dict(np.load(tmp_path / "whole.npz"))
    assert arrays.pop("x_reserved").shape == (143, 65)
    np.savez(tmp_path / "bare.npz", **arrays)
    whole, bare = (pnnjax.certify_export(tmp_path / name) for name in ("whole.npz", "bare.npz"))
    assert float(whole.certificate) == digits.summary["certificate"] < float(bare.certificate)
    assert bare.choices["certificate"]["strength"] == bare.choices["certificate"]["width"] == 0


def test_the_randomised_classifier_is_the_one_that_is_certified(digits, cli):
    x, y = load_digits(return_X_y=True)
    draws = [digits.predict(x, randomised=True, seed=seed) for seed in (0, 0, 1)]
    assert np.array_equal(*draws[:2])
    assert not np.array_equal(*draws[1:])
    plain, noisy = np.mean(digits.predict(x) != y), np.mean(draws[0] != y)
    assert plain < noisy < digits.summary["randomised_certificate"]
    printed = cli("predict", digits.folder, "digits", "--randomised", "--seed", 0)[1]
    assert printed.split()[1:] == list(map(str, draws[0]))
    assert "not about the network itself" in cli("certify", digits.folder)[1]
    stricter, stored = digits.certify(1e-6).choices["randomised"], digits.summary["choices"]
    assert stricter == stored["randomised"]
    with pytest.raises(PnnjaxError, match="only to the randomised"):
        digits.predict(x, seed=0)


def test_the_randomised_classifier_errs_as_often_as_its_bound_counts():
    from pnnjax.bounds import kl_inverse

    rng = np.random.default_rng(0)
    x = rng.normal(size=(20_000, 2)) * [1, 5]
    y = x[:, 0] + 0.3 * rng.normal(size=20_000) > 0
    run = pnnjax.train(x, y, **CERTIFIED | {"width": 4, "test_fraction": 0, "epochs": 8})
    error = np.mean(run.predict(x, randomised=True, seed=0) != y)
    assert run.summary["choices"]["randomised"]["strength"] > 0
    assert error < run.summary["randomised_certificate"] < kl_inverse(error, 150 / 20_000)


@pytest.mark.parametrize(
    "changes", [{"subset": 40}, {"subset": 200, "depth": 3}, {"depth": 6}, {"depth": 9}]
)
@pytest.mark.slow
def test_neither_few_rows_nor_depth_drops_a_class(changes):
    run = pnnjax.train(**CERTIFIED | changes)
    x, y = load_digits(return_X_y=True)
    predicted = run.predict(x)
    assert min(np.mean(predicted[y == digit] == digit) for digit in range(10)) > 0.3


def test_a_vacuous_certificate_says_how_many_rows_it_needs():
    rng = np.random.default_rng(0)
    x = np.c_[rng.normal(size=30), np.full(30, 30.0)]
    model, y = pnnjax.models.Cascade([[[1.0, 0.0]]]), x[:, 0] > 0
    times = 10 ** pnnjax.analysis.certify(model, x, y).log10_rows_needed["certificate"] / 30
    few, enough = (
        pnnjax.analysis.certify(model, np.tile(x, (n, 1)), np.tile(y, n), assume_independent=True)
        for n in (int(times / 2), math.ceil(1.1 * times))
    )
    assert float(enough.certificate) < float(few.certificate) == 1


def stripes(rng, rows):
    """Colour images whose class is the direction of their stripes, at any phase and hue."""
    y, wave = rng.integers(2, size=rows), np.sin(1.5 * np.arange(12) + 7 * rng.random((rows, 1)))
    planes = np.where(y[:, None, None], wave[:, :, None], wave[:, None, :])
    images = (
        planes[..., None] * rng.normal(size=(rows, 1, 1, 3))
        + rng.normal(size=(rows, 12, 12, 3)) / 3
    )
    return np.clip(128 + 40 * images, 0, 255).astype(np.uint8), y


def test_patch_features_come_from_the_reserved_rows_and_are_stored(tmp_path):
    x, y = stripes(np.random.default_rng(0), 300)
    settings = {"features": "patches", "depth": 1, "epochs": 10, "evaluations": 1}
    run = pnnjax.train(x, y, **settings, out=tmp_path)
    assert run.summary["test_error"] < 0.1
    np.testing.assert_equal(pnnjax.load(tmp_path).inputs(x), run.inputs(x))
    np.testing.assert_allclose(run.inputs(x[7:8]), run.inputs(x)[7:8], atol=1e-5)

    order = np.random.default_rng(0).spawn(3)[0].permutation(300)
    others = np.delete(np.arange(300), order[60 : 60 + run.config.reserved])
    x[others] = 255 - x[others] // 2
    np.testing.assert_equal(pnnjax.train(x, 1 - y, **settings).inputs(x), run.inputs(x))


def test_patch_features_are_pooled_squares_of_the_filters_responses():
    images = stripes(np.random.default_rng(1), 20)[0]
    features = PatchFeatures.fit(images)
    expected = np.zeros((2, 256))
    for i in range(4):
        for j in range(4):
            patch = images[3, i : i + 5, j : j + 5].ravel() / features.unit
            patch = (patch - patch.mean()) / np.sqrt(patch.var() + 10 / 255**2)
            response = patch @ features.filters - features.offsets
            expected += np.maximum(np.array([response, -response]) - 0.5, 0) ** 2 / 16
    found = features(images)[3].reshape(2, 9, 256)[:, 0]
    np.testing.assert_allclose(found**4, expected, atol=1e-4)
    with pytest.raises(PnnjaxError, match="channels last"):
        PatchFeatures.fit(np.moveaxis(images, 3, 1))
    with pytest.raises(PnnjaxError, match="needs images"):
        pnnjax.train(**SMALL, features="patches")
