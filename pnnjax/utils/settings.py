"""Declare the fields of a settings dataclass, each with the groups that it belongs to.

Code that treats a kind of setting specially, such as all paths, asks for the group by name. So a
new setting is declared in one place.
"""

from dataclasses import field, fields
from typing import Any, Literal

from pnnjax.errors import PnnjaxError

Group = Literal[
    "path",  # It names a file or a folder, which may move.
    "code",  # It may be a Python object, or name a Python file.
    "hooks",  # A list of such, each with a label.
    "network",  # It decides which network the weights belong to.
    "input map",  # It decides how rows become the network's inputs.
    "picking",  # It is about the rows that a network picks, which a warm start cannot do.
    # A warm start that changes one of these four settings does not inherit its followers.
    "follows data",
    "follows augment",
    "follows objective",
    "follows optimizer",
]


def setting(default: object, *groups: Group) -> Any:
    """Declare a dataclass field with a default value and its groups."""
    return field(default=default, metadata={"groups": groups})


def names_in(settings: Any, *groups: str) -> tuple[str, ...]:
    """List the fields of a settings class that belong to any of these groups."""
    return tuple(f.name for f in fields(settings) if {*f.metadata.get("groups", ())} & {*groups})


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
