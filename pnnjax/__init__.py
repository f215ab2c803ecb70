"""Norm-constrained polynomial neural networks, with bounds and certificates."""

from pnnjax.utils import attach

__version__ = "0.4.0"
__getattr__, __dir__, __all__ = attach(__name__, __file__)
