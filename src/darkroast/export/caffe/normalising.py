"""Layers that scale, shift or normalise."""

import torch

from darkroast.caffe.layers.batch_norm import BatchNorm
from darkroast.caffe.layers.lrn import LRN
from darkroast.caffe.layers.scale import Scale
from darkroast.caffe.layers.softmax import Softmax
from darkroast.export.graph import Value
from darkroast.export.rules import NotExportable, exports


@exports(BatchNorm)
def batch_norm(layer: BatchNorm, x: Value) -> Value:
    if layer.uses_batch_statistics:
        raise NotExportable("it uses each batch's own statistics; set use_global_stats: true")
    share = torch.where(layer.factor == 0, 0, 1 / layer.factor)
    scale = (layer.variance_sum * share + layer.eps).rsqrt()
    shift = -layer.mean_sum * share * scale
    return x.affine(scale, shift) if len(x.shape) > 1 else x * scale + shift


def lined_up(factor: Value, x: Value, first_axis: int) -> Value:
    """Add the trailing axes with which ONNX broadcasts as Caffe does."""
    rank = len(factor.shape)
    missing = len(x.shape) - first_axis - rank
    return factor.reshape(*[0] * rank, *[1] * missing) if rank and missing else factor


@exports(Scale)
def scale(layer: Scale, x: Value, given: Value | None = None) -> Value:
    if layer.is_per_channel:
        return x.affine(layer.scale, layer.scale * 0 if layer.bias is None else layer.bias)
    y = x * lined_up(given or x.like(layer.scale), x, layer.first_axis)
    return y if layer.bias is None else y + lined_up(x.like(layer.bias), x, layer.first_axis)


@exports(LRN, precise=True)
def lrn(layer: LRN, x: Value) -> Value:
    size = layer.size
    if layer.across:
        return x.op("LRN", size=size, alpha=layer.alpha, beta=layer.beta, bias=layer.k)
    window = {"kernel_shape": (size, size), "pads": (size // 2,) * 4}
    mean_square = (x * x).op("AveragePool", count_include_pad=1, **window)
    return x * (mean_square * layer.alpha + 1) ** -layer.beta


@exports(Softmax, precise=True)
def softmax(layer: Softmax, x: Value) -> Value:
    return x.op("Softmax", axis=layer.class_axis)
