"""torch's conv2d, kept clear of a fault in its CPU kernels."""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor

_WIDEST_VECTOR = 16  # floats


def conv2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    groups: int,
) -> Tensor:
    """A strided 1x1 kernel over few channels is run as a subsampling and then a plain one.

    In torch 2.13, its weight gradient overruns a buffer when the input is channels-last and has
    fewer channels than the processor's vectors.
    """
    pointwise = weight.shape[1] < _WIDEST_VECTOR and weight.shape[2:] == (1, 1)
    if pointwise and max(stride) > 1 and not any(padding) and weight.requires_grad:
        x, stride = x[:, :, :: stride[0], :: stride[1]], (1, 1)
    return F.conv2d(x, weight, bias, stride, padding, dilation, groups)
