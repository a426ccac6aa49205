"""Max pooling."""

from collections.abc import Sequence
from math import prod
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from darkroast.ops import native
from darkroast.ops.native.library import Images, Window, call, dense, is_worthwhile, new_images

_MOST_PLACES = 256  # a place in the window is stored in a byte


def max_pool2d(
    x: Tensor,
    kernel: Sequence[int],
    stride: Sequence[int],
    pad: Sequence[int] = (0, 0),
    *,
    ceil_mode: bool = False,
) -> Tensor:
    """As torch's, whose 64-bit indices cost twice as much memory as the result."""
    if is_worthwhile(x) and prod(kernel) <= _MOST_PLACES and native.takes(x):
        axes = zip(x.shape[2:], kernel, stride, pad, strict=True)
        sizes = [_size(*axis, ceil_mode) for axis in axes]
        if min(sizes) > 0 and all(2 * p <= k for p, k in zip(pad, kernel, strict=True)):
            window = Window(*kernel, *stride, *pad, *sizes)
            y: Tensor = _MaxPool.apply(x, window)  # type: ignore[no-untyped-call]
            return y
    return F.max_pool2d(x, tuple(kernel), tuple(stride), tuple(pad), ceil_mode=ceil_mode)


def _size(extent: int, kernel: int, stride: int, pad: int, ceil_mode: bool) -> int:
    size = (extent + 2 * pad - kernel + (stride - 1) * ceil_mode) // stride + 1
    return size - ((size - 1) * stride >= extent + pad)


class _MaxPool(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, window: Window) -> Tensor:
        y = new_images(len(x), x.shape[1], window.rows, window.columns)
        choices = torch.empty_like(y, dtype=torch.uint8)
        call("max_pool", Images.of(x), window, y, choices)
        ctx.save_for_backward(choices)
        ctx.settings = x.shape, window
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, None]:
        shape, window = ctx.settings
        dx = new_images(*shape)
        call("max_pool_backward", Images.of(dx), window, dense(dy), *ctx.saved_tensors)
        return dx, None
