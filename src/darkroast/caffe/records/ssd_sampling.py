"""SSD's batch samplers: random crops that must overlap an object by so much."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from darkroast.formats.caffe import schema
from darkroast.formats.caffe.schema import Message

Boxes = NDArray[np.floating]  # rows of left, top, right, bottom, as fractions of the image's sides

MOST_TRIALS = 10_000
_MEASURES = ("jaccard_overlap", "sample_coverage", "object_coverage")


@dataclass(frozen=True)
class CropSampler:
    scales: tuple[float, float]
    aspects: tuple[float, float]
    bounds: dict[str, tuple[float, float]]  # by measure; one object must meet them all
    trials: int
    most: int | None

    @classmethod
    def of(cls, message: Message) -> "CropSampler":
        shape, constraint, bounds = message.sampler, message.sample_constraint, {}
        for measure in _MEASURES:
            least, most = (
                schema.optional(constraint, f"{end}_{measure}") for end in ("min", "max")
            )
            if (least, most) != (None, None):
                bounds[measure] = (least or 0, np.inf if most is None else most)
        return cls(
            (shape.min_scale, shape.max_scale),
            (shape.min_aspect_ratio, shape.max_aspect_ratio),
            bounds,
            min(message.max_trials, MOST_TRIALS) * message.use_original_image,
            schema.optional(message, "max_sample"),
        )

    def crops(self, objects: Boxes, generator: np.random.Generator) -> Boxes:
        """All trials are drawn at once; the first that pass are kept."""
        scale = generator.uniform(*self.scales, self.trials)
        root = np.sqrt(generator.uniform(*self.aspects, self.trials).clip(scale**2, scale**-2))
        sides = np.stack([scale * root, scale / root], 1).clip(max=1)  # rounding may pass 1
        near = generator.random(sides.shape) * (1 - sides)
        crops = np.hstack([near, near + sides])
        if self.bounds:
            crops = crops[self._passing(crops, objects).any(1)]
        return crops[: self.most]

    def _passing(self, crops: Boxes, objects: Boxes) -> NDArray[np.bool_]:
        shared = area(common_part(crops[:, None], objects))
        crop_areas, object_areas = area(crops)[:, None], area(objects)
        wholes = (crop_areas + object_areas - shared, crop_areas, object_areas)
        passing = np.ones(shared.shape, bool)
        for measure, whole in zip(_MEASURES, wholes, strict=True):
            if measure in self.bounds:
                share, (least, most) = shared / whole.clip(min=1e-12), self.bounds[measure]
                passing &= (share >= least) & (share <= most)
        return passing


def choose_crop(
    samplers: Sequence[CropSampler], objects: Boxes, generator: np.random.Generator
) -> Boxes:
    """Return one of all the samplers' crops, or the whole image if they found none."""
    crops = np.concatenate([np.zeros((0, 4)), *(s.crops(objects, generator) for s in samplers)])
    return np.asarray(generator.choice(crops)) if len(crops) else np.array([0.0, 0, 1, 1])


def area(boxes: Boxes) -> Boxes:
    return np.asarray((boxes[..., 2:] - boxes[..., :2]).clip(min=0).prod(-1))


def common_part(a: Boxes, b: Boxes) -> Boxes:
    return np.concatenate(
        [np.maximum(a[..., :2], b[..., :2]), np.minimum(a[..., 2:], b[..., 2:])], -1
    )
