"""What is plainly measured: errors and norms."""

import numpy as np

from pnnjax.analysis.decisions import predicted_classes, regression_outputs
from pnnjax.training.metrics.base import Evaluation, Metric
from pnnjax.training.records import Record


class Errors(Metric):
    """The mean loss on each part, beside that of a constant answer."""

    def measure(self, evaluation: Evaluation) -> Record:
        problem = evaluation.problem
        record: Record = {
            "precision": "float64" if evaluation.final else "float32",
            "rows": problem.rows,
            "test_rows": len(problem.y_test),
            "test_error": None,
            "baseline_error": problem.task.baseline(problem.counted[1]),
        }
        for part, (_, y) in evaluation.parts.items():
            record[f"{part}_error"] = float(np.mean(evaluation.losses(part)))
            if part != "train":
                record[f"{part}_baseline_error"] = problem.task.baseline(y)
        if problem.validation is not None:
            record["validation_rows"] = len(problem.validation.y)
        return record


class Layers(Metric):
    """Each matrix's norm and radius, and whether it meets its constraint."""

    def measure(self, evaluation: Evaluation) -> Record:
        measured = (evaluation.norms, evaluation.radii, evaluation.constraints)
        return {
            "layers": [
                {"norm": norm, "radius": radius, "feasible": bool(constraint.contains(w))}
                for w, norm, radius, constraint in zip(
                    evaluation.model.matrices, *measured, strict=True
                )
            ]
        }


class ClassesPredicted(Metric):
    """How many different classes the network gives the training rows."""

    tasks = ("classification",)

    def measure(self, evaluation: Evaluation) -> Record:
        chosen = predicted_classes(evaluation.outputs("train")[0])
        return {"classes_predicted": len(np.unique(chosen))}


class ExplainedVariance(Metric):
    """R² on each part."""

    tasks = ("regression",)

    def measure(self, evaluation: Evaluation) -> Record:
        record: Record = {"log_gain": evaluation.log_gain, "test_r2": None}
        for part, (_, y) in evaluation.parts.items():
            predicted = regression_outputs(*evaluation.outputs(part), evaluation.log_gain)
            error = np.mean((predicted - y) ** 2)
            record[f"{part}_r2"] = float(1 - error / y.var()) if np.ptp(y) else None
        return record
