"""Log a run's evaluations for TensorBoard, if the optional tensorboardX is installed."""

from importlib.util import find_spec
from pathlib import Path

from pnnjax.errors import PnnjaxError
from pnnjax.training.callbacks import Callback, State

_SCALARS = (
    "loss",
    "train_error",
    "validation_error",
    "test_error",
    "train_ramp_loss",
    "test_ramp_loss",
    "gap",
    "certificate",
)


def require_tensorboard() -> None:
    """Refuse before training starts if tensorboardX is missing."""
    if find_spec("tensorboardX") is None:
        raise PnnjaxError("TensorBoard logging needs tensorboardX; run `pip install tensorboardX`")


class TensorBoard(Callback):
    """A callback that logs each record under its own keys, with gap bounds as logarithms."""

    only_records = True

    def __init__(self, directory: Path) -> None:
        self._directory = directory

    def settled(self, state: State) -> None:
        from tensorboardX import SummaryWriter

        record = state.history[-1]
        scalars = {key: record.get(key) for key in _SCALARS}
        scalars |= {f"log10_gap_bound/{k}": v["gap"]["log10"] for k, v in record["bounds"].items()}
        for name, numbers in record.get("metrics", {}).items():
            scalars |= {f"{name}/{key}": value for key, value in numbers.items()}
        with SummaryWriter(str(self._directory), filename_suffix=f".{state.epoch}") as writer:
            for key, value in scalars.items():
                if value is not None:
                    writer.add_scalar(key, value, record["step"])
