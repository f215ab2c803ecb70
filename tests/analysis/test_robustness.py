import math

import numpy as np
import pytest
from scipy.optimize import minimize

import pnnjax
from pnnjax.analysis.robustness import NORMS, Attack
from pnnjax.data import Encoding
from pnnjax.data.input_map import InputMap
from pnnjax.data.threat import Threat
from pnnjax.evaluation.safe_angles import log_lipschitz, raw_radii, safe_angles
from pnnjax.models import CCP, MLP, Cascade, Conv

FAMILIES = [
    (Cascade, (3,), 1),
    (Cascade, (3, 3), 1),
    (Cascade, (3, 3), 3),
    (Cascade, (3, 3, 3), 3),
    (CCP, (3, 3, 3, 3), 3),
    (MLP, (3, 4), 3),
    (Conv.on((1, 2), 3, (1,)), (4, 2), 3),
]


def random_problem(seed):
    """Rows of two numbers, so that every direction can be tried."""
    rng = np.random.default_rng(seed)
    kind, sizes, outputs = FAMILIES[seed % len(FAMILIES)]
    model = kind([rng.normal(size=shape) for shape in kind.shapes((*sizes, outputs))])
    pixels = 2 if model.is_convolutional else 1
    features, scale = [("none", None), ("sqrt", None), ("none", rng.uniform(0.5, 3, 2))][seed % 3]
    input_map = InputMap(
        features,
        rng.normal(size=2),
        scale,
        rng.uniform(0.2, 0.9),
        [2, 1, 3][seed % 5 % 3],
        pixels=pixels,
    )
    return model, input_map, 2 * rng.normal(size=(30, 1, 2)), rng


def classes(model, input_map, raw):
    output = model(input_map.apply(raw).astype(float))
    return output.argmax(axis=1) if output.shape[1] > 1 else (output[:, 0] > 0) * 1


def certified(model, input_map, raw, y):
    angles = safe_angles(model, input_map.apply(raw), y)
    return raw_radii(input_map, raw, angles, np.ones(2, bool))


@pytest.mark.parametrize("seed", range(42))
def test_no_point_inside_a_certified_radius_has_another_class(seed):
    model, input_map, raw, _ = random_problem(seed)
    y, turns = classes(model, input_map, raw), np.linspace(0, 2 * np.pi, 360)
    for name, radii in certified(model, input_map, raw, y).items():
        circle = np.c_[np.cos(turns), np.sin(turns)]
        circle /= np.linalg.norm(circle, NORMS[name], axis=1, keepdims=True)
        assert radii.max() > 0
        for row, label, size in zip(raw, y, radii, strict=True):
            near = row + np.concatenate([share * size * circle for share in (0.5, 1)])[:, None]
            assert np.all(classes(model, input_map, near) == label)
    wrong = (y + 1) % max(len(model.matrices[-1]), 2)
    assert not certified(model, input_map, raw, wrong)["l2"].any()


@pytest.mark.parametrize("seed", [2, 3, 5, 21])
def test_no_attack_succeeds_inside_a_certified_radius_and_each_does_outside(seed):
    model, input_map, raw, rng = random_problem(seed)
    y, name = classes(model, input_map, raw), ["l2", "linf"][seed % 2]
    radii = certified(model, input_map, raw, y)[name]
    for epsilon in (np.median(radii), 3.0):
        threat = Threat(Encoding(shape=(1, 2), classes=()), input_map, epsilon)
        attack = Attack(model, threat, 5.0, NORMS[name])
        for moved in (attack.fgsm(raw, y), attack.pgd(raw, y, 20, rng)):
            assert np.linalg.norm((moved - raw)[:, 0], NORMS[name], axis=1).max() <= epsilon
            fooled = classes(model, input_map, moved) != y
            assert not fooled[radii > epsilon].any()
            assert fooled.any() or epsilon < 3


def test_a_linear_network_is_certified_up_to_its_boundary():
    model, x = Cascade([[[3.0, 4.0]]]), np.array([[1.0, 0.0]])
    assert safe_angles(model, x, np.array([1])) == pytest.approx(math.asin(0.6), abs=1e-6)
    # The plain formula overshoots at so small a margin.
    near = np.array([[0.8, -0.6]]) + 1e-8 * np.array([0.6, 0.8])
    assert safe_angles(model, near, np.array([1])) == 0


@pytest.mark.parametrize("seed", range(len(FAMILIES)))
def test_a_search_finds_no_slope_above_the_lipschitz_bound(seed):
    model, _, _, rng = random_problem(seed)

    def slope(both):
        a, b = (point / max(np.linalg.norm(point), 1) for point in both.reshape(2, -1))
        return np.linalg.norm(model(a) - model(b)) / (np.linalg.norm(a - b) + 1e-9)

    steepest = -minimize(
        lambda both: -slope(both), rng.normal(size=2 * model.count_inputs()), method="Nelder-Mead"
    ).fun
    assert 0 < steepest <= math.exp(log_lipschitz(model))


def test_a_run_reports_clean_attacked_and_certified_accuracy_in_order():
    run = pnnjax.train(
        features="none", objective="certificate", depth=2, width=32, epochs=20, evaluations=1
    )
    found = run.robustness(1.5, steps=10)
    assert found["clean"] == pytest.approx(1 - run.summary["test_error"])
    for name in NORMS:
        assert (
            found["clean"]
            > found[f"fgsm_{name}"]
            >= found[f"pgd_{name}"]
            >= found[f"certified_{name}"]
        )
    assert found["certified_l2"] > 0.3 > found["certified_linf"]
    assert found["pgd_linf"] < found["pgd_l2"] - 0.1
    for arguments, words in (
        ((-1,), "epsilon"),
        ((1, "digits"), "both"),
        ((1, "digits", [3]), "labels"),
    ):
        with pytest.raises(pnnjax.PnnjaxError, match=words):
            run.robustness(*arguments)
