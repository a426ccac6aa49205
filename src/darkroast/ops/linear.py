"""The product of a dense layer."""

import torch.nn.functional as F
from torch import Tensor

from darkroast.ops import native
from darkroast.ops.native.product import FEW_ROWS, Linear

_LEAST_WEIGHTS = 2**20


def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """y = x weight^T + bias. torch's own is slow when a large matrix meets a small batch."""
    is_skinny = x.dim() == 2 and 1 < len(x) <= FEW_ROWS and weight.numel() >= _LEAST_WEIGHTS
    if is_skinny and x.shape[1] == weight.shape[1] and native.takes(x, weight, bias):
        y: Tensor = Linear.apply(x, weight, bias)  # type: ignore[no-untyped-call]
        return y
    return F.linear(x, weight, bias)
