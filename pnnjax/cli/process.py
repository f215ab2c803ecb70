"""State of the whole process, which the command may change and the library never does.

That is the encoding of the output, the display of warnings, the handlers of signals, the garbage
collector and JAX's compilation cache. A program that calls `main` with arguments keeps its own
signal handlers, collector and cache.
"""

import gc
import glob
import hashlib
import io
import os
import platform
import re
import shlex
import signal
import stat
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

import platformdirs

from pnnjax.errors import PnnjaxWarning, ReportedWarning, warn
from pnnjax.utils.files import remove_unfinished

MAX_CACHE_BYTES = 2**28
# Imports make millions of objects that never die, and Python would search them again and again.
_OBJECTS_BETWEEN_COLLECTIONS = 200_000
_UNREADABLE_ENTRY = "Error reading persistent compilation cache entry for '([^']+)'"
_EXPOSED_CACHE = (
    "Compiled programs are not cached, as other users have access to {}. Set "
    "PNNJAX_COMPILATION_CACHE to a new folder in a place of your own, or to off."
)

_owns_process = False
_resume_command: list[str] = []


@contextmanager
def take_over_process(resume_command: Sequence[str]) -> Iterator[None]:
    """Set up a process that exists only to run one command.

    Args:
        resume_command: The arguments that continue the work after Ctrl-C, or none if none do.
    """
    global _owns_process
    _owns_process = True
    stop_on_signals(resume_command)
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        yield
    finally:
        gc.freeze()  # Otherwise Python searches all objects once more at the exit.


# Output and warnings


def write_utf8() -> None:
    """Make both output streams write UTF-8, so that symbols and class labels come out exactly.

    Only the bytes of a file name that is not Unicode cannot be encoded, and they are escaped.
    Control characters are escaped earlier, by `errors.visible`.
    """
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")


@contextmanager
def print_warnings_as_lines() -> Iterator[None]:
    """Print each of pnnjax's warnings once, as a line without a place in the source."""
    seen = set()

    def print_once(text: str, category: type[Warning]) -> bool:
        if not issubclass(category, PnnjaxWarning):
            return False
        if text not in seen:
            seen.add(text)
            print(f"pnnjax: warning: {text}", file=sys.stderr)
        return True

    with _intercept_warnings(print_once):
        warnings.simplefilter("always", PnnjaxWarning)
        yield


def hide_reported_warnings() -> AbstractContextManager[object]:
    """Hide the warnings that the result holds too, since the command prints them with it."""
    return warnings.catch_warnings(action="ignore", category=ReportedWarning)


@contextmanager
def _intercept_warnings(handle: Callable[[str, type[Warning]], bool]) -> Iterator[None]:
    """Offer each warning's text and category to `handle`, and show it as usual if that says False.

    Any filters that are added inside this context end with it.
    """
    show_as_usual = warnings.showwarning

    def show(message: Warning | str, category: type[Warning], *place: Any, **options: Any) -> None:
        if not handle(str(message), category):
            show_as_usual(message, category, *place, **options)

    with warnings.catch_warnings():
        warnings.showwarning = show
        yield


# Signals


def stop_on_signals(resume_command: Sequence[str] = ()) -> None:
    """Exit at once on Ctrl-C or SIGTERM, and print the command that continues the work, if any.

    Files are written under a temporary name and then renamed, so only those need removing.
    """
    _resume_command[:] = resume_command

    def stop(number: int, frame: object) -> None:
        remove_unfinished()
        command = shlex.join(["pnnjax", *_resume_command])
        advice = f"; to continue, run: {command}" if _resume_command else ""
        show_cursor = "\x1b[?25h" if os.isatty(2) else ""  # The progress bar hides it.
        line = f"{show_cursor}\npnnjax: stopped by {signal.Signals(number).name}{advice}\n"
        os.write(2, os.fsencode(line))
        os._exit(128 + number)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, stop)


def extend_resume_command(*flags: str) -> None:
    """Add flags to the command that is printed after Ctrl-C."""
    if _resume_command:
        _resume_command.extend(flags)


# The compilation cache


def cache_if_own_process() -> AbstractContextManager[None]:
    """Use the compilation cache, unless another program has called `main` in its own process."""
    return use_compilation_cache() if _owns_process else nullcontext()


@contextmanager
def use_compilation_cache() -> Iterator[None]:
    """Have JAX keep compiled programs on disk, in a folder that only this user can reach.

    Nothing changes if the user has turned the cache off, or has given JAX a cache already.
    """
    import jax

    folder = None if os.environ.get("JAX_COMPILATION_CACHE_DIR") else make_cache_folder()
    if folder is None:
        yield
        return
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    # On a GPU, XLA would keep its autotuning in a folder here that nothing prunes.
    jax.config.update("jax_persistent_cache_enable_xla_caches", "none")

    def remove_damaged_entry(text: str, _: type[Warning]) -> bool:
        # JAX warns of an entry that it cannot read and compiles anew, but never overwrites it.
        # The warning names the function and not the entry, so all of that function's are removed.
        if found := re.match(_UNREADABLE_ENTRY, text):
            with suppress(OSError):
                for entry in folder.glob(f"{glob.escape(found[1])}*-cache"):
                    entry.unlink()
        return found is not None

    prune_cache(folder.parent)  # The last command may have been killed before it pruned.
    try:
        with _intercept_warnings(remove_damaged_entry):
            warnings.filterwarnings("always", _UNREADABLE_ENTRY)
            # A full disk costs only time.
            warnings.filterwarnings("ignore", "Error writing persistent compilation cache")
            yield
    finally:
        prune_cache(folder.parent)


def make_cache_folder() -> Path | None:
    """Create the cache's folder for this kind of processor.

    Returns:
        The folder, or None if the cache is turned off, cannot be written, or is open to others.
    """
    named = os.environ.get("PNNJAX_COMPILATION_CACHE")
    # Without user ids, as on Windows, there is no telling who else could write to the cache.
    if named in ("", "0", "off") or not hasattr(os, "geteuid"):
        return None
    root = Path(named).expanduser() if named else platformdirs.user_cache_path("pnnjax")
    with suppress(OSError):
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        (root / "compiled").mkdir(mode=0o700, exist_ok=True)
        compiled = (root / "compiled").resolve()
        if exposed := _find_exposed_folder(compiled):
            warn([_EXPOSED_CACHE.format(exposed)])
            return None
        folder = compiled / _hash_instruction_set()
        folder.mkdir(mode=0o700, exist_ok=True)
        if os.access(folder, os.W_OK):
            return folder
    return None


def _find_exposed_folder(compiled: Path) -> Path | None:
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


def _hash_instruction_set() -> str:
    """Name this kind of processor. A cluster's nodes may differ in it, yet share a home folder."""
    kind = [platform.machine()]
    with suppress(OSError):
        kind += re.findall(r"(?m)^(?:flags|Features).*", Path("/proc/cpuinfo").read_text())[:1]
    return hashlib.sha256(" ".join(kind).encode()).hexdigest()[:12]


def prune_cache(root: Path) -> None:
    """Remove the oldest entries until the rest fit in `MAX_CACHE_BYTES`.

    JAX can limit its cache's size too, but that limit fails once a process has been killed.
    """
    with suppress(OSError):
        entries = [(path.stat(), path) for path in root.glob("*/*-cache")]
        total = 0
        for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
            total += status.st_size
            if total > MAX_CACHE_BYTES:
                path.unlink()
