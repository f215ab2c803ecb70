"""Measurements on a class of networks or on one trained network."""

from pnnjax.utils import attach

__getattr__, __dir__, __all__ = attach(__name__, __file__)
