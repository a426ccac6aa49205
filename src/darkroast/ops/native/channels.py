"""BatchNorm with its leaky ReLU, and a bias's gradient (channels.c)."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from darkroast.ops.native.library import call, dense

MOST_CHANNELS = 8192  # the kernels keep a few rows on the stack
_SHARES = 32  # as in channels.c


def _sizes(x: Tensor) -> tuple[int, int]:
    return x.numel() // x.shape[1], x.shape[1]


def _totals(x: Tensor) -> Tensor:
    return x.new_empty(_SHARES * 2 * x.shape[1], dtype=torch.float64)


def moments(x: Tensor) -> tuple[Tensor, Tensor]:
    """Return each channel's mean and biased variance, with no gradient."""
    mean, variance = x.new_empty(x.shape[1]), x.new_empty(x.shape[1])
    call("moments", *_sizes(x), dense(x), mean, variance, _totals(x))
    return mean, variance


def rectify_backward(y: Tensor, slope: float, dy: Tensor) -> tuple[Tensor, Tensor]:
    """Return the gradient before the leaky ReLU that gave the dense `y`, and its channels' sums."""
    own = dense(dy)
    dz, sums = torch.empty_like(y) if own is dy else own, y.new_empty(y.shape[1])
    call("rectify_backward", *_sizes(y), y, slope, own, dz, sums, _totals(y))
    return dz, sums


class Normalise(torch.autograd.Function):
    """y = leaky_relu((x - mean) precision scale + bias). Backward reads x alone."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        scale: Tensor,
        bias: Tensor,
        mean: Tensor,
        precision: Tensor,
        of_batch: bool,
        slope: float,
    ) -> Tensor:
        x = dense(x)
        terms = mean.contiguous(), scale * precision, bias.contiguous()
        y = torch.empty_like(x)
        call("normalise", *_sizes(x), x, *terms, slope, y)
        ctx.save_for_backward(x, *terms, precision)
        ctx.settings = slope, of_batch
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        x, *terms, precision = ctx.saved_tensors
        slope, of_batch = ctx.settings
        dx = torch.empty_like(x) if ctx.needs_input_grad[0] else None
        dscale, dbias = torch.empty_like(precision), torch.empty_like(precision)
        forward = (*_sizes(x), x, *terms, slope, precision, of_batch)
        call("normalise_backward", *forward, dense(dy), dx, dscale, dbias, _totals(x))
        return dx, dscale, dbias, None, None, None, None
