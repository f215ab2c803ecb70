"""The settings that a run which picks its rows starts from. docs/allowance.md has their origin."""

from typing import Any

from pnnjax.training.problem import Problem
from pnnjax.training.settings import TrainingSettings


def picking_defaults(settings: TrainingSettings, reserved: Problem, rows: int) -> dict[str, Any]:
    """Choose the rounds and their steps from the reserved rows, and the number of counted ones."""
    return {"epochs": 40, "round_steps": 50, "final_steps": 2500, "batch_size": 64, "pick_rule": "boundary"}
