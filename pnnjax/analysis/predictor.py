"""Predict from raw rows with a trained network. A `Run` and an export both do so through this."""

import math
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from pnnjax.bounds.checks import real
from pnnjax.data import DataSettings, Encoding
from pnnjax.data.arrays import check_labels
from pnnjax.data.features import PIXELWISE
from pnnjax.data.input_map import InputMap, LazyInputs
from pnnjax.data.settings import describe_unread
from pnnjax.data.threat import Threat
from pnnjax.errors import PnnjaxError, warn
from pnnjax.evaluation.intervals import Intervals, OutputScale
from pnnjax.evaluation.outputs import (
    Calibration,
    float64_outputs,
    log_softmax,
    predicted_classes,
)
from pnnjax.evaluation.robustness import Certifier
from pnnjax.models.network import HostOutputs, Network
from pnnjax.norms import namespace
from pnnjax.utils.arrays import HostArray
from pnnjax.utils.blocks import AnyRows
from pnnjax.utils.messages import join_values

if TYPE_CHECKING:
    from pnnjax.models import PolynomialNetwork

_CLIPPED = (
    "Clipped {:,} of {:,} rows, which lie far from the training rows, so their predictions are not "
    "the polynomial's values. Counting from 0, they are {}."
)


@dataclass(frozen=True, eq=False)
class Predictor:
    """A network with the maps into and out of it, as `pnnjax.load_predictor` returns it.

    It holds no row of data. `inputs`, `encoded`, `predict`, `predict_interval`, `predict_proba`,
    `logits`, `is_clipped`, `certified_radii`, `is_certified`, `counterexamples`, `model` and
    `classes` are as for a `Run`, which documents their arguments.

    Attributes:
        network: What computes the outputs. As a rule it is a stored circuit, which needs no JAX.
        load_model: Builds or returns the Flax model.
        encoding: The map from the user's columns and labels to numbers.
        input_map: The map from those numbers into the unit ball.
        target: In regression, the map from the output to the target's units.
        calibrate: Returns the scale of the logits. It is called only if they are needed.
        load_intervals: Returns a regression's intervals, likewise.
    """

    network: Network
    load_model: Callable[[], "PolynomialNetwork"]
    encoding: Encoding
    input_map: InputMap
    target: OutputScale
    calibrate: Callable[[], Calibration]
    load_intervals: Callable[[], Intervals]

    @property
    def model(self) -> "PolynomialNetwork":
        """The Flax model, which is built when it is first used."""
        return self.load_model()

    @property
    def classes(self) -> tuple[Any, ...] | None:
        """The labels, or None in regression."""
        return self.encoding.classes

    @cached_property
    def calibration(self) -> Calibration:
        """The map from a classifier's output to its logits."""
        self.require_classes("a probability or a logit")
        return self.calibrate()

    def inputs(self, data: Any, reader: DataSettings | None = None) -> Any:
        """Map raw rows to the network's inputs."""
        return self.input_map.apply(self._raw(data, reader))

    def predict(self, data: Any, reader: DataSettings | None = None) -> Any:
        """Predict each raw row's label, or its target in the original units."""
        raw = self._raw(data, reader)
        outputs = self._run(raw)
        if len(clipped := np.flatnonzero(self._find_clipped(raw, outputs))):
            warn([_CLIPPED.format(len(clipped), len(raw), join_values(clipped.tolist()))])
        if self.classes is not None:
            return np.array(self.classes)[predicted_classes(outputs[0])]
        return self.target.predictions(outputs)

    def is_clipped(self, data: Any, reader: DataSettings | None = None) -> Any:
        """Mark the raw rows whose prediction is not the polynomial's, because of clipping."""
        raw = self._raw(data, reader)
        return self._find_clipped(raw, self._run(raw))

    def predict_interval(
        self, data: Any, coverage: float = 0.9, reader: DataSettings | None = None
    ) -> tuple[Any, Any]:
        """Return the lower and the upper end of each raw row's prediction interval."""
        width = self.intervals.half_width(coverage)
        predictions = self.predict(data, reader)
        return predictions - width, predictions + width

    @cached_property
    def intervals(self) -> Intervals:
        """The widths of a regression's prediction intervals."""
        if self.classes is not None:
            raise PnnjaxError(
                "an interval needs a regression, and this run has classes; ask for probabilities"
            )
        return self.load_intervals()

    def predict_proba(self, data: Any, reader: DataSettings | None = None) -> Any:
        """Predict the probability of each class for each raw row."""
        return self.predict_with_proba(data, reader)[1]

    def predict_with_proba(self, data: Any, reader: DataSettings | None = None) -> tuple[Any, Any]:
        """Return the results of `predict` and `predict_proba`, from one pass over the rows."""
        calibration, outputs = self.calibration, self._outputs(data, reader)
        labels = np.array(self.classes)[predicted_classes(outputs[0])]
        return labels, np.exp(log_softmax(calibration.logits(*outputs)))

    def logits(self, data: Any, reader: DataSettings | None = None) -> Any:
        """Compute calibrated logits. JAX can trace this if the features are computed in JAX."""
        if namespace(data) is np:
            return self.calibration.logits(*self._outputs(data, reader))
        import jax

        if isinstance(data, jax.core.Tracer):
            self.require_differentiable("tracing `logits`")
        with jax.core.eval_context():
            calibration = self.calibration
        if not self.input_map.is_pixelwise:
            return calibration.logits(*self._outputs(data, reader))
        x = self.input_map.traced(self.encoding.traced(data))
        return calibration.logits(*self.network.log_output(x))

    def certified_radii(self, data: Any, reader: DataSettings | None = None) -> Any:
        """Find for each raw row the ℓ2 distance within which its predicted class cannot change."""
        certifier, raw = self._certifier(reader), self.encoded(data, reader)
        return certifier.find_radii(raw, certifier.classify(raw))

    def is_certified(self, data: Any, epsilon: float, reader: DataSettings | None = None) -> Any:
        """Mark the raw rows whose class no attack within `epsilon` and the range can change."""
        certifier, raw = self._certifier(reader, epsilon), self.encoded(data, reader)
        return certifier.certify(raw, certifier.classify(raw))

    def counterexamples(self, data: Any, reader: DataSettings | None = None) -> Any:
        """Find for each raw row the nearest one that gets another class."""
        nearest = self._certifier(reader).find_counterexamples(self.encoded(data, reader))
        return self.encoding.replace_numbers(data, nearest)

    def threat(self, epsilon: float = 0.0) -> Threat:
        """Describe the attacks that move a raw row by at most `epsilon`."""
        self.require_classes("robustness")
        if not 0 <= real("epsilon", epsilon) < math.inf:
            raise PnnjaxError(
                f"epsilon {epsilon} is not allowed; give 0 or more, in the data's units"
            )
        return Threat(self.encoding, self.input_map, epsilon)

    def _certifier(self, reader: DataSettings | None, epsilon: float = 0.0) -> Certifier:
        threat = self.threat(epsilon)
        if reader and reader.missing is not None:  # An input jumps at these markers too.
            markers = (*(self.encoding.missing or ()), *reader.missing)
            threat = replace(threat, encoding=replace(self.encoding, missing=markers))
        return Certifier(self.network, threat)

    def indices(self, labels: Any, rows: int) -> Any:
        """Convert one label for each of `rows` rows to its index in `classes`."""
        names, given = list(self.classes or ()), check_labels(labels, "y").tolist()
        if len(given) != rows or not set(given) <= set(names):
            raise PnnjaxError(
                f"y does not fit; give {rows:,} labels among {join_values(self.classes or ())}"
            )
        return np.array([names.index(label) for label in given])

    def require_classes(self, purpose: str) -> None:
        """Refuse a regression. `purpose` names what needs classes, for the message."""
        if self.classes is None:
            raise PnnjaxError(f"{purpose} needs classes, and this is a regression; use `predict`")

    def require_differentiable(self, purpose: str) -> None:
        """Refuse a feature map that JAX cannot differentiate. `purpose` is for the message."""
        if not self.input_map.is_pixelwise:
            raise PnnjaxError(
                f"{purpose} needs gradients, and features {self.input_map.features} is computed "
                f"outside JAX; train with features {' or '.join(PIXELWISE)}"
            )

    def encoded(self, data: Any, reader: DataSettings | None = None) -> Any:
        """Encode raw rows as numbers, without applying the input map."""
        return np.asarray(self._raw(data, reader))

    def _raw(self, data: Any, reader: DataSettings | None) -> Any:
        """Encode rows from a file or from memory. Large ones are read only when indexed."""
        if isinstance(data, str | os.PathLike):
            return self.encoding.read_lazily(data, reader)
        if reader is not None:
            warn(describe_unread(reader, (), "rows in memory"))
        return self.encoding.encode_lazily(data)

    def _outputs(self, data: Any, reader: DataSettings | None) -> tuple[Any, Any]:
        """Run the network on raw rows in float64, a block at a time."""
        return self._run(self._raw(data, reader))

    def _run(self, raw: AnyRows) -> HostOutputs:
        return float64_outputs(self.network, LazyInputs(raw, self.input_map))

    def _find_clipped(self, raw: AnyRows, outputs: HostOutputs) -> HostArray:
        """Mark the rows that the input map has clipped, or whose prediction has been."""
        is_clipped = self.input_map.find_clipped(raw, lengths_matter=self.classes is None)
        if self.target.limits is None:
            return is_clipped
        unlimited = self.target._replace(limits=None).standardised(outputs)
        return is_clipped | (unlimited != self.target.standardised(outputs))
