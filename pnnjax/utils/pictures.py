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
    import matplotlib

    # Publishers refuse Matplotlib's usual Type 3 fonts, and take TrueType.
    with replacing(path, _require_own_picture) as file, matplotlib.rc_context({"pdf.fonttype": 42}):
        kind, metadata = path.suffix.lower().lstrip("."), {"Creator": _CREATOR}
        figure.savefig(file, format=kind, dpi=300, metadata=metadata, bbox_inches="tight")


def remove_titles(figure: "Figure") -> None:
    """Leave the naming of the plots to a caption."""
    figure.suptitle("")
    for axes in figure.axes:
        for place in ("left", "center"):
            axes.set_title("", loc=place)


def _require_own_picture(path: Path) -> None:
    content = path.read_bytes()
    for start, mark in _SIGNATURES.items():
        if content.startswith(start) and mark.encode() in content:
            return
    raise PnnjaxError(f"{path} exists and is not a pnnjax picture; choose another name")
