"""From a picture to a Caffe net's input. Workers import this module, so it must not use torch."""

from dataclasses import dataclass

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

    def __call__(self, pixels: Pixels) -> Arrays:
        if self.channels == 1:
            import cv2

            pixels = np.asarray(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), np.uint8)
        resized = resize_image(pixels, self.size)
        ordered = resized if self.rgb or self.channels == 1 else resized[..., ::-1]
        return {self.blob: self.transform.apply(ordered)[None]}
