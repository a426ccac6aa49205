"""Pooling."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from darkroast.caffe.layer import LAYERS, CaffeLayer, Example
from darkroast.caffe.layers.windows import window_setting
from darkroast.formats.caffe import schema
from darkroast.formats.caffe.schema import Message
from darkroast.graph.layer import Shape, format_shape


@LAYERS.register("Pooling")
class Pooling(CaffeLayer):
    """out = ceil((in + 2 pad - k) / stride) + 1, less one if, with padding, that window is empty.

    MAX ignores padding. AVE counts the declared padding, but not the overhang that ceil adds.
    """

    examples = (
        Example("pooling_param { pool: MAX kernel_size: 3 stride: 2 }", [(2, 3, 6, 7)]),
        Example("pooling_param { pool: AVE kernel_size: 3 stride: 2 pad: 1 }", [(2, 3, 6, 7)]),
        Example("pooling_param { pool: MAX kernel_size: 3 stride: 2 pad: 2 }", [(1, 2, 6, 5)]),
        Example(
            "pooling_param { pool: AVE kernel_h: 3 kernel_w: 2 stride_h: 2 stride_w: 1"
            " pad_h: 2 pad_w: 0 }",
            [(1, 2, 6, 5)],
        ),
        Example("pooling_param { pool: AVE global_pooling: true }"),
        Example("pooling_param { pool: MAX global_pooling: true }"),
    )

    def setup(self, message: Message, shapes: Sequence[Shape]) -> None:
        settings, block = message.pooling_param, (self.spec, "pooling_param")
        self.method = schema.enum_name(settings, "pool")
        if self.method not in ("MAX", "AVE"):
            cause = f"{self.method} pooling is not available"
            raise self.spec.error(cause, "pooling_param", "pool", fix="use MAX or AVE")
        self.is_global = settings.global_pooling
        self.rounds_up = schema.enum_name(settings, "round_mode") == "CEIL"
        self.kernel = window_setting(
            *block, "kernel_size", "kernel", default=1 if self.is_global else None
        )
        self.stride = window_setting(*block, "stride", "stride", default=1)
        self.pad = window_setting(*block, "pad", "pad", default=0)
        if any(p >= k for p, k in zip(self.pad, self.kernel, strict=True)):
            cause = "its padding is not smaller than its kernel"
            raise self.spec.error(cause, "pooling_param", "pad", fix="reduce the padding")
        # torch refuses padding over half the kernel, and drops the empty window that Caffe keeps.
        self._torch_agrees = all(
            2 * p <= k and (k >= s or any(self.pad) or not self.rounds_up)
            for k, s, p in zip(self.kernel, self.stride, self.pad, strict=True)
        )

    def output_shapes(self, shapes: Sequence[Shape]) -> list[Shape]:
        if len(shapes[0]) != 4:
            cause = f"needs a bottom of four axes, but {self.describe_bottoms(shapes)}"
            raise self.spec.error(cause, "bottom", fix="reshape it to NxCxHxW")
        sizes = [1, 1] if self.is_global else self._sizes(shapes[0][2:])
        if min(sizes) < 1:
            kernel = format_shape(self.kernel)
            cause = f"its {kernel} kernel does not fit: {self.describe_bottoms(shapes)}"
            raise self.spec.error(cause, fix="use a larger input, or global_pooling: true")
        return [(*shapes[0][:2], *sizes)]

    def _sizes(self, extent: Sequence[int]) -> list[int]:
        sizes = []
        for n, k, s, p in zip(extent, self.kernel, self.stride, self.pad, strict=True):
            size = (n + 2 * p - k + (s - 1 if self.rounds_up else 0)) // s + 1
            sizes.append(size - (any(self.pad) and (size - 1) * s >= n + p))
        return sizes

    def forward(self, x: Tensor) -> Tensor:
        if self.is_global:
            if self.method == "AVE":
                return F.adaptive_avg_pool2d(x, 1)
            return x.flatten(2).max(2).values[:, :, None, None]  # the gradient goes to one element
        if not self._torch_agrees:
            return self._pool_padded(x)
        if self.method == "MAX":
            return F.max_pool2d(x, self.kernel, self.stride, self.pad, ceil_mode=self.rounds_up)
        return F.avg_pool2d(x, self.kernel, self.stride, self.pad, ceil_mode=self.rounds_up)

    def _pool_padded(self, x: Tensor) -> Tensor:
        axes = zip(
            x.shape[2:], self._sizes(x.shape[2:]), self.kernel, self.stride, self.pad, strict=True
        )
        below, right = ((size - 1) * s + k - n - 2 * p for n, size, k, s, p in axes)
        declared = (self.pad[1], self.pad[1], self.pad[0], self.pad[0])
        overhang = (0, right, 0, below)
        if self.method == "MAX":
            lowest = torch.finfo(torch.float32).min
            padded = F.pad(F.pad(x, declared, value=lowest), overhang, value=lowest)
            return F.max_pool2d(padded, self.kernel, self.stride)
        x = F.pad(x, declared)
        total, counted = (
            F.avg_pool2d(F.pad(t, overhang), self.kernel, self.stride)
            for t in (x, torch.ones_like(x[:1, :1]))
        )
        return total / counted.clamp(min=1e-12)  # an empty window gives 0, where Caffe gives NaN
