"""The settings that a run which picks its rows starts from. docs/allowance.md has their origin."""

from typing import Any

from pnnjax.training.objectives.base import FEW_ROWS
from pnnjax.training.problem import Problem
from pnnjax.training.settings import TrainingSettings


def is_costly(reserved: Problem, rows: int) -> bool:
    """Tell whether a run takes minutes, so that there is no time to try several."""
    return reserved.convolutional and rows >= FEW_ROWS


def picking_defaults(settings: TrainingSettings, reserved: Problem, rows: int) -> dict[str, Any]:
    """Choose the rounds and their steps from the reserved rows, and the number of counted ones."""
    if is_costly(reserved, rows):
        # Without distortions, long training learns the picked rows by heart.
        is_distorted = settings.rotate or settings.zoom or settings.warp
        steps, final = (300, 6000) if is_distorted else (100, 1000)
        schedule = {"epochs": 40, "round_steps": steps, "final_steps": final, "batch_size": 64}
        rate = {"learning_rate": 0.025} if settings.optimizer.startswith("adam") else {}
        return schedule | rate | {"pick_rule": "boundary"}
    steps = settings.round_steps or (50 if rows < FEW_ROWS else 200)
    schedule = {"round_steps": steps, "final_steps": 20 * steps, "batch_size": 64}
    if settings.pick_rows == "auto":
        return schedule | {"epochs": 150}
    rule = "boundary" if reserved.image and rows >= FEW_ROWS else "hash"
    return schedule | {"epochs": min(settings.pick_rows or 1, 60), "pick_rule": rule}
