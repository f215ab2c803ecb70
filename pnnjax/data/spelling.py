"""Categories and labels that are one word spelt in two ways."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Any

from pnnjax.data.wording import listed

_BETWEEN_WORDS = re.compile(r"(?<=[^\W\d_])[ _-]+(?=[^\W_])")


def _folded(name: Any) -> Any:
    if not isinstance(name, str):
        return name
    letters = unicodedata.normalize("NFKD", name.casefold())
    # Only Latin accents: the marks of other scripts often make another word.
    plain = re.sub(r"(?<=[a-z])[\u0300-\u036f]+", "", letters)
    return _BETWEEN_WORDS.sub("", plain.strip()).rstrip(".")


def _groups(names: Iterable[Any]) -> dict[Any, list[Any]]:
    groups = defaultdict(list)
    for name in dict.fromkeys(names):
        groups[_folded(name)].append(name)
    return groups


def respelt(names: Iterable[Any], known: Collection[Any]) -> dict[Any, Any]:
    """For each name that is not known, the one known name that it is another spelling of."""
    groups = _groups(known)
    near = {name: groups.get(_folded(name), ()) for name in names if name not in known}
    return {name: found[0] for name, found in near.items() if len(found) == 1}


def twice_spelt(names: Iterable[Any], what: str) -> list[str]:
    """A warning if some of these differ only in spelling."""
    alike = [group for group in _groups(names).values() if len(group) > 1]
    if not alike:
        return []
    more = f" (and {len(alike) - 1} more such groups)" if len(alike) > 1 else ""
    return [
        f"The {what} {listed(sorted(alike[0]))}{more} differ only in case, accents or "
        "punctuation; if they mean the same, spell them alike."
    ]
