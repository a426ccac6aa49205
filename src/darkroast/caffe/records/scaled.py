"""Whole images with their boxes in pixels, one at a time, as region proposal networks take them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from darkroast.caffe.records.boxed import BoxRecords
from darkroast.data.box_records import BoxedImage, BoxSource
from darkroast.data.dataset import Arrays, Draw
from darkroast.errors import BadSample
from darkroast.formats.images import Pixels, resize_image

_SMALLEST_SIDE = 32


@dataclass(frozen=True)
class Scaling:
    """Bring the short side to a size, unless the long one would then pass `longest`."""

    shortest: Sequence[int]  # training draws one of them, and testing takes the first
    longest: int
    mean: Sequence[float]  # blue, green, red

    def factor(self, size: tuple[int, int], choice: int = 0) -> float:
        return min(self.shortest[choice] / min(size), self.longest / max(size))

    def __call__(self, pixels: Pixels, choice: int = 0) -> tuple[NDArray[np.float32], float]:
        """Return 1 x 3 x H x W, blue first and less the mean, and the factor."""
        height, width = pixels.shape[:2]
        factor = self.factor((width, height), choice)
        resized = resize_image(
            pixels, (max(1, round(width * factor)), max(1, round(height * factor)))
        )
        centred = np.subtract(resized[..., ::-1], self.mean, dtype=np.float32)
        return centred.transpose(2, 0, 1)[None], factor


class RegionRecords(BoxRecords):
    """py-faster-rcnn's tops: the image; its height, width and factor; and rows of box and label.

    Corners name whole pixels, from 0. Difficult and ignored objects are left out, or
    `with_ignored` have the label 0.
    """

    def __init__(
        self,
        boxes: BoxSource,
        tops: Sequence[str],
        scaling: Scaling,
        *,
        flip: bool,
        with_ignored: bool = False,
    ) -> None:
        super().__init__(boxes, tops, region_shapes(scaling), shuffle=True)
        self._scaling, self._flip, self._with_ignored = scaling, flip, with_ignored

    def read(self, index: int) -> BoxedImage:
        image = super().read(index)
        if min(image.size) * self._scaling.factor(image.size) < _SMALLEST_SIDE:
            raise BadSample(f"is {image.size[0]}x{image.size[1]}: too narrow once it is scaled")
        return image

    def assemble(self, draws: Sequence[Draw[BoxedImage]], iteration: int) -> Arrays:
        (draw,) = draws
        image, generator = draw.record, draw.generator()
        objects, pixels = image.objects.in_pixels(image.size), image.pixels
        boxes = objects.boxes.clip(0, image.size * 2)
        if self._flip and generator.random() < 0.5:
            pixels = pixels[:, ::-1]
            boxes[:, [0, 2]] = image.size[0] - boxes[:, [2, 0]]
        data, factor = self._scaling(pixels, int(generator.integers(len(self._scaling.shortest))))
        boxes[:, 2:] = np.maximum(boxes[:, 2:] - 1, boxes[:, :2])
        rows = np.column_stack([boxes * factor, (objects.classes + 1) * objects.ordinary])
        rows = rows[objects.ordinary | self._with_ignored]
        info = np.array([[*data.shape[2:], factor]], np.float32)
        return dict(zip(self.tops, (data, info, rows.astype(np.float32)), strict=True))


def region_shapes(scaling: Scaling) -> list[tuple[int, ...]]:
    return [(1, 3, max(scaling.shortest), scaling.longest), (1, 3), (1, 5)]
