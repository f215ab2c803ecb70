"""Download a dataset's files into the user's cache, and check them by their SHA-256.

pooch does the transfer. Its own `Pooch.fetch` is not used, because it leaves a temporary file
behind when a signal ends the process, makes files that only their owner can read, and retries a
404.
"""

import hashlib
import os
import time
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from io import BufferedIOBase
from pathlib import Path

import platformdirs

from pnnjax.errors import PnnjaxError, one_line
from pnnjax.utils.files import PARTIAL, replacing

TIMEOUT_SECONDS = 20
PAUSES = (1, 2, 4)
"""The seconds to wait before each further round of attempts."""
# A partial file that has not changed for this long was left by a process that was killed.
_ABANDONED_SECONDS = 600


def find_cache_folder(name: str) -> Path:
    """Find the folder for a dataset's downloads: under $PNNJAX_CACHE, or in the user's cache."""
    if root := os.environ.get("PNNJAX_CACHE"):
        return Path(root).expanduser() / name
    return platformdirs.user_cache_path("pnnjax") / name


def fetch_files(folder: Path, checksums: Mapping[str, str], mirrors: Sequence[str]) -> None:
    """Download each file that the folder lacks, or holds with another SHA-256 than `checksums`."""
    for name, checksum in checksums.items():
        if (folder / name).is_file():
            with (folder / name).open("rb") as file:
                if _hash_file(file) == checksum:
                    continue
        if failure := _try_mirrors(mirrors, folder / name, checksum):
            raise PnnjaxError(
                f"could not download {name} ({failure}): fetch {', '.join(checksums)} from "
                f"{' or '.join(mirrors)} and put them in {folder}, or in a folder that you "
                "name with --data-dir."
            )


def _try_mirrors(mirrors: Sequence[str], path: Path, checksum: str) -> str | None:
    """Try each mirror, and again those that may recover. Return the last failure, or None."""
    failure = "no mirror is known"
    for pause in (0, *PAUSES):
        time.sleep(pause if mirrors else 0)
        to_retry = []
        for mirror in mirrors:
            try:
                _download(mirror + path.name, path, checksum)
                return None
            except (OSError, ValueError) as error:
                failure = _describe_failure(error)
                to_retry += [mirror] if _is_temporary(error) else []
        mirrors = to_retry
    return failure


def _download(address: str, path: Path, checksum: str) -> None:
    """Download a file into the cache, and keep it only if its checksum is right."""
    import pooch

    path.parent.mkdir(parents=True, exist_ok=True)
    for abandoned in path.parent.glob(f".{path.name}.*{PARTIAL}"):
        with suppress(OSError):
            if time.time() - abandoned.stat().st_mtime > _ABANDONED_SECONDS:
                abandoned.unlink()
    with closing(_Bar(path.name)) as bar, replacing(path) as file:
        pooch.HTTPDownloader(progressbar=bar, timeout=TIMEOUT_SECONDS)(address, file, None)
        if _hash_file(file) != checksum:
            raise ValueError("what arrived has the wrong checksum")


def _hash_file(file: BufferedIOBase) -> str:
    """Compute the SHA-256 of an open file, from its start."""
    file.seek(0)
    return hashlib.file_digest(file, "sha256").hexdigest()


def _is_temporary(error: Exception) -> bool:
    """Tell whether a retry may help, as after a busy server or a broken connection."""
    if (response := getattr(error, "response", None)) is not None:
        return bool(response.status_code >= 500 or response.status_code in (408, 429))
    return isinstance(error, OSError) and error.errno is None


def _describe_failure(error: Exception) -> str:
    """Say in a few words why a download failed."""
    if type(error).__name__ in ("ConnectionError", "ConnectTimeout", "ProxyError"):
        return "no connection"
    return one_line(error)


class _Bar:
    """A rich progress bar behind the part of tqdm's interface that pooch calls."""

    def __init__(self, name: str) -> None:
        from rich.console import Console
        from rich.progress import DownloadColumn, Progress

        console = Console(stderr=True)
        self.progress = Progress(
            *Progress.get_default_columns(),
            DownloadColumn(),
            console=console,
            transient=True,
            disable=not console.is_terminal,
        )
        self.task = self.progress.add_task(name, total=None)
        self.total = 0

    def update(self, size: int) -> None:
        self.progress.start()
        self.progress.update(self.task, advance=size, total=self.total or None)

    def reset(self) -> None:
        self.progress.reset(self.task)

    def close(self) -> None:
        if self.progress.live.is_started:
            self.progress.stop()
