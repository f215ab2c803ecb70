"""`Config` holds every setting of a run, and reads and writes them as TOML.

A stored config.toml also has a table "decided", of the values that pnnjax chose. When the file is
reused with other settings, those values are chosen anew.
"""

import difflib
import os
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, Literal, Self

import tomli_w

from pnnjax.data import DataSettings
from pnnjax.data.features import FEATURES
from pnnjax.data.settings import describe_no_effect
from pnnjax.errors import PnnjaxError
from pnnjax.store import migrate
from pnnjax.store.formats import FORMAT_VERSION, check_version, reading, stamp
from pnnjax.store.network import digest
from pnnjax.training.settings import TrainingSettings
from pnnjax.utils.settings import (
    Count,
    CountOrZero,
    OpenShare,
    Usual,
    convert_setting,
    names_in,
    refuse_setting,
    setting,
)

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
    constant: OpenShare | None = setting(None, "input map", "follows data")
    """The constant coordinate's share of an input's length, in (0, 1). By default it suits the
    objective, and features raw has none."""
    channel_order: Literal["first", "last"] | None = setting(None, "input map", "follows data")
    """Where a colour image has its channels; by default as its shape suggests."""
    input_range: tuple[float, ...] | None = setting(None, "input map", "follows data")
    """The least and the greatest value that an attack may give a number. By default images keep the
    range of their reserved rows' pixels, and tables have none."""
    candidates: Count = 1
    """How many input maps or degrees you listed in advance and chose among: δ is divided by it."""
    split_seed: CountOrZero | None = setting(None, "input map")
    """Seeds the division into test, reserved and counted rows; by default the seed does."""
    init: str | None = setting(None, "path")
    """A run to start from. It supplies the weights, and every setting that is not given. From
    Python it may be a model instead."""

    def __post_init__(self) -> None:
        DataSettings.__post_init__(self)  # It converts every field, this class's too.
        TrainingSettings.__post_init__(self)
        ends = self.input_range
        if ends is not None and not (len(ends) == 2 and ends[0] < ends[1]):
            refuse_setting("input_range", ends, "a lower and a higher number, such as 0 255")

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
        stated = asked.non_defaults()
        if asked.margin == "auto" and self.margin != "auto":
            del stated["margin"]
        decided = [name for name in self.non_defaults() if name not in stated]
        # A search may have chosen the usual depth, which then does not look decided.
        was_searched = self.objective == "smooth-fit" and isinstance(asked.depth, Usual)
        return list(dict.fromkeys([*decided, *(["depth"] if was_searched else [])]))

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
        check_keys(settings, self.__dataclass_fields__)
        return replace(self, **settings)

    @classmethod
    def from_toml(cls, path: str | os.PathLike[str], **settings: Any) -> Self:
        """Read a configuration file, such as a run's config.toml, and lay `settings` over it.

        If they change anything, the values that pnnjax decided for that run are decided anew.
        """
        stored, decided = read_toml(Path(path))
        if "grid" in stored or "tune" in stored:
            raise PnnjaxError(
                f"{path} has a table [grid] or [tune], so it is a sweep; run it with `pnnjax sweep`"
            )
        if not decided:
            return cls().updated(**stored | settings)
        config = cls().updated(**stored)
        check_keys(settings, cls.__dataclass_fields__)
        typed = {key: convert_setting(cls, key, value) for key, value in settings.items()}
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
