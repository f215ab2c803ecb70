"""Text on a stream that cannot encode all of it, such as a pipe on Windows."""

import codecs
import unicodedata

from pnnjax.errors import visible

_HANDLER = "pnnjax.spell_out"
_SPELLED = {
    **{"±": "+/-", "×": "x", "≤": "<=", "≥": ">=", "−": "-", "–": "-", "—": "-", "∞": "inf"},
    **{"√": "sqrt", "‖": "||", "“": '"', "”": '"', "’": "'", "·": "*", "∏": "prod", "²": "^2"},
    **{"•": "*", "│": "|", "━": "-", "─": "-"},
}


def _spelled(character: str) -> str:
    name, plain = unicodedata.name(character, ""), unicodedata.normalize("NFKC", character)
    if character in _SPELLED:
        return _SPELLED[character]
    if name.startswith("BOX DRAWINGS"):
        return "+"
    if name.startswith("GREEK"):
        letter = name.split()[-1].replace("LAMDA", "LAMBDA")
        return letter.title() if "CAPITAL" in name else letter.lower()
    return plain if plain.isascii() else character.encode("ascii", "backslashreplace").decode()


def _spell_out(error: UnicodeError) -> tuple[str, int]:
    if not isinstance(error, UnicodeEncodeError):
        raise error
    return "".join(map(_spelled, error.object[error.start : error.end])), error.end


def spelling_out() -> str:
    """The name of an error handler that writes δ as delta, and escapes what it cannot spell."""
    codecs.register_error(_HANDLER, _spell_out)
    return _HANDLER


def printable(text: str, encoding: str) -> str:
    return visible(text).encode(encoding, spelling_out()).decode(encoding)
