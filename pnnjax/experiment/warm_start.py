"""Start a run from another run, its parent, or from a model that the user built.

The new run inherits three things: the parent's settings, its weights, and its restrictions. A bound
from the training rows holds for all weights at once, so a warm start does not affect it. The
held-out bound needs test rows that no ancestor has seen.
"""

import os
from collections.abc import Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from pnnjax.data.provenance import Provenance
from pnnjax.data.settings import DataSettings
from pnnjax.data.split import Split
from pnnjax.errors import PnnjaxError
from pnnjax.evaluation.budget import Budget
from pnnjax.experiment.calibration_rows import keep_calibration_rows
from pnnjax.models.base import PolynomialNetwork, get_extras
from pnnjax.models.network import Params
from pnnjax.store.config import Config
from pnnjax.store.formats import FORMAT_VERSION
from pnnjax.store.network import describe_network, is_same_entry
from pnnjax.store.run import Run
from pnnjax.store.spec import RunSpec
from pnnjax.training.objectives.smooth_fit import DEPTHS
from pnnjax.training.step import Learner
from pnnjax.utils.settings import names_in

DATA_SETTINGS = tuple(field.name for field in fields(DataSettings))
INPUT_MAP_SETTINGS = names_in(Config, "input map")
# `inherit_provenance` passes `assume_independent` on, if the rows turn out to be the same.
_NEVER_INHERITED = ("init", "assume_independent", *names_in(Config, "hooks", "picking"))

UNKNOWN_HISTORY = (
    "init is a model whose history pnnjax does not know, and it may have seen the test rows; if it "
    "has not, `pnnjax.evaluate` gives that bound"
)
_BORROWED = (
    "the columns and categories are those of init, and may have been read from rows that this run "
    "counts; keep the rows and the split of init, or train without it"
)


# Settings.


def inherit_settings(parent: Run, stated: Mapping[str, Any]) -> Config:
    """Lay the stated settings over those that were asked of the parent.

    The parent's split and input map are kept. Its other automatic choices are made anew, and so is
    any setting that depends on one that has changed.
    """
    config = pin_split(parent.config)
    open_again = {*parent.decided, *_NEVER_INHERITED} - {*INPUT_MAP_SETTINGS, "depth", "width"}
    # Its epochs were rounds if it picked, and either way of giving a length replaces the other.
    if config.pick_rows or {"epochs", "steps"} & stated.keys():
        open_again |= {"epochs", "steps"}
    if config.pick_rows and "augment" in open_again:
        open_again |= {*names_in(Config, "follows augment")}
    for name, value in stated.items():
        if not _is_same_setting(value, getattr(config, name, None)):
            open_again |= {*names_in(Config, f"follows {name}")}
            open_again |= {*DATA_SETTINGS} if name == "data" else set()
    kept = {key: value for key, value in config.non_defaults().items() if key not in open_again}
    kept["bias"] = bool(config.bias)  # It is part of the architecture.
    child = Config().updated(**kept | dict(stated))
    if config.bias and _frees_the_biases(child, config, "bias" in stated):
        # Without `bias`, the parent's constant unit counts as one more in each layer.
        widths = tuple(width + 1 for width in child.widths) or child.width
        channels = config.channels and tuple(count + 1 for count in config.channels)
        return child.updated(bias=False, width=widths, channels=channels)
    return child


def inherit_margin(parent: Run | None, config: Config) -> float | None:
    """Return the margin γ of the parent's loss, if it has one that means the same in this run."""
    names = ("objective", "p", "constraint", "radii", "radius_scale")
    if parent is None or any(getattr(parent.config, n) != getattr(config, n) for n in names):
        return None
    return parent.config.margin if isinstance(parent.config.margin, float) else None


def pin_split(config: Config) -> Config:
    """Fix the seed of the split, so that a change of `seed` keeps the same rows in each part."""
    return config.updated(split_seed=config.row_seed)


def _is_same_setting(stated: Any, stored: Any) -> bool:
    """Compare a stated setting with a stored one, which may be the absolute form of a path."""
    return str(stored) in (str(stated), str(Path(str(stated)).expanduser().absolute()))


def _frees_the_biases(config: Config, parents: Config, is_stated: bool) -> bool:
    """Tell whether a warm start turns `bias` off, or has a constraint that might not keep it."""
    if config.widths != parents.widths or config.channels not in (None, parents.channels):
        return False
    is_changed = (config.constraint, config.model) != (parents.constraint, parents.model)
    return not config.bias if is_stated else is_changed


def add_settings_of_model(settings: Mapping[str, Any]) -> dict[str, Any]:
    """If `init` is a model, add the settings of its architecture that are not given."""
    model = settings.get("init")
    if isinstance(model, str | os.PathLike | Run | None):
        return dict(settings)

    if not isinstance(model, PolynomialNetwork):
        raise PnnjaxError(f"init is a {type(model).__name__}; give a run or its folder, or a model")
    found = describe_network(model)
    sizes, implied = found["widths"], {"model": type(model), "activation": model.activation}
    if model.is_convolutional:
        count = len(found["pools"])
        implied |= {"channels": sizes[:count], "kernel": found["kernel"], "pool": found["pools"]}
        # The factors of a product network are its depth, and all have the same channels.
        sizes = sizes[count:] if model.has_activations else sizes
    implied |= {"depth": len(sizes) + 1, "degree": _one_if_equal(model.degrees), "bias": False}
    if sizes and (model.has_activations or not model.is_convolutional):
        implied["width"] = _one_if_equal(sizes)
    return implied | dict(settings)


