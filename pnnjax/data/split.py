"""Divide rows into test, reserved and counted ones by one permutation that ignores the labels."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from pnnjax.data.benchmarks import recognise
from pnnjax.data.column_checks import column_checks
from pnnjax.data.column_review import review_rules
from pnnjax.data.columns import fit_rules, refit_rules
from pnnjax.data.doubts import doubts, require_moderate
from pnnjax.data.encoding import Encoding
from pnnjax.data.parts import labelled_parts, unused_settings
from pnnjax.data.provenance import Provenance
from pnnjax.data.repeats import KeyedRows, row_keys
from pnnjax.data.reserving import RowPlaces, default_reserved, grown_reserve
from pnnjax.data.rules import ColumnRule, apply_rules, lost_in_encoding
from pnnjax.data.settings import DataSettings, Task
from pnnjax.data.sources import dataset_of, read_dataset
from pnnjax.data.sparse_columns import drop_unused
from pnnjax.data.streamed import StreamedRows
from pnnjax.data.streamed_table import streamed_sample, under_rules
from pnnjax.data.table import Dataset, GivenInputs, Inputs, Rows, Table, table_of
from pnnjax.data.target_values import encode_targets, rows_in_use
from pnnjax.data.trends import Trend, trends_of
from pnnjax.data.wording import counted
from pnnjax.errors import PnnjaxError
from pnnjax.utils.arrays import HostArray
from pnnjax.utils.blocks import AnyRows, blocks, take_rows
from pnnjax.utils.memory import explain_memory_errors

MIN_TRAINING_ROWS = 4


class Part(NamedTuple):
    """Rows with their targets, and their sample weights if they have any."""

    x: AnyRows
    y: HostArray
    weight: HostArray | None = None


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Split:
    """Training and test rows, finite and numeric, but neither centred nor scaled."""

    x: AnyRows
    """Training inputs, reserved rows first: float64 (m, n), or images in their own dtype."""
    y: HostArray
    """Class indices as int32, or float64 targets."""
    reserved: int
    """How many leading rows preprocessing may be fitted on; the bounds count the others."""
    x_test: AnyRows
    y_test: HostArray
    """As `y`. A class that only test rows have gets no output, and the index after the last."""
    task: Task
    encoding: Encoding
    image: bool
    notes: tuple[str, ...]
    """What was read and what was decided, a line each."""
    doubts: tuple[str, ...] = ()
    """Settings that had no effect, and signs that the data is not what was meant."""
    provenance: Provenance
    """The checks of the bounds' assumptions that the rows failed, and the test rows that repeat."""
    keys: HostArray
    """A hash of each row of `x`, and then of each validation row."""
    benchmark: str | None = None
    """The data set that these rows come from, if pnnjax's defaults were developed on it."""
    weight: HostArray | None = None
    """The sample weight of each row of `x`, if any were given."""
    validation: Part | None = None
    """(x, y, weight) of the validation rows, which are neither in `x` nor in `x_test`."""
    borrows_columns: bool = False
    """Whether the columns are encoded for existing weights, unlike what the reserved rows give."""
    tasks_open: int = 1
    """How many tasks the reserved rows left the counted ones to choose from. δ is divided by it."""

    @property
    def warnings(self) -> tuple[str, ...]:
        """The `doubts`, and what the checks of the bounds' assumptions found."""
        return (*self.doubts, *self.provenance.warnings(len(self.y_test)))

    def fingerprint(self) -> str:
        """The SHA-256 of the rows and of their division."""
        parts = (self.x, self.y, self.x_test, self.y_test, self.weight, *(self.validation or ()))
        return _digest(str(self.reserved), parts)

    def test_fingerprint(self) -> str:
        return _digest("test", (self.x_test, self.y_test))

    def in_memory(self) -> "Split":
        # With any streamed rows read.
        part = self.validation and self.validation._replace(x=np.asarray(self.validation.x))
        return replace(self, x=np.asarray(self.x), x_test=np.asarray(self.x_test), validation=part)

    def __repr__(self) -> str:
        return (
            f"Split({self.task}, x={self.x.shape}, reserved={self.reserved}, "
            f"x_test={self.x_test.shape})"
        )


