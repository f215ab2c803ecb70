"""The rivals of the balls on the synthetic teachers, each with the values that it is tuned over.

A ball chooses among seven margins, on its own training rows. Each rival chooses among eight
settings, on validation rows that it gets in addition. Their losses and ranges are those that did
best on the validation rows of seeds 9 and 10, which no figure uses.
"""

from typing import Any

_FREE = {"constraint": "none", "optimizer": "adamw", "smoothing": 0.0}

WEIGHT_DECAY: dict[str, Any] = _FREE | {
    "tune": {"weight_decay": [0.01, 0.1, 0.3, 1.0], "learning_rate": [0.05, 0.3]},
}
RELU: dict[str, Any] = _FREE | {
    **{"model": "mlp", "width": 64, "objective": "fixed-scale", "radius_scale": 8},
    **{"bias": False, "constant": 0.14},
    "tune": {"weight_decay": [0.01, 0.03, 0.1, 0.3], "learning_rate": [0.3, 1.0]},
}
