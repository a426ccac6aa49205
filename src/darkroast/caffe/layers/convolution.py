"""Convolution."""

from collections.abc import Sequence
from math import prod

import torch
from torch import Tensor

from darkroast.caffe.layer import LAYERS, MANY, CaffeLayer, Example
from darkroast.caffe.layers.windows import window_setting
from darkroast.formats.caffe.schema import Message
from darkroast.graph.layer import Shape, format_shape
from darkroast.ops.convolution import conv2d


@LAYERS.register("Convolution")
class Convolution(CaffeLayer):
    """y = w * x + b for each bottom.

    out = floor((in + 2 pad - dilation (k - 1) - 1) / stride) + 1
    """

    bottom_counts = top_counts = (1, MANY)
    output_is_scratch = True
    examples = (
        Example("convolution_param { num_output: 4 kernel_size: 3 }", [(2, 3, 6, 5)]),
        Example(
            "convolution_param { num_output: 6 group: 2 bias_term: false kernel_h: 3 kernel_w: 2"
            " stride_h: 2 stride_w: 1 pad_h: 2 pad_w: 1 }",
            [(2, 4, 6, 5)],
        ),
        Example(
            "convolution_param { num_output: 3 group: 3 kernel_size: 3 dilation: 2 pad: 2 }",
            [(1, 3, 6, 7), (1, 3, 6, 7)],
            tops=2,
        ),
    )
    weight: Tensor
    bias: Tensor | None

    def setup(self, message: Message, shapes: Sequence[Shape]) -> None:
        settings = message.convolution_param
        if len(shapes[0]) != 4 or settings.axis != 1:
            cause = f"needs a bottom of four axes, but {self.describe_bottoms(shapes)}"
            raise self.spec.error(cause, "bottom", fix="reshape it to NxCxHxW")
        if len(message.top) != len(message.bottom):
            raise self.spec.error("needs a top for each bottom", "top", fix="add or remove a top")
        block = (self.spec, "convolution_param")
        self.kernel = window_setting(*block, "kernel_size", "kernel", default=None)
        self.stride = window_setting(*block, "stride", "stride", default=1)
        self.pad = window_setting(*block, "pad", "pad", default=0)
        self.dilation = window_setting(*block, "dilation", None, default=1)
        self.group = settings.group
        channels, outputs = shapes[0][1], settings.num_output
        if not outputs:
            raise self.spec.error("has no num_output", "convolution_param", fix="give it one")
        if not self.group or channels % self.group or outputs % self.group:
            raise self.spec.error(
                f"group {self.group} does not divide its {channels} input "
                f"and {outputs} output channels",
                "convolution_param",
                "group",
                fix="choose a group that divides both",
            )
        shape = (outputs, channels // self.group, *self.kernel)
        self.add_blob("weight", shape, settings.weight_filler, memory_format=torch.channels_last)
        if settings.bias_term:
            self.add_blob("bias", (outputs,), settings.bias_filler)
        else:
            self.bias = None

    def output_shapes(self, shapes: Sequence[Shape]) -> list[Shape]:
        channels = self.weight.shape[1] * self.group
        results = []
        for shape in shapes:
            if len(shape) != 4 or shape[1] != channels:
                cause = f"needs Nx{channels}xHxW, but {self.describe_bottoms(shapes)}"
                raise self.spec.error(cause, "bottom", fix="give it that many channels")
            axes = zip(shape[2:], self.kernel, self.stride, self.pad, self.dilation, strict=True)
            sizes = [(n + 2 * p - d * (k - 1) - 1) // s + 1 for n, k, s, p, d in axes]
            if min(sizes) < 1:
                kernel = format_shape(self.kernel)
                cause = f"its {kernel} kernel does not fit: {self.describe_bottoms(shapes)}"
                raise self.spec.error(cause, fix="use a larger input, or add padding")
            results.append((shape[0], self.weight.shape[0], *sizes))
        return results

    def flops(self, shapes: Sequence[Shape]) -> int:
        return 2 * prod(self.weight.shape[1:]) * super().flops(shapes)

    def forward(self, *bottoms: Tensor) -> list[Tensor]:
        settings = (self.weight, self.bias, self.stride, self.pad, self.dilation, self.group)
        return [conv2d(x.contiguous(memory_format=torch.channels_last), *settings) for x in bottoms]
