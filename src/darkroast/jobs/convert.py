"""`data convert`: image files to a database of Datums, as convert_imageset makes it."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from darkroast import files, notices, rng
from darkroast.caffe.records.sources import ListSource, Shape, survey
from darkroast.data.dataset import Catalog
from darkroast.data.quarantine import Quarantine
from darkroast.data.stream import BadRecord
from darkroast.data.sweep import sweep
from darkroast.data.worker import DEFAULT_TIMEOUT
from darkroast.errors import BadSample, DataError, UsageError
from darkroast.formats import databases, images
from darkroast.formats.caffe.class_folders import ClassFolders
from darkroast.formats.caffe.datum import encode_datum, spell_shape, to_planes
from darkroast.formats.caffe.image_list import LabelledImages
from darkroast.jobs.data_sources import NAMES_FILE, is_database, open_images

_KEY_BYTES = 511  # LMDB's limit
_SUFFIXES = {"JPEG": ("jpg", "jpeg"), "PNG": ("png",)}  # what every build of Caffe decodes


@dataclass
class Conversion:
    database: Path
    classes: list[str]
    written: int = 0
    skipped: list[BadRecord] = field(default_factory=list)

    def as_json(self) -> dict[str, Any]:
        return {
            "database": str(self.database),
            "written": self.written,
            "classes": self.classes,
            "skipped": [record.as_json() for record in self.skipped],
        }


def convert(
    source: files.StrPath,
    database: files.StrPath,
    *,
    root: files.StrPath | None = None,
    backend: str = "lmdb",
    encoded: bool = False,
    encode_type: str | None = None,
    resize: tuple[int, int] | None = None,
    gray: bool = False,
    shuffle: bool = False,
    seed: int = 0,
    check_size: bool = False,
    classes: Sequence[str] = (),
    overwrite: bool = False,
    strict: bool = False,
    workers: int | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    progress: Callable[[int, int], None] | None = None,
) -> Conversion:
    """Convert a list, or a folder for each class. `resize` is a width and a height.

    `encode_type` implies `encoded`. With `check_size`, an image of an odd size is skipped too.
    """
    path = files.locate(source, what="list or folder")
    if is_database(path):
        raise UsageError("is a database already", file=path, fix="name a list or a folder")
    if encode_type:
        images.encode_image(np.zeros((64, 64, 3), np.uint8), encode_type)  # refuse it at once
    entries = open_images(path, root, classes)
    if not entries.has_labels():
        raise DataError(
            "gives its images no labels",
            file=path,
            fix="end each line of a list with a class number; in a folder, make one for each class",
        )
    order = np.arange(len(entries))
    if shuffle:
        rng.generator(seed, "convert").shuffle(order)
    shape = survey(ListSource(entries, gray=gray, size=resize))[1][0] if check_size else None
    encoding = (encode_type or "").lstrip(".").lower() if encoded or encode_type else None
    converter = _Converter(entries, order, encoding, resize, gray, shape)
    names = entries.classes if isinstance(entries, ClassFolders) else list(classes)
    result, advice = Conversion(Path(database), names), _Advice()
    chunk = 64 if resize else 16  # whole photographs are large
    chunks = sweep(
        converter, converter.read, dict, chunk=chunk, workers=workers, timeout=timeout,
        progress=progress,
    )  # fmt: skip
    with databases.creating(database, backend, overwrite=overwrite) as new, closing(chunks):
        quarantine = Quarantine(new.folder, max_bad=1, strict=strict)
        for records, bad in chunks:
            quarantine.add(bad, len(entries), None)
            result.skipped += bad
            for record in (records or {}).values():
                new.put(record.key, record.value)
                advice.see(record)
                result.written += 1
        if not result.written:
            raise DataError(
                f"none of its {len(entries)} images can be used, so nothing was written; "
                f"the first is {result.skipped[0].name}: {result.skipped[0].reason}",
                file=path,
                fix="check its paths and labels; --root names the folder that paths start from",
            )
        if names:
            files.write_text(new.folder / NAMES_FILE, "".join(f"{name}\n" for name in names))
    advice.give(result.database)
    return result


class _Record(NamedTuple):
    key: bytes
    value: bytes
    label: int
    shape: Shape


@dataclass
class _Converter(Catalog):
    """Lives in the workers. Its index is a record's place in the database."""

    entries: LabelledImages
    order: NDArray[np.int64]
    encoding: str | None  # None for raw pixels, and "" for each file's own format
    size: tuple[int, int] | None
    gray: bool
    shape: Shape | None

    def __post_init__(self) -> None:
        self.source = str(self.entries.file)

    def __len__(self) -> int:
        return len(self.order)

    def name(self, index: int) -> str:
        return str(self.entries.path(self.order[index]))

    def read(self, index: int) -> _Record:
        line = int(self.order[index])
        label = self.entries.label(line)
        data = images.read_image_file(self.entries.path(line))
        pixels = images.decode_image(data, gray=self.gray)
        if self.size:
            pixels = images.resize_image(pixels, self.size)
        planes = to_planes(pixels)
        if self.shape not in (None, planes.shape):
            raise BadSample(
                f"is {spell_shape(planes.shape)}, while the others are {spell_shape(self.shape)}"
            )
        content = planes if self.encoding is None else stored_file(data, pixels, self.encoding)
        key = record_key(index, self.entries.name(line))
        return _Record(key, encode_datum(content, label), label, planes.shape)


def record_key(index: int, name: str) -> bytes:
    return f"{index:08d}_{name}".encode("utf-8", "surrogateescape")[:_KEY_BYTES]


def stored_file(data: bytes, pixels: images.Pixels, encoding: str = "") -> bytes:
    """Keep the file's bytes wherever Caffe will decode them to these very pixels."""
    header = images.read_header(data)
    own = _SUFFIXES.get(header.format, ())
    suffix = encoding or (own or ("png",))[0]
    height, width, channels = np.atleast_3d(pixels).shape
    if suffix in own and header == images.Header(header.format, width, height, 1, channels):
        return data
    return images.encode_image(pixels, suffix)


class _Advice:
    """Notices what would stop or spoil training on the database."""

    def __init__(self) -> None:
        self._shapes: Counter[Shape] = Counter()
        self._labels: set[int] = set()
        self._last_label: int | None = None
        self._runs = 0  # of records with one label

    def see(self, record: _Record) -> None:
        self._shapes[record.shape] += 1
        self._labels.add(record.label)
        self._runs += record.label != self._last_label
        self._last_label = record.label

    def give(self, database: Path) -> None:
        if len(self._shapes) > 1:
            commonest = ", ".join(
                f"{count} of {spell_shape(shape)}" for shape, count in self._shapes.most_common(3)
            )
            notices.warn(
                f"its records have {len(self._shapes)} sizes, such as {commonest}",
                file=database,
                fix="pass --resize WxH, unless the net crops them or takes one at a time",
            )
        if 1 < len(self._labels) == self._runs <= self._shapes.total() // 10:
            notices.warn(
                "its records are sorted by class, and a Data layer reads them in order",
                file=database,
                fix="pass --shuffle if it is for training",
            )
