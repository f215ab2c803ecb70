"""Generalization bounds as formulas on arrays, in float64 logarithms and without JAX."""

from pnnjax.utils import attach

__getattr__, __dir__, __all__ = attach(__name__, __file__)
