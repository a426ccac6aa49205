"""From a picture to a Caffe net's input. Workers import this module, so it must not use torch."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from darkroast.caffe.records import Transform
from darkroast.data.dataset import Arrays
from darkroast.formats.images import Pixels, resize_image


@dataclass(frozen=True)
class Preprocessing:
    blob: str
    channels: int
    size: tuple[int, int]  # width and height that a picture is stretched to, before any crop
    transform: Transform
    rgb: bool = False

    @property
    def shape(self) -> tuple[int, int, int]:
        """Of what the net is given for one picture."""
        height, width = self.transform.crop or self.size[::-1]
        return self.channels, height, width

    def __call__(self, pixels: Pixels) -> Arrays:
        if self.channels == 1:
            import cv2

            pixels = np.asarray(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), np.uint8)
        resized = resize_image(pixels, self.size)
        ordered = resized if self.rgb or self.channels == 1 else resized[..., ::-1]
        return {self.blob: self.transform.apply(ordered)[None]}


@dataclass(frozen=True)
class Pyramid:
    """A picture at falling sizes, one under the other, transposed as MATLAB gave it to MTCNN."""

    SMALLEST_SIDE: ClassVar[int] = 12
    _FIRST_SCALE: ClassVar[float] = 12 / 20  # for faces of 20 pixels
    _LARGEST_SIDE: ClassVar[int] = 1024
    _STEP: ClassVar[float] = 0.709  # halves the area

    level: Preprocessing
    first_size: tuple[int, int] | None = None

    def levels(self, picture_size: tuple[int, int]) -> list[tuple[int, tuple[int, int]]]:
        """Return each level's first row, which is even, and its width and height."""
        width, height = self.first_size or picture_size
        scale = min(self._FIRST_SCALE, self._LARGEST_SIDE / max(width, height))
        scale = 1 if self.first_size else scale
        levels: list[tuple[int, tuple[int, int]]] = []
        top = 0
        while not levels or min(width, height) * scale >= self.SMALLEST_SIDE:
            across, down = (max(self.SMALLEST_SIDE, round(n * scale)) for n in (width, height))
            levels.append((top, (across, down)))
            top, scale = top + down + down % 2, scale * self._STEP
        return levels

    def __call__(self, pixels: Pixels) -> Arrays:
        levels = self.levels((pixels.shape[1], pixels.shape[0]))
        (_, (width, _)), (last_top, (_, last_height)) = levels[0], levels[-1]
        sheet = np.zeros((1, self.level.channels, width, last_top + last_height), np.float32)
        for top, size in levels:
            pixels = resize_image(pixels, size)  # from the level before, against aliasing
            planes = replace(self.level, size=size)(pixels)[self.level.blob]
            sheet[:, :, : size[0], top : top + size[1]] = planes.swapaxes(2, 3)
        return {self.level.blob: sheet}


@dataclass(frozen=True)
class ScaledPicture:
    """A picture in its own proportions, and a row of its height, width and scale in `info`."""

    level: Preprocessing
    info: str
    short_side: int
    longest_side: int

    def factor(self, size: tuple[int, int]) -> float:
        return min(self.short_side / min(size), self.longest_side / max(size))

    def __call__(self, pixels: Pixels) -> Arrays:
        size = (pixels.shape[1], pixels.shape[0])
        factor = self.factor(size)
        width, height = (max(1, round(side * factor)) for side in size)
        info = np.array([[height, width, factor]], np.float32)
        return replace(self.level, size=(width, height))(pixels) | {self.info: info}
