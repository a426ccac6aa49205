"""What the data layers of detectors have in common."""

from collections.abc import Sequence

from darkroast.caffe.records.base import Records
from darkroast.caffe.records.transform import Transform
from darkroast.data.box_records import BoxedImage, BoxSource
from darkroast.errors import BadSample
from darkroast.formats.images import Pixels


class BoxRecords(Records[BoxedImage]):
    def __init__(
        self,
        boxes: BoxSource,
        tops: Sequence[str],
        shapes: Sequence[tuple[int, ...]],
        *,
        shuffle: bool = False,
        transform: Transform | None = None,
    ) -> None:
        super().__init__(
            source=boxes.source,
            tops=tops,
            shapes=shapes[: len(tops)],
            batch_size=shapes[0][0],
            shuffle=shuffle,
            transform=transform,
        )
        self.boxes = boxes
        self.classes: int | None = None  # beside the background, once the net's are known

    def __len__(self) -> int:
        return len(self.boxes)

    def name(self, index: int) -> str:
        return self.boxes.name(index)

    def picture(self, index: int) -> Pixels | None:
        return self.boxes.picture(index)

    def read(self, index: int) -> BoxedImage:
        image = self.boxes.read(index)
        if (
            self.classes is not None
            and (label := image.objects.classes.max(initial=-1) + 1) > self.classes
        ):
            raise BadSample(
                f"has a box of label {label}, but the net's labels end at {self.classes}"
            )
        return image
