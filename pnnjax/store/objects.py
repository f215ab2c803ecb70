"""Handle settings that are code: a model, objective, constraint, optimiser, feature map or hook.

Such a setting is a built-in name, a reference `file.py:name`, or a Python object. TOML cannot hold
an object, so a `Config` gets the placeholder "custom", and the object travels beside it. The hooks,
which are metrics, callbacks and certificates, come in lists whose entries have labels.
"""

import re
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from pnnjax.errors import PnnjaxError, warn
from pnnjax.store.config import Config
from pnnjax.utils.plugins import CUSTOM, Spec, label
from pnnjax.utils.settings import names_in

_CODE_SETTINGS, _HOOK_SETTINGS = names_in(Config, "code"), names_in(Config, "hooks")
_LABELLED = re.compile(rf"(?P<label>.+(?=={CUSTOM}$)|[^:(=]+)=(?P<spec>.*)", re.DOTALL)


def split_off_objects(settings: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Take the Python objects out of some settings.

    Returns:
        The settings with a placeholder for each object, and the objects by their setting's name.

    >>> split_off_objects({"depth": 2, "objective": abs})
    ({'depth': 2, 'objective': 'custom'}, {'objective': <built-in function abs>})
    """
    texts, objects = dict(settings), {}
    for name in _CODE_SETTINGS:
        if not all(isinstance(entry, str | None) for entry in _as_list(settings.get(name))):
            texts[name], objects[name] = CUSTOM, settings[name]
    if isinstance(kind := objects.get("model"), type):
        from pnnjax.models.registry import MODELS

        if kind in MODELS.values():
            texts["model"] = objects.pop("model").name
    optimizer = objects.get("optimizer")
    if "optimizer" in objects and not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
        raise PnnjaxError(
            f"optimizer = {optimizer!r} is not an optimiser; give a name such as "
            "'adam', or a built one such as optax.adam(1e-3)"
        )
    for name in _HOOK_SETTINGS:
        if name in settings:
            texts[name], objects[name] = _split_hooks(settings[name])
    return texts, objects


def _as_list(given: Any) -> list[Any]:
    return list(given) if isinstance(given, list | tuple) else [given]


def _split_hooks(given: Any) -> tuple[list[str], dict[str, Any]]:
    """Write each hook as LABEL=REFERENCE or REFERENCE, and return the objects by label."""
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


def _parse_labels(entries: Sequence[str]) -> list[tuple[str, str]]:
    """Split each stored hook into its label and its reference. The default label is its name."""
    pairs = []
    for entry in entries:
        if found := _LABELLED.fullmatch(entry):
            pairs.append((found["label"], found["spec"]))
        else:
            pairs.append((entry.removeprefix(f"{Spec.parse(entry, 'setting').source}:"), entry))
    return pairs


def list_hooks(setting: str, config: Config, objects: Mapping[str, Any]) -> dict[str, Any]:
    """Return the hooks of one setting by label, each as a reference or an object.

    A hook that was an object, and has not been passed again, is left out.
    """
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
    """Refuse a placeholder whose object was not passed. A missing callback only gets a warning."""
    missing = [
        name for name in _CODE_SETTINGS if getattr(config, name) == CUSTOM and name not in objects
    ]
    callbacks: list[str] = []
    for setting in _HOOK_SETTINGS:
        available = list_hooks(setting, config, objects)
        labels = [name for name, _ in _parse_labels(getattr(config, setting))]
        if absent := ", ".join(name for name in labels if name not in available):
            reported = callbacks if setting == "callbacks" else missing
            reported.append(f"{setting} ({absent})")
    if missing:
        raise PnnjaxError(
            f"this run used Python objects as its {', '.join(missing + callbacks)}; "
            "pass each of them again to pnnjax.train"
        )
    warn(f"This run had {entry}, which were not passed again." for entry in callbacks)


def refuse_unnamed_code(config: Config, given: Mapping[str, Any], origin: str) -> None:
    """Refuse stored settings that would import code, unless the user has `given` them again.

    A run's folder may come from anybody, so its files alone must never cause code to run. `origin`
    says where the settings came from, for the message.
    """
    flags = []
    for name in (name for name in (*_CODE_SETTINGS, *_HOOK_SETTINGS) if name not in given):
        entries = _as_list(getattr(config, name) or ())
        specs = entries if name in _CODE_SETTINGS else [spec for _, spec in _parse_labels(entries)]
        if any(Spec.parse(spec, "setting").source for spec in specs):
            flags.append(shlex.join([f"--{name}", *entries]))
    if flags:
        raise PnnjaxError(
            f"{origin} uses Python code, which is never run unasked; if you trust it, name it "
            f"yourself with {' '.join(flags)}"
        )
