"""Checked downloads into the user's cache."""

import hashlib
import os
import time
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from io import BufferedIOBase
from pathlib import Path

import platformdirs

from pnnjax.errors import PnnjaxError, one_line
from pnnjax.utils.files import PARTIAL, write_atomically

TIMEOUT_SECONDS = 20
PAUSES = (1, 2, 4)
_ABANDONED_SECONDS = 600


def cache_folder(name: str) -> Path:
    """Where a dataset's downloads are kept: under $PNNJAX_CACHE, or the platform's user cache."""
    if root := os.environ.get("PNNJAX_CACHE"):
        return Path(root).expanduser() / name
    return platformdirs.user_cache_path("pnnjax") / name


def fetch(folder: Path, checksums: Mapping[str, str], mirrors: Sequence[str]) -> None:
    """Make the folder hold each file with its SHA-256, trying the mirrors in turn."""
    for name, checksum in checksums.items():
        if (folder / name).is_file():
            with (folder / name).open("rb") as file:
                if _digest(file) == checksum:
                    continue
        if failure := _from_any(mirrors, folder / name, checksum):
            raise PnnjaxError(
                f"could not download {name} ({failure}): fetch {', '.join(checksums)} from "
                f"{' or '.join(mirrors)} and put them in {folder}, or in a folder that you "
                "name with --data-dir."
            )


def _from_any(mirrors: Sequence[str], path: Path, checksum: str) -> str | None:
    """Try each mirror, retrying those that may recover. Return the last failure, or None."""
    failure = "no mirror is known"
    for pause in (0, *PAUSES):
        time.sleep(pause if mirrors else 0)
        hopeful = []
        for mirror in mirrors:
            try:
                _download(mirror + path.name, path, checksum)
                return None
            except (OSError, ValueError) as error:
                failure = _cause(error)
                hopeful += [mirror] if _may_pass(error) else []
        mirrors = hopeful
    return failure


def _download(address: str, path: Path, checksum: str) -> None:
    """Download a file into the cache, and keep it only if its checksum is right."""
    import pooch

    path.parent.mkdir(parents=True, exist_ok=True)
    for abandoned in path.parent.glob(f".{path.name}.*{PARTIAL}"):
        with suppress(OSError):
            if time.time() - abandoned.stat().st_mtime > _ABANDONED_SECONDS:
                abandoned.unlink()
    with closing(_Bar(path.name)) as bar, write_atomically(path) as file:
        pooch.HTTPDownloader(progressbar=bar, timeout=TIMEOUT_SECONDS)(address, file, None)
        if _digest(file) != checksum:
            raise ValueError("what arrived has the wrong checksum")


def _digest(file: BufferedIOBase) -> str:
    file.seek(0)
    return hashlib.file_digest(file, "sha256").hexdigest()


def _may_pass(error: Exception) -> bool:
    """Say whether a retry may help: after a busy server or a broken connection."""
    if (response := getattr(error, "response", None)) is not None:
        return bool(response.status_code >= 500 or response.status_code in (408, 429))
    return isinstance(error, OSError) and error.errno is None


def _cause(error: Exception) -> str:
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
