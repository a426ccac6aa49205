"""Layers that treat each value alone."""

from functools import reduce
from operator import add, mul

from darkroast.caffe.layers.dropout import Dropout
from darkroast.caffe.layers.eltwise import Eltwise
from darkroast.caffe.layers.rectifiers import PReLU, ReLU
from darkroast.export.graph import Value
from darkroast.export.rules import NotExportable, exports


@exports(ReLU)
def relu(layer: ReLU, x: Value) -> Value:
    return x.op("LeakyRelu", alpha=layer.slope) if layer.slope else x.op("Relu")


@exports(PReLU)
def prelu(layer: PReLU, x: Value) -> Value:
    return x.op("PRelu", layer.slope.reshape(-1, *[1] * (len(x.shape) - 2)))


@exports(Dropout)
def dropout(layer: Dropout, x: Value) -> Value:
    if layer.in_training and layer.ratio:
        raise NotExportable("it drops values at random, as in training")
    return x


@exports(Eltwise)
def eltwise(layer: Eltwise, *bottoms: Value) -> Value:
    if layer.operation == "MAX":
        return reduce(lambda a, b: a.op("Max", b), bottoms)
    if layer.operation == "PROD":
        return reduce(mul, bottoms)
    return reduce(add, (x * c for x, c in zip(bottoms, layer.coefficients, strict=True)))
