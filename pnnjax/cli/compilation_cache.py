"""Compiled programs kept on disk between commands. The library itself never turns this on."""

import glob
import hashlib
import os
import platform
import re
import stat
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import platformdirs

from pnnjax.errors import warn

MOST_BYTES = 2**28
_UNREADABLE = "Error reading persistent compilation cache entry for '([^']+)'"
_EXPOSED = (
    "Compiled programs are not cached, as other users have access to {}. Set "
    "PNNJAX_COMPILATION_CACHE to a new folder in a place of your own, or to off."
)


@contextmanager
def compilation_cache() -> Iterator[None]:
    """Have JAX use pnnjax's cache, unless that is off or JAX has been given one already."""
    import jax

    if os.environ.get("JAX_COMPILATION_CACHE_DIR") or (folder := _usable_folder()) is None:
        yield
        return
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    # On a GPU, XLA would keep its autotuning in a folder here that nothing prunes.
    jax.config.update("jax_persistent_cache_enable_xla_caches", "none")
    prune(folder.parent)
    try:
        with _replacing_damaged_entries(folder):
            yield
    finally:
        prune(folder.parent)


@contextmanager
def _replacing_damaged_entries(folder: Path) -> Iterator[None]:
    """JAX warns of an entry that it cannot read and compiles anew, but never overwrites one."""
    usual = warnings.showwarning

    def remove_or_show(message: Warning | str, *place: Any, **options: Any) -> None:
        if found := re.match(_UNREADABLE, str(message)):
            # The warning names the function and not the entry, so all of that function's go.
            with suppress(OSError):
                for entry in folder.glob(f"{glob.escape(found[1])}*-cache"):
                    entry.unlink()
        else:
            usual(message, *place, **options)

    with warnings.catch_warnings():
        warnings.filterwarnings("always", _UNREADABLE)
        # A full disk costs only time.
        warnings.filterwarnings("ignore", "Error writing persistent compilation cache")
        warnings.showwarning = remove_or_show
        yield


def _usable_folder() -> Path | None:
    named = os.environ.get("PNNJAX_COMPILATION_CACHE")
    # Without user ids, as on Windows, there is no telling who else could write to the cache.
    if named in ("", "0", "off") or not hasattr(os, "geteuid"):
        return None
    root = Path(named).expanduser() if named else platformdirs.user_cache_path("pnnjax")
    with suppress(OSError):
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        (root / "compiled").mkdir(mode=0o700, exist_ok=True)
        compiled = (root / "compiled").resolve()
        if exposed := _open_to_others(compiled):
            warn([_EXPOSED.format(exposed)])
            return None
        folder = compiled / _processor()
        folder.mkdir(mode=0o700, exist_ok=True)
        if os.access(folder, os.W_OK):
            return folder
    return None


def _open_to_others(compiled: Path) -> Path | None:
    """Find a folder through which another user could plant machine code in the cache."""
    if compiled.stat().st_uid != os.geteuid() or compiled.stat().st_mode & 0o077:
        return compiled
    for folder in compiled.parents:
        status = folder.stat()
        # Where the sticky bit is set, as on /tmp, others cannot replace what is ours.
        is_shared = status.st_mode & 0o022 and not status.st_mode & stat.S_ISVTX
        if is_shared or status.st_uid not in (0, os.geteuid()):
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
