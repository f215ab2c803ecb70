"""Optional TensorBoard logging."""

from importlib.util import find_spec
from pathlib import Path

from pnnjax.errors import PnnjaxError
from pnnjax.training.tracker import Record

_SCALARS = ("loss", "train_error", "test_error", "train_ramp_loss", "test_ramp_loss", "gap")


def require_tensorboard() -> None:
    """Refuse before training if the extra is missing."""
    if find_spec("tensorboardX") is None:
        raise PnnjaxError("TensorBoard logging needs tensorboardX; run `pip install tensorboardX`")


def log_scalars(directory: Path, record: Record) -> None:
    """Append one evaluation, with the bounds as decimal logarithms."""
    from tensorboardX import SummaryWriter

    scalars = {key: record.get(key) for key in (*_SCALARS, "certificate")}
    scalars |= {f"log10_gap_bound/{k}": v["gap"]["log10"] for k, v in record["bounds"].items()}
    with SummaryWriter(str(directory), filename_suffix=f".{record['epoch']}") as writer:
        for key, value in scalars.items():
            if value is not None:
                writer.add_scalar(key, value, record["step"])
