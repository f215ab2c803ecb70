"""Flags to a call, through tyro."""

import contextlib
import functools
import io
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import tyro

from pnnjax.errors import PnnjaxError

T = TypeVar("T")


def parse(target: Callable[..., T], command: str, arguments: Sequence[str]) -> T:
    """Build `target` from the flags. A wrong flag is refused in one line."""
    complaint = io.StringIO()
    try:
        with contextlib.redirect_stderr(complaint):
            return tyro.cli(target, prog=f"pnnjax {command}", args=list(arguments))
    except SystemExit as stop:
        if not stop.code:
            raise
    raise PnnjaxError(f"{_unboxed(complaint.getvalue())}; see `pnnjax {command} --help`")


def _unboxed(box: str) -> str:
    """Take the message out of tyro's error box. Its only hook for errors is private."""
    _title, *rows = re.sub(r"\x1b\[[0-9;]*m", "", box).split("For full helptext")[0].splitlines()
    contents = (row[1:-1] for row in rows if row.strip("│─|- "))
    message = " ".join(" ".join(contents).split())
    message, _, similar = message.partition(" Perhaps you meant:")
    message = re.split(" Got errors:| Argument helptext:", message)[0].rstrip(".")
    nearest = re.search(r"--[\w-]+", similar)
    return f"{message}; perhaps you meant {nearest[0]}" if nearest else message


def bind(
    function: Callable[..., None], command: str, arguments: Sequence[str]
) -> Callable[[], None]:
    """A function whose parameters are the command's flags, with their values filled in."""

    @functools.wraps(function)
    def bound(*values: object, **options: object) -> Callable[[], None]:
        return functools.partial(function, *values, **options)

    return parse(bound, command, arguments)


@dataclass(frozen=True, kw_only=True)
class MachineFlags:
    """Where a command runs. These flags change no result beyond rounding."""

    devices: int | None = None
    """How many devices to spread the work over; all by default."""
    tensorboard: bool = False
    """Also write TensorBoard events into each run's folder."""
    distributed: bool = False
    """Join the other processes that Slurm or MPI started."""
    coordinator: str | None = None
    """HOST:PORT of process 0, to join other processes by hand."""
    processes: int | None = None
    """With --coordinator: how many processes there are."""
    process_id: int | None = None
    """With --coordinator: this one's number, from 0."""
    peer_timeout: int | None = None
    """Seconds of silence after which another process counts as dead; 100 by default."""

    @property
    def is_one_of_several(self) -> bool:
        by_hand = (self.coordinator, self.processes, self.process_id)
        return self.distributed or any(value is not None for value in by_hand)

    def join(self) -> bool:
        """Join any other processes, and say whether this one prints."""
        from pnnjax.training.devices import connect, is_writer

        if self.is_one_of_several:
            seconds = self.peer_timeout or 100
            connect(self.coordinator, self.processes, self.process_id, seconds)
        # Asking JAX would start it, and its threads are not chosen yet.
        return not self.is_one_of_several or is_writer()
