"""The rows that a user gives to `evaluate` or `evaluator`: checked, and ready to be measured."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from pnnjax.analysis.certification import Inputs, require_columns
from pnnjax.bounds import checks
from pnnjax.bounds.from_scores import checked_classes
from pnnjax.bounds.sample import as_rows
from pnnjax.data.provenance import Provenance
from pnnjax.errors import PnnjaxError
from pnnjax.models import PolynomialNetwork
from pnnjax.norms import vector_norm
from pnnjax.training.problem import Problem
from pnnjax.training.tasks import TASKS, Classification, Regression
from pnnjax.utils.arrays import HostArray

# Rows that were given length 1 in float32 are this near it.
_UNIT_ROWS = 1e-6


@dataclass(frozen=True, eq=False)
class GivenRows:
    """All that is known before the model is."""

    problem: Problem
    provenance: Provenance
    p: float

    @classmethod
    def of(
        cls,
        train: tuple[ArrayLike, ArrayLike],
        test: tuple[ArrayLike | None, ArrayLike | None],
        x_reserved: ArrayLike | None,
        *,
        task: str,
        p: float,
        candidates: int,
        assume_independent: bool,
    ) -> Self:
        if task not in TASKS:
            raise PnnjaxError(f"task {task!r} is unknown; use {' or '.join(TASKS)}")
        given_x, given_y = test
        if (given_x is None) != (given_y is None):
            raise PnnjaxError("only one of x_test and y_test was given; give both or neither")
        p, classifies = checks.exponent(p), TASKS[task] is Classification
        x, y = _checked(*train, "", classifies)
        x_test, y_test, reserved = x[:0], y[:0], x[:0]
        if given_x is not None and given_y is not None:
            x_test, y_test = _checked(given_x, given_y, "_test", classifies)
        if x_reserved is not None and np.size(x_reserved):
            reserved = as_rows(x_reserved, "x_reserved")
        for name, rows in (("x_test", x_test), ("x_reserved", reserved)):
            if rows.shape[1] != x.shape[1]:
                raise PnnjaxError(
                    f"{name} has {rows.shape[1]} columns and x has {x.shape[1]}; give the same ones"
                )
        provenance = Inputs(x, y, x_test, y_test, reserved).provenance(
            classifies=classifies, assume_independent=assume_independent
        )
        norms = {"train": vector_norm(x, p), "test": vector_norm(x_test, p)}
        # Rounded up. Dividing a row by its norm puts it in the ball, and changes no class.
        log_norms = {part: np.log(np.where(n > 0, n, 1)) + 1e-13 for part, n in norms.items()}
        largest = max(each.max(initial=0) for each in (*norms.values(), vector_norm(reserved, p)))
        problem = Problem(
            np.concatenate([reserved, x]),
            np.concatenate([np.zeros(len(reserved), y.dtype), y]),  # Those labels are never read.
            len(reserved),
            x_test,
            y_test,
            Classification(()) if classifies else Regression(),
            checks.count("candidates", candidates),
            input_bound=float(largest),
            log_input_norms=log_norms if classifies else None,
        )
        return cls(problem, provenance, p)

    def problem_for(self, model: PolynomialNetwork) -> Problem:
        """Refuse a model that does not fit these rows, and give the task its number of classes."""
        if not isinstance(model, PolynomialNetwork):
            raise PnnjaxError(f"model is a {type(model).__name__}; give a PolynomialNetwork")
        if any(w.ndim != 2 for w in model.matrices):
            raise PnnjaxError("the model is a stack of networks; map over it with nnx.vmap")
        problem, outputs = self.problem, len(model.matrices[-1])
        require_columns(model, problem.x, "x")
        if isinstance(problem.task, Regression):
            if outputs != 1:
                raise PnnjaxError(
                    f"the network has {outputs} outputs; give a regression one output"
                )
            return problem
        for part, (_, y) in problem.parts().items():
            checked_classes(y, len(y), outputs, "y" if part == "train" else "y_test")
        return replace(problem, task=Classification(tuple(range(max(outputs, 2)))))

    def radii_for(self, model: PolynomialNetwork) -> tuple[float, ...]:
        """Give the default radii for inputs of norm B: each matrix that reads them gets 1/B."""
        radii, bound = model.radii_for(self.p), self.problem.input_bound
        if math.isclose(bound, 1, rel_tol=_UNIT_ROWS) or not bound:
            return radii
        try:
            first = model.circuit().input_matrices
        except PnnjaxError:
            first = {0}
        return tuple(r / bound if j in first else r for j, r in enumerate(radii))


def _checked(
    x: ArrayLike, y: ArrayLike, part: str, classifies: bool
) -> tuple[HostArray, HostArray]:
    rows = as_rows(x, f"x{part}")
    if classifies:
        return rows, checked_classes(y, len(rows), None, f"y{part}")
    targets = as_rows(np.reshape(y, (-1, 1)), f"y{part}")[:, 0].astype(np.float64)
    if len(targets) != len(rows):
        raise PnnjaxError(
            f"x{part} has {len(rows):,} rows and y{part} {len(targets):,}; give one target for each"
        )
    return rows, targets
