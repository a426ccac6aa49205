"""How a picture becomes a net's input outside training, and how boxes find their way back."""

from dataclasses import dataclass
from typing import Literal

import cv2
import numpy as np
from numpy.typing import NDArray

from darkroast.darknet.data.scales import Size
from darkroast.data.dataset import Arrays
from darkroast.formats.images import Pixels

Floats = NDArray[np.float32]

_LETTERBOX_GREY = 0.5


@dataclass(frozen=True)
class Fitting:
    """Stretch to the net's size; or keep the shape, and pad (letterbox) or cut (crop) to it."""

    size: Size
    channels: int
    mode: Literal["stretch", "letterbox", "crop"]

    def __call__(self, pixels: Pixels) -> Arrays:
        return {"data": np.ascontiguousarray(self.fit(pixels).transpose(2, 0, 1))[None]}

    def fit(self, pixels: Pixels) -> Floats:
        """Return (height, width, channels) values from 0 to 1."""
        pixels = with_channels(pixels, self.channels)
        (width, height), (across, down) = (
            self.size,
            self._scaled((pixels.shape[1], pixels.shape[0])),
        )
        rows = np.arange(min(down, height)) + max(down - height, 0) // 2
        columns = np.arange(min(across, width)) + max(across - width, 0) // 2
        resized = _resample(_resample(pixels, 0, rows, down), 1, columns, across)
        resized /= 255
        if self.mode != "letterbox":
            return resized
        canvas = np.full((height, width, self.channels), _LETTERBOX_GREY, np.float32)
        top, left = (height - down) // 2, (width - across) // 2
        canvas[top : top + down, left : left + across] = resized
        return canvas

    def to_pixels(self, image: Size) -> tuple[Floats, Floats]:
        """Return the scale and shift that take corners, as fractions of the net, to the image."""
        net, scaled, own = (np.array(s * 2) for s in (self.size, self._scaled(image), image))
        scale, shift = net * own / scaled, (scaled - net) / 2 * own / scaled
        return scale.astype(np.float32), shift.astype(np.float32)

    def _scaled(self, image: Size) -> Size:
        (width, height), (across, down) = self.size, image
        if self.mode == "stretch":
            return self.size
        if (width * down < height * across) == (self.mode == "letterbox"):
            return width, max(1, down * width // across)
        return max(1, across * height // down), height


def with_channels(pixels: Pixels, channels: int) -> Pixels:
    if channels == 3:
        return pixels
    return np.asarray(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), np.uint8)[..., None]


def _resample(values: Pixels | Floats, axis: int, wanted: NDArray[np.int64], total: int) -> Floats:
    """Give some of `total` positions, linearly, with the first and last on the source's own."""
    last = values.shape[axis] - 1
    positions = wanted * (last / max(total - 1, 1))
    before = positions.astype(np.intp)
    fractions = (positions - before).astype(np.float32)
    low = values.take(before, axis).astype(np.float32, copy=False)
    result: Floats = values.take(np.minimum(before + 1, last), axis).astype(np.float32, copy=False)
    result -= low
    # Spelt out for each channel, since numpy is slow over a short last axis.
    result *= fractions[:, None, None] if axis == 0 else fractions[:, None].repeat(low.shape[2], 1)
    result += low
    return result
