"""`Config` holds every setting of a run, and reads and writes them as TOML.

A stored config.toml also has a table "decided", of the values that pnnjax chose. When the file is
reused with other settings, those values are chosen anew.
"""

import difflib
import os
import tomllib
import typing
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from functools import cache
from numbers import Integral, Real
from pathlib import Path
from types import NoneType
from typing import Any, Literal, Self

import msgspec
import numpy as np
import tomli_w

from pnnjax.bounds.checks import count
from pnnjax.data import DataSettings
from pnnjax.data.features import FEATURES
from pnnjax.data.settings import describe_no_effect
from pnnjax.errors import PnnjaxError
from pnnjax.store import migrate
from pnnjax.store.formats import FORMAT_VERSION, check_version, reading, stamp
from pnnjax.store.network import digest
from pnnjax.training.settings import TrainingSettings
from pnnjax.utils.settings import names_in, setting

_WANTED: dict[object, str] = {
    int: "a whole number",
    float: "a number",
    str: "text",
    bool: "true or false",
}
_UNUSABLE = (msgspec.ValidationError, OverflowError, ValueError)
# TOML cannot hold the surrogates that stand for a file name's bytes, so private characters do.
_TO_PRIVATE = {0xDC80 + byte: 0x10FE80 + byte for byte in range(128)}
_FROM_PRIVATE = {private: surrogate for surrogate, private in _TO_PRIVATE.items()}


@dataclass(frozen=True, kw_only=True)
class Config(TrainingSettings, DataSettings):
    """Train a norm-constrained polynomial network and track its gap against the bounds.

    Each setting is a keyword of `pnnjax.train`, a key of a TOML file and a flag of
    `pnnjax train`. One left at None is decided from the others and from the data.
    """

    features: str | None = setting(None, "code", "input map", "follows data")
    """A map in front of the network: none, raw, sqrt, gradients, scattering, patches, or your own
    as file.py:name. By default none for tables and sqrt for images, or patches for colour images
    under objective certificate."""
    constant: float | None = setting(None, "input map", "follows data")
    """The constant coordinate's share of an input's length, in (0, 1). By default it suits the
    objective, and features raw has none."""
    channel_order: Literal["first", "last"] | None = setting(None, "input map", "follows data")
    """Where a colour image has its channels; by default as its shape suggests."""
    candidates: int = 1
    """How many input maps or degrees you listed in advance and chose among: δ is divided by it."""
    split_seed: int | None = setting(None, "input map")
    """Seeds the division into test, reserved and counted rows; by default the seed does."""
    init: str | None = setting(None, "path")
    """A run to start from. It supplies the weights, and every setting that is not given. From
    Python it may be a model instead."""

    def __post_init__(self) -> None:
        for name in _annotations():
            object.__setattr__(self, name, _typed(name, getattr(self, name)))
        DataSettings.__post_init__(self)
        TrainingSettings.__post_init__(self)
        count("candidates", self.candidates)
        count("split_seed", self.split_seed or 0, least=0)
        if self.constant is not None and not 0 < self.constant < 1:
            raise PnnjaxError(f"constant {self.constant} is not allowed; use a value in (0, 1)")

    @property
    def row_seed(self) -> int:
        """Internal: the seed of the permutation that divides the rows into their parts."""
        return self.seed if self.split_seed is None else self.split_seed

    @property
    def has_own_features(self) -> bool:
        """Internal: whether `features` names a user's own feature map."""
        return self.features not in (None, *FEATURES)

    @property
    def network_digest(self) -> str:
        """Internal: a hash of the settings that define the network.

        Defaults are left out, so that adding a setting to pnnjax changes no stored hash.
        """
        names, chosen = names_in(self, "network"), self.non_defaults().items()
        return digest(repr(sorted((name, v) for name, v in chosen if name in names and v)))

    def describe_unused(self) -> list[str]:
        """Internal: return a warning for each setting that the other settings make pointless."""
        warnings = []
        if self.model == "conv-ccp":
            warnings += describe_no_effect(self, ["width"], "conv-ccp has no dense hidden layer")
        elif self.depth == 1 and self.channels:
            warnings += describe_no_effect(self, ["width"], "depth 1 has no dense hidden layer")
        elif self.depth == 1:
            names = ("width", "degree", "activation")
            warnings += describe_no_effect(self, names, "depth 1 has no hidden layer")
        if not self.validation_fraction:
            reason = "there are no validation rows; give --validation-fraction to stop early"
            warnings += describe_no_effect(self, ["patience"], reason)
        return warnings

    def non_defaults(self) -> dict[str, Any]:
        """Internal: return the settings that differ from their defaults."""
        values = ((field, getattr(self, field.name)) for field in fields(self))
        return {field.name: value for field, value in values if value != field.default}

    def list_decided(self, asked: "Config") -> list[str]:
        """Internal: name the settings that have a value here, and that `asked` left open."""
        return [name for name in self.non_defaults() if name not in asked.non_defaults()]

    @staticmethod
    def read_stated(path: str | os.PathLike[str]) -> dict[str, Any]:
        """Internal: read a file's settings, without those that pnnjax decided."""
        stored, decided = read_toml(Path(path))
        return {key: value for key, value in stored.items() if key not in decided}

    def updated(self, **settings: Any) -> Self:
        """Return a copy with these settings changed.

        >>> Config().updated(p="inf", width=[64, 32]).widths
        (64, 32)
        """
        check_keys(settings, _annotations())
        return replace(self, **settings)

    @classmethod
    def from_toml(cls, path: str | os.PathLike[str], **settings: Any) -> Self:
        """Read a configuration file, such as a run's config.toml, and lay `settings` over it.

        If they change anything, the values that pnnjax decided for that run are decided anew.
        """
        stored, decided = read_toml(Path(path))
        if "grid" in stored:
            raise PnnjaxError(f"{path} has a grid, so it is a sweep; run it with `pnnjax sweep`")
        if not decided:
            return cls().updated(**stored | settings)
        config = cls().updated(**stored)
        check_keys(settings, _annotations())
        typed = {key: _typed(key, value) for key, value in settings.items()}
        if all(getattr(config, key) == value for key, value in typed.items()):
            return config
        return cls().updated(**cls.read_stated(path) | settings)

    def to_toml(self, asked: "Config | None" = None) -> str:
        """Write every setting that has a value. Those left open in `asked` are marked decided."""
        settings = {f.name: v for f in fields(self) if (v := getattr(self, f.name)) is not None}
        decided = {key: settings[key] for key in self.list_decided(asked or self)}
        text = tomli_w.dumps(stamp() | settings | ({"decided": decided} if decided else {}))
        return text.translate(_TO_PRIVATE)


