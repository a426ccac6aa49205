"""One class for each kind of cfg section. Importing this package registers them all."""

from darkroast.darknet.layers import (
    activation,
    classification,
    convolution,
    dense,
    merging,
    normalisation,
    pooling,
    recurrent,
    region,
    regularising,
    reshaping,
    yolo,
)
from darkroast.darknet.layers.base import LAYERS, Context, DarknetLayer, Example

__all__ = [
    "LAYERS",
    "Context",
    "DarknetLayer",
    "Example",
    "activation",
    "classification",
    "convolution",
    "dense",
    "merging",
    "normalisation",
    "pooling",
    "recurrent",
    "region",
    "regularising",
    "reshaping",
    "yolo",
]
