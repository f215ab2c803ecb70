"""Clean, attacked and certified accuracy, side by side."""

import math
from typing import Any

import numpy as np

from pnnjax.analysis.attacks import NORMS, Attack
from pnnjax.analysis.predictor import Predictor
from pnnjax.analysis.radius import (
    distance_to_a_jump,
    distance_to_a_sign_change,
    log_lipschitz,
    raw_radii,
    safe_angles,
)
from pnnjax.bounds.checks import count, real
from pnnjax.errors import PnnjaxError
from pnnjax.evaluation.outputs import float64_outputs, mistakes
from pnnjax.models.network import block_size
from pnnjax.utils.arrays import Array, HostArray

_MOST_IN_A_BLOCK = 1024


def robustness(
    predictor: Predictor, raw: HostArray, y: HostArray, epsilon: float, steps: int, seed: int
) -> dict[str, Any]:
    """`Run.robustness`, on encoded rows and their class indices."""
    if not 0 <= real("epsilon", epsilon) < math.inf:
        raise PnnjaxError(f"epsilon {epsilon} is not allowed; give 0 or more, in the data's units")
    steps, rng = count("steps", steps), np.random.default_rng(count("seed", seed, 0))
    predictor.require_differentiable("an attack")
    model, input_map = predictor.network, predictor.input_map
    free = ~predictor.encoding.indicator.ravel()
    if not free.any():
        raise PnnjaxError(
            "every column is a category, which no small change can move; no attack applies"
        )

    def is_right(rows: Array, y: HostArray) -> HostArray:
        return ~mistakes(float64_outputs(model, input_map.apply(np.asarray(rows)))[0], y)

    # Pixels stay in the range of those at hand.
    limits = (float(raw.min()), float(raw.max())) if raw.ndim > 2 else (-math.inf, math.inf)
    flat, block = raw.reshape(len(raw), -1), block_size(model, _MOST_IN_A_BLOCK)
    clean = is_right(raw, y)
    found: dict[str, Any] = {"epsilon": epsilon, "rows": len(y), "clean": float(clean.mean())}
    for name, p in NORMS.items():
        scale = predictor.calibration.scale
        attack = Attack(model, input_map, scale, raw.shape[1:], free, limits, epsilon, p)
        one_step, many_steps = clean.copy(), clean.copy()
        for part in (slice(j, j + block) for j in range(0, len(y), block)):
            rows, classes = flat[part].astype(float), y[part]
            one_step[part] &= is_right(attack.fgsm(rows, classes), classes)
            many_steps[part] &= is_right(attack.pgd(rows, classes, steps, rng), classes)
        found[f"fgsm_{name}"] = float(one_step.mean())
        found[f"pgd_{name}"] = float((one_step & many_steps).mean())
    return found | _certified(predictor, raw, y, epsilon, free)


def _certified(
    predictor: Predictor, raw: HostArray, y: HostArray, epsilon: float, free: HostArray
) -> dict[str, Any]:
    input_map, has_output = predictor.input_map, y < len(predictor.classes or ())
    try:
        angles = safe_angles(predictor.network, input_map.apply(raw), np.where(has_output, y, 0))
    except PnnjaxError as refusal:
        absent = [f"{key}_{name}" for key in ("certified", "radii") for name in NORMS]
        return dict.fromkeys([*absent, "log10_lipschitz"]) | {"no_certificate": str(refusal)}
    smooth = raw_radii(input_map, raw, angles, free)
    jump = distance_to_a_jump(predictor.encoding, raw)
    jump = np.where(has_output, np.minimum(jump, distance_to_a_sign_change(input_map, raw)), 0)
    radii = {name: np.minimum(each, jump) for name, each in smooth.items()}
    return {
        **{f"certified_{name}": float(np.mean(each > epsilon)) for name, each in radii.items()},
        "log10_lipschitz": log_lipschitz(predictor.network, predictor.input_map.p) / math.log(10),
        **{f"radii_{name}": each for name, each in radii.items()},
    }
