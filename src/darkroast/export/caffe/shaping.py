"""Layers that join, cut and rearrange blobs."""

from itertools import pairwise

from darkroast.caffe.layers.joining import Concat, Slice
from darkroast.export.graph import END, Value
from darkroast.export.rules import exports


@exports(Concat)
def concat(layer: Concat, *bottoms: Value) -> Value:
    return bottoms[0].graph.concat(bottoms, layer.along)


@exports(Slice)
def slice_(layer: Slice, x: Value) -> list[Value]:
    length = x.size(layer.along)
    points = layer.points or [length * part / layer.parts for part in range(1, layer.parts)]
    return [x.slice(layer.along, *span) for span in pairwise([0, *points, END])]
