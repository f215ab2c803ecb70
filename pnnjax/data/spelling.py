"""Categories and labels that are one word spelt in two ways."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from typing import TypeVar

Name = TypeVar("Name", bound=str | float)

_BETWEEN_WORDS = re.compile(r"(?<=[^\W\d_])[ _-]+(?=[^\W_])")


def folded(name: object) -> object:
    """Drop a word's case, its Latin accents, a final period, and what separates its parts."""
    if not isinstance(name, str):
        return name
    letters = unicodedata.normalize("NFKD", name.casefold())
    # Only Latin accents: the marks of other scripts often make another word.
    plain = re.sub(r"(?<=[a-z])[\u0300-\u036f]+", "", letters)
    return _BETWEEN_WORDS.sub("", plain.strip()).rstrip(".")


def _groups(names: Iterable[Name], fold: Callable[[Name], object]) -> dict[object, list[Name]]:
    groups = defaultdict(list)
    for name in dict.fromkeys(names):
        groups[fold(name)].append(name)
    return groups


def respelt(
    names: Iterable[Name], known: Collection[Name], fold: Callable[[Name], object] = folded
) -> dict[Name, Name]:
    """Map each unknown name to the known one that it is another spelling of, if only one is."""
    groups = _groups(known, fold)
    near = {name: groups.get(fold(name), ()) for name in names if name not in known}
    return {name: found[0] for name, found in near.items() if len(found) == 1}


def spelt_alike(names: Iterable[Name]) -> list[list[Name]]:
    """Group the names that differ only in case, accents or punctuation."""
    return [sorted(group) for group in _groups(names, folded).values() if len(group) > 1]
