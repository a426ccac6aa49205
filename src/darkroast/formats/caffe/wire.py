"""Protobuf's wire format, for files whose numbers should not pass through Python objects."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

VARINT, FIXED64, LENGTH_DELIMITED, FIXED32 = 0, 1, 2, 5

Chunk = bytes | memoryview  # of single bytes


class Malformed(Exception):
    """The bytes are no protobuf message. Readers turn this into an error that names the file."""


class CutShort(Malformed):
    """A field runs past the end; `number` and `start` give the field and its partial payload."""

    def __init__(self, number: int = 0, start: memoryview | None = None) -> None:
        super().__init__("a field runs past the end")
        self.number = number
        self.start = memoryview(b"") if start is None else start


class Field(NamedTuple):
    number: int
    wire_type: int
    payload: memoryview
    whole: memoryview  # with its tag and length

    @property
    def integer(self) -> int:
        value = read_varint(self.payload, 0)[0] & (2**64 - 1)
        return value - 2**64 if value >= 2**63 else value

    @property
    def text(self) -> str:
        return bytes(self.payload).decode("utf-8", "backslashreplace")


def read_varint(data: memoryview, offset: int) -> tuple[int, int]:
    """Return the value and the offset after it."""
    value = 0
    for shift in range(0, 70, 7):
        if offset >= len(data):
            raise CutShort
        byte = data[offset]
        offset += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, offset
    raise Malformed("a number is longer than ten bytes")


def fields(data: memoryview) -> Iterator[Field]:
    offset = 0
    while offset < len(data):
        first = offset
        tag, offset = read_varint(data, offset)
        number, wire_type = tag >> 3, tag & 7
        if number == 0 or wire_type not in (VARINT, FIXED64, LENGTH_DELIMITED, FIXED32):
            raise Malformed("a field has no valid tag")
        if wire_type == VARINT:
            end = read_varint(data, offset)[1]
        elif wire_type == LENGTH_DELIMITED:
            length, offset = read_varint(data, offset)
            end = offset + length
        else:
            end = offset + (4 if wire_type == FIXED32 else 8)
        if end > len(data):
            raise CutShort(number, data[offset:])
        yield Field(number, wire_type, data[offset:end], data[first:end])
        offset = end


def varint(value: int) -> bytes:
    value &= 2**64 - 1
    encoded = bytearray()
    while value >= 0x80:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*encoded, value])


def integer_field(number: int, value: int) -> bytes:
    return varint(number << 3 | VARINT) + varint(value)


def nested(number: int, chunks: Sequence[Chunk]) -> list[Chunk]:
    """Return a length-delimited field as chunks to write in turn, copying none of them."""
    return [varint(number << 3 | LENGTH_DELIMITED) + varint(sum(map(len, chunks))), *chunks]
