"""SSD's changes to a picture, on 8-bit BGR: distort_param and resize_param."""

from dataclasses import dataclass

import cv2
import numpy as np

from darkroast.formats.caffe import schema
from darkroast.formats.caffe.schema import Message
from darkroast.formats.images import Pixels

_INTERPOLATIONS = {
    1: cv2.INTER_LINEAR,
    2: cv2.INTER_AREA,
    3: cv2.INTER_NEAREST,
    4: cv2.INTER_CUBIC,
    5: cv2.INTER_LANCZOS4,
}
_BORDERS = {
    "CONSTANT": cv2.BORDER_CONSTANT,
    "MIRRORED": cv2.BORDER_REFLECT_101,
    "REPEAT_NEAREST": cv2.BORDER_REPLICATE,
}
_LEVELS = np.arange(256.0)
_HUES = 180


@dataclass(frozen=True)
class Distortion:
    """Each change is a probability, then the least and the greatest amount."""

    brightness: tuple[float, float, float]
    contrast: tuple[float, float, float]
    saturation: tuple[float, float, float]
    hue: tuple[float, float, float]
    reorder: float

    @classmethod
    def of(cls, p: Message) -> "Distortion":
        return cls(
            (p.brightness_prob, -p.brightness_delta, p.brightness_delta),
            (p.contrast_prob, p.contrast_lower, p.contrast_upper),
            (p.saturation_prob, p.saturation_lower, p.saturation_upper),
            (p.hue_prob, -p.hue_delta, p.hue_delta),
            p.random_order_prob,
        )

    def __call__(self, pixels: Pixels, generator: np.random.Generator) -> Pixels:
        """Contrast comes before or after saturation and hue, by the toss of a coin."""

        def amount(change: tuple[float, float, float], neutral: float) -> float:
            chance, least, most = change
            return (
                least + generator.random() * (most - least)
                if generator.random() < chance
                else neutral
            )

        shift, gain = amount(self.brightness, 0), amount(self.contrast, 1)
        saturation, turn = amount(self.saturation, 1), amount(self.hue, 0)
        early_gain, late_gain = (gain, 1.0) if generator.random() < 0.5 else (1.0, gain)
        pixels = _look_up(pixels, (_LEVELS + shift).clip(0, 255) * early_gain)
        if (saturation, turn) != (1, 0):
            table = np.dstack([(_LEVELS + round(turn)) % _HUES, _LEVELS * saturation, _LEVELS])
            hsv = _look_up(np.asarray(cv2.cvtColor(pixels, cv2.COLOR_BGR2HSV), np.uint8), table)
            pixels = np.asarray(cv2.cvtColor(hsv, cv2.COLOR_HSV2BGR), np.uint8)
        pixels = _look_up(pixels, _LEVELS * late_gain)
        if generator.random() < self.reorder:
            pixels = np.ascontiguousarray(pixels[..., generator.permutation(3)])
        return pixels


def _look_up(pixels: Pixels, table: np.ndarray) -> Pixels:
    if np.array_equal(table, _LEVELS):
        return pixels
    return np.asarray(cv2.LUT(pixels, table.round().clip(0, 255).astype(np.uint8)), np.uint8)


@dataclass(frozen=True)
class Resizing:
    mode: str
    size: tuple[int, int]  # width and height
    interpolations: tuple[int, ...]
    border: int
    fill: tuple[float, ...]

    @classmethod
    def of(cls, p: Message) -> "Resizing":
        return cls(
            schema.enum_name(p, "resize_mode"),
            (p.width, p.height),
            tuple(_INTERPOLATIONS[mode] for mode in p.interp_mode or [1]),
            _BORDERS[schema.enum_name(p, "pad_mode")],
            tuple(list(p.pad_value or [0]) * 3)[:3],
        )

    def __call__(self, pixels: Pixels, generator: np.random.Generator) -> tuple[Pixels, np.ndarray]:
        """Return the picture, and the box in it that the old one fills."""
        own, size = np.array(pixels.shape[1::-1]), np.array(self.size)
        if self.mode != "WARP":
            factor = (size / own).max() if self.mode == "FIT_SMALL_SIZE" else (size / own).min()
            size = (own * factor + 1e-6).astype(int).clip(min=1)
        interpolation = int(generator.choice(self.interpolations))
        resized = cv2.resize(pixels, size.tolist(), interpolation=interpolation)
        if self.mode != "FIT_LARGE_SIZE_AND_PAD":
            return np.asarray(resized, np.uint8), np.array([0.0, 0, 1, 1])
        spare = self.size - size
        (left, top), (right, bottom) = (spare // 2).tolist(), (spare - spare // 2).tolist()
        padded = cv2.copyMakeBorder(resized, top, bottom, left, right, self.border, value=self.fill)
        return np.asarray(padded, np.uint8), np.hstack([spare // 2, spare // 2 + size]) / (
            self.size * 2
        )
