"""Save Matplotlib figures, marked so that pnnjax knows its own from the user's."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from pnnjax.errors import PnnjaxError
from pnnjax.utils.files import replacing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PICTURES = (".pdf", ".png", ".svg")
_CREATOR = "pnnjax"
# How each kind of picture begins, and how it names its creator.
_SIGNATURES = {
    b"%PDF": f"/Creator ({_CREATOR})",
    b"\x89PNG": f"Creator\0{_CREATOR}",
    b"<?xml": f"<dc:title>{_CREATOR}</dc:title>",
}


def save_figure(figure: "Figure", path: str | os.PathLike[str]) -> None:
    """Write a PDF, PNG or SVG file. It replaces an earlier one of pnnjax's, but no other file."""
    path = Path(path).expanduser()
    if path.suffix.lower() not in PICTURES:
        raise PnnjaxError(f"{path} names no kind of picture; end it in .pdf, .png or .svg")
    with replacing(path, _require_own_picture) as file:
        kind, metadata = path.suffix.lower().lstrip("."), {"Creator": _CREATOR}
        figure.savefig(file, format=kind, dpi=150, metadata=metadata, bbox_inches="tight")


def _require_own_picture(path: Path) -> None:
    content = path.read_bytes()
    for start, mark in _SIGNATURES.items():
        if content.startswith(start) and mark.encode() in content:
            return
    raise PnnjaxError(f"{path} exists and is not a pnnjax picture; choose another name")
