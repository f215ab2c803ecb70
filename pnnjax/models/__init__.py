"""Polynomial networks as Flax NNX modules."""

from typing import TYPE_CHECKING, Any

from pnnjax.deferred import deferred
from pnnjax.models.image import Image
from pnnjax.models.signals import Signal

if TYPE_CHECKING:
    from pnnjax.models.modules import (
        CCP,
        MLP,
        NCP,
        Cascade,
        Conv,
        ConvCCP,
        ImageNetwork,
        PolynomialNetwork,
    )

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


def __getattr__(name: str) -> Any:
    return deferred(__name__, dict.fromkeys(__all__, "modules"), name)


def __dir__() -> list[str]:
    return __all__
