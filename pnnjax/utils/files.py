"""Write files atomically, and without overwriting a file that pnnjax did not write.

A file is written under a temporary name and then renamed, so a reader never sees half of it. Before
it replaces an existing file, a `Guard` checks that the old one is pnnjax's own. Saved figures name
pnnjax as their creator, so that their guard can recognise them.
"""

import os
import re
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from io import BufferedRandom
from pathlib import Path
from typing import TYPE_CHECKING

from pnnjax.errors import PnnjaxError

if TYPE_CHECKING:
    from matplotlib.figure import Figure


PARTIAL = ".partial"
_PARTIAL_NAME = re.compile(r"\.(?P<target>.+)\.[0-9a-f]+\.partial")
UNFINISHED: set[Path] = set()
"""The temporary files that `remove_unfinished` deletes, if they still exist."""

Guard = Callable[[Path], None]
"""A function that raises an error unless the existing file at a path may be replaced."""

PICTURES = (".pdf", ".png", ".svg")
_CREATOR = "pnnjax"
# How each kind of picture begins, and how it names its creator.
_SIGNATURES = {
    b"%PDF": f"/Creator ({_CREATOR})",
    b"\x89PNG": f"Creator\0{_CREATOR}",
    b"<?xml": f"<dc:title>{_CREATOR}</dc:title>",
}


@contextmanager
def write_atomically(path: Path, guard: Guard | None = None) -> Iterator[BufferedRandom]:
    """Open a temporary file, which replaces `path` once it is complete and on disk.

    Args:
        path: The file to write. If the body raises, it is left as it was.
        guard: Called if `path` exists. Without one, the caller must hold the folder's lock, and
            know that the file may be replaced.
    """
    if guard is not None and os.path.lexists(path):
        guard(path)
    partial = path.with_name(f".{path.name}.{secrets.token_hex(8)}{PARTIAL}")
    UNFINISHED.add(partial)
    try:
        with partial.open("x+b") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if guard is not None:
            _claim_name(path, guard)
        partial.replace(path)
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error
    finally:
        partial.unlink(missing_ok=True)
        UNFINISHED.discard(partial)


def _claim_name(path: Path, guard: Guard) -> None:
    """Create `path`, or call the guard if it exists. Of racing processes, only one creates it."""
    try:
        path.touch(exist_ok=False)
    except FileExistsError:
        guard(path)


def unfinished_target(path: Path) -> str | None:
    """If `path` is a leftover of `write_atomically`, return the name that it was meant to get."""
    found = _PARTIAL_NAME.fullmatch(path.name)
    return found and found["target"]


def remove_unfinished() -> None:
    """Delete the half-written files, for a process that is about to end without unwinding."""
    for partial in list(UNFINISHED):
        partial.unlink(missing_ok=True)


def save_figure(figure: "Figure", path: str | os.PathLike[str]) -> None:
    """Save a figure as PDF, PNG or SVG. Only a picture that pnnjax saved is ever overwritten."""
    path = Path(path).expanduser()
    if path.suffix.lower() not in PICTURES:
        raise PnnjaxError(f"{path} names no kind of picture; end it in .pdf, .png or .svg")
    import matplotlib

    # Publishers refuse Matplotlib's usual Type 3 fonts, and take TrueType.
    with (
        write_atomically(path, _require_own_picture) as file,
        matplotlib.rc_context({"pdf.fonttype": 42}),
    ):
        kind, metadata = path.suffix.lower().lstrip("."), {"Creator": _CREATOR}
        figure.savefig(file, format=kind, dpi=300, metadata=metadata, bbox_inches="tight")


def remove_titles(figure: "Figure") -> None:
    """Remove a figure's titles, for a paper in which the caption replaces them."""
    figure.suptitle("")
    for axes in figure.axes:
        for place in ("left", "center"):
            axes.set_title("", loc=place)


def _require_own_picture(path: Path) -> None:
    """Refuse to overwrite a file unless it is a picture that names pnnjax as its creator."""
    content = path.read_bytes()
    for start, mark in _SIGNATURES.items():
        if content.startswith(start) and mark.encode() in content:
            return
    raise PnnjaxError(f"{path} exists and is not a pnnjax picture; choose another name")
