"""What a user asked for: settings, Python objects, rows, and a run to start from."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, NamedTuple, Self

from pnnjax.data import DataSettings, Encoding, Split, is_named_dataset
from pnnjax.data.sources import dataset_of, read_dataset
from pnnjax.data.split import divide
from pnnjax.data.table import Dataset
from pnnjax.errors import PnnjaxError
from pnnjax.models.architecture import Architecture
from pnnjax.runs.config import Config
from pnnjax.runs.given_model import with_models_settings
from pnnjax.runs.loading import open_run
from pnnjax.runs.objects import refuse_unnamed_code, separated
from pnnjax.runs.run import PathLike, Run
from pnnjax.runs.setup import ARRAYS
from pnnjax.utils.plugins import CUSTOM, Spec
from pnnjax.utils.settings import names_in

DATA_SETTINGS = tuple(field.name for field in fields(DataSettings))
_INPUT_MAP_SETTINGS = names_in(Config, "input map")
# `with_ancestry` passes the user's word on, if the rows turn out to be the same.
_NEVER_INHERITED = ("init", "assume_independent", *names_in(Config, "hooks", "picking"))


class Arrays(NamedTuple):
    """Rows that were passed from Python."""

    x: Any
    y: Any
    x_test: Any
    y_test: Any
    sample_weight: Any

    def or_none(self) -> Self | None:
        if isinstance(self.x, str | os.PathLike):
            raise PnnjaxError(f"x is the name {str(self.x)!r}, and not rows; give it as data=")
        if self.x is None and any(part is not None for part in self):
            raise PnnjaxError(
                "y, a test set or sample_weight was given without x; they go with rows from "
                "Python, so give x as well, or only the data setting"
            )
        return None if self.x is None else self


@dataclass(frozen=True, eq=False)
class Request:
    """One run's settings before any default is decided, with all that TOML cannot hold."""

    config: Config
    objects: Mapping[str, Any]
    arrays: Arrays | None = None
    parent: Run | None = None
    like: Encoding | None = None
    """The encoding of the weights that it goes on from, whose columns and classes it must keep."""
    sweep_runs: int = 1
    """The size of the sweep that it is one of."""
    may_get_bias: bool = True
    """False if the other runs of its sweep have no biases, so that none is added by default."""

    @classmethod
    def of(
        cls,
        base: Config | PathLike | None,
        settings: Mapping[str, Any],
        arrays: Arrays | None,
        *,
        warm_start: bool = True,
    ) -> Self:
        """Lay `settings` over `base`, and both over the settings of the run that `init` names."""
        texts, objects = separated(with_models_settings(settings))
        if arrays is not None:
            if "data" in texts:
                raise PnnjaxError(f"both arrays and data = {texts['data']!r} were given; give one")
            texts["data"] = ARRAYS
        parent = texts.get("init") if isinstance(texts.get("init"), Run) else None
        if parent is not None:
            texts["init"] = parent.folder or CUSTOM
        elif not isinstance(texts.get("init"), str | os.PathLike | None):
            texts["init"], objects["init"] = CUSTOM, texts["init"]
        if base is None or isinstance(base, Config):
            stated = (base or Config()).chosen() | texts
            config = None if stated.get("init") else (base or Config()).updated(**texts)
        else:
            stated, config = Config.stated_in(base) | texts, Config.from_toml(base, **texts)
        if "init" in objects:
            return cls(config or Config().updated(**stated), objects, arrays)
        if config is not None and not (config.init and (warm_start or "init" in texts)):
            return cls(config, objects, arrays)
        if parent is None:
            if stated["init"] == CUSTOM:
                raise PnnjaxError("this run started from a Python object; pass it again as init")
            parent = open_run(
                Path(stated["init"]).expanduser(), objects.get("model", stated.get("model"))
            )
        if parent.folder is not None:
            stated["init"] = parent.folder.absolute()
        if "model" not in stated:
            objects |= own_model_of(parent)
        config = Config().updated(**_inherited(parent, stated) | stated)
        refuse_unnamed_code(config, stated | objects, "the run that init names")
        if parent.config.bias and _frees_the_biases(config, parent.config, "bias" in stated):
            config = _one_unit_wider(config, parent.config)
        return cls(config, objects, arrays, parent, parent.encoding)

    def dataset(self) -> Dataset:
        """Read the data."""
        if self.arrays is not None:
            return dataset_of(*self.arrays, self.config)
        if self.config.data == ARRAYS:
            raise PnnjaxError(
                "this run's data was passed from Python; pass the arrays again, with any "
                "sample_weight, or name a file as data"
            )
        return read_dataset(self.config)

    def split(self) -> Split:
        """Read and divide the data."""
        return divide(self.dataset(), self.config, self.config.row_seed, self.like)

    @property
    def takes_parents_rows(self) -> bool:
        """Whether to use the rows that the parent stored, as their source cannot be read again."""
        return self.asks_for_parents_rows and not Path(self.config.data).expanduser().exists()

    @property
    def asks_for_parents_rows(self) -> bool:
        """Whether it names the parent's source, to be read, divided and mapped as it was then."""
        if self.parent is None or self.arrays is not None or is_named_dataset(self.config.data):
            return False
        theirs = _pinned(self.parent.config)
        if self.config.augment and not (theirs.augment or theirs.channels):
            return False  # It may have stored the network's inputs, and not the images.
        names = {*DATA_SETTINGS, *_INPUT_MAP_SETTINGS} - {"assume_independent"}
        return all(getattr(self.config, name) in (None, getattr(theirs, name)) for name in names)


