"""Keep the rounding of a run that picks its rows the same across machines, as far as XLA can.

One differently rounded score can change a pick, and every later one. So for such a run XLA is
asked for the same arithmetic everywhere, at some cost in speed.
"""

import os
import platform
import re
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax
from jax._src.xla_bridge import backends_are_initialized

from pnnjax.utils.blocks import usable_cores

REPEATABLE_OPTIONS: dict[str, Any] = {
    # Otherwise some functions use instructions that Intel and AMD approximate differently.
    "xla_cpu_enable_platform_dependent_math": False,
    # Otherwise a GPU adds in whatever order its threads finish, and picks kernels by timing them.
    "xla_gpu_deterministic_ops": True,
}
PICKING_THREADS = 4


def fix_threads(threads: int = PICKING_THREADS) -> None:
    """Give XLA this many threads on any CPU, as it splits long sums by their number.

    Nothing changes if the user has chosen a number, or if JAX has already computed something.
    """
    if not backends_are_initialized():
        os.environ.setdefault("PJRT_NPROC", str(threads))


def describe_hardware() -> dict[str, Any]:
    """List what decides how this process rounds: its devices, threads, flags and libraries."""
    threads = os.environ.get("PJRT_NPROC") or os.environ.get("NPROC") or ""
    flags = os.environ.get("XLA_FLAGS", "").split()
    return {
        "device": jax.local_devices()[0].device_kind,
        "processor": _processor(),
        "threads": int(threads) if threads.isdecimal() else usable_cores(),
        # A flag that names a folder is left out, as a run may be shared.
        "xla_flags": " ".join(flag for flag in flags if "/" not in flag),
        **{name: version(name) for name in ("jaxlib", "flax", "optax", "numpy")},
    }


def _processor() -> str:
    """Name the processor. On Linux, `platform` knows only its architecture."""
    facts = Path("/proc/cpuinfo")
    first_core = facts.read_text().split("\n\n")[0] if facts.exists() else ""
    found = re.findall(r"^(?:model name|cpu family|model|CPU part)\s*: (.*)$", first_core, re.M)
    return ", ".join([platform.machine(), *(reversed(found) if found else [platform.processor()])])
