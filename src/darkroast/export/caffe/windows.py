"""Convolution, pooling and InnerProduct."""

import numpy as np

from darkroast.caffe.layers.convolution import Convolution
from darkroast.caffe.layers.inner_product import InnerProduct
from darkroast.caffe.layers.pooling import Pooling
from darkroast.export.graph import Value
from darkroast.export.rules import exports

_LEADING = [(0, 0), (0, 0)]  # no padding on the batch and the channels


@exports(Convolution)
def convolution(layer: Convolution, *bottoms: Value) -> list[Value]:
    window = {
        "kernel_shape": layer.kernel,
        "strides": layer.stride,
        "pads": layer.pad * 2,
        "dilations": layer.dilation,
        "group": layer.group,
    }
    return [x.op("Conv", layer.weight, layer.bias, **window) for x in bottoms]


@exports(InnerProduct)
def inner_product(layer: InnerProduct, x: Value) -> Value:
    weight = layer.weight.t() if layer.transposed else layer.weight
    rows = (
        x if (len(x.shape), layer.first_axis) == (2, 1) else x.op("Flatten", axis=layer.first_axis)
    )
    y = rows.op("Gemm", weight, layer.bias, transB=1)
    return y if layer.first_axis == 1 else y.reshape(*x.sizes(0, layer.first_axis), layer.fan_out)


@exports(Pooling)
def pooling(layer: Pooling, x: Value) -> Value:
    """Runtimes differ on ceil_mode, so rounding up is spelt out as padding at the far ends."""
    if layer.is_global:
        return x.op("GlobalAveragePool" if layer.method == "AVE" else "GlobalMaxPool")
    near, kernel = layer.pad, layer.kernel
    far = tuple(_far_padding(layer, axis, n) for axis, n in enumerate(x.shape[2:]))
    window = {"kernel_shape": kernel, "strides": layer.stride}
    has_empty_window = any(end >= k for end, k in zip(far, kernel, strict=True))
    if layer.method == "MAX":
        if not has_empty_window:
            return x.op("MaxPool", pads=near + far, **window)
        padded = x.pad([*_LEADING, *zip(near, far, strict=True)], np.finfo(x.dtype).min)
        return padded.op("MaxPool", **window)
    if near == far:
        return x.op("AveragePool", pads=near + far, count_include_pad=1, **window)
    # The declared padding counts towards the mean, and the overhang does not.
    overhang = tuple(end - p for end, p in zip(far, near, strict=True))
    x = x.pad([*_LEADING, *zip(near, near, strict=True)])
    if not has_empty_window:
        return x.op("AveragePool", pads=(0,) * len(near) + overhang, **window)
    total, counted = (
        values.pad([*_LEADING, *((0, end) for end in overhang)]).op("AveragePool", **window)
        for values in (x, x.like(1).op("Expand", x.op("Shape", dtype=np.int64)))
    )
    return total / counted.op("Max", 1e-6)


def _far_padding(layer: Pooling, axis: int, length: int | None) -> int:
    kernel, stride, pad = layer.kernel[axis], layer.stride[axis], layer.pad[axis]
    most = pad + (stride - 1) * layer.rounds_up
    if any(layer.pad):  # then no window starts beyond the input
        most = min(most, kernel - 1)
    if length is None:
        return most
    return max(pad, most - (length + pad + most - kernel) % stride)
