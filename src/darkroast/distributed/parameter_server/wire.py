"""One message, as the frames of a gRPC stream. Numbers are little-endian.

The first frame is "DRPS", the version (2 bytes), the count of values (8 bytes) and a JSON header.
The values follow as float32, in frames of up to 1 MiB. The last frame is the CRC-32 of all the
others: gRPC can report a stream that was cut as one that has ended.
"""

import json
import struct
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from darkroast.errors import TrainingError

MAGIC, VERSION = b"DRPS", 1
FRAME_BYTES = 2**20
_OPENING, _CLOSING = struct.Struct("<4sHQ"), struct.Struct("<I")

Header = dict[str, Any]
Values = NDArray[np.float32]


class Damaged(TrainingError):
    """A message was spoiled on the way, and is worth sending again."""


class Refused(TrainingError):
    """A message will never be accepted."""


def encode(header: Header, parts: Sequence[Values] = ()) -> Iterator[bytes]:
    opening = _OPENING.pack(MAGIC, VERSION, sum(map(len, parts))) + json.dumps(header).encode()
    crc = zlib.crc32(opening)
    yield opening
    for part in parts:
        data = part.astype("<f4", copy=False).view(np.uint8)
        for start in range(0, len(data), FRAME_BYTES):
            frame = data[start : start + FRAME_BYTES].tobytes()
            crc = zlib.crc32(frame, crc)
            yield frame
    yield _CLOSING.pack(crc)


def decode(frames: Iterator[bytes], admit: Callable[[Header, int], None]) -> tuple[Header, Values]:
    """`admit` sees the header and the count of values before any room is made for them."""
    opening = _next(frames, "its header")
    header, count = _open(opening)
    admit(header, count)
    values = np.empty(count, "<f4")
    data, filled, crc = values.view(np.uint8), 0, zlib.crc32(opening)
    while filled < len(data):
        frame = _next(frames, f"byte {filled:,} of {len(data):,}")
        if not 0 < len(frame) <= len(data) - filled:
            raise Damaged("its length is not the one that it declares")
        data[filled : filled + len(frame)] = np.frombuffer(frame, np.uint8)
        filled, crc = filled + len(frame), zlib.crc32(frame, crc)
    if _next(frames, "its checksum") != _CLOSING.pack(crc):
        raise Damaged("it fails its checksum")
    return header, values.astype(np.float32, copy=False)


def _next(frames: Iterator[bytes], place: str) -> bytes:
    frame = next(frames, None)
    if frame is None:
        raise Damaged(f"it was cut short at {place}")
    return frame


def _open(opening: bytes) -> tuple[Header, int]:
    if len(opening) < _OPENING.size or not opening.startswith(MAGIC):
        raise Refused("it is not a message of darkroast's parameter server")
    _, version, count = _OPENING.unpack_from(opening)
    if version != VERSION:
        raise Refused(f"it has version {version} of the protocol, and this side has {VERSION}")
    try:
        header = json.loads(opening[_OPENING.size :])
    except (ValueError, RecursionError):
        header = None
    if not isinstance(header, dict):
        raise Damaged("its header is unreadable")
    return header, count
