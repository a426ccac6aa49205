"""The images that a call's `data` names: paths, folders, URLs and base64."""

import base64
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

from darkroast.errors import DarkroastError, DataError
from darkroast.formats.images import Pixels, list_images
from darkroast.formats.images.signatures import format_of
from darkroast.server.repository import requested_path

_LONGEST_PATH, _LONGEST_NAME = 4096, 255
_DATA_URL = re.compile(r"data:[\w/+.-]{0,100};base64,")
_WEB_URL = re.compile(r"https?://", re.IGNORECASE)


@dataclass(frozen=True)
class Item:
    uri: str  # as the reply names it
    source: Path | bytes | Pixels | str | DarkroastError  # a text is a URL, not yet fetched


def may_be_folder(entry: str | None) -> bool:
    return entry is not None and len(entry) <= _LONGEST_PATH and not Path(entry).suffix


def items_of(data: Sequence[str | None]) -> list[Item]:
    """An entry that names nothing usable becomes an item that holds its error."""
    items: list[Item] = []
    for index, entry in enumerate(data):
        try:
            items += _expand(entry, str(index))
        except DarkroastError as error:
            uri = entry if entry and len(entry) <= _LONGEST_PATH else str(index)
            items.append(Item(uri, error))
    return items


def _expand(entry: str | None, index: str) -> Iterator[Item]:
    if not entry:
        raise DataError("is empty", fix="the Python client sends null for a file it cannot find")
    if _WEB_URL.match(entry):
        yield Item(entry, entry)
    elif (decoded := _as_base64(entry)) is not None:
        yield Item(index, decoded)
    elif len(entry) > _LONGEST_PATH:
        raise DataError("is neither a path nor whole base64", fix="encode the image's file again")
    elif os.path.isdir(path := requested_path(_without_scheme(entry))):  # noqa: PTH112
        images = list_images(path)
        if not images:
            raise DataError("holds no images", fix="name a folder of image files")
        yield from (Item(str(Path(entry) / image.relative_to(path)), image) for image in images)
    else:
        yield Item(entry, path)


def _as_base64(entry: str) -> bytes | None:
    """A path such as /srv/cat is valid base64 too, and a JPEG in base64 starts with a slash."""
    marked = _DATA_URL.match(entry)
    text = entry[marked.end() if marked else 0 :].replace("\n", "").replace("\r", "")
    try:
        decoded = base64.b64decode(text + "=" * (-len(text) % 4), validate=True)
    except ValueError:
        return None
    if marked or len(entry) > _LONGEST_PATH:
        return decoded
    with suppress(DarkroastError):
        if os.path.exists(requested_path(entry)):  # noqa: PTH110 (never raises)
            return None
    return decoded if format_of(decoded) or len(text) > _LONGEST_NAME or text[-1:] == "=" else None


def _without_scheme(entry: str) -> str:
    with suppress(ValueError):
        if entry.startswith("file://"):
            return unquote(urlsplit(entry).path)
    return entry
