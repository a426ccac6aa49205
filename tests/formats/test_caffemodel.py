"""Our wire-level readers and writers against protobuf's own."""

import io

import numpy as np
import pytest

from darkroast.errors import FormatError
from darkroast.formats.caffe import schema
from darkroast.formats.caffe.blobs import decode_blob, read_binaryproto, write_binaryproto
from darkroast.formats.caffe.caffemodel import read_caffemodel

VALUES = np.arange(6, dtype=np.float32).reshape(2, 3) / 4
FLAT = VALUES.ravel().tolist()


@pytest.mark.parametrize(
    "stored",
    [
        {"shape": {"dim": [2, 3]}, "data": FLAT, "diff": [9] * 6},
        {"shape": {"dim": [2, 3]}, "double_data": FLAT},
        {"num": 1, "channels": 1, "height": 2, "width": 3, "data": FLAT},
        {
            "shape": {"dim": [2, 3]},
            "raw_data_type": "FLOAT16",
            "raw_data": VALUES.astype("<f2").tobytes(),
        },
    ],
)
def test_every_way_to_store_a_blob_gives_its_values(stored):
    blob = decode_blob(memoryview(schema.new("BlobProto", **stored).SerializeToString()))
    assert blob.fits((2, 3))
    assert not blob.fits((3, 2))
    np.testing.assert_array_equal(blob.values.reshape(2, 3), VALUES)


def test_floats_that_are_not_packed_are_read():
    shape = schema.new("BlobProto", shape={"dim": [2, 3]}).SerializeToString()
    stored = b"".join(b"\x2d" + value.tobytes() for value in VALUES.ravel()) + shape
    np.testing.assert_array_equal(decode_blob(memoryview(stored)).values, VALUES)


def test_a_binaryproto_has_caffes_four_axes(tmp_path):
    write_binaryproto(tmp_path / "mean", VALUES)
    message = schema.message_class("BlobProto").FromString((tmp_path / "mean").read_bytes())
    assert message == schema.new("BlobProto", num=1, channels=1, height=2, width=3, data=FLAT)
    np.testing.assert_array_equal(read_binaryproto(tmp_path / "mean"), VALUES[None, None])


LAYER = {"name": "fc", "blobs": [{"shape": {"dim": [2, 3]}, "data": FLAT}]}


@pytest.mark.parametrize(
    "layers",
    [
        {"layer": [LAYER | {"top": ["y"], "inner_product_param": {"num_output": 2}}]},
        {"layers": [LAYER | {"top": ["y"], "type": "INNER_PRODUCT", "blobs_lr": [1]}]},
        {"layers": [{"layer": LAYER | {"type": "innerproduct"}, "top": ["y"]}]},
    ],
)
def test_each_generation_of_caffemodel_is_read_and_written_back(layers, tmp_path):
    stored = schema.new("NetParameter", name="net", **layers).SerializeToString()
    (tmp_path / "weights").write_bytes(stored)
    model, written = read_caffemodel(tmp_path / "weights"), io.BytesIO()
    assert model.layers[0].name == "fc"
    np.testing.assert_array_equal(model.layers[0].blobs[0].values, VALUES)
    model.write(written)
    assert written.getvalue() == stored


def test_a_blob_with_too_few_values_names_its_layer(tmp_path):
    short = {"name": "fc2", "blobs": [{"shape": {"dim": [2, 4]}, "data": FLAT}]}
    (tmp_path / "weights").write_bytes(
        schema.new("NetParameter", layer=[LAYER, short]).SerializeToString()
    )
    with pytest.raises(FormatError, match=r"in layer 'fc2', a blob of shape \[2, 4\] holds 6"):
        read_caffemodel(tmp_path / "weights")
