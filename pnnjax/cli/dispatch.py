"""Choose the command, and turn every expected failure into one line."""

import errno
import io
import os
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from importlib import import_module

import pnnjax
from pnnjax.cli.notices import warnings_as_lines
from pnnjax.cli.parsing import bind
from pnnjax.cli.process import own_process
from pnnjax.cli.signals import stop_on_signals
from pnnjax.errors import PnnjaxError, visible
from pnnjax.utils.memory import out_of_memory_text, xla_memory_errors

COMMANDS = {
    "train": "train a network and track its gap against the bounds",
    "certify": "bound the true error of a run or an export",
    "predict": "apply a run to new rows",
    "export": "write a run to one NPZ file that predicts, or with its rows one that certifies",
    "report": "write the report of a run, or compare runs",
    "sweep": "train a grid of settings and seeds",
    "bound": "tabulate the paper's bounds and rates",
    "datasets": "list the named datasets and where each is",
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status."""
    name, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    _escape_what_cannot_be_encoded()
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
            stop_on_signals([name, *rest] if name in ("train", "sweep") else ())
        # Each command is imported alone, so that a quick one does not wait for JAX.
        process = own_process() if arguments is None else nullcontext()
        with process, warnings_as_lines(), xla_memory_errors():
            module = import_module(f"pnnjax.cli.{name}")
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
        if error.errno == errno.ENOMEM:
            return _fail(out_of_memory_text(error), 1)
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        remedy = "free some space" if full else "check the path and its permissions"
        onward = "".join(getattr(error, "__notes__", ())) if full else ""
        where = f"{error.filename}: " if error.filename else ""
        return _fail(f"{where}{error.strerror or error}; {remedy}{onward}", 1)
    except MemoryError as error:
        return _fail(out_of_memory_text(error), 1)
    return 0


def _fail(message: str, status: int) -> int:
    print(f"pnnjax: error: {visible(' '.join(message.split()))}", file=sys.stderr)
    return status


def _escape_what_cannot_be_encoded() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
