"""Layers whose tops come from files."""

from collections.abc import Sequence
from typing import Any, ClassVar

from darkroast.caffe.dialects import fields
from darkroast.caffe.layer import LAYERS, FedLayer
from darkroast.caffe.records import Records, open_records
from darkroast.formats.caffe.schema import Message
from darkroast.graph.layer import Shape

_CROP_FIELDS = fields("transform_param", "crop_h crop_w crop_height crop_width")


class StoredData(FedLayer):
    """Subclasses open their records, and say what the prototxt alone tells of their shapes."""

    block: ClassVar[str]  # that holds `source` and `batch_size`
    top_counts = (1, 2)

    def setup(self, message: Message, shapes: Sequence[Shape]) -> None:
        options = self.spec.options
        self.settings = getattr(message, self.block)
        if all(top in options.input_shapes for top in message.top):
            self.top_shapes = [options.input_shapes[top] for top in message.top]
            return
        self.require_positive(self.block, "batch_size")
        if options.without_data:
            self.top_shapes = self.shapes_without_data()[: len(message.top)]
        else:
            self.records = self.open()
            self.top_shapes = list(self.records.shapes)

    def open(self) -> Records[Any]:
        raise NotImplementedError

    def shapes_without_data(self) -> list[Shape]:
        """Add the tops whose sizes are guessed to `assumed`."""
        return [self.picture_shape(), (self.settings.batch_size,)]

    def declared_channels(self) -> int | None:
        transform = self.spec.message.transform_param
        if transform.force_color or transform.force_gray:
            return 3 if transform.force_color else 1
        return len(transform.mean_value) if len(transform.mean_value) > 1 else None

    def declared_size(self) -> tuple[int, int] | None:
        """Return the height and width of the first top."""
        transform = self.spec.message.transform_param
        resized = next(iter(transform.resize_param), None)
        sizes = [
            (transform.crop_h, transform.crop_w),
            (transform.crop_height, transform.crop_width),
            (transform.crop_size, transform.crop_size),
            (resized.height, resized.width) if resized else (0, 0),
            (getattr(self.settings, "new_height", 0), getattr(self.settings, "new_width", 0)),
        ]
        return next(filter(all, sizes), None)

    def picture_shape(self) -> Shape:
        channels, size = self.declared_channels(), self.declared_size()
        guess = self.spec.options.assumed_picture or (3, 224, 224)
        if not (channels and size):
            self.assumed |= {self.spec.message.top[0]}
        return (self.settings.batch_size, channels or guess[0], *(size or guess[1:]))

    @property
    def source_line(self) -> int | None:
        return self.spec.place.line_of(self.block, "source")


@LAYERS.register("Data")
class Data(StoredData):
    """Images and labels from an LMDB or LevelDB of Datums."""

    block = "data_param"
    honours = (*_CROP_FIELDS, "data_param.shuffle")

    def open(self) -> Records[Any]:
        spec = self.spec
        return open_records(
            spec.message,
            training=spec.options.training,
            definition=spec.path,
            line=self.source_line,
        )


@LAYERS.register("ImageData")
class ImageData(Data):
    """Images and labels from a list of files."""

    block = "image_data_param"

    def declared_channels(self) -> int | None:
        return 3 if self.settings.is_color else 1
