"""Choose the command, and turn every expected failure into one line."""

import errno
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module

import pnnjax
from pnnjax.cli.notices import warnings_as_lines
from pnnjax.cli.parsing import bind
from pnnjax.errors import PnnjaxError

COMMANDS = {
    "train": "train a network and track its gap against the bounds",
    "certify": "bound the true error of a run or an export",
    "predict": "apply a run to new rows",
    "export": "write a run to one NPZ file: with its rows to recheck, or without them to predict",
    "report": "write the report of a run, or compare runs",
    "sweep": "train a grid of settings and seeds",
    "bound": "tabulate the paper's bounds and rates",
    "datasets": "list the named datasets and where each is",
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status."""
    name, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if name in ("-h", "--help"):
        lines = "\n".join(f"  {command:10}{purpose}" for command, purpose in COMMANDS.items())
        print(f"usage: pnnjax COMMAND [--help]\n\n{pnnjax.__doc__}\n\n{lines}")
        return 0
    if name == "--version":
        print(f"pnnjax {pnnjax.__version__}")
        return 0
    try:
        if name not in COMMANDS:
            raise PnnjaxError(f"{name!r} is not a command; use one of {', '.join(COMMANDS)}")
        if arguments is None:
            _stop_on_signals(resumable=name in ("train", "sweep"))
        # Each command is imported alone, so that a quick one does not wait for JAX.
        module = import_module(f"pnnjax.cli.{name}")
        with warnings_as_lines():
            if hasattr(module, "run"):
                module.run(rest)
            else:
                bind(getattr(module, name), name, rest)()
    except PnnjaxError as error:
        return _fail(str(error), 2)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        remedy = "free some space" if full else "check the path and its permissions"
        onward = ", then continue with --resume" * (full and name == "train")
        where = f"{error.filename}: " if error.filename else ""
        return _fail(f"{where}{error.strerror or error}; {remedy}{onward}", 1)
    except MemoryError:
        return _fail("out of memory; use fewer rows (--subset) or a smaller --width", 1)
    return 0


def _fail(message: str, status: int) -> int:
    print(f"pnnjax: error: {' '.join(message.split())}", file=sys.stderr)
    return status


def _stop_on_signals(resumable: bool) -> None:
    """Leave at once. Files are replaced whole, so there is nothing to unwind."""

    def stop(number: int, frame: object) -> None:
        onward = "; add --resume to continue from the last checkpoint" * resumable
        # The progress bar hides the cursor.
        cursor = "\x1b[?25h" * os.isatty(2)
        os.write(
            2, f"{cursor}\npnnjax: stopped by {signal.Signals(number).name}{onward}\n".encode()
        )
        os._exit(128 + number)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, stop)
