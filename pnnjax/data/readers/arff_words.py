"""The words of a line of ARFF. Weka separates them by commas, spaces or tabs."""

import re

from pnnjax.data.cells import tidy

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
WORD = rf"{_QUOTED}|[^\s,{{}}%]+"
_BEFORE_COMMENT = re.compile(rf"(?:{WORD}|[\s,{{}}])*")
_PIECE = re.compile(rf"{WORD}|\s+|.")
_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|[0-3][0-7]{2}|[0-7]{1,2}|.)")
_CONTROLS = {"t": "\t", "n": "\n", "r": "\r", "a": "\a", "b": "\b", "f": "\f", "v": "\v"}


def without_comment(line: str) -> str:
    found = _BEFORE_COMMENT.match(line) if "%" in line else None
    return (found[0] if found else line).strip()


def words(text: str) -> list[str]:
    """Split text into words as Weka does."""
    return re.findall(WORD, text)


def between_commas(text: str) -> list[str]:
    """Split at commas, for files not Weka's that leave spaces unquoted or a missing value empty."""
    if "'" not in text and '"' not in text:
        return [cell.strip() for cell in text.split(",")]
    cells = [""]
    for piece in _PIECE.findall(text):
        if piece == ",":
            cells.append("")
        else:
            cells[-1] += piece
    return [cell.strip() for cell in cells]


def unquoted(word: str) -> str:
    if len(word) < 2 or word[0] != word[-1] or word[0] not in "'\"":
        return tidy(word)
    text = _ESCAPE.sub(_unescaped, word[1:-1])
    # An escaped tab or line break was meant, and is no stray space.
    return text if any(control in text for control in _CONTROLS.values()) else tidy(text)


def _unescaped(match: re.Match[str]) -> str:
    code = match[1]
    if len(code) == 5:
        return chr(int(code[1:], 16))
    return chr(int(code, 8)) if code[0] in "01234567" else _CONTROLS.get(code, code)