def _digest(prefix: str, arrays: Iterable[AnyRows | None]) -> str:
    digest = hashlib.sha256(prefix.encode())
    for array in (array for array in arrays if array is not None):
        digest.update(f"{array.dtype.str}{array.shape}".encode())
        for block in blocks(array):
            # Adding zero turns -0.0 into 0.0, so that equal rows have equal bytes.
            digest.update((block + 0).tobytes())
    return digest.hexdigest()


def load_split(settings: DataSettings, seed: int = 0) -> Split:
    """Read the named dataset, file or folder of `settings.data` and divide its rows.

    Args:
        settings: What to read, and how to divide it.
        seed: Of the permutation that divides the rows, and of any label noise.

    Returns:
        The rows in their parts, with notes on what was decided.

    >>> load_split(DataSettings(data="digits", subset=500), seed=0)
    Split(classification, x=(643, 8, 8), reserved=143, x_test=(359, 8, 8))
    """
    return divide(read_dataset(settings), settings, seed).in_memory()


def split_arrays(
    x: GivenInputs,
    y: ArrayLike | None,
    settings: DataSettings | None = None,
    seed: int = 0,
    x_test: GivenInputs | None = None,
    y_test: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
) -> Split:
    """Divide arrays or data frames. An `x` of three or four dimensions holds images.

    With `y` None, the target is the column `settings.target` of `x`, or its last.

    Args:
        x: An array, a sparse matrix or a data frame.
        y: The labels or targets, or None.
        settings: How to divide the rows.
        seed: Of the permutation that divides the rows, and of any label noise.
        x_test: Test rows; by default a share of `x` is held out.
        y_test: Their labels or targets.
        sample_weight: A weight of 0 or more for each row of `x`.

    Returns:
        The rows in their parts, with notes on what was decided.

    >>> split_arrays(np.eye(100), ["no", "yes"] * 50).encoding.classes
    ('no', 'yes')
    """
    settings = settings or DataSettings()
    dataset = dataset_of(x, y, x_test, y_test, sample_weight, settings)
    return divide(dataset, settings, seed).in_memory()


def row_order(rows: int, seed: int) -> HostArray:
    """Draw the permutation that deals out the test, reserved, counted and validation rows."""
    return np.random.default_rng(seed).spawn(1)[0].permutation(rows)


