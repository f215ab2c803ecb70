"""Polynomial networks as Flax NNX modules."""

from pnnjax.models.cascade import Cascade
from pnnjax.models.convolutional import Conv, ConvCCP, ImageNetwork
from pnnjax.models.image import Image
from pnnjax.models.mlp import MLP
from pnnjax.models.network import PolynomialNetwork
from pnnjax.models.product import CCP, NCP
from pnnjax.models.signals import Signal

__all__ = [
    "CCP",
    "MLP",
    "NCP",
    "Cascade",
    "Conv",
    "ConvCCP",
    "Image",
    "ImageNetwork",
    "PolynomialNetwork",
    "Signal",
]
