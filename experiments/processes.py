"""What the benchmarks of whole commands share."""

import compileall
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import pnnjax

compileall.compile_dir(Path(pnnjax.__file__).parent, quiet=1)


class Cost(NamedTuple):
    seconds: float
    peak_megabytes: float


def python(*arguments: object, cache: object = "off") -> Cost:
    """Run Python in a new process, with this folder as the compilation cache."""
    environment = os.environ | {"PNNJAX_COMPILATION_CACHE": str(cache)}
    environment.pop("JAX_COMPILATION_CACHE_DIR", None)
    command, quiet = [sys.executable, *map(str, arguments)], subprocess.DEVNULL
    began = time.perf_counter()
    process = subprocess.Popen(command, stdout=quiet, stderr=quiet, env=environment)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    unit = 1 if sys.platform == "darwin" else 1024  # macOS counts in bytes, and Linux in KiB.
    return Cost(time.perf_counter() - began, usage.ru_maxrss * unit / 1e6)


def command(*arguments: object, cache: object = "off") -> Cost:
    return python("-m", "pnnjax", *arguments, cache=cache)
