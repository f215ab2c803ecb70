"""Notice when a user's metric or callback reads anything that comes from the test rows.

A callback that ends a run after reading such a figure has let the test rows choose the network, and
the held-out bound no longer holds. Each function here adds what was read to a set, `seen`.
"""

import copy
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, cast

from pnnjax.training.evaluation import Evaluation
from pnnjax.training.problem import Problem
from pnnjax.training.records import Record

_OF_TEST_ROWS = ("per_class", "confusion", "held_out", "interval", "intervals")


def watched(record: Record, seen: set[str]) -> Record:
    """Copy a record, so that reading one of its test figures is noticed."""
    return cast(Record, _WatchedDict(record, seen, record.get("metrics_from_test_rows", [])))


def watched_evaluation(evaluation: Evaluation, seen: set[str]) -> Evaluation:
    """Copy an evaluation, so that reading its test rows, or anything of theirs, is noticed."""
    problem, twin = object.__new__(_WatchedProblem), copy.copy(evaluation)
    vars(problem).update(vars(evaluation.problem), seen=seen)
    vars(twin).update(
        problem=problem,
        parts=_WatchedDict(evaluation.parts, seen, []),
        _outputs=_WatchedDict(evaluation._outputs, seen, []),
        record=watched(evaluation.record, seen),
    )
    return twin


class _WatchedProblem(Problem):
    def __getattribute__(self, name: str) -> Any:
        if name.endswith("_test"):
            vars(self)["seen"].add(name)
        return super().__getattribute__(name)


class _WatchedDict(dict[str, Any]):
    """A deep copy of a mapping. `metrics` names those of a user's metrics that read test rows."""

    def __init__(self, entries: Mapping[str, Any], seen: set[str], metrics: list[str]) -> None:
        self._seen, self._metrics = seen, metrics
        super().__init__({key: self._copied(value) for key, value in entries.items()})

    def __getitem__(self, key: str) -> Any:
        self._note([key])
        return super().__getitem__(key)

    def get(self, key: str, default: Any = None) -> Any:
        self._note([key])
        return super().get(key, default)

    def pop(self, key: str, *default: Any) -> Any:
        self._note([key])
        return super().pop(key, *default)

    def __iter__(self) -> Iterator[str]:
        # Defining this makes dict(record) and ** go through __getitem__.
        return super().__iter__()

    def items(self) -> Any:
        self._note(self.keys())
        return super().items()

    def values(self) -> Any:
        self._note(self.keys())
        return super().values()

    def __reduce__(self) -> Any:
        return dict, (dict(self),)

    def _copied(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self._copied(entry) for entry in value]
        return _WatchedDict(value, self._seen, self._metrics) if isinstance(value, dict) else value

    def _note(self, keys: Iterable[str]) -> None:
        for key in keys:
            is_test_figure = (key.startswith("test") and key != "test_rows") or key in _OF_TEST_ROWS
            is_gap = key in ("gap", "measured_gap") and isinstance(super().get(key), float)
            # A metric's numbers stand under its name, and its bounds under "name.key".
            is_metric = any(key == name or key.startswith(f"{name}.") for name in self._metrics)
            if is_test_figure or is_gap or is_metric:
                self._seen.add(key)
