"""Ctrl-C and SIGTERM."""

import os
import shlex
import signal
from collections.abc import Sequence

from pnnjax.utils.files import remove_unfinished


def stop_on_signals(continuation: Sequence[object] = ()) -> None:
    """Leave at once, and name the command that goes on. Files are replaced whole."""
    command = shlex.join(["pnnjax", *map(str, continuation)])
    advice = f"; to continue, run: {command}" if continuation else ""

    def stop(number: int, frame: object) -> None:
        remove_unfinished()
        # The progress bar hides the cursor.
        cursor = "\x1b[?25h" if os.isatty(2) else ""
        line = f"{cursor}\npnnjax: stopped by {signal.Signals(number).name}{advice}\n"
        os.write(2, os.fsencode(line))
        os._exit(128 + number)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, stop)


def continue_with(*arguments: object) -> None:
    """Change the advice, if this process is the command's own."""
    if getattr(signal.getsignal(signal.SIGTERM), "__module__", None) == __name__:
        stop_on_signals(arguments)
