"""How positions in one top of a NetSpec relate to those in another: y = scale * x + shift."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from darkroast.pycaffe.net_spec import Function, Top, layers

Map = tuple[int | None, Any, Any]  # the axis before the spatial ones, the scale and the shift

_IDENTITY: Map = (None, 1, 0)
PASS_THROUGH_LAYERS = [
    *("AbsVal", "BNLL", "ELU", "Exp", "Log", "PReLU", "Power", "ReLU", "Sigmoid", "TanH"),
    *("BatchNorm", "Bias", "Dropout", "Eltwise", "LRN", "MVN", "Scale", "Split", "Threshold"),
]


class UndefinedMapException(Exception):
    """The layer's top has no positions that match its bottom's."""


class AxisMismatchException(Exception):
    """Two maps disagree on which axes are spatial."""


def conv_params(fn: Function) -> tuple[int, Any, Any, Any]:
    """Return the axis, the stride, the kernel's extent and the padding."""
    settings = fn.params.get("convolution_param", fn.params.get("pooling_param", fn.params))

    def per_axis(field: str, stem: str, default: int | None) -> Any:
        if f"{stem}_h" in settings:
            return np.array([settings[f"{stem}_h"], settings[f"{stem}_w"]])
        return np.atleast_1d(settings[field] if default is None else settings.get(field, default))

    extent = (per_axis("kernel_size", "kernel", None) - 1) * per_axis("dilation", "hole", 1) + 1
    stride, pad = per_axis("stride", "stride", 1), per_axis("pad", "pad", 0)
    return settings.get("axis", 1), stride, extent, pad


def crop_params(fn: Function) -> tuple[int, Any]:
    settings = fn.params.get("crop_param", fn.params)
    return settings.get("axis", 2), np.atleast_1d(settings.get("offset", 0))


def coord_map(fn: Function) -> Map:
    """Return the map from a layer's bottom to its top."""
    if fn.type_name in PASS_THROUGH_LAYERS:
        return _IDENTITY
    if fn.type_name == "Crop":
        axis, offset = crop_params(fn)
        return axis - 1, 1, -offset
    if fn.type_name not in ("Convolution", "Deconvolution", "Im2col", "Pooling"):
        raise UndefinedMapException(fn.type_name)
    axis, stride, extent, pad = conv_params(fn)
    upwards = (axis, stride, (extent - 1) / 2 - pad)
    return upwards if fn.type_name == "Deconvolution" else inverse(upwards)


def compose(base_map: Map, next_map: Map) -> Map:
    """Return the map that applies `next_map` and then `base_map`."""
    (axis, scale, shift), (next_axis, next_scale, next_shift) = base_map, next_map
    if None not in (axis, next_axis) and axis != next_axis:
        raise AxisMismatchException(f"axis {axis} and axis {next_axis}")
    return next_axis if axis is None else axis, scale * next_scale, scale * next_shift + shift


def inverse(coord_map: Map) -> Map:
    axis, scale, shift = coord_map
    return axis, 1 / scale, -shift / scale


def _ancestors(start: Top) -> Iterator[tuple[Top, Map]]:
    """Yield the tops that `start` comes from, nearest first, each with its map to `start`."""
    found, seen = [(start, _IDENTITY)], {start}
    for top, onwards in found:
        yield top, onwards
        try:
            through = compose(onwards, coord_map(top.fn))
        except UndefinedMapException:
            continue
        for bottom in top.fn.inputs[: 1 if top.fn.type_name == "Crop" else None]:
            if bottom not in seen:
                seen.add(bottom)
                found.append((bottom, through))


def coord_map_from_to(top_from: Top, top_to: Top) -> Map:
    to_source = dict(_ancestors(top_from))
    for top, to_target in _ancestors(top_to):
        if top in to_source:
            return compose(to_target, inverse(to_source[top]))
    raise RuntimeError("no map between the tops: no spatial layers lead to both from one blob")


def crop(top_from: Top, top_to: Top) -> Any:
    """Return the Crop layer that lines `top_from` up with `top_to`."""
    axis, scale, shift = coord_map_from_to(top_from, top_to)
    offset = -np.atleast_1d(shift)
    for wrong, cause in (  # AssertionError is what Caffe raises
        (np.any(scale != 1), f"scale mismatch on crop (a = {scale})"),
        (np.any(offset < 0), f"cannot crop negative offset (b = {shift})"),
        (np.any(offset % 1), f"cannot crop noninteger offset (b = {shift})"),
    ):
        if wrong:
            raise AssertionError(cause)
    settings = {"axis": 2 if axis is None else axis + 1, "offset": offset.astype(int).tolist()}
    return layers.Crop(top_from, top_to, crop_param=settings)