def own_model_of(run: Run) -> dict[str, Architecture]:
    """Give a run's architecture as the object for the setting `model`, if it is a user's own."""
    spec = Spec.parse(run.config.model, "model")
    if not (spec.source or spec.text == CUSTOM):
        return {}
    kind = type(run.model)  # It is at hand only if the user has imported it.
    return {
        "model": Architecture(kind, keywords=spec.keywords if spec.name == kind.__name__ else {})
    }


def _frees_the_biases(config: Config, parents: Config, is_stated: bool) -> bool:
    """Tell whether a warm start turns `bias` off, or has a constraint that might not keep it."""
    if config.widths != parents.widths or config.channels not in (None, parents.channels):
        return False
    is_changed = (config.constraint, config.model) != (parents.constraint, parents.model)
    return not config.bias if is_stated else is_changed


def _one_unit_wider(config: Config, parents: Config) -> Config:
    """Describe the parent's network without `bias`."""
    return config.updated(
        bias=False,
        width=tuple(width + 1 for width in config.widths) or config.width,
        channels=parents.channels and tuple(count + 1 for count in parents.channels),
    )


def _pinned(config: Config) -> Config:
    return config.updated(split_seed=config.row_seed)


def _inherited(parent: Run, stated: Mapping[str, Any]) -> dict[str, Any]:
    """Collect the settings that were asked of the parent, with its split and input map pinned."""
    config = _pinned(parent.config)
    open_again = {*parent.decided, *_NEVER_INHERITED} - set(_INPUT_MAP_SETTINGS)
    if config.pick_rows:  # Its epochs were rounds.
        open_again.add("epochs")
    if config.pick_rows and "augment" in open_again:
        open_again |= {*names_in(Config, "follows augment")}
    for name, value in stated.items():
        if not _same(value, getattr(config, name, None)):
            open_again |= {*names_in(Config, f"follows {name}")}
            open_again |= {*DATA_SETTINGS} if name == "data" else set()
    kept = {key: value for key, value in config.chosen().items() if key not in open_again}
    return kept | {"bias": bool(config.bias)}  # It is part of the architecture.


def _same(stated: Any, stored: Any) -> bool:
    return str(stored) in (str(stated), str(Path(str(stated)).expanduser().absolute()))