@explain_memory_errors("encoding the rows", "use fewer (--subset), or --ignore some columns")
def divide(
    dataset: Dataset, settings: DataSettings, seed: int, like: Encoding | None = None
) -> Split:
    """Divide and encode the rows. Streamed rows stay so, and the dataset is left as it is.

    `like` is the encoding of weights to go on from, whose columns and classes are kept.
    """
    if not isinstance(seed, Integral) or seed < 0:
        raise PnnjaxError(f"seed = {seed!r} cannot be used: give a whole number, 0 or more.")
    notes = list(dataset.notes)
    parts, target_number = labelled_parts(dataset, settings, notes)
    inputs = parts[0].inputs
    if (
        like
        and like.columns
        and isinstance(inputs, np.ndarray)
        and inputs.shape[1:] == (len(like.columns),)
    ):
        parts[0] = replace(parts[0], inputs=table_of(inputs, dataset.name))
    _check_enough(len(inputs))
    image = not isinstance(inputs, Table) and inputs.ndim > 2
    task = settings.task or ("classification" if settings.classes else dataset.task)
    kept = rows_in_use(parts, task, settings)
    places = _deal_rows(parts, kept[0], task, settings, seed)
    targets = encode_targets(parts, places, task, image, settings, seed, like, notes)

    as_read = parts
    parts, sparse_columns, borrows_sparse = drop_unused(
        parts, dataset, places.reserved, like, notes
    )
    wanted = places.train, places.test, places.validation
    rules, borrows_rules = _column_rules(parts[0], places.reserved, settings, notes, like)
    x, x_test, x_validation = _encoded(parts[0].inputs, rules, wanted, notes)
    weights = parts[0].weights
    weight, validation_weight = (None if weights is None else weights[part] for part in wanted[::2])
    encoding = Encoding(
        shape=x.shape[1:],
        classes=targets.classes,
        columns=rules,
        target_number=target_number,
        missing=None if settings.missing is None else tuple(map(str, settings.missing)),
        index_base=dataset.index_base,
        sparse_columns=sparse_columns,
        sparse_width=dataset.sparse_width if sparse_columns else None,
        text_encoding=settings.text_encoding,
    )
    if like is not None:
        encoding.require_meaning_of(like)
    y, y_test, y_validation = (targets.values[0][rows] for rows in wanted)
    if len(parts) == 2:
        x_test, unseen = encoding.encode_quietly(parts[1].inputs)
        x_test, y_test = take_rows(x_test, kept[1]), targets.values[1][kept[1]]
        notes += unseen
    require_moderate(x, encoding.names)
    require_moderate(y, ["target"])
    reserved = len(places.reserved)
    for_validation = f"{len(y_validation):,} for validation, " if len(y_validation) else ""
    apart = " (given apart)" if len(parts) == 2 else ""
    notes.append(
        f"Rows: {len(places.counted):,} counted, {reserved:,} reserved, {for_validation}"
        f"{len(y_test):,} for testing{apart}; {' x '.join(map(str, x.shape[1:]))} inputs each."
    )

    tested = (as_read[1], kept[1]) if len(parts) == 2 else (as_read[0], places.test)
    sources = (as_read[0], places.train), (as_read[0], places.validation), tested
    keys, validation_keys, test_keys = _keys(encoding, (x, x_validation, x_test), sources)
    compared = (
        (keys[:reserved], y[:reserved], take_rows(x, slice(reserved))),
        (keys[reserved:], y[reserved:], take_rows(x, slice(reserved, None))),
        (validation_keys, y_validation, x_validation),
        (test_keys, y_test, x_test),
    )
    provenance = Provenance.of_parts(
        [
            KeyedRows.of(k, labels if targets.classes else None, rows)
            for k, labels, rows in compared
        ],
        column_checks(parts[0], encoding, settings.ignore),
        targets.classes or (),
        [rule.width for rule in rules],
    ).merge(targets.provenance)
    return Split(
        x=x,
        y=y,
        reserved=reserved,
        x_test=x_test,
        y_test=y_test,
        task=targets.task,
        encoding=encoding,
        image=image,
        notes=tuple(notes),
        doubts=(*unused_settings(dataset, settings), *doubts(parts[0], encoding, settings)),
        provenance=replace(provenance, assume_independent=bool(settings.assume_independent)),
        keys=np.concatenate([keys, validation_keys]),
        benchmark=dataset.benchmark or recognise(x, x_test),
        weight=weight,
        validation=Part(x_validation, y_validation, validation_weight)
        if len(y_validation)
        else None,
        borrows_columns=borrows_sparse or borrows_rules,
        tasks_open=targets.tasks_open,
    )


