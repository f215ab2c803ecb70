"""Compiled programs kept on disk between commands. The library itself never turns this on."""

import hashlib
import os
import platform
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs

MOST_BYTES = 2**28


@contextmanager
def compilation_cache() -> Iterator[None]:
    """Have JAX use pnnjax's cache, unless that is off or JAX has been given one already."""
    import jax

    if os.environ.get("JAX_COMPILATION_CACHE_DIR") or (folder := _usable_folder()) is None:
        yield
        return
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    # JAX compiles anew whatever it cannot read, so a full disk or a cut entry costs only time.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")
    prune(folder.parent)
    try:
        yield
    finally:
        prune(folder.parent)


def _usable_folder() -> Path | None:
    named = os.environ.get("PNNJAX_COMPILATION_CACHE")
    if named in ("", "0", "off"):
        return None
    root = Path(named).expanduser() if named else platformdirs.user_cache_path("pnnjax")
    folder = root / "compiled" / _processor()
    with suppress(OSError):
        # It holds machine code, so nobody else may write to it.
        folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.mkdir(exist_ok=True)
        if os.access(folder, os.W_OK):
            return folder
    return None


def _processor() -> str:
    """The nodes of a cluster share a home folder, but not always an instruction set."""
    kind = [platform.machine()]
    with suppress(OSError):
        kind += re.findall(r"(?m)^(?:flags|Features).*", Path("/proc/cpuinfo").read_text())[:1]
    return hashlib.sha256(" ".join(kind).encode()).hexdigest()[:12]


def prune(root: Path) -> None:
    """Remove the oldest entries until the rest fit. JAX's own limit fails after a kill."""
    with suppress(OSError):
        entries = [(path.stat(), path) for path in root.glob("*/*-cache")]
        total = 0
        for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
            total += status.st_size
            if total > MOST_BYTES:
                path.unlink()
