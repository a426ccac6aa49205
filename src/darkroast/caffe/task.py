"""What `predict` does with a Caffe net: prepare pictures as its files say, and read its outputs."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from darkroast import files, notices
from darkroast.caffe.layer import FedLayer
from darkroast.caffe.layers.classification import LabelledLayer
from darkroast.caffe.layers.softmax import Softmax
from darkroast.caffe.net import CaffeNet
from darkroast.caffe.preprocessing import Preprocessing
from darkroast.caffe.records import Transform
from darkroast.caffe.records.datums import DatumRecords
from darkroast.errors import DefinitionError, FormatError, UsageError
from darkroast.formats.caffe.blobs import read_binaryproto
from darkroast.graph.layer import format_shape
from darkroast.inference.names import class_name, read_names
from darkroast.inference.results import ClassScore, Prediction
from darkroast.inference.task import PredictOptions, Size, Task


class CaffeTask(Task):
    """Classes where the net has class scores, and the values of its other outputs."""

    def __init__(self, net: CaffeNet, options: PredictOptions) -> None:
        self.prepare = preprocessing = preprocessing_for(net, options)
        self._options = options
        self._names = read_names(options.names)
        height, width = preprocessing.transform.crop or preprocessing.size[::-1]
        shape = (preprocessing.channels, height, width)
        self.outputs = _predicting_blobs(net)
        shapes = _shapes_of(net, self.outputs, preprocessing.blob, (1, *shape))
        try:
            doubled = _shapes_of(net, self.outputs, preprocessing.blob, (2, *shape))
        except DefinitionError:
            doubled = {}
        self.batchable = all(doubled.get(x) == (2, *shapes[x][1:]) for x in self.outputs)
        vectors = [x for x in self.outputs if 1 < math.prod(shapes[x][1:]) == shapes[x][1]]
        nodes = net.network.nodes
        softmaxes = {n.outputs[0] for n in nodes if isinstance(n.layer, Softmax)}
        logits = {n.inputs[0] for n in nodes if isinstance(n.layer, LabelledLayer)}
        scores = [x for x in vectors if x in softmaxes | logits] or (vectors if self._names else [])
        self._scores = scores[-1] if scores else None
        self._needs_softmax = self._scores not in softmaxes
        if self._scores in logits:  # the others are auxiliary heads, there for training only
            self.outputs = [x for x in self.outputs if x == self._scores or x not in logits]

    def interpret(self, blobs: Mapping[str, Tensor], sizes: Sequence[Size]) -> list[Prediction]:
        predictions = []
        for index in range(len(sizes)):
            own = {name: blob[index] if self.batchable else blob for name, blob in blobs.items()}
            classes = None if self._scores is None else self._classes(own.pop(self._scores))
            outputs = {name: blob.cpu().numpy() for name, blob in own.items()}
            predictions.append(Prediction(classes=classes, outputs=outputs or None))
        return predictions

    def _classes(self, scores: Tensor) -> list[ClassScore]:
        scores = scores.flatten().softmax(0) if self._needs_softmax else scores.flatten()
        best = scores.topk(min(self._options.top, len(scores)))
        return [
            ClassScore(class_id, class_name(self._names, class_id), confidence)
            for confidence, class_id in zip(
                best.values.tolist(), best.indices.tolist(), strict=True
            )
            if not confidence < (self._options.threshold or 0)
        ]


def _predicting_blobs(net: CaffeNet) -> list[str]:
    """Return the net's outputs; in a training net, what its losses and accuracies read."""
    blobs = []
    for node in net.network.nodes:
        if isinstance(node.layer, LabelledLayer) or getattr(node.layer, "is_loss", False):
            blobs.append(node.inputs[0])
        else:
            blobs += [name for name in node.outputs if name in net.network.outputs]
    return list(dict.fromkeys(blobs))


def _shapes_of(
    net: CaffeNet, blobs: Sequence[str], image: str, shape: tuple[int, ...]
) -> dict[str, tuple[int, ...]]:
    return net.network.pruned([image], blobs).blob_shapes({image: shape})


def preprocessing_for(net: CaffeNet, options: PredictOptions) -> Preprocessing:
    """Follow the data layer's transform_param where there is one; the options override it."""
    inputs = net.network.inputs
    blob = next(
        (name for name, shape in inputs.items() if len(shape) == 4 and shape[1] in (1, 3)), None
    )
    if blob is None:
        found = ", ".join(f"'{name}' is {format_shape(shape)}" for name, shape in inputs.items())
        raise DefinitionError(
            f"has no input that takes grey or colour pictures ({found or 'it has none at all'})",
            file=net.path,
            fix="feed it arrays from Python, with model.run",
        )
    layer = next(x for x in net.fed_layers if blob in x.spec.message.top)
    message, (_, channels, height, width) = layer.spec.message, inputs[blob]
    transform = Transform.from_parameter(
        message.transform_param, definition=net.path, line=layer.spec.place.line
    )
    if layer.records is not None:
        transform = replace(layer.records.transform, training=False)
    if transform.crop:
        height, width = _size_before_crop(transform, layer) or transform.crop
    if options.size:
        (width, height), transform = options.size, replace(transform, crop=None)
    if options.mean is not None:
        transform = replace(transform, mean=_read_mean(options.mean, channels), mean_file=None)
    if options.scale is not None:
        transform = replace(transform, scale=options.scale)
    if message.type == "Input" and not message.HasField("transform_param"):
        _say_what_is_assumed(net, options, channels)
    return Preprocessing(blob, channels, (width, height), transform, options.channel_order == "rgb")


def _size_before_crop(transform: Transform, layer: FedLayer) -> tuple[int, ...] | None:
    if isinstance(layer.records, DatumRecords):
        return layer.records.record_shape[1:]
    if transform.mean is not None and transform.mean_file is not None:
        return transform.mean.shape[1:]
    listed = layer.spec.message.image_data_param
    return (listed.new_height, listed.new_width) if listed.new_height else None


def _read_mean(mean: files.StrPath | Sequence[float], channels: int) -> NDArray[np.float32]:
    if isinstance(mean, Sequence) and not isinstance(mean, str):
        values = np.array(mean, np.float32).reshape(-1, 1, 1)
    else:
        path = files.locate(mean, what="mean file")
        try:
            stored = np.load(path) if path.suffix == ".npy" else read_binaryproto(path)
            shape = (-1, 1, 1) if stored.ndim < 2 else (1, *stored.shape)[-3:]
            values = stored.reshape(shape).astype(np.float32)
        except (ValueError, EOFError, OSError) as error:
            raise FormatError(
                f"is no mean image: {error}", file=path, fix="give a CxHxW array"
            ) from None
    if len(values) not in (1, channels):
        cause = f"the mean has {len(values)} channels, but the net takes {channels}"
        raise UsageError(cause, fix="give one value, or one for each channel")
    return values


def _say_what_is_assumed(net: CaffeNet, options: PredictOptions, channels: int) -> None:
    assumed = [
        text
        for text, given in (
            ("no mean (--mean)", options.mean is not None),
            ("values from 0 to 255 (--scale)", options.scale is not None),
            ("BGR order (--channel-order)", options.channel_order is not None or channels == 1),
        )
        if not given
    ]
    if assumed:
        notices.inform(
            f"does not record its preprocessing; assuming {', '.join(assumed)}", file=net.path
        )
