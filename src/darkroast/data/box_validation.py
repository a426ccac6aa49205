"""Labelled images, one to a batch, prepared as for `predict` and with their objects beside them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields
from typing import Any

import numpy as np

from darkroast.data.box_records import BoxDataset, BoxedImage, BoxSource
from darkroast.data.dataset import Arrays, Draw
from darkroast.formats.annotations.objects import Objects
from darkroast.formats.images import Pixels

_SIZE, _OBJECT = "true size", "true "


class PreparedBoxes(BoxDataset):
    def __init__(self, boxes: BoxSource, prepare: Callable[[Pixels], Arrays]) -> None:
        super().__init__(boxes)
        self._prepare = prepare

    def assemble(self, draws: Sequence[Draw[BoxedImage]], iteration: int) -> Arrays:
        (image,) = (draw.record for draw in draws)
        truths = {
            _OBJECT + name: v for name, v in vars(image.objects.in_pixels(image.size)).items()
        }
        return {**self._prepare(image.pixels), **truths, _SIZE: np.array(image.size)}


def unpack(tensors: Mapping[str, Any]) -> tuple[dict[str, Any], tuple[int, int], Objects]:
    """Return a batch's inputs, the image's width and height, and its objects in pixels."""
    inputs = {name: value for name, value in tensors.items() if not name.startswith(_OBJECT)}
    width, height = tensors[_SIZE].tolist()
    parts = (tensors[_OBJECT + field.name].cpu().numpy() for field in fields(Objects))
    return inputs, (width, height), Objects(*parts)