def read_toml(path: Path) -> tuple[dict[str, Any], list[str]]:
    """Read a file's settings, and the names of those that pnnjax decided and nobody edited."""
    path = path.expanduser()
    with reading(path):
        try:
            table = tomllib.loads(path.read_text("utf-8-sig").translate(_FROM_PRIVATE))
        except tomllib.TOMLDecodeError as error:
            raise PnnjaxError(f"{path} is not valid TOML: {error}; correct that line") from None
        version = table.pop("format_version", FORMAT_VERSION)
        check_version(version, path)
        was_stored = table.pop("libraries", None) is not None
        decided = table.pop("decided", {})
        if was_stored:
            migrate.upgrade_config(table, decided, version)
        return table, [key for key, value in decided.items() if table.get(key) == value]


def is_stored_config(path: Path) -> bool:
    """Tell whether `to_toml` wrote this file, and no user has reformatted or commented it."""
    with reading(path):
        text = path.read_text("utf-8")
        table = tomllib.loads(text)
    return "libraries" in table and tomli_w.dumps(table) == text


def check_keys(keys: Iterable[str], known: Iterable[str]) -> None:
    """Refuse a setting that does not exist, and suggest the nearest one."""
    names = list(known)
    for key in keys:
        if key not in names:
            near = difflib.get_close_matches(key, names, n=1)
            remedy = f"did you mean {near[0]!r}?" if near else "see `pnnjax train --help-all`"
            raise PnnjaxError(f"{key!r} is not a setting; {remedy}")


@cache
def _annotations() -> dict[str, Any]:
    return typing.get_type_hints(Config)


def _typed(name: str, value: object) -> object:
    """Convert a setting's value to its annotated type, or refuse it."""
    annotation = _annotations()[name]
    kinds = _kinds_in(annotation)
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping) and name in ("class_weight", *names_in(Config, "hooks")):
        value = [f"{key}={entry}" for key, entry in value.items()]
    given = value if isinstance(value, list | tuple) else [value]
    with suppress(*_UNUSABLE):
        entries = [_plain(entry, kinds[0]) for entry in given]
        # A list of one stands for its entry, where the setting may be a list or be left open.
        if len(entries) == 1 and (given is not value or ... in kinds or NoneType in kinds):
            with suppress(*_UNUSABLE):
                return msgspec.convert(entries[0], annotation)
        return msgspec.convert(entries, annotation)
    wanted = _WANTED.get(kinds[0]) or "one of " + ", ".join(k for k in kinds if isinstance(k, str))
    or_list = ", or a list of such" if ... in kinds else ', or "auto"' if "auto" in kinds else ""
    raise PnnjaxError(f"{name} = {value!r} cannot be used; give {wanted}{or_list}")


def _kinds_in(annotation: object) -> list[object]:
    """Flatten an annotation: `tuple[int, ...] | None` gives [int, ..., NoneType]."""
    parts = typing.get_args(annotation)
    return [kind for part in parts for kind in _kinds_in(part)] if parts else [annotation]


def _plain(entry: object, kind: object) -> object:
    """Rewrite what msgspec would refuse: NumPy's numbers, "inf", and paths or integers for text."""
    if entry is None or isinstance(entry, bool):
        return entry
    if kind is float and isinstance(entry, Real | str):
        return float(entry)
    if kind is str and isinstance(entry, os.PathLike | Integral):
        return str(entry)
    if isinstance(entry, Integral):
        return int(entry)
    if isinstance(entry, str):
        return entry
    raise ValueError(entry)
