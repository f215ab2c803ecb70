"""Convolutional networks and augmentation, through the trainer."""

import math

import jax
import numpy as np
import pytest
from sklearn.datasets import load_digits

import pnnjax
from pnnjax.data import split_arrays
from pnnjax.data.input_map import InputMap, LazyInputs, channels_are_first
from pnnjax.training.augmentation import ImagePipeline

RNG = np.random.default_rng(0)
DIGITS = load_digits()
QUICK = {"model": "conv", "channels": 8, "depth": 1, "epochs": 8, "evaluations": 1}
# The class is the brightest channel.
CLASSES = RNG.integers(3, size=300)
COLOUR = (RNG.integers(150, size=(300, 6, 5, 3)) + 60 * np.eye(3)[CLASSES, None, None]).astype("u1")


@pytest.mark.parametrize(
    "settings",
    [
        {"p": 1},
        {"p": 3, "channels": (8, 8), "pool": (1, 2)},
        {"p": math.inf, "augment": True, "epochs": 20},
        {"model": "conv-ccp", "depth": 3, "kernel": 3},
        {"classes": "3,8", "objective": "certificate", "channels": 2, "epochs": 60},
        {"activation": "relu"},
    ],
    ids=str,
)
@pytest.mark.slow
def test_it_learns_inside_its_balls(settings):
    run = pnnjax.train(**QUICK | settings)
    assert run.summary["test_error"] < 0.15
    assert all(layer["feasible"] for record in run.history for layer in record["layers"])
    assert run.summary["bounds"]
    assert run.summary["certificates"]["held_out"]["value"] > run.summary["test_error"]


@pytest.mark.slow
def test_regression_on_images():
    ink = (DIGITS.images[:, :4].sum(axis=(1, 2)) - DIGITS.images[:, 4:].sum(axis=(1, 2))) / 7
    summary = pnnjax.train(DIGITS.images, ink, features="none", **QUICK | {"epochs": 40}).summary
    assert summary["test_r2"] > 0.9


def test_either_channel_order_gives_the_same_network_and_bytes_are_stored(tmp_path):
    settings = QUICK | {"augment": True, "flip": True}
    last = pnnjax.train(COLOUR, CLASSES, **settings)
    pnnjax.train(COLOUR.transpose(0, 3, 1, 2), CLASSES, out=tmp_path, **settings)
    first = pnnjax.load(tmp_path)
    np.testing.assert_allclose(first.model.matrices[0], last.model.matrices[0], atol=1e-4)
    assert (first.predict(COLOUR.transpose(0, 3, 1, 2)) == CLASSES).mean() > 0.95
    assert np.load(tmp_path / "rows.npz")["x"].dtype == np.uint8
    assert float(first.certify().certificate) == first.summary["certificate"]
    # Errors and bounds are about the rows as they are.
    x, y = last.problem.counted
    assert last.summary["train_error"] == np.mean(last.model(np.asarray(x)).argmax(axis=1) != y)
    warm = pnnjax.train(init=tmp_path, epochs=1, augment=False)
    assert warm.history[0]["test_error"] == first.summary["test_error"]


@pytest.mark.parametrize(
    ("shape", "first"),
    [
        ((3, 32, 32), True),
        ((1, 28, 20), True),
        ((32, 20, 3), False),
        ((8, 8, 16), False),
        ((5, 9, 9), True),
    ],
)
def test_the_channel_order_follows_the_shape(shape, first):
    assert channels_are_first(shape, None) == first
    assert channels_are_first(shape, "last") is False


def test_image_features_follow_the_channel_order():
    def inputs(images, first):
        split = split_arrays(images, CLASSES)
        return InputMap.fit(split, p=2, features="gradients", channels_first=first).apply(images)

    np.testing.assert_allclose(
        inputs(COLOUR.transpose(0, 3, 1, 2), True), inputs(COLOUR, False), atol=1e-6
    )


