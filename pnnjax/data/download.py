"""Checked downloads into the user's cache."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from pnnjax.errors import PnnjaxError, one_line

TIMEOUT_SECONDS = 20


def cache_folder(name: str) -> Path:
    """Where a dataset's downloads are kept: under $PNNJAX_CACHE, or the platform's user cache."""
    if root := os.environ.get("PNNJAX_CACHE"):
        return Path(root).expanduser() / name
    import pooch

    return Path(pooch.os_cache("pnnjax")) / name


def fetch(folder: Path, checksums: Mapping[str, str], mirrors: Sequence[str]) -> None:
    """Make the folder hold each file with its SHA-256, trying the mirrors in turn.

    Pooch downloads to a temporary name and renames only after the checksum matches, so a
    cut-off file or an error page never enters the cache.
    """
    import pooch

    for name, checksum in checksums.items():
        failure = "no mirror is known"
        for mirror in mirrors:
            try:
                with _quiet_progress(name) as bar:
                    downloader = pooch.HTTPDownloader(progressbar=bar, timeout=TIMEOUT_SECONDS)
                    pooch.retrieve(
                        mirror + name, f"sha256:{checksum}", name, folder, downloader=downloader
                    )
                break
            except (OSError, ValueError) as error:
                failure = _cause(error)
        else:
            raise PnnjaxError(
                f"could not download {name} ({failure}): fetch {', '.join(checksums)} from "
                f"{' or '.join(mirrors)} and put them in {folder}, or in a folder that you "
                "name with --data-dir."
            )


def _cause(error: Exception) -> str:
    if "hash of downloaded file" in str(error):
        return "what arrived has the wrong checksum"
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


@contextmanager
def _quiet_progress(name: str) -> Iterator[_Bar]:
    """Show the bar in place of pooch's own log lines."""
    import pooch

    logger, bar = pooch.get_logger(), _Bar(name)
    was_disabled, logger.disabled = logger.disabled, True
    try:
        yield bar
    finally:
        logger.disabled = was_disabled
        bar.close()
