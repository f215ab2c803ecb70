"""Keep the folders of the user's machine out of what is made to be sent on."""

import os
import re
from collections.abc import Sequence
from typing import Any

from pnnjax.runs.config import Config
from pnnjax.utils.settings import names_in

_NAMING_FILES = names_in(Config, "path", "code", "hooks")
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


def with_short_paths(settings: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """Take off the paths among these runs' settings the folder that they all lie in."""
    values = (value for run in settings for name, value in run.items() if name in _NAMING_FILES)
    entries = (e for value in values for e in (value if isinstance(value, tuple) else [value]))
    folders = [found[1] for entry in entries if (found := _ABSOLUTE.fullmatch(entry or ""))]
    shared = os.path.commonpath(folders).rstrip("/") + "/" if folders else ""

    def short(value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(short, value))
        is_path = isinstance(value, str) and _ABSOLUTE.fullmatch(value)
        return value.replace(shared, "", 1) if is_path else value

    return [{name: short(value) for name, value in run.items()} for run in settings]
