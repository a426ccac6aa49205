"""Images with labelled boxes, behind one interface, whatever format the labels have."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from darkroast import files
from darkroast.data.dataset import Catalog
from darkroast.errors import BadSample, DataError
from darkroast.formats import images
from darkroast.formats.annotations import places
from darkroast.formats.annotations.coco import CocoFile
from darkroast.formats.annotations.objects import Labelled, Objects
from darkroast.formats.annotations.voc import VocFile
from darkroast.formats.annotations.yolo_text import read_labels
from darkroast.formats.path_list import PathList, read_path_list

_IMAGES_TRIED = 20  # to find the folder that a COCO file's names start from


@dataclass(frozen=True)
class BoxedImage:
    pixels: images.Pixels  # RGB
    objects: Objects  # as fractions of the image's sides

    @property
    def size(self) -> tuple[int, int]:
        return self.pixels.shape[1], self.pixels.shape[0]


class BoxSource(Catalog):
    """Classes count from 0, with none for background. A record's faults raise `BadSample`."""

    names: Sequence[str]  # of the classes, where they are known

    @abstractmethod
    def objects(self, index: int) -> Objects:
        """Return the labels without decoding the image."""

    @abstractmethod
    def image_bytes(self, index: int) -> bytes: ...

    def read(self, index: int) -> BoxedImage:
        return BoxedImage(images.decode_image(self.image_bytes(index)), self.objects(index))

    def picture(self, index: int) -> images.Pixels | None:
        return images.salvage_image(self.image_bytes(index))


class BoxFiles(BoxSource):
    """A source whose images are files."""

    @abstractmethod
    def image_path(self, index: int) -> Path: ...

    def image_bytes(self, index: int) -> bytes:
        try:
            return images.read_image_file(self.image_path(index))
        except BadSample as error:
            error.file = self.name(index)
            raise


class ListedBoxes(BoxFiles):
    """A list or folder of images with Darknet labels or VOC files, or of the VOC files themselves.

    `difficult` is a second list, line for line, whose labels are the difficult objects.
    """

    def __init__(
        self, path: Path, names: Sequence[str], classes: int | None, difficult: Path | None = None
    ) -> None:
        self.source, self.names = str(path), names
        self._list = read_path_list(path)
        self._classes = classes
        self._class_ids = {name: index for index, name in enumerate(names[:classes])}
        self._difficult = None if difficult is None else read_path_list(difficult)
        if self._difficult is not None and len(self._difficult) != len(self._list):
            raise DataError(
                f"has {len(self._difficult)} lines, but {path.name} has {len(self._list)}",
                file=difficult,
                fix="list the same images in the same order",
            )

    def __len__(self) -> int:
        return len(self._list)

    def name(self, index: int) -> str:
        return self._list.name(index)

    def image_path(self, index: int) -> Path:
        path = self._list.path(index)
        if _is_xml(path):
            return places.find_image(path, VocFile(path).image_name)
        if images.is_image_name(path) or places.first_file([path]):
            return path
        return places.image_of_id(self._list.file, self.name(index)) or path

    def label_path(self, index: int) -> Path:
        path = self._list.path(index)
        return path if _is_xml(path) else places.find_labels(self.image_path(index))

    def objects(self, index: int) -> Objects:
        found = self._labelled(self.label_path(index), index)
        if self._difficult is not None:
            hard = self._labelled(_labels_without_image(self._difficult, index), index)
            found += [item._replace(difficult=True) for item in hard]
        return Objects.of(found)

    def _labelled(self, path: Path, index: int) -> list[Labelled]:
        if not _is_xml(path):
            return read_labels(path, self._classes)
        return VocFile(path).objects(
            self._class_ids, lambda: images.image_size(self.image_path(index))
        )


class CocoBoxes(BoxFiles):
    def __init__(self, path: Path, names: Sequence[str], classes: int | None) -> None:
        self._file = CocoFile(path, names)
        self.source, self.names = str(path), self._file.names
        if classes is not None and len(self.names) > classes:
            raise DataError(
                f"has {len(self.names)} classes, but the net has {classes}",
                file=path,
                fix="change the net's classes, or name the classes to use",
            )
        samples = [name.replace("\\", "/") for name in self._file.image_names[:_IMAGES_TRIED]]
        folders = [*places.coco_folders(path), Path()]
        holding = (f for f in folders if places.first_file(f / name for name in samples))
        self._folder = next(holding, path.parent)

    def __len__(self) -> int:
        return len(self._file.image_names)

    def name(self, index: int) -> str:
        return self._file.image_names[index]

    def image_path(self, index: int) -> Path:
        return files.resolve(self._folder / self.name(index))

    def objects(self, index: int) -> Objects:
        found = self._file.objects(index, lambda: images.image_size(self.image_path(index)))
        return Objects.of(found)


def open_boxes(
    path: Path,
    names: Sequence[str] = (),
    classes: int | None = None,
    difficult: Path | None = None,
) -> BoxFiles:
    """Open a COCO .json file, a list or a folder. VOC files need `names`."""
    classes = classes or len(names) or None
    if path.suffix.lower() == ".json":
        return CocoBoxes(path, names, classes)
    return ListedBoxes(path, names, classes, difficult)


def _labels_without_image(listed: PathList, index: int) -> Path:
    """No image is there to show which folder a relative name starts from."""
    try:
        return places.find_labels(listed.path(index))
    except BadSample:
        return places.find_labels(files.resolve(listed.file.parent / listed.name(index)))


def _is_xml(path: Path) -> bool:
    return path.suffix.lower() == ".xml"
