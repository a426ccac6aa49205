"""Layers whose tops come from the caller or from stored data."""

from collections.abc import Sequence

from darkroast.caffe.layer import LAYERS, MANY, FedLayer
from darkroast.caffe.records import open_records
from darkroast.formats.caffe.schema import Message
from darkroast.graph.layer import Shape


@LAYERS.register("Input")
class Input(FedLayer):
    """Declares inputs: one shape for all tops, or one for each."""

    top_counts = (1, MANY)

    def setup(self, message: Message, shapes: Sequence[Shape]) -> None:
        declared = [tuple(shape.dim) for shape in message.input_param.shape]
        declared *= len(message.top) if len(declared) == 1 else 1
        known = dict(zip(message.top, declared, strict=False)) | dict(
            self.spec.options.input_shapes
        )
        if len(declared) > len(message.top) or any(top not in known for top in message.top):
            cause = f"has {len(declared)} shapes for {len(message.top)} tops"
            raise self.spec.error(cause, "input_param", fix="give input_param a shape for each top")
        self.top_shapes = [known[top] for top in message.top]

    def output_shapes(self, shapes: Sequence[Shape]) -> list[Shape]:
        return self.top_shapes


@LAYERS.register("Data", "ImageData")
class StoredData(FedLayer):
    """Images and labels from a database of Datums, or from a list of files."""

    top_counts = (1, 2)

    def setup(self, message: Message, shapes: Sequence[Shape]) -> None:
        spec, given = self.spec, self.spec.options.input_shapes
        if all(top in given for top in message.top):
            self.top_shapes = [given[top] for top in message.top]
            return
        block = "data_param" if message.type == "Data" else "image_data_param"
        line = spec.place.line_of(block, "source")
        training = spec.options.training
        self.records = open_records(message, training=training, definition=spec.path, line=line)
        self.top_shapes = list(self.records.shapes)

    def output_shapes(self, shapes: Sequence[Shape]) -> list[Shape]:
        return self.top_shapes
