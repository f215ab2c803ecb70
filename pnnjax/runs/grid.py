"""A sweep's grid: its members' settings, checked before any of them starts."""

import itertools
import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, fields
from functools import lru_cache
from typing import Any

from pnnjax.data import DataSettings, Split
from pnnjax.errors import PnnjaxError
from pnnjax.runs.config import Config, check_keys
from pnnjax.runs.setup import Setup, completed, read_split, split_seed
from pnnjax.training.plan import Plan

_MOST_MEMBERS = 100_000
# Settings that are traced or only read on the host: members may differ in them and share a step.
_FREE = {
    *(field.name for field in fields(DataSettings)),
    *("seed", "split_seed", "learning_rate", "weight_decay", "complexity_weight", "margin"),
    *("features", "constant", "candidates", "delta"),
}


@dataclass(frozen=True, eq=False)
class Member:
    """One point of the grid."""

    name: str
    varied: dict[str, Any]
    config: Config
    plan: Plan
    signature: Hashable
    """Equal for members that can train together."""
    input_bytes: int
    fingerprint: str


class SplitCache:
    """Reads a split once for consecutive members that share it, and keeps only that one."""

    def __init__(self) -> None:
        self._read = lru_cache(maxsize=1)(read_split)

    def __call__(self, config: Config) -> Split:
        data = {field.name: getattr(config, field.name) for field in fields(DataSettings)}
        return self._read(Config(**data, seed=split_seed(config)))


def grid_members(base: Mapping[str, Any], grid: Mapping[str, Any]) -> list[Member]:
    """Every combination of the grid's values, with the last key varying fastest."""
    if not isinstance(grid, Mapping) or not grid:
        raise PnnjaxError("the sweep has no grid; add a [grid] table, such as seed = [0, 1, 2]")
    check_keys(grid, (field.name for field in fields(Config)))
    for key, values in grid.items():
        if not isinstance(values, list | tuple | range) or not values:
            raise PnnjaxError(f"grid entry {key} = {values!r} is no list of values; give [a, b]")
    if (size := math.prod(map(len, grid.values()))) > _MOST_MEMBERS:
        raise PnnjaxError(f"the grid has {size:,} runs; split it into at most {_MOST_MEMBERS:,}")
    splits, members = SplitCache(), []
    for number, values in enumerate(itertools.product(*grid.values())):
        varied = dict(zip(grid, values, strict=True))
        try:
            members.append(_member(f"run-{number:03d}", base, varied, splits))
        except PnnjaxError as error:
            where = ", ".join(f"{key} = {value!r}" for key, value in varied.items())
            raise PnnjaxError(f"in the grid at {where}: {error}") from error
    return members


def _member(
    name: str, base: Mapping[str, Any], varied: dict[str, Any], splits: SplitCache
) -> Member:
    config = Config().updated(**{**base, **varied})
    plan, split = Plan.of(config), splits(config)
    full = completed(config, split, plan)
    setup = Setup.fit(full, split)
    shape = (len(split.x), len(setup.input_map.centre), len(setup.encoding.classes or ()))
    fixed = tuple(getattr(full, f.name) for f in fields(Config) if f.name not in _FREE)
    return Member(
        name, varied, config, plan, (shape, fixed), 4 * shape[0] * shape[1], setup.fingerprint
    )
