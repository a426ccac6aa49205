"""Caffe's fillers: the first values of a blob."""

from collections.abc import Callable
from math import ceil, sqrt

import torch
from torch import Generator, Tensor

from darkroast.formats.caffe import schema
from darkroast.formats.caffe.schema import Message

# Marks a blob that a user's layer has filled itself.
OWN = schema.new("FillerParameter", type="own")


def constant(value: float) -> Message:
    return schema.new("FillerParameter", type="constant", value=value)


def is_random(filler: Message) -> bool:
    return filler.type not in ("constant", "bilinear")


def fill(blob: Tensor, filler: Message, generator: Generator | None) -> Tensor:
    """Fill a contiguous tensor in place, and return it."""
    return FILLERS[filler.type](blob, filler, generator) if blob.numel() else blob


def problem_with(filler: Message, shape: tuple[int, ...]) -> str | None:
    if filler.type not in FILLERS:
        return f"there is no filler '{filler.type}'; the fillers are {', '.join(FILLERS)}"
    if filler.type == "bilinear" and (len(shape) != 4 or shape[2] != shape[3]):
        return "the bilinear filler needs a square kernel"
    if filler.type == "uniform" and not filler.min <= filler.max:
        return "the uniform filler's min is above its max"
    if filler.type == "gaussian" and not filler.std >= 0:
        return "the gaussian filler's std is negative"
    return None


def _fan(blob: Tensor, filler: Message) -> float:
    """Fan-out is not divided by the group count."""
    fan_in = blob.numel() / (blob.shape[0] if blob.dim() else 1)
    fan_out = blob.numel() / (blob.shape[1] if blob.dim() > 1 else 1)
    fans = {"FAN_IN": fan_in, "FAN_OUT": fan_out, "AVERAGE": (fan_in + fan_out) / 2}
    return fans[schema.enum_name(filler, "variance_norm")]


def _gaussian(blob: Tensor, filler: Message, generator: Generator | None) -> Tensor:
    """`sparse` keeps each value with probability sparse / outputs."""
    blob.normal_(filler.mean, filler.std, generator=generator)
    if filler.sparse >= 0 and blob.dim():
        share = min(1.0, filler.sparse / blob.shape[0])
        blob.mul_(torch.empty_like(blob).bernoulli_(share, generator=generator))
    return blob


def _positive_unitball(blob: Tensor, filler: Message, generator: Generator | None) -> Tensor:
    rows = blob.uniform_(generator=generator).view(blob.shape[0] if blob.dim() else 1, -1)
    rows.div_(rows.sum(1, keepdim=True))
    return blob


def _xavier(blob: Tensor, filler: Message, generator: Generator | None) -> Tensor:
    bound = sqrt(3 / _fan(blob, filler))
    return blob.uniform_(-bound, bound, generator=generator)


def _msra(blob: Tensor, filler: Message, generator: Generator | None) -> Tensor:
    return blob.normal_(0, sqrt(2 / _fan(blob, filler)), generator=generator)


def _bilinear(blob: Tensor, filler: Message, generator: Generator | None) -> Tensor:
    """1 - |x/f - c| on each axis, with Caffe 1.0's centre c."""
    f = ceil(blob.shape[3] / 2)
    centre = (2 * f - 1 - f % 2) / (2 * f)
    ramp = 1 - (torch.arange(blob.shape[3]) / f - centre).abs()
    return blob.copy_(torch.outer(ramp, ramp))


FILLERS: dict[str, Callable[[Tensor, Message, Generator | None], Tensor]] = {
    "constant": lambda blob, filler, _: blob.fill_(filler.value),
    "uniform": lambda blob, filler, rng: blob.uniform_(filler.min, filler.max, generator=rng),
    "gaussian": _gaussian,
    "positive_unitball": _positive_unitball,
    "xavier": _xavier,
    "msra": _msra,
    "bilinear": _bilinear,
}
