"""Keep the folders of the user's machine out of what is made to be sent on."""

import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any

from pnnjax.store.config import Config
from pnnjax.utils.settings import names_in

_NAMING_FILES = names_in(Config, "path", "code", "hooks")
_PATHS = names_in(Config, "path")
_ABSOLUTE = re.compile(r"(?:[^/=]*=)?(/.*/)[^/]+/?")
# Any other folder, as of a parent run's data. Where a name with spaces ends cannot be told.
_ANY_FOLDER = re.compile(r"""(?<![^\s'"(=])/(?:[^\s/'"]+/)+""")


def without_folders(text: str, config: Config) -> str:
    """Cut each absolute path in the text down to its last name."""
    values = (getattr(config, name) for name in _NAMING_FILES)
    entries = (e for value in values for e in (value if isinstance(value, tuple) else [value]))
    folders = {found[1] for entry in entries if (found := _ABSOLUTE.fullmatch(entry or ""))}
    for folder in sorted(folders, key=len, reverse=True):
        text = text.replace(folder, "")
    return _ANY_FOLDER.sub("", text)


def with_short_paths(settings: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """Cut the paths among these runs' settings to their last names, and number any namesakes."""
    shortened = [dict(run) for run in settings]
    for name in _NAMING_FILES:
        having = [run for run in shortened if run.get(name)]
        namesakes = defaultdict(set)
        for run in having:
            namesakes[_short(name, run[name])].add(str(run[name]))
        for run in having:
            short = _short(name, run[name])
            alike = sorted(namesakes[short])
            number = f"({alike.index(str(run[name])) + 1})"
            if len(alike) > 1:
                short = (*short, number) if isinstance(short, tuple) else f"{short} {number}"
            run[name] = short
    return shortened


def _short(name: str, value: Any) -> Any:
    if isinstance(value, tuple | list):
        return tuple(_short(name, entry) for entry in value)
    text = os.fspath(value) if isinstance(value, os.PathLike) else str(value)
    if name in _PATHS:
        return PurePath(text).name or text
    found = _ABSOLUTE.fullmatch(text)
    return text.replace(found[1], "", 1) if found else text
