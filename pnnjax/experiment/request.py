"""A `Request` is what the user asked for: settings, Python objects, rows, and a parent run."""

import os
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

from pnnjax.data.datasets import is_named_dataset
from pnnjax.data.encoding import Encoding
from pnnjax.data.provenance import Provenance
from pnnjax.data.sources import dataset_of, read_dataset
from pnnjax.data.split import Split, divide
from pnnjax.data.table import Dataset
from pnnjax.errors import PnnjaxError
from pnnjax.evaluation.certificates import resolve_certificates
from pnnjax.evaluation.metrics import resolve_metrics
from pnnjax.experiment.warm_start import (
    DATA_SETTINGS,
    INPUT_MAP_SETTINGS,
    add_settings_of_model,
    inherit_settings,
    pin_split,
)
from pnnjax.store.config import Config
from pnnjax.store.loading import open_run
from pnnjax.store.objects import list_hooks, refuse_unnamed_code, split_off_objects
from pnnjax.store.run import PathLike, Run
from pnnjax.store.spec import ARRAYS
from pnnjax.training.callbacks import Hooks, resolve_callback
from pnnjax.utils.plugins import CUSTOM


class Arrays(NamedTuple):
    """Rows that were passed from Python."""

    x: Any
    y: Any
    x_test: Any
    y_test: Any
    sample_weight: Any

    def or_none(self) -> Self | None:
        """Return these arrays, or None if no rows were passed."""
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
    """One run's settings before any automatic choice, with all that TOML cannot hold.

    Attributes:
        config: The settings. Those at None are still to be chosen.
        objects: The Python objects that were given as settings, by the setting's name.
        arrays: The rows, if they were passed from Python.
        parent: The run that `init` names.
        provenance: What only the caller knows about the rows, such as the size of a sweep.
        may_add_bias: False if the other runs of a sweep have no biases, so that this gets none.
        may_act: False if its sweep began before the constraints could act by default.
        sweep: Stands for its sweep, whose runs share compiled programs.
        row_capacity: The most training rows of any run in its sweep that may share its program.
    """

    config: Config
    objects: Mapping[str, Any]
    arrays: Arrays | None = None
    parent: Run | None = None
    provenance: Provenance = field(default_factory=Provenance)
    may_add_bias: bool = True
    may_act: bool = True
    sweep: Hashable = None
    row_capacity: int = 0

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

    def split(self, like: Encoding | None = None) -> Split:
        """Read and divide the data. With `like`, its columns and classes must be those."""
        return divide(self.dataset(), self.config, self.config.row_seed, like)

    @property
    def takes_parents_rows(self) -> bool:
        """Whether to use the rows that the parent stored, as their source cannot be read again."""
        return self.asks_for_parents_rows and not Path(self.config.data).expanduser().exists()

    @property
    def asks_for_parents_rows(self) -> bool:
        """Whether this names the parent's data, to be read, divided and mapped as it was then."""
        if self.parent is None or self.arrays is not None or is_named_dataset(self.config.data):
            return False
        theirs = pin_split(self.parent.config)
        if self.config.augment and not (theirs.augment or theirs.channels):
            return False  # It may have stored the network's inputs, and not the images.
        names = {*DATA_SETTINGS, *INPUT_MAP_SETTINGS} - {"assume_independent"}
        return all(getattr(self.config, name) in (None, getattr(theirs, name)) for name in names)

    @property
    def own_features(self) -> object:
        """The user's own feature map, as an object or as file.py:name; None for a built-in one."""
        named = self.config.features if self.config.has_own_features else None
        return self.objects.get("features", named)

    def hooks(self, config: Config) -> Hooks:
        """Import or take the user's metrics, certificates and callbacks."""
        if config.certificates and config.task != "classification":
            raise PnnjaxError(
                "certificates are for classification; leave them out, or use a metric"
            )
        callbacks = list_hooks("callbacks", config, self.objects).values()
        return Hooks(
            metrics=resolve_metrics(list_hooks("metrics", config, self.objects)),
            certificates=resolve_certificates(list_hooks("certificates", config, self.objects)),
            callbacks=tuple(map(resolve_callback, callbacks)),
        )


SplitReader = Callable[[Request, Encoding | None], Split]
"""`Request.split`, or a sweep's cached version of it."""


def make_request(
    base: Config | PathLike | None,
    settings: Mapping[str, Any],
    arrays: Arrays | None = None,
    *,
    is_resuming: bool = False,
) -> Request:
    """Lay `settings` over `base`, and both over the settings of the run that `init` names.

    A run that is being resumed has stored what it inherited, so its parent is not opened again.
    """
    texts, objects = split_off_objects(add_settings_of_model(settings))
    if arrays is not None:
        if "data" in texts:
            raise PnnjaxError(f"both arrays and data = {texts['data']!r} were given; give one")
        texts["data"] = ARRAYS
    init = texts.get("init")
    parent = init if isinstance(init, Run) else None
    if parent is not None:
        texts["init"] = parent.folder or CUSTOM
    elif not isinstance(init, str | os.PathLike | None):
        texts["init"], objects["init"] = CUSTOM, init

    if base is None or isinstance(base, Config):
        stated = (base or Config()).non_defaults() | texts
        # With a parent, the settings need not be consistent until its own have been added.
        config = None if stated.get("init") else (base or Config()).updated(**texts)
    else:
        stated, config = Config.read_stated(base) | texts, Config.from_toml(base, **texts)
    if "init" in objects:
        return Request(config or Config().updated(**stated), objects, arrays)
    if config is not None and not (config.init and ("init" in texts or not is_resuming)):
        return Request(config, objects, arrays)

    if parent is None:
        if stated["init"] == CUSTOM:
            raise PnnjaxError("this run started from a Python object; pass it again as init")
        parent = open_run(stated["init"], objects.get("model", stated.get("model")))
    if parent.folder is not None:
        stated["init"] = parent.folder.absolute()
    if "model" not in stated:
        objects |= parent.weights.own_architecture(parent.config.model)
    config = inherit_settings(parent, stated)
    refuse_unnamed_code(config, stated | objects, "the run that init names")
    return Request(config, objects, arrays, parent)
