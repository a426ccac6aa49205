"""Losses on real-valued targets."""

from collections.abc import Sequence
from math import prod

from torch import Tensor

from darkroast.caffe.layer import LAYERS, CaffeLayer, Example
from darkroast.graph.layer import Shape


@LAYERS.register("EuclideanLoss")
class EuclideanLoss(CaffeLayer):
    """sum (x - t)^2 / 2N, for a batch of N."""

    bottom_counts = (2, 2)
    is_loss = True
    examples = (Example("", [(2, 3, 4, 5)] * 2), Example("", [(4, 1), (4,)]))

    def output_shapes(self, shapes: Sequence[Shape]) -> list[Shape]:
        if not shapes[0] or shapes[0][:1] != shapes[1][:1] or prod(shapes[0]) != prod(shapes[1]):
            cause = f"needs bottoms of one size, but {self.describe_bottoms(shapes)}"
            raise self.spec.error(
                cause, "bottom", fix="make the net's output as large as its target"
            )
        return [()]

    def forward(self, x: Tensor, target: Tensor) -> Tensor:
        return (x - target.reshape(x.shape)).square().sum() / (2 * x.shape[0])
