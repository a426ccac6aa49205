"""Adding layers to a net, one after the other."""

from collections.abc import Sequence
from typing import Any

from darkroast.formats.caffe import schema


class NetBuilder:
    """A layer reads `top`, the blob that the layer before it wrote. Set it to start a branch."""

    def __init__(self, name: str) -> None:
        self.net = schema.new("NetParameter", name=name)
        self.top = "data"

    def add(self, name: str, kind: str, *, also: Sequence[str] = (), **fields: Any) -> str:
        """Add a layer whose top has its name. It reads the blobs in `also` after `top`."""
        self.net.layer.add(name=name, type=kind, bottom=[self.top, *also], top=[name], **fields)
        self.top = name
        return name

    def add_in_place(self, name: str, kind: str, **fields: Any) -> None:
        self.net.layer.add(name=name, type=kind, bottom=[self.top], top=[self.top], **fields)

    def convolution(
        self, name: str, channels: int, kernel: int, *, stride: int = 1, bias: bool = True
    ) -> None:
        settings = {
            "num_output": channels,
            "kernel_size": [kernel],
            "pad": [kernel // 2],
            "stride": [stride],
            "bias_term": bias,
            "weight_filler": {"type": "msra"},
        }
        self.add(name, "Convolution", convolution_param=settings)

    def inner_product(self, name: str, outputs: int) -> None:
        settings = {"num_output": outputs, "weight_filler": {"type": "xavier"}}
        self.add(name, "InnerProduct", inner_product_param=settings)

    def batch_norm(self, name: str) -> None:
        """The statistics go in the layer NAME, and the learned scale and shift in NAME.scale."""
        self.add_in_place(name, "BatchNorm", batch_norm_param={"moving_average_fraction": 0.9})
        self.add_in_place(f"{name}.scale", "Scale", scale_param={"bias_term": True})

    def max_pooling(self, name: str, kernel: int, stride: int, pad: int = 0) -> str:
        settings = {"pool": "MAX", "kernel_size": kernel, "stride": stride, "pad": pad}
        return self.add(name, "Pooling", pooling_param=settings)
