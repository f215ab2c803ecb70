"""Declare the fields of a settings dataclass, and convert the values that users give them.

A setting is declared in one place. Its annotation has its type and its limits, which
`convert_settings` enforces. Its groups let code treat a kind of setting specially, such as all
paths, without listing them.
"""

import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import field, fields
from functools import cache
from numbers import Integral, Real
from types import NoneType
from typing import Annotated, Any, Literal, NoReturn, get_args, get_type_hints

import msgspec
import numpy as np
from msgspec import Meta

from pnnjax.errors import PnnjaxError

# Numbers with limits. A description completes the sentence "give …" in a refusal.
Count = Annotated[int, Meta(ge=1, description="a whole number, 1 or more")]
CountOrZero = Annotated[int, Meta(ge=0, description="a whole number, 0 or more")]
Share = Annotated[float, Meta(ge=0, lt=1, description="a number from 0 to below 1")]
Chance = Annotated[float, Meta(ge=0, le=1, description="a number from 0 to 1")]
OpenShare = Annotated[float, Meta(gt=0, lt=1, description="a number in (0, 1)")]
Positive = Annotated[
    float, Meta(gt=0, le=sys.float_info.max, description="a finite number above 0")
]
NonNegative = Annotated[
    float, Meta(ge=0, le=sys.float_info.max, description="a finite number, 0 or more")
]

_TYPE_NAMES: dict[object, str] = {
    int: "a whole number",
    float: "a number",
    str: "text",
    bool: "true or false",
}
_UNUSABLE = (msgspec.ValidationError, OverflowError, ValueError)
_type_hints = cache(get_type_hints)

Group = Literal[
    "path",  # It names a file or a folder, which may move.
    "code",  # It may be a Python object, or name a Python file.
    "hooks",  # A list of such, each with a label.
    "cells",  # A list of a table's cells or column names, which may be given as numbers.
    "network",  # It decides which network the weights belong to.
    "input map",  # It decides how rows become the network's inputs.
    "picking",  # It is about the rows that a network picks, which a warm start cannot do.
    # A warm start that changes one of these four settings does not inherit its followers.
    "follows data",
    "follows augment",
    "follows objective",
    "follows optimizer",
]


class Usual(int):
    """A default that suits most runs. Unlike the same number from the user, it may be replaced."""


def setting(default: object, *groups: Group) -> Any:
    """Declare a dataclass field with a default value and its groups."""
    return field(default=default, metadata={"groups": groups})


def names_in(settings: Any, *groups: str) -> tuple[str, ...]:
    """List the fields of a settings class that belong to any of these groups."""
    return tuple(f.name for f in fields(settings) if {*f.metadata.get("groups", ())} & {*groups})


def convert_settings(settings: Any) -> None:
    """Convert each field of a frozen dataclass in place, as `convert_setting` does."""
    for each in fields(settings):
        value = getattr(settings, each.name)
        if value is not each.default and not isinstance(value, Usual):
            converted = convert_setting(type(settings), each.name, value)
            object.__setattr__(settings, each.name, converted)


def convert_setting(settings: type, name: str, value: object) -> object:
    """Convert a value to the type of the named field of a settings class, or refuse it.

    One value may stand for a list of one, and NumPy's numbers and arrays for Python's.

    >>> from pnnjax.data import DataSettings
    >>> convert_setting(DataSettings, "ignore", 3)
    ('3',)
    >>> convert_setting(DataSettings, "subset", 0)
    Traceback (most recent call last):
    pnnjax.errors.PnnjaxError: subset = 0 cannot be used; give a whole number, 1 or more
    """
    bare, limited = _type_hints(settings)[name], _type_hints(settings, include_extras=True)[name]
    kinds = _flatten_annotation(limited)
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping) and name in ("class_weight", *names_in(settings, "hooks")):
        value = [f"{key}={entry}" for key, entry in value.items()]
    if isinstance(value, list | tuple) and name in names_in(settings, "cells"):
        value = [str(entry) if isinstance(entry, float | np.floating) else entry for entry in value]

    # The type is checked before the limits, so that a refusal can say which of them is wrong.
    wanted = _TYPE_NAMES.get(kinds[0]) or "one of " + ", ".join(
        kind for kind in kinds if isinstance(kind, str)
    )
    with suppress(*_UNUSABLE):
        converted = _convert_type(value, bare, kinds)
        wanted = next((str(kind.description) for kind in kinds if isinstance(kind, Meta)), wanted)
        return msgspec.convert(converted, limited)
    other = ", or a list of such" if ... in kinds else ', or "auto"' if "auto" in kinds else ""
    refuse_setting(name, value, wanted + other)


def refuse_setting(name: str, value: object, wanted: str) -> NoReturn:
    """Raise the error for a setting whose value is not what is `wanted`."""
    raise PnnjaxError(f"{name} = {value!r} cannot be used; give {wanted}")


def _flatten_annotation(annotation: object) -> list[object]:
    """List an annotation's leaves: `tuple[int, ...] | None` gives [int, ..., NoneType]."""
    parts = get_args(annotation)
    return [kind for part in parts for kind in _flatten_annotation(part)] if parts else [annotation]


def _convert_type(value: object, annotation: Any, kinds: list[object]) -> object:
    """Convert one value or a list of them to an annotation, whose leaves are `kinds`."""
    given = value if isinstance(value, list | tuple) else [value]
    entries = [_convert_to_builtin(entry, kinds) for entry in given]
    # A list of one stands for its entry, where the setting may be a list or be left open.
    if len(entries) == 1 and (given is not value or ... in kinds or NoneType in kinds):
        with suppress(*_UNUSABLE):
            return msgspec.convert(entries[0], annotation)
    return msgspec.convert(entries, annotation)


def _convert_to_builtin(entry: object, kinds: list[object]) -> object:
    """Rewrite what msgspec would refuse: NumPy's numbers, "inf", and paths or integers for text."""
    if entry is None or isinstance(entry, bool):
        return entry
    if isinstance(entry, str) and entry in kinds:
        return entry
    kind = kinds[0]
    if kind is float and isinstance(entry, Real | str):
        return float(entry)
    if kind is str and isinstance(entry, os.PathLike | Integral):
        return str(entry)
    if isinstance(entry, Integral):
        return int(entry)
    if isinstance(entry, str):
        return entry
    raise ValueError(entry)


def one_for_each(name: str, value: object, wanted: int, of: str) -> tuple[Any, ...]:
    """Expand a per-layer setting to `wanted` entries: repeat one value, or check a list's length.

    `name` is the setting and `of` is what it counts, such as "matrices", for the error message.
    """
    if not isinstance(value, tuple | list):
        return (value,) * wanted
    if len(value) != wanted:
        raise PnnjaxError(
            f"{name} has {len(value)} entries but the network has {wanted} {of}; "
            f"give one, or {wanted}"
        )
    return tuple(value)
