"""Against the files that record_caffe.py made with Caffe 1.0."""

from importlib.util import find_spec

import numpy as np
import pytest
from google.protobuf import text_format

from darkroast.caffe.records import open_records
from darkroast.formats.caffe import schema
from darkroast.formats.caffe.blobs import read_binaryproto
from darkroast.formats.caffe.checksum import seal
from darkroast.formats.caffe.datum import decode_datum
from tests.data.record_caffe import CONVERSIONS, LAYERS, RECORDED
from tests.support.caffe import needs_caffe, run_caffe
from tests.support.commands import darkroast
from tests.support.datasets import load, stored_records


def convert(database, *flags):
    return darkroast("data", "convert", RECORDED / "list.txt", database, "--json", *flags).json()


@pytest.mark.parametrize("name", CONVERSIONS)
def test_records_are_convert_imagesets_bytes_behind_a_checksum(name, tmp_path):
    convert(tmp_path / "db", "--workers", 0, *CONVERSIONS[name][1])
    theirs = stored_records(RECORDED / name)
    assert stored_records(tmp_path / "db") == {key: seal(value) for key, value in theirs.items()}


def test_the_mean_is_compute_image_means_file(tmp_path):
    darkroast("data", "mean", RECORDED / "raw", tmp_path / "mean", "--json").json()
    assert (tmp_path / "mean").read_bytes() == (RECORDED / "raw.binaryproto").read_bytes()


@pytest.mark.parametrize("name", LAYERS)
def test_a_data_layer_gives_caffes_batch(name):
    if name == "leveldb" and not find_spec("plyvel"):
        pytest.skip("needs the leveldb extra")
    layer = text_format.Parse(LAYERS[name], schema.new("LayerParameter", top=["data", "label"]))
    records = open_records(layer, training=False, definition=RECORDED / "net.prototxt")
    (batch,) = load(records.feed(seed=0), [0])
    for top, expected in np.load(RECORDED / f"{name}.npz").items():
        assert np.array_equal(batch.arrays[top], expected)


@needs_caffe
@pytest.mark.parametrize("flags", [[], ["--encoded"], ["--backend", "leveldb"]], ids=str)
def test_real_caffe_reads_our_database(flags, tmp_path):
    convert(tmp_path / "db", *flags)
    backend = "leveldb" if "leveldb" in flags else "lmdb"
    run_caffe("compute_image_mean", f"--backend={backend}", tmp_path / "db", tmp_path / "mean")
    records = [decode_datum(value).values for value in stored_records(RECORDED / "raw").values()]
    assert np.array_equal(read_binaryproto(tmp_path / "mean")[0], np.mean(records, 0))
