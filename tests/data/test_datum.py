import binascii
import struct

import numpy as np
import pytest

from darkroast.errors import BadSample
from darkroast.formats import images
from darkroast.formats.caffe import checksum, schema
from darkroast.formats.caffe.datum import decode_datum, encode_datum
from tests.support.datasets import noise, png_of

# 1x1x2 pixels, the label 7 and "not encoded", spelled out from protobuf's wire format.
PLAIN = b"\x08\x01\x10\x01\x18\x02\x22\x02\x0a\x14\x28\x07\x38\x00"
CONTENTS = {
    "raw": noise(0, (3, 4, 5)),
    "float": noise(0, (2, 3, 1)).astype(np.float32) / 7,
    "encoded": png_of(0, (4, 5, 3)),
}


def test_version_1_of_the_checksum_keeps_its_bytes():
    crc = struct.pack("<I", binascii.crc32(PLAIN))
    record = encode_datum(np.array([[[10, 20]]], np.uint8), 7)
    assert record == b"\x82\xea\x30\x05\x01" + crc + PLAIN
    for stored in (record, PLAIN):
        datum = decode_datum(stored)
        assert (datum.values.tolist(), datum.label) == ([[[10, 20]]], 7)


@pytest.mark.parametrize("label", [0, 3, -1, 2.5])
@pytest.mark.parametrize("kind", ["raw", "float"])
def test_arrays_come_back_as_written(kind, label):
    datum = decode_datum(encode_datum(CONTENTS[kind], label))
    assert datum.values.dtype == CONTENTS[kind].dtype
    assert np.array_equal(datum.values, CONTENTS[kind])
    assert datum.label == label


def test_a_float_label_is_told_by_its_wire_type():
    assert decode_datum(PLAIN[:-4] + b"\x2d" + struct.pack("<f", 7)).label == 7
    with pytest.raises(BadSample, match="label is nan"):
        decode_datum(PLAIN[:-4] + b"\x2d" + struct.pack("<f", float("nan")))


@pytest.mark.parametrize(("channels", "order"), [(1, [0]), (3, [2, 1, 0]), (4, [2, 1, 0, 3])])
def test_an_encoded_image_keeps_its_channels_blue_first(channels, order):
    pixels = noise(1, (4, 5, channels))
    record = encode_datum(images.encode_image(pixels, "png"))
    assert np.array_equal(decode_datum(record).values, pixels.transpose(2, 0, 1)[order])
    assert [len(decode_datum(record, to).values) for to in ("color", "gray")] == [3, 1]


@pytest.mark.parametrize("kind", CONTENTS)
def test_no_cut_flipped_bit_or_zeroed_run_gives_wrong_values(kind):
    record = encode_datum(CONTENTS[kind], 5)
    good = decode_datum(record)
    for place in range(len(record)):
        with pytest.raises(BadSample):
            decode_datum(record[:place])
        patches = [bytes([record[place] ^ 1 << bit]) for bit in range(8)] + [bytes(16)]
        for patch in patches:
            try:
                datum = decode_datum(record[:place] + patch + record[place + len(patch) :])
            except BadSample:
                continue
            assert np.array_equal(datum.values, good.values)
            assert datum.label == good.label


def test_a_record_edited_through_protobuf_is_not_taken_for_damaged():
    message = schema.message_class("Datum").FromString(encode_datum(CONTENTS["raw"], 5))
    message.label = 6
    assert not checksum.is_sealed(message.SerializeToString())
    assert decode_datum(message.SerializeToString()).label == 6


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"channels": 1, "height": 2, "width": 2, "data": b"abc"}, "3 values.*1x2x2"),
        ({"channels": -1, "height": -1, "width": 1, "data": b"a"}, "-1x-1x1"),
        ({"channels": 1, "height": 1, "width": 1, "float_data": [float("inf")]}, "infinite"),
        ({"label": 1}, "neither"),
        ({"encoded": True, "data": b"<html>"}, "HTML"),
    ],
)
def test_a_record_without_a_checksum_is_still_checked(fields, reason):
    with pytest.raises(BadSample, match=reason):
        decode_datum(schema.new("Datum", **fields).SerializeToString())
