"""Scale."""

from collections.abc import Sequence

from torch import Tensor

from darkroast.caffe import fillers
from darkroast.caffe.layer import LAYERS, CaffeLayer, Example
from darkroast.formats.caffe.schema import Message
from darkroast.graph.layer import Shape, format_shape


@LAYERS.register("Scale")
class Scale(CaffeLayer):
    """y = x * s + b, with s lined up with x from `axis` on. A second bottom stands in for s."""

    bottom_counts = (1, 2)
    output_is_scratch = True
    examples = (
        Example("scale_param { bias_term: true }"),
        Example("scale_param { axis: 2 num_axes: -1 }"),
        Example("scale_param { num_axes: 0 }"),
        Example("scale_param { axis: 0 }", [(2, 3, 4, 5), (2, 3)]),
    )
    scale: Tensor
    bias: Tensor | None

    def setup(self, message: Message, shapes: Sequence[Shape]) -> None:
        settings = message.scale_param
        self.first_axis = self.axis(settings.axis, shapes[0])
        if len(shapes) == 2:
            shape = shapes[1]
        else:
            end = len(shapes[0]) if settings.num_axes < 0 else self.first_axis + settings.num_axes
            shape = shapes[0][self.first_axis : end]
            filler = settings.filler if settings.HasField("filler") else fillers.constant(1)
            self.add_blob("scale", shape, filler)
        if settings.bias_term:
            self.add_blob("bias", shape, settings.bias_filler)
        else:
            self.bias = None
        self.is_per_channel = len(shapes) == 1 and self.first_axis == 1 and len(shape) == 1

    def output_shapes(self, shapes: Sequence[Shape]) -> list[Shape]:
        factor = shapes[1] if len(shapes) == 2 else tuple(self.scale.shape)
        if shapes[0][self.first_axis :][: len(factor)] != factor:
            raise self.spec.error(
                f"a scale of {format_shape(factor)} does not line up from axis {self.first_axis}: "
                + self.describe_bottoms(shapes),
                fix="correct the axis, or reshape the scale",
            )
        return [shapes[0]]

    def forward(self, x: Tensor, given: Tensor | None = None) -> Tensor:
        scale = self.scale if given is None else given
        spread = (..., *[None] * (x.dim() - self.first_axis - scale.dim()))
        if self.bias is None:
            return x * scale[spread]
        return (x * scale[spread]).add_(self.bias[spread])