def _deal_rows(
    parts: Sequence[Rows], kept: HostArray, task: Task | None, settings: DataSettings, seed: int
) -> RowPlaces:
    """Shuffle the rows that are `kept`, and deal them out. `task` is None unless it is declared."""
    order = kept[row_order(len(kept), seed)]
    held_out = 0 if len(parts) == 2 else _share(len(order), settings.test_share)
    test, training = order[:held_out], order[held_out:]
    # From the end, so that they change neither the reserved rows nor a subset.
    available = len(training) - _share(len(training), settings.validation_fraction)
    _check_enough(available)
    # The default ignores `subset` if it can, so that a larger subset contains every smaller one.
    reserved = int(settings.reserved or default_reserved(len(training)))
    _require_counted_rows(available, reserved, settings)
    if not settings.reserved:
        most = min(len(training) // 4, available - (settings.subset or available // 2))
        reserved = grown_reserve(parts[0], training, reserved, most, task, settings)
    end = reserved + settings.subset if settings.subset else available
    return RowPlaces(test, *np.split(training, [reserved, end, available]))


def _column_rules(
    train: Rows,
    reserved: HostArray,
    settings: DataSettings,
    notes: list[str],
    like: Encoding | None,
) -> tuple[tuple[ColumnRule, ...], bool]:
    """Fit a table's rules on the reserved rows, or take over those of `like`.

    The second result says whether those differ from what the reserved rows would have given.
    """
    inputs, trends = train.inputs, list[Trend]()
    if isinstance(inputs, Table):
        sample, whole = inputs.take(reserved), inputs
    elif isinstance(inputs, StreamedRows) and train.head is not None:
        sample = whole = streamed_sample(train.head, inputs, reserved)
        trends = trends_of(inputs) if whole.from_file else []
    else:
        return (), False
    own = fit_rules(sample, len(inputs), settings)
    # A streamed table has no categories. If `like` has some, the weights will be refused.
    if like and like.columns and (whole is inputs or not like.indicator.any()):
        rules = refit_rules(like.columns, sample, settings)
        used = [Counter(rule for rule in each if rule.width) for each in (own, rules)]
        return rules, used[0] != used[1]
    notes += review_rules(own, sample, whole, settings, trends)
    return own, False


def _encoded(
    inputs: Inputs, rules: tuple[ColumnRule, ...], wanted: Sequence[HostArray], notes: list[str]
) -> Sequence[AnyRows]:
    """Encode each list of rows in `wanted`."""
    if isinstance(inputs, Table):
        return apply_rules(rules, inputs, wanted)
    if isinstance(inputs, StreamedRows):
        notes.append(f"The rows stay {'sparse' if inputs.is_sparse else 'on disk'} until needed.")
        chosen = under_rules(rules, inputs) if rules else inputs
        assert chosen is not None, "streamed rows have no categories"
        return [chosen.take(rows) for rows in wanted]
    dtype = inputs.dtype if inputs.ndim > 2 else np.float64
    return [inputs[rows].astype(dtype, copy=False) for rows in wanted]


def _keys(
    encoding: Encoding, encoded: Sequence[AnyRows], sources: Sequence[tuple[Rows, HostArray]]
) -> Iterator[HostArray]:
    """Hash each part's rows as they were given. `sources` has where they stood."""
    lost: dict[int, HostArray] = {}
    for x, (source, places) in zip(encoded, sources, strict=True):
        if encoding.sparse_columns and not isinstance(source.inputs, Table):
            yield row_keys(take_rows(source.inputs, places))
        elif encoding.columns and isinstance(source.inputs, Table):
            if id(source) not in lost:
                lost[id(source)] = lost_in_encoding(encoding.columns, source.inputs)
            yield row_keys(x) + lost[id(source)][places]
        else:
            yield row_keys(x)


def _share(rows: int, fraction: float) -> int:
    return max(1, round(rows * fraction)) if fraction else 0


def _check_enough(rows: int) -> None:
    if rows < MIN_TRAINING_ROWS:
        raise PnnjaxError(
            f"too few rows: {counted(rows, 'sample')} to train on, where at least "
            f"{MIN_TRAINING_ROWS} are needed; give more data or a smaller --test-fraction."
        )


def _require_counted_rows(available: int, reserved: int, settings: DataSettings) -> None:
    if reserved >= available:
        raise PnnjaxError(
            f"reserved = {reserved} leaves none of the {available:,} training rows for the bounds "
            "to count: give a smaller --reserved or --validation-fraction."
        )
    if (settings.subset or 0) > available - reserved:
        raise PnnjaxError(
            f"subset = {settings.subset} is more than the {available - reserved:,} training rows "
            f"beside the {reserved:,} reserved ones: give a smaller --subset."
        )
