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
        schedule = {"epochs": 40, "round_steps": 100, "final_steps": 10_000}
        return schedule | {"batch_size": 64, "pick_rule": "boundary"}
    steps = settings.round_steps or (50 if rows < FEW_ROWS else 200)
    schedule = {"round_steps": steps, "final_steps": 20 * steps, "batch_size": 64}
    if settings.pick_rows == "auto":
        return schedule | {"epochs": 150}
    rule = "boundary" if reserved.image and rows >= FEW_ROWS else "hash"
    return schedule | {"epochs": min(settings.pick_rows or 1, 60), "pick_rule": rule}