def _one_if_equal(values: Any) -> Any:
    """Collapse equal values to a single one, as a setting for each layer may be written."""
    return values[0] if len(set(values)) == 1 else tuple(values) or None


# Weights.


def take_model_params(model: PolynomialNetwork, learner: Learner) -> Params:
    """Take the model's parameters, if the run would compute the same function with them."""

    if learner.bias:
        raise PnnjaxError("bias cannot be added to a model given as init; leave one of them out")
    weights = tuple(np.asarray(w, np.float32) for w in model.matrices)
    if not all(np.isfinite(w).all() and w.any() for w in weights):
        raise PnnjaxError(
            "a matrix of init is zero or not finite in float32, so training could not move it; "
            "give weights of an ordinary size"
        )
    given, wanted = describe_network(model), describe_network(learner.template)
    for key in ("model", "matrices", "degrees", "activation", "operations"):
        if given[key] != wanted[key]:
            raise PnnjaxError(
                f"init has another architecture: its {key} is {given[key]!r}, and this run's is "
                f"{wanted[key]!r}; leave that setting out, or give its class and keywords as model"
            )
    extras = get_extras(model).items()
    return {
        "weights": weights,
        "scalars": {},
        "extras": {name: np.asarray(value, np.float32) for name, value in extras},
    }


def require_same_architecture(parent: Run, spec: RunSpec) -> None:
    """Refuse a parent whose weights belong to another network than this run's."""
    wanted = spec.network | ({"bias": True} if spec.config.bias else {})
    found = parent.weights.description | {"bias": bool(parent.config.bias)}
    differing = (key for key in wanted if not is_same_entry(key, wanted[key], found.get(key)))
    if key := next(differing, None):
        raise PnnjaxError(
            f"init has another architecture: its {key} is {found.get(key)!r}, and this run's is "
            f"{wanted[key]!r}; leave that setting out, or start from another run"
        )


# Restrictions.


def inherit_provenance(spec: RunSpec, parent: Run) -> RunSpec:
    """Add the parent's failed checks, the test rows that it has seen, and the size of its sweep."""
    theirs, provenance = parent.spec, spec.budget.provenance
    same_rows = theirs.fingerprint == spec.fingerprint
    if same_rows and spec.config.assume_independent is None:
        # The user vouched for those rows, and for no others.
        is_assumed = theirs.budget.provenance.assume_independent
        provenance = replace(provenance, assume_independent=is_assumed)
    same_test_rows = same_rows or theirs.test_fingerprint == spec.test_fingerprint
    provenance = provenance.inherit(theirs.budget.provenance, same_test_rows=same_test_rows)
    if provenance.assume_independent:
        spec = replace(spec, config=spec.config.updated(assume_independent=True))
    if theirs.encoding.classes is None:
        # Its rows may have chosen its depth. If it picked, it has not paid for that.
        was_free = theirs.plan is not None and theirs.plan.trains_on_reserved
        inherited = theirs.budget.allowance * (len(DEPTHS) if was_free else 1)
        allowance = max(spec.budget.allowance, inherited)
        spec = replace(spec, budget=replace(spec.budget, allowance=allowance))
    return spec.with_provenance(provenance)


def audit_borrowed_columns(spec: RunSpec, split: Split, parent: Run) -> Provenance:
    """Withhold the bounds from training rows if those rows may have shaped the parent's columns.

    The parent's weights fix which columns and categories are inputs. That is harmless if this run's
    reserved rows give the same ones, or if the parent has met none of this run's counted rows.
    """
    if not split.borrows_columns:
        return Provenance()
    if parent.spec.fingerprint == spec.fingerprint:
        return Provenance(no_training_bounds=parent.spec.budget.provenance.no_training_bounds)
    counted, learned = split.keys[split.reserved : len(split.y)], parent.learned_keys()
    has_met_them = learned is None or np.isin(counted, learned).any()
    return Provenance(no_training_bounds=_BORROWED if has_met_them else None)


def reuse_parents_spec(config: Config, parent: Run, features: object) -> RunSpec:
    """Make the spec of a run on the very rows that its parent stored, with the same maps."""
    theirs = parent.spec
    provenance = replace(
        theirs.budget.provenance, assume_independent=bool(config.assume_independent), sweep_runs=1
    )
    # The new run makes its own choices, so its union bound starts afresh. The allowance belongs to
    # the data, and stays.
    budget = Budget(config.delta, provenance, config.candidates, theirs.budget.allowance)
    spec = replace(
        theirs.with_features(features),
        config=config.updated(reserved=theirs.config.reserved),
        budget=budget,
        plan=None,
        format_version=FORMAT_VERSION,
        warnings=tuple(config.describe_unused()),
        notes=tuple(dict.fromkeys([*theirs.notes, "The rows are those that init stored."])),
    )
    return keep_calibration_rows(spec, parent)
