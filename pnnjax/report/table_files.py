"""A table over seeds as LaTeX, Markdown or CSV. All text is escaped here."""

import re
import string
import unicodedata
from collections.abc import Callable, Sequence
from pathlib import Path

from pnnjax.errors import PnnjaxError, escape_controls
from pnnjax.report.seed_table import SeedTable
from pnnjax.store import formats
from pnnjax.store.formats import refuse_names_in_use

_MARK = "pnnjax table"
# A CSV file has no comments, so the name of its last column marks it.
_NOTES = "pnnjax_notes"
_OWN_OPENING = re.compile(rf"(% |<!-- ){_MARK}|.*,{_NOTES}$")
_LATEX = {
    **{special: f"\\{special}" for special in "#$%&_{}"},
    # After the end of a row, LaTeX would take the first two for options.
    **{special: f"{{{special}}}" for special in "[*"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", '"': r'\texttt{"}'},
    **{"`": r"\textasciigrave{}", "'": r"\textquotesingle{}", "±": r"$\pm$", "–": "--"},
}
_FONT_NOTE = (
    "% Some characters need a font that has them: use fontspec under XeLaTeX or LuaLaTeX,\n"
    "% or under pdfLaTeX their encoding, such as \\usepackage[T2A]{fontenc} for Cyrillic."
)
_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327", "`'^~\"rvc", strict=True))


def _one_line(text: str) -> str:
    return " ".join(escape_controls(text).split())


def _latex_character(character: str) -> str:
    if character in _LATEX or character.isascii():
        return _LATEX.get(character, character)
    parts = unicodedata.normalize("NFD", character)
    if parts[0] in string.ascii_letters and parts[1:] in _ACCENTS:
        return f"\\{_ACCENTS[parts[1:]]}{{{parts[0]}}}"
    return character


def _latex_cell(cell: str) -> str:
    text = unicodedata.normalize("NFC", _one_line(cell))
    # LaTeX would join hyphens into a dash.
    pieces = ("".join(map(_latex_character, piece)) for piece in re.split("(?<=-)(?=-)", text))
    return re.sub(r"^-(?=\d)", "$-$", "{}".join(pieces))


def _latex(table: SeedTable) -> str:
    """Write a `tabular` that needs no package, unless for the font of another script."""

    def line(cells: Sequence[str]) -> str:
        return " & ".join(map(_latex_cell, cells)) + r" \\"

    title, header, rows = table.as_text()
    sides = ("l" * len(table.varied) + "r" * (1 + len(table.columns))).ljust(len(header), "l")
    opening = f"% {_MARK}: {title.replace('±', '+-').lower()}"
    body = [r"\hline", line(header), r"\hline", *map(line, rows), r"\hline"]
    if not all(map(str.isascii, body)):
        opening += f"\n{_FONT_NOTE}"
    return "\n".join([opening, rf"\begin{{tabular}}{{{sides}}}", *body, r"\end{tabular}", ""])


def _markdown(table: SeedTable) -> str:
    def line(cells: Sequence[str]) -> str:
        texts = (re.sub(r"[\\`*_\[\]<>|$~&]", r"\\\g<0>", _one_line(cell)) for cell in cells)
        return f"| {' | '.join(texts)} |"

    title, header, rows = table.as_text()
    opening = f"<!-- {_MARK}: {title.lower()} -->\n"
    return "\n".join([opening, line(header), "|---" * len(header) + "|", *map(line, rows), ""])


def _csv(table: SeedTable) -> str:
    header, rows = table.as_numbers()
    return formats.csv_text([*header[:-1], _NOTES], rows)


TABLES: dict[str, Callable[[SeedTable], str]] = {
    ".tex": _latex,
    ".md": _markdown,
    ".csv": _csv,
}


def write_table(table: SeedTable, path: Path) -> None:
    """Write the kind that the name ends in. It replaces an earlier table, but no other file."""
    if path.suffix.lower() not in TABLES:
        raise PnnjaxError(f"{path} names no kind of table; end it in one of {', '.join(TABLES)}")
    refuse_names_in_use(path)
    formats.write_text(path, TABLES[path.suffix.lower()](table), _require_own_table)


def _require_own_table(path: Path) -> None:
    with path.open(encoding="utf-8", errors="replace") as file:
        if not _OWN_OPENING.match(file.readline()):
            raise PnnjaxError(f"{path} exists and is not a pnnjax table; choose another name")
