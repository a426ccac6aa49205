"""`data convert --boxes`: images with boxes to SSD's database of AnnotatedDatums."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from darkroast import files, notices, rng
from darkroast.data.box_records import BoxSource
from darkroast.data.box_sources import ListedBoxes, open_boxes
from darkroast.data.dataset import Catalog
from darkroast.data.quarantine import Quarantine
from darkroast.data.sweep import sweep
from darkroast.errors import DataError
from darkroast.formats import databases, images
from darkroast.formats.annotations.voc import VocFile
from darkroast.formats.caffe import schema
from darkroast.formats.caffe.annotated_datum import encode_annotated
from darkroast.formats.caffe.prototxt import write_prototxt
from darkroast.jobs.convert import Conversion, record_key, stored_file
from darkroast.jobs.data_sources import NAMES_FILE

LABEL_MAP_FILE = "labelmap.prototxt"


def convert_boxes(
    source: files.StrPath,
    database: files.StrPath,
    *,
    classes: Sequence[str] = (),
    backend: str = "lmdb",
    resize: tuple[int, int] | None = None,
    shuffle: bool = False,
    seed: int = 0,
    overwrite: bool = False,
    strict: bool = False,
    workers: int | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Conversion:
    """Convert any source of boxes. Without `classes`, those that VOC files name are taken."""
    path = files.locate(source, what="list, folder or COCO file")
    boxes = open_boxes(path, classes)
    if isinstance(boxes, ListedBoxes):
        boxes = open_boxes(path, _settle_names(boxes, classes, workers))
    order = np.arange(len(boxes))
    if shuffle:
        rng.generator(seed, "convert").shuffle(order)
    converter = _Converter(boxes, order, resize)
    result = Conversion(Path(database), list(boxes.names))
    chunks = sweep(converter, converter.read, dict, chunk=16, workers=workers, progress=progress)
    with databases.creating(database, backend, overwrite=overwrite) as new, closing(chunks):
        quarantine = Quarantine(new.folder, max_bad=1, strict=strict)
        for records, bad in chunks:
            quarantine.add(bad, len(boxes), None)
            result.skipped += bad
            for key, value in (records or {}).values():
                new.put(key, value)
                result.written += 1
        if not result.written:
            cause = f"none of its {len(boxes)} images can be used, so nothing was written"
            raise DataError(cause, file=path, fix="check its paths and label files")
        if result.classes:
            _write_names(new.folder, result.classes)
    return result


def _settle_names(boxes: ListedBoxes, given: Sequence[str], workers: int | None) -> Sequence[str]:
    counts: Counter[str] = Counter()
    for found, _ in sweep(boxes, _NameReader(boxes), _counted, chunk=500, workers=workers):
        counts.update(found or {})
    unknown = [f"{name!r} ({count})" for name, count in counts.most_common() if name not in given]
    if given and unknown:
        notices.warn(
            f"its objects have names that are not among the classes: {', '.join(unknown)}",
            file=boxes.source,
            fix="add them to --names, or leave --names out to take every name",
        )
    return given or sorted(counts)


@dataclass(frozen=True)
class _NameReader:
    boxes: ListedBoxes

    def __call__(self, index: int) -> list[str]:
        path = self.boxes.label_path(index)
        return VocFile(path).names() if path.suffix.lower() == ".xml" else []


def _counted(found: dict[int, list[str]]) -> Counter[str]:
    return Counter(name for names in found.values() for name in names)


def _write_names(folder: Path, names: Sequence[str]) -> None:
    files.write_text(folder / NAMES_FILE, "".join(f"{name}\n" for name in names))
    items = [
        {"name": name, "label": label, "display_name": name}
        for label, name in enumerate(["background", *names])
    ]
    write_prototxt(folder / LABEL_MAP_FILE, schema.new("LabelMap", item=items))


@dataclass
class _Converter(Catalog):
    """Lives in the workers. Its index is a record's place in the database."""

    boxes: BoxSource
    order: NDArray[np.int64]
    size: tuple[int, int] | None

    def __post_init__(self) -> None:
        self.source = self.boxes.source

    def __len__(self) -> int:
        return len(self.order)

    def name(self, index: int) -> str:
        return self.boxes.name(int(self.order[index]))

    def read(self, index: int) -> tuple[bytes, bytes]:
        line = int(self.order[index])
        image = self.boxes.read(line)
        size = self.size or image.size
        stored = stored_file(self.boxes.image_bytes(line), images.resize_image(image.pixels, size))
        return record_key(index, self.name(index)), encode_annotated(stored, size, image.objects)
