"""Local response normalisation across channels: y = x * (k + a * window_sum(x^2))^-beta."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from darkroast.ops import native
from darkroast.ops.native.channels import MOST_CHANNELS
from darkroast.ops.native.library import call, dense, is_worthwhile


def local_response_norm(x: Tensor, size: int, a: float, beta: float, k: float) -> Tensor:
    """The window has an odd `size`, is centred, and is cut off at the first and last channel."""
    is_usual = beta == 0.75 and is_worthwhile(x) and max(size, x.shape[1]) <= MOST_CHANNELS
    function = _Native if is_usual and native.takes(x) else _LocalResponseNorm
    result: Tensor = function.apply(x, size, a, beta, k)  # type: ignore[no-untyped-call]
    return result


class _Native(torch.autograd.Function):
    """One pass each way (native/lrn.c), for a beta of 3/4."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, size: int, a: float, beta: float, k: float) -> Tensor:
        x = dense(x)
        ctx.save_for_backward(x)
        ctx.settings = x.numel() // x.shape[1], x.shape[1], size, float(a), float(k)
        y = torch.empty_like(x)
        call("local_response", *ctx.settings, x, None, y)
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, None, None, None, None]:
        (x,) = ctx.saved_tensors
        dx = torch.empty_like(x)
        call("local_response", *ctx.settings, x, dense(dy), dx)
        return dx, None, None, None, None


class _LocalResponseNorm(torch.autograd.Function):
    """Written out because torch's own, built from 3-d pooling, costs more than a convolution."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, size: int, a: float, beta: float, k: float) -> Tensor:
        base = _window_sum(x.square(), size, a).add_(k)
        factor = _negative_power(base, beta)
        ctx.save_for_backward(x, base, factor)
        ctx.settings = size, a, beta
        return x * factor

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, None, None, None, None]:
        # dx = dy * factor - 2 * a * beta * x * window_sum(dy * y / base)
        x, base, factor = ctx.saved_tensors
        size, a, beta = ctx.settings
        direct = factor * dy
        through_window = _window_sum((direct * x).div_(base), size, -2 * a * beta)
        return direct.addcmul_(x, through_window), None, None, None, None


def _window_sum(x: Tensor, size: int, weight: float) -> Tensor:
    """One product with a band matrix passes over memory once, where shifted sums take `size`."""
    channels = torch.arange(x.shape[1], device=x.device)
    band = ((channels[:, None] - channels).abs() <= size // 2).to(x.dtype) * weight
    return (x.movedim(1, -1) @ band).movedim(-1, 1)


def _negative_power(base: Tensor, beta: float) -> Tensor:
    if beta == 0.75:  # nearly every net's; two roots are several times faster than pow
        root = base.rsqrt()
        return root.sqrt().mul_(root)
    return base.pow(-beta)
