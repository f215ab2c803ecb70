"""Certify that no small change to a raw row can change its class. Nothing here imports JAX.

If the network has degree 2 and its input map is affine, the lead of one class over another is a
quadratic in the raw row. bounds/trust_region.py then gives the exact distance to another class.
Any other network gets the loose radius of safe_angles.py.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from pnnjax.bounds.trust_region import Curvature
from pnnjax.data.threat import Threat
from pnnjax.errors import PnnjaxError
from pnnjax.evaluation.outputs import float64_outputs, predicted_classes
from pnnjax.evaluation.safe_angles import raw_radii, rounding_share, safe_angles
from pnnjax.models.expansion import expand_network
from pnnjax.models.network import Network
from pnnjax.norms import frobenius_norm, vector_norm
from pnnjax.utils.arrays import HostArray
from pnnjax.utils.blocks import by_blocks

# Rounding the inputs to float32 changes a quadratic form by at most 2^-23 of its size. The rest of
# this share covers the float64 arithmetic that turns the form into g, s and A.
_INPUT_ROUNDING = 2.0**-23 + 1e-8
# A counterexample goes this share past the tie.
_OVERSHOOT = 1e-6
# If the nearest change is undone by clipping, these multiples of its length are tried instead.
_LONGER = 1 + np.geomspace(1e-3, 10, 25)
_BLOCK_ROWS = 128


class _Lead(NamedTuple):
    """The lead of one class over one rival, for some rows of that class.

    Attributes:
        rows: The indices of those rows.
        form: The matrix Q of the lead zᵀQz, where z is the input before the last division.
        allowance: After a change e of z, rounding moves the lead by under this times ‖z‖² + ‖e‖².
        curvature: The matrix A, which has the allowance for ‖e‖² in it.
    """

    rows: HostArray
    form: HostArray
    allowance: float
    curvature: Curvature


@dataclass(frozen=True, eq=False)
class Certifier:
    """Answers questions about how far encoded rows can move. `y` always holds class indices."""

    network: Network
    threat: Threat

    @cached_property
    def why_loose(self) -> str | None:
        """The reason why this network's radii are not exact, or None if they are."""
        try:
            _ = self._forms
        except PnnjaxError as refusal:
            return str(refusal)
        return None

    def classify(self, raw: HostArray) -> HostArray:
        """Give each row the class that `predict` gives it."""
        return predicted_classes(float64_outputs(self.network, self.threat.input_map.apply(raw))[0])

    def find_radii(self, raw: HostArray, y: HostArray) -> HostArray:
        """Find the ℓ2 distance within which each row has the class y, whatever the range is."""
        if self.why_loose:
            return self.find_loose_radii(raw, y)["l2"]
        radii = self._find_ceilings(raw, y)
        for lead in self._list_leads(y):
            found = self._apply(lead.curvature.find_radii, lead, raw) * self._unit
            radii[lead.rows] = np.minimum(radii[lead.rows], found)
        return radii

    def find_loose_radii(self, raw: HostArray, y: HostArray) -> dict[str, HostArray]:
        """Find the radii in "l2" and "linf" that need no degree 2."""
        input_map = self.threat.input_map
        if not input_map.is_pixelwise:
            raise PnnjaxError(
                f"a certified radius needs to know how features {input_map.features} moves with "
                "the row; train with features none"
            )
        ceilings = self._find_ceilings(raw, y)
        angles = safe_angles(self.network, input_map.apply(raw), np.where(ceilings > 0, y, 0))
        smooth = raw_radii(input_map, raw, angles, self.threat.free)
        return {norm: np.minimum(radii, ceilings) for norm, radii in smooth.items()}

    def certify(self, raw: HostArray, y: HostArray, radii: HostArray | None = None) -> HostArray:
        """Mark each row that is proved to have the class y under every attack of the threat.

        `radii` may have the result of `find_radii`, which settles most rows.
        """
        epsilon = self.threat.epsilon
        if self.why_loose or not epsilon:
            return (self.find_radii(raw, y) if radii is None else radii) > epsilon
        is_safe = np.zeros(len(y), bool) if radii is None else radii > epsilon
        is_open = ~is_safe & (self._find_ceilings(raw, y) > epsilon)
        for lead in self._list_leads(y, among=is_open):
            is_open[lead.rows] = self._search_range(lead, raw, epsilon)[0]
        return is_safe | is_open

    def find_counterexamples(self, raw: HostArray) -> HostArray:
        """Find the nearest row of another class for each row, or NaN where none is found."""
        if self.why_loose:
            raise PnnjaxError(f"there are no exact counterexamples, as {self.why_loose}")
        y, flat = self.classify(raw), raw.reshape(len(raw), -1).astype(float)
        nearest, distances = np.full(flat.shape, np.nan), np.full(len(y), math.inf)
        clipped = self.threat.clip(flat)

        def keep_nearer(rows: HostArray, changes: HostArray) -> HostArray:
            """Keep the changes that are nearer and work. Return which are nearer but fail."""
            moved = np.where(changes == 0, flat[rows], clipped[rows] + changes * self._unit)
            lengths = np.linalg.norm(moved - flat[rows], axis=1)
            is_nearer = lengths < distances[rows]
            works = is_nearer.copy()
            if is_nearer.any():
                tried = moved[is_nearer].reshape(-1, *raw.shape[1:])
                works[is_nearer] = self.classify(tried) != y[rows[is_nearer]]
            nearest[rows[works]], distances[rows[works]] = moved[works], lengths[works]
            return is_nearer & ~works

        # Here rounding is counted for the row's own class, so that `predict` agrees with each root.
        for lead in self._list_leads(y, side=1):
            changes = self._apply(lead.curvature.find_nearest_roots, lead, raw, side=1)
            changes *= (1 + _OVERSHOOT) * (self.threat.slopes != 0)
            is_clipped = keep_nearer(lead.rows, changes)
            for row, change in zip(lead.rows[is_clipped], changes[is_clipped], strict=True):
                alone = lead._replace(rows=np.array([row]))
                for epsilon in _LONGER * vector_norm(change, 2) * self._unit:
                    change = self._search_range(alone, raw, epsilon, side=1)[1]
                    if not keep_nearer(alone.rows, change).any():
                        break
        return nearest.reshape(raw.shape)

    @cached_property
    def _forms(self) -> tuple[HostArray, float]:
        """Each class's output as a matrix Q_c, and a bound on the pass's rounding over ‖z‖²."""
        network = self.network.to_frozen("an exact radius", sums=True)
        found, input_map = network.circuit.homogeneity, self.threat.input_map
        if found.other_activations or found.degree != 2:
            what = "is no polynomial" if found.other_activations else f"has degree {found.degree}"
            raise PnnjaxError(
                f"the network {what}; for exact radii use --depth 2, with the activation t²"
            )
        if not input_map.is_affine:
            raise PnnjaxError("its input map is not affine; train with --robust, or --features raw")
        factors, coefficients = expand_network(network)
        halves = np.zeros((max(len(coefficients), 2), input_map.size, input_map.size))
        # A single output is the lead of class 1, so class 0 keeps the zero matrix.
        halves[-len(coefficients) :, factors[:, 0], factors[:, 1]] = coefficients / 2
        # With every weight made positive, the output at a row of ones is the sum of all the
        # magnitudes that any entry of a Q_c is made of.
        steps = tuple(step._replace(power=abs(step.power)) for step in network.circuit.operations)
        positive = network.of(
            replace(network.circuit, operations=steps), [*map(abs, network.matrices)]
        )
        magnitude = math.exp(positive.log_output(np.ones((1, input_map.size)))[1][0]) or 1.0
        return (halves + halves.mT) / magnitude, 4 * rounding_share(network)

    @cached_property
    def _unit(self) -> float:
        """The length in the data's units that moves no input by more than 1."""
        return 1 / (float(self.threat.slopes.max()) or 1.0)

    def _find_ceilings(self, raw: HostArray, y: HostArray) -> HostArray:
        """Limit each radius by the nearest jump of an input, or to 0 if no output has the class."""
        has_output = y < max(len(self.network.matrices[-1]), 2)
        return np.where(has_output, self.threat.find_distance_to_a_jump(raw), 0.0)

    def _list_leads(
        self, y: HostArray, among: HostArray | None = None, side: int = -1
    ) -> Iterator[_Lead]:
        """Yield each class's lead over each rival, with one eigendecomposition for each pair.

        Args:
            y: The rows' classes.
            among: Which rows are wanted. The caller may narrow it down between two leads.
            side: -1 counts rounding against a row's own class, and 1 counts it in its favour.
        """
        (forms, rounding), positions = self._forms, self.threat.positions
        slopes = self.threat.slopes * self._unit
        for pair in itertools.combinations(range(len(forms)), 2):
            is_wanted = True if among is None else among
            first, second = (np.flatnonzero((y == each) & is_wanted) for each in pair)
            if not len(first) + len(second):
                continue
            form = forms[pair[0]] - forms[pair[1]]
            allowance = 2 * (_INPUT_ROUNDING * float(frobenius_norm(form)) + rounding)
            curvature = Curvature.of(slopes[:, None] * form[np.ix_(positions, positions)] * slopes)
            for sign, rows in ((1, first), (-1, second)):
                if len(rows):
                    shifted = curvature.times_plus(sign, side * allowance)
                    yield _Lead(rows, sign * form, allowance, shifted)

    def _apply(
        self, method: Callable[..., Any], lead: _Lead, raw: HostArray, side: int = -1
    ) -> Any:
        """Call `method(g, s)` on blocks of a lead's rows."""
        return self._map_blocks(lambda rows: method(*self._expand(lead, rows, side)), lead, raw)

    def _search_range(
        self, lead: _Lead, raw: HostArray, epsilon: float, side: int = -1
    ) -> tuple[HostArray, HostArray]:
        """Call `Curvature.search_range` on blocks of a lead's rows."""

        def search(rows: HostArray) -> tuple[HostArray, HostArray]:
            clip, flat = self.threat.clip, rows.reshape(len(rows), -1)
            ends = self.threat.find_range(rows)
            lower, upper = ((clip(end) - clip(flat)) / self._unit for end in ends)
            g, s = self._expand(lead, rows, side)
            return lead.curvature.search_range(g, s, lower, upper, epsilon / self._unit)

        return self._map_blocks(search, lead, raw)

    def _expand(self, lead: _Lead, raw: HostArray, side: int) -> tuple[HostArray, HostArray]:
        """Compute g and s of the lead around each row."""
        input_map = self.threat.input_map
        z = np.asarray(input_map.lift(raw))
        products = z @ lead.form
        # A row that is far shorter than the floor would vanish in float32.
        sizes = (z**2).sum(axis=1) + (1e-20 * input_map.floor) ** 2
        g = (z * products).sum(axis=1) + side * lead.allowance * sizes
        return g, products[:, self.threat.positions] * (self.threat.slopes * self._unit)

    @staticmethod
    def _map_blocks(function: Callable[[HostArray], Any], lead: _Lead, raw: HostArray) -> Any:
        with np.errstate(all="ignore"):  # A NaN fails every comparison, and certifies nothing.
            return by_blocks(function, raw[lead.rows], max_rows=_BLOCK_ROWS)
