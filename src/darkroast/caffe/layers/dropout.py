"""Dropout."""

from collections.abc import Sequence

import torch
from torch import Tensor

from darkroast.caffe.layer import LAYERS, CaffeLayer, Example
from darkroast.formats.caffe.schema import Message
from darkroast.graph.layer import Shape


@LAYERS.register("Dropout")
class Dropout(CaffeLayer):
    """In training, zero each value with probability p and scale the rest by 1 / (1 - p)."""

    examples = (
        Example(training=False),
        Example("dropout_param { dropout_ratio: 0.3 }", random=True),
    )

    def setup(self, message: Message, shapes: Sequence[Shape]) -> None:
        self.ratio = message.dropout_param.dropout_ratio
        if not 0 <= self.ratio < 1:
            cause = f"has a dropout_ratio of {self.ratio:g}"
            raise self.spec.error(cause, "dropout_param", fix="choose one from 0 to below 1")

    def forward(self, x: Tensor) -> Tensor:
        if not self.in_training or not self.ratio:
            return x
        draws = torch.empty_like(x, dtype=torch.float32).uniform_(
            generator=self.generator(x.device)
        )
        return x * draws.ge_(self.ratio).div_(1 - self.ratio).to(x.dtype)
