"""Polynomial networks as Flax NNX modules."""

from pnnjax.utils import attach

__getattr__, __dir__, __all__ = attach(__name__, __file__)
