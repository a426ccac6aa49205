"""The two resamplings behind `caffe.io.resize_image`."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from darkroast.errors import UsageError

Floats = NDArray[Any]


def resize_picture(picture: Floats, size: Sequence[int], order: int) -> Floats:
    """As scikit-image does since 0.15: blur what shrinks, then sample at the pixels' centres."""
    factors = [old / new for old, new in zip(picture.shape, size, strict=False)]
    down, across = (_gaussian((factor - 1) / 2) for factor in factors)
    values = cv2.sepFilter2D(picture.astype(np.float64), -1, across, down).reshape(picture.shape)
    centres = [(np.arange(n) + 0.5) * factor - 0.5 for n, factor in zip(size, factors, strict=True)]
    return np.clip(_sample(values, centres, order), values.min(), values.max())


def zoom(values: Floats, size: Sequence[int], order: int) -> Floats:
    """As scipy does: the corners stay where they are."""
    places = [np.linspace(0, old - 1, new) for old, new in zip(values.shape, size, strict=False)]
    return _sample(values, places, order)


def _gaussian(sigma: float) -> Floats:
    radius = int(4 * max(sigma, 0) + 0.5)
    return cv2.getGaussianKernel(2 * radius + 1, sigma)


def _sample(values: Floats, places: Sequence[Floats], order: int) -> Floats:
    """Interpolate one axis after the other. Beyond an edge lies the values' mirror image."""
    for at in places:
        taps = np.floor(at).astype(int)[:, None] + np.arange(-1, 3)
        mirrored = np.pad(np.arange(len(values)), 2, "reflect")[taps + 2]
        values = np.einsum("nt,ntwk->wnk", _weights(at[:, None] - taps, order), values[mirrored])
    return values


def _weights(offsets: Floats, order: int) -> Any:
    """Nearest, linear, or the Catmull-Rom cubic."""
    d = np.abs(offsets)
    if order == 0:
        return ((offsets >= -0.5) & (offsets < 0.5)).astype(float)
    if order == 1:
        return np.maximum(1 - d, 0)
    if order == 3:
        near, far = (1.5 * d - 2.5) * d * d + 1, ((2.5 - 0.5 * d) * d - 4) * d + 2
        return np.where(d < 1, near, np.where(d < 2, far, 0))
    raise UsageError(f"interp_order {order} is not supported", fix="use 0, 1 or 3")
