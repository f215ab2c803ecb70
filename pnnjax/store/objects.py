"""Python objects given as settings. A stored configuration holds a placeholder for each."""

import re
import shlex
from collections.abc import Mapping
from typing import Any

from pnnjax.errors import PnnjaxError, warn
from pnnjax.store.config import Config
from pnnjax.utils.plugins import CUSTOM, Spec, label
from pnnjax.utils.settings import names_in

_CODE_SETTINGS, _HOOK_SETTINGS = names_in(Config, "code"), names_in(Config, "hooks")
_LABELLED = re.compile(rf"(?P<label>.+(?=={CUSTOM}$)|[^:(=]+)=(?P<spec>.*)", re.DOTALL)


def split_off_objects(settings: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Separate the settings that TOML can hold from the Python objects among them."""
    texts, objects = dict(settings), {}
    for name in _CODE_SETTINGS:
        given = settings.get(name, "")
        if all(isinstance(entry, str | None) for entry in _as_list(given)):
            continue
        texts[name], objects[name] = CUSTOM, given
    if isinstance(kind := objects.get("model"), type):
        from pnnjax.models.registry import MODELS

        if kind in MODELS.values():
            texts["model"] = objects.pop("model").name
    if "optimizer" in objects and not all(
        hasattr(objects["optimizer"], m) for m in ("init", "update")
    ):
        raise PnnjaxError(
            f"optimizer = {objects['optimizer']!r} is not an optimiser; give a name such as "
            "'adam', or a built one such as optax.adam(1e-3)"
        )
    for name in _HOOK_SETTINGS:
        if name in settings:
            texts[name], objects[name] = _split_hooks(settings[name])
    return texts, objects


def _as_list(given: Any) -> list[Any]:
    return list(given) if isinstance(given, list | tuple) else [given]


def _split_hooks(given: Any) -> tuple[list[str], dict[str, Any]]:
    """Write each entry as LABEL=SPEC or SPEC, and keep the objects by label."""
    if isinstance(given, Mapping):
        pairs = list(given.items())
    else:
        pairs = [(None, entry) for entry in _as_list(() if given is None else given)]
    texts, objects = [], {}
    for name, entry in pairs:
        if isinstance(entry, str):
            texts.append(entry if name is None else f"{name}={entry}")
            continue
        name = str(name or label(entry))
        name = f"{name} {len(texts) + 1}" if name in objects else name
        texts.append(f"{name}={CUSTOM}")
        objects[name] = entry
    return texts, objects


def _parse_labels(entries: tuple[str, ...]) -> list[tuple[str, str]]:
    pairs = []
    for entry in entries:
        found = _LABELLED.fullmatch(entry)
        source = None if found else Spec.parse(entry, "setting").source
        pairs.append(
            (found["label"], found["spec"]) if found else (entry.removeprefix(f"{source}:"), entry)
        )
    return pairs


def list_hooks(setting: str, config: Config, objects: Mapping[str, Any]) -> dict[str, Any]:
    """List the hooks of one kind that are at hand, by label, each as a spec or an object."""
    pairs, available = _parse_labels(getattr(config, setting)), objects.get(setting, {})
    labels = [name for name, _ in pairs]
    if twice := [name for name in labels if labels.count(name) > 1]:
        raise PnnjaxError(f"{setting} has {twice[0]!r} twice; label one, as in other=file.py:name")
    return {
        name: available.get(name, spec)
        for name, spec in pairs
        if spec != CUSTOM or name in available
    }


def require_objects(config: Config, objects: Mapping[str, Any]) -> None:
    """Refuse to go on without an object that the run needs, and warn of an absent callback."""

    def absent(setting: str) -> list[str]:
        available = list_hooks(setting, config, objects)
        return [
            name for name, _ in _parse_labels(getattr(config, setting)) if name not in available
        ]

    missing = [
        name for name in _CODE_SETTINGS if getattr(config, name) == CUSTOM and name not in objects
    ]
    hooks = {name: f"{name} ({', '.join(absent(name))})" for name in _HOOK_SETTINGS if absent(name)}
    callbacks = [hooks.pop("callbacks")] if "callbacks" in hooks else []
    missing += hooks.values()
    if missing:
        raise PnnjaxError(
            f"this run used Python objects as its {', '.join(missing + callbacks)}; "
            "pass each of them again to pnnjax.train"
        )
    warn(f"This run had {entry}, which were not passed again." for entry in callbacks)


def refuse_unnamed_code(config: Config, given: Mapping[str, Any], origin: str) -> None:
    """Refuse settings that would import a file or a module, unless they are among the `given`."""
    flags = []
    for name in (name for name in (*_CODE_SETTINGS, *_HOOK_SETTINGS) if name not in given):
        entries = _as_list(getattr(config, name) or ())
        specs = (
            entries
            if name in _CODE_SETTINGS
            else [spec for _, spec in _parse_labels(tuple(entries))]
        )
        if any(Spec.parse(spec, "setting").source for spec in specs):
            flags.append(shlex.join([f"--{name}", *entries]))
    if flags:
        raise PnnjaxError(
            f"{origin} uses Python code, which is never run unasked; if you trust it, name it "
            f"yourself with {' '.join(flags)}"
        )
