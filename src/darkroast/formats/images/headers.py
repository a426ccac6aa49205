"""The format and size of an image, read without decoding it."""

import re
import struct
from collections.abc import Callable
from dataclasses import dataclass

from darkroast import limits
from darkroast.errors import DamagedImage
from darkroast.formats.images import exif, jpeg, png
from darkroast.formats.images.signatures import explain_non_image, format_of

_ANY_FILES_PIXELS = 2**24
_PIXELS_PER_BYTE = 10_000  # of a larger image; a blank PNG of one bit reaches 8,256
_JPEG_PIXELS_PER_BYTE = 512  # Huffman coding spends at least a bit on each block of 8x8
_FIRST_ARITHMETIC_FRAME = 0xC9


@dataclass(frozen=True, slots=True)
class Header:
    format: str
    width: int  # as stored, before `orientation`
    height: int
    orientation: int = 1  # EXIF's, 1 to 8
    channels: int | None = None  # known for JPEG and for 8-bit PNG without a palette

    @property
    def size(self) -> tuple[int, int]:
        """The width and height of the upright picture."""
        return (self.height, self.width) if self.orientation >= 5 else (self.width, self.height)


def read_header(data: bytes) -> Header:
    kind = format_of(data)
    if kind is None:
        cause, fix = explain_non_image(data)
        raise DamagedImage(cause, fix=fix)
    try:
        header = Header(kind, *_READERS[kind](data))
    except (struct.error, LookupError, ValueError):
        raise DamagedImage(f"is a {kind} file whose header is damaged or cut short") from None
    if min(header.size) < 1 or header.width * header.height > limits.IMAGE_PIXELS:
        raise DamagedImage(
            f"is a {kind} file that claims {header.width}x{header.height} pixels; "
            f"an image may have 1 to {limits.IMAGE_PIXELS:,}"
        )
    if header.width * header.height > max(_ANY_FILES_PIXELS, _PIXELS_PER_BYTE * len(data)):
        raise _too_few_bytes(header, data)
    return header


def _too_few_bytes(header: Header, data: bytes) -> DamagedImage:
    return DamagedImage(
        f"is a {header.format} file that is cut short or damaged: it claims "
        f"{header.width}x{header.height} pixels, too many for its {len(data)} bytes"
    )


def _jpeg(data: bytes) -> tuple[int, ...]:
    header = list(jpeg.segments(data))
    (frame,) = [segment for segment in header if segment.marker in jpeg.FRAMES]
    height, width, channels = struct.unpack_from(">xHHB", frame.body(data))
    huffman = frame.marker < _FIRST_ARITHMETIC_FRAME
    if huffman and width * height > _JPEG_PIXELS_PER_BYTE * len(data):
        raise _too_few_bytes(Header("JPEG", width, height), data)
    notes = (segment.body(data) for segment in header if segment.marker == jpeg.APP1)
    orientation = exif.orientation_in(next((n for n in notes if n.startswith(b"Exif")), b""))
    return width, height, orientation, channels


def _png(data: bytes) -> tuple[int, ...]:
    chunks = dict(png.chunks(data))
    width, height, depth, colour_type = struct.unpack_from(">8xIIBB", chunks[b"IHDR"])
    orientation = exif.orientation_in(bytes(chunks[b"eXIf"][8:-4])) if b"eXIf" in chunks else 1
    if depth == 8 and colour_type != 3 and b"tRNS" not in chunks:
        return width, height, orientation, {0: 1, 2: 3, 4: 2, 6: 4}[colour_type]
    return width, height, orientation


def _webp(data: bytes) -> tuple[int, ...]:
    if data[12:16] == b"VP8 ":
        return tuple(side & 0x3FFF for side in struct.unpack_from("<HH", data, 26))
    if data[12:16] == b"VP8L":
        (bits,) = struct.unpack_from("<I", data, 21)
        return (bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1
    sides = [int.from_bytes(side, "little") + 1 for side in struct.unpack_from("3s3s", data, 24)]
    has_exif = data[20] & 0x08
    return *sides, exif.orientation_in(data[data.rfind(b"EXIF") + 8 :]) if has_exif else 1


def _bmp(data: bytes) -> tuple[int, ...]:
    width, height = struct.unpack_from("<HH" if data[14] == 12 else "<ii", data, 18)
    return width, abs(height)  # a negative height means that the top row comes first


def _tiff(data: bytes) -> tuple[int, ...]:
    tags = exif.read_tags(data)
    size = tags[exif.WIDTH], tags[exif.HEIGHT]
    return size[::-1] if 5 <= tags.get(exif.ORIENTATION, 1) <= 8 else size  # its codec turns it


def _pnm(data: bytes) -> tuple[int, ...]:
    words = re.sub(rb"#[^\r\n]*", b" ", data[:65536]).split(maxsplit=16)
    if words[0] == b"P7":
        return int(words[words.index(b"WIDTH") + 1]), int(words[words.index(b"HEIGHT") + 1])
    return int(words[1]), int(words[2])


def _jpeg_2000(data: bytes) -> tuple[int, ...]:
    right, bottom, left, top = struct.unpack_from(">8x4I", data, data.index(b"\xff\x4f\xff\x51"))
    return right - left, bottom - top


def _avif(data: bytes) -> tuple[int, ...]:
    extents = re.findall(rb"ispe\0{4}(.{8})", data[:65536], re.DOTALL)
    return max(struct.unpack(">II", extent) for extent in extents)  # the others are tiles


_READERS: dict[str, Callable[[bytes], tuple[int, ...]]] = {
    "JPEG": _jpeg,
    "PNG": _png,
    "GIF": lambda data: struct.unpack_from("<HH", data, 6),
    "WebP": _webp,
    "BMP": _bmp,
    "TIFF": _tiff,
    "PNM": _pnm,
    "JPEG 2000": _jpeg_2000,
    "AVIF": _avif,
    "Sun raster": lambda data: struct.unpack_from(">II", data, 4),
}