@pytest.mark.parametrize("flip", [False, True])
def test_augmentation_gives_each_shift_and_mirror_image_and_nothing_else(flip):
    image, input_map = COLOUR[0], InputMap.fit(split_arrays(COLOUR, CLASSES), p=3, pixels=30)
    padded = np.pad(image, ((1, 1), (1, 1), (0, 0)), mode="edge")
    moved = [padded[i : i + 6, j : j + 5] for i, j in np.ndindex(3, 3)]
    allowed = input_map.apply(np.array(moved + [each[:, ::-1] for each in moved if flip]))

    def drawn(seed, step):
        config = pnnjax.Config(augment=True, shift=1, flip=flip, seed=seed)
        pipeline = ImagePipeline.for_rows(LazyInputs(COLOUR, input_map), config)
        batch = jax.jit(ImagePipeline.__call__)(
            pipeline, np.array([image] * 200), np.arange(200), step
        )
        distances = abs(np.asarray(batch)[:, None] - allowed).max(axis=2)
        assert distances.min(axis=1).max() < 1e-6
        return distances.argmin(axis=1).tolist()

    assert set(drawn(0, 0)) == set(range(len(allowed)))
    assert drawn(0, 0) == drawn(0, 0) not in (drawn(1, 0), drawn(0, 1))


def test_large_dense_inputs_stay_bytes_and_train_alike(monkeypatch):
    settings = {"depth": 2, "width": 8, "epochs": 3, "evaluations": 1}
    mapped = pnnjax.train(COLOUR, CLASSES, **settings)
    monkeypatch.setattr("pnnjax.store.spec._MAX_MAPPED_BYTES", 0)
    lazy = pnnjax.train(COLOUR, CLASSES, **settings)
    assert lazy.problem.x.raw.dtype == np.uint8
    assert lazy.summary["certificate"] == pytest.approx(mapped.summary["certificate"], abs=1e-3)
    np.testing.assert_allclose(lazy.model.matrices[0], mapped.model.matrices[0], atol=1e-4)


def test_past_the_budget_there_is_a_reason_in_place_of_the_certificate():
    settings = QUICK | {"channels": 140, "epochs": 1}
    summary = pnnjax.train(COLOUR, CLASSES, **settings).summary
    assert summary["certificate"] is None
    assert "4,200 units, and the budget is 4,096" in summary["no_certificate"]
    assert set(summary["certificates"]) == {"held_out"}
    with pytest.raises(pnnjax.PnnjaxError, match="budget"):
        pnnjax.train(COLOUR, CLASSES, objective="certificate", **settings)


@pytest.mark.slow
def test_runs_that_train_together_match_those_alone(tmp_path):
    settings = QUICK | {"augment": True, "epochs": 2}
    pnnjax.sweep(settings | {"grid": {"seed": [0, 1]}}, tmp_path, x=COLOUR, y=CLASSES, together=2)
    alone = pnnjax.train(COLOUR, CLASSES, seed=1, **settings)
    together = pnnjax.load(tmp_path / "run-001")
    np.testing.assert_allclose(together.model.matrices[0], alone.model.matrices[0], atol=1e-4)
    config = tmp_path / "run-001/config.toml"
    config.write_text(config.read_text().replace("kernel = 3", "kernel = 1"))
    with pytest.raises(pnnjax.PnnjaxError, match=r"config\.toml"):
        pnnjax.load(config.parent)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--data wine --model conv", "needs images"),
        ("--data wine --model conv-ccp", "needs images"),
        ("--data wine --augment", "augment shifts images"),
        ("--model conv --channels 4 4 4 4", "less than one"),
        ("--model conv --kernel 4", "odd"),
        ("--model conv --pool 2 2 2", "pool has 3 entries"),
        ("--model conv --channels 0", "channels = (0,)"),
        ("--model conv --features gradients", "needs the pixels"),
        ("--model conv-ccp --channels 4 4", "--depth 3"),
        ("--channels 4", "--model conv"),
        ("--shift 1", "only to augment"),
        ("--augment --shift 8", "out of its frame"),
    ],
)
def test_bad_settings_are_refused_before_anything_is_compiled(
    refused, monkeypatch, arguments, words
):
    monkeypatch.delattr("pnnjax.training.job.initial_carry")
    assert words in refused("train", *arguments.split())
