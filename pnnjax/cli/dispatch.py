"""The entry point: choose the command, run it, and report any expected failure in one line."""

import errno
import os
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from importlib import import_module

import pnnjax
from pnnjax.cli.flags import Command, format_requested_help, parse_flags
from pnnjax.cli.process import print_warnings_as_lines, take_over_process, write_utf8
from pnnjax.errors import PnnjaxError, escape_controls
from pnnjax.utils.memory import out_of_memory_text, xla_memory_errors

COMMANDS = {
    "train": ("train", "train a network and track its gap against the bounds"),
    "certify": ("saved_runs", "bound the true error of a run or an export"),
    "predict": ("saved_runs", "apply a run to new rows"),
    "export": (
        "saved_runs",
        "write a run to one NPZ file that predicts, or with its rows one that certifies",
    ),
    "report": ("report", "write the report of a run, or compare runs"),
    "sweep": ("train", "train a grid of settings and seeds"),
    "bound": ("bound", "tabulate the paper's bounds and rates"),
    "datasets": ("datasets", "list the named datasets and where each is"),
}
"""For each command: the module that defines it, under its name in capitals, and its purpose."""


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command.

    Args:
        arguments: The command's name and its flags. By default they come from `sys.argv`, and the
            command then also handles signals and keeps a compilation cache.

    Returns:
        The exit status: 0 on success, 2 for input that cannot be used, and 1 for a failure of the
        system, such as a full disk.
    """
    name, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    write_utf8()
    if name in ("-h", "--help"):
        lines = (f"  {command:10}{purpose}" for command, (_, purpose) in COMMANDS.items())
        print(f"usage: pnnjax COMMAND [--help]\n\n{pnnjax.__doc__}\n", *lines, sep="\n")
        return 0
    if name == "--version":
        print(f"pnnjax {pnnjax.__version__}")
        return 0
    resume_command = [name, *rest] if name in ("train", "sweep") else []
    process = take_over_process(resume_command) if arguments is None else nullcontext()
    try:
        with process, print_warnings_as_lines(), xla_memory_errors():
            command = load_command(name)
            if help_text := format_requested_help(command, rest):
                print(help_text)
            else:
                command.function(**parse_flags(command, rest))
    except PnnjaxError as error:
        return _fail(str(error), 2)
    except BrokenPipeError:
        # The reader has gone. Python would fail again when it flushes the stream at the exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except OSError as error:
        return _fail(_explain_os_error(error), 1)
    except MemoryError as error:
        return _fail(out_of_memory_text(error), 1)
    return 0


def load_command(name: str) -> Command:
    """Import one command, so that it does not wait for the imports of the others."""
    if name not in COMMANDS:
        raise PnnjaxError(f"{name!r} is not a command; use one of {', '.join(COMMANDS)}")
    module, _ = COMMANDS[name]
    return getattr(import_module(f"pnnjax.cli.{module}"), name.upper())


def _explain_os_error(error: OSError) -> str:
    """Give the cause of an operating system's error, and its remedy."""
    if error.errno == errno.ENOMEM:
        return out_of_memory_text(error)
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        # `pnnjax train` adds a note that says how to continue.
        remedy = "free some space" + "".join(getattr(error, "__notes__", ()))
    else:
        remedy = "check the path and its permissions"
    where = f"{error.filename}: " if error.filename else ""
    return f"{where}{error.strerror or error}; {remedy}"


def _fail(message: str, status: int) -> int:
    """Print an error as one line, and return the exit status."""
    print(f"pnnjax: error: {escape_controls(' '.join(message.split()))}", file=sys.stderr)
    return status
