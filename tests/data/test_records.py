"""Data and ImageData layers against the formula: (pixel - mean at the source pixel) * scale."""

import subprocess
import sys

import numpy as np
import pytest
from google.protobuf import text_format

from darkroast.caffe.records import Transform, feeds_of, open_records, sources
from darkroast.errors import DarkroastError
from darkroast.formats.caffe import schema
from darkroast.formats.caffe.blobs import write_binaryproto
from darkroast.formats.caffe.datum import encode_datum
from tests.support.datasets import (
    key_of,
    load,
    noise,
    noise_database,
    noise_list,
    png_of,
    write_database,
)

MEAN = noise(99).astype(np.float32) / 3


@pytest.fixture
def opened(tmp_path, monkeypatch):
    """Open a layer whose files lie beside its prototxt. Healthy data needs no child."""
    monkeypatch.setattr(sources, "run_isolated", lambda function, *given: function(*given))
    write_binaryproto(tmp_path / "mean", MEAN)

    def open_layer(settings="", transform="", *, kind="Data", tops=("data", "label"), **options):
        block, source = ("data_param", "db") if kind == "Data" else ("image_data_param", "list.txt")
        layer = schema.message_class("LayerParameter")(name="input", type=kind, top=tops)
        text = f'{block} {{ source: "{source}" batch_size: 4 {settings} }}'
        text_format.Merge(f"{text} transform_param {{ {transform} }}", layer)
        training = options.get("training", True)
        return open_records(layer, training=training, definition=tmp_path / "net.prototxt", line=3)

    return open_layer


def batches(records, count=1, **options):
    return load(feeds_of([records], seed=1)[0], range(count), **options)


def test_a_database_is_read_in_order_and_starts_again(opened, tmp_path):
    noise_database(tmp_path / "db", count=6)
    records = opened(transform="scale: 0.5 mean_value: [1, 2, 3]")
    assert (len(records), records.shapes) == (6, [(4, 3, 8, 8), (4,)])
    arrays = batches(records, 2, workers=1)[1].arrays
    expected = [(noise(index) - np.reshape([1, 2, 3], (3, 1, 1))) / 2 for index in (4, 5, 0, 1)]
    assert np.array_equal(arrays["data"], expected)
    assert arrays["label"].tolist() == [0, 1, 0, 1]
    assert {array.dtype for array in arrays.values()} == {np.dtype(np.float32)}


def test_training_takes_every_crop_and_its_mirror_with_the_mean(opened, tmp_path):
    noise_database(tmp_path / "db", count=1)
    records = opened(transform='crop_h: 7 crop_w: 6 mirror: true mean_file: "mean"')
    centred = noise(0) - MEAN
    crops = [centred[:, y : y + 7, x : x + 6] for y in range(2) for x in range(3)]
    expected = {view.tobytes() for crop in crops for view in (crop, crop[..., ::-1])}
    seen = {sample.tobytes() for batch in batches(records, 40) for sample in batch.arrays["data"]}
    assert seen == expected


def test_testing_and_predicting_crop_the_centre(opened, tmp_path):
    noise_database(tmp_path / "db")
    records = opened('crop_size: 5 mean_file: "mean"', training=False)  # the old place for both
    expected = (noise(0) - MEAN)[:, 1:6, 1:6]
    assert np.array_equal(batches(records)[0].arrays["data"][0], expected)
    assert np.array_equal(records.transform.apply(noise(0).transpose(1, 2, 0)), expected)


def test_predicting_fits_the_mean_to_an_image_of_another_size(tmp_path):
    write_binaryproto(tmp_path / "mean", MEAN)
    parameter = schema.new("TransformationParameter", mean_file=str(tmp_path / "mean"))
    transform = Transform.from_parameter(parameter)
    assert np.array_equal(transform.apply(np.zeros((6, 6, 3))), -MEAN[:, 1:7, 1:7])
    assert np.allclose(transform.apply(np.zeros((9, 9, 3)))[:, 0, 0], -MEAN.mean((1, 2)))


def test_a_list_gives_blue_first_and_shuffles_each_epoch(opened, tmp_path):
    noise_list(tmp_path, count=8, classes=8)
    loaded = batches(opened("shuffle: true", kind="ImageData"), 4)
    first, second = np.concatenate([batch.arrays["label"] for batch in loaded]).reshape(2, 8)
    assert sorted(first) == sorted(second) == list(range(8))
    assert first.tolist() != second.tolist()
    rgb = noise(int(first[0]), (8, 8, 3))
    assert np.array_equal(loaded[0].arrays["data"][0], rgb.transpose(2, 0, 1)[::-1])


def test_a_list_takes_a_root_a_size_and_grey(opened, tmp_path):
    noise_list(tmp_path / "images", count=4).rename(tmp_path / "list.txt")
    settings = 'root_folder: "images" new_height: 3 new_width: 5 is_color: false'
    assert batches(opened(settings, kind="ImageData"))[0].arrays["data"].shape == (4, 1, 3, 5)


def test_rand_skip_depends_on_the_seed_alone(opened, tmp_path):
    noise_database(tmp_path / "db")
    records = opened("rand_skip: 5")
    skips = [records.feed(seed=seed).skip for seed in range(50)]
    assert set(skips) == set(range(5))
    assert skips == [records.feed(seed=seed).skip for seed in range(50)]
    assert records.feed(seed=skips.index(4), once=True).skip == 0


def test_grey_among_colour_is_converted_even_when_it_comes_first(opened, tmp_path):
    write_database(tmp_path / "db", map(encode_datum, [png_of(0, (8, 8)), png_of(1), png_of(2)]))
    (batch,) = batches(opened())
    assert not batch.bad
    assert np.array_equal(batch.arrays["data"][0], [noise(0, (8, 8))] * 3)


def test_an_odd_size_is_bad_unless_a_crop_or_a_batch_of_one_allows_it(opened, tmp_path):
    write_database(tmp_path / "db", map(encode_datum, [noise(0, (3, 6, 9)), noise(1), noise(2)]))
    assert batches(opened())[0].bad[0].reason == "is 3x6x9, while the other records are 3x8x8"
    assert "smaller than the crop" in batches(opened(transform="crop_size: 7"))[0].bad[0].reason
    assert not batches(opened(transform="crop_size: 6"))[0].bad
    assert batches(opened("batch_size: 1"))[0].arrays["data"].shape == (1, 3, 6, 9)


def test_labels_are_held_to_the_classes(opened, tmp_path):
    write_database(tmp_path / "db", (encode_datum(noise(0), n) for n in (1, 2, -1, 255, 0.5)))
    records = opened("batch_size: 5")
    records.limit_labels(2, 255)
    assert [bad.index for bad in batches(records, replace_bad=False)[0].bad] == [1, 2, 4]


def test_a_bad_record_in_a_label_database_replaces_its_image_too(opened, tmp_path):
    write_database(
        tmp_path / "db", (encode_datum(np.full((1, 2, 2), n, np.uint8)) for n in range(4))
    )
    masks = [np.full((1, 2, 2), n, np.uint8) for n in (0, 1, 9, 3)]
    write_database(tmp_path / "masks", map(encode_datum, masks))
    pictures, labels = opened(tops=["data"]), opened('source: "masks"', tops=["mask"])
    labels.limit_labels(4)
    (feed,) = feeds_of([pictures, labels], seed=1)
    (batch,) = load(feed, [0])
    assert np.array_equal(batch.arrays["data"], batch.arrays["mask"])
    assert batch.bad[0].name == key_of(2)
    assert "label 9" in batch.bad[0].reason
    assert "masks" in batch.bad[0].reason


def test_two_layers_that_shuffle_one_list_draw_apart(opened, tmp_path):
    noise_list(tmp_path, count=8, classes=8)
    layers = [opened("shuffle: true", kind="ImageData") for _ in range(2)]
    one, other = (load(feed, [0])[0].arrays["label"] for feed in feeds_of(layers, seed=1))
    assert one.tolist() != other.tolist()


@pytest.mark.parametrize(
    ("settings", "transform", "words"),
    [
        ("", 'mean_file: "mean"', r"db are 3x10x10, while the mean in .*mean is 3x8x8"),
        ("", "mean_value: [1, 2]", "2 mean values"),
        ("", 'mean_value: 1 mean_file: "mean"', "both mean_file and mean_value"),
        ("", "crop_size: 11", "smaller than the crop of 11x11"),
        ("batch_size: 0", "", "batch_size"),
        ('source: "dbb"', "", "layer 'input'.*'dbb' does not exist.*\n.*did you mean"),
    ],
)
def test_a_mistake_is_named_with_its_line(opened, tmp_path, settings, transform, words):
    noise_database(tmp_path / "db", count=2, shape=(3, 10, 10))
    with pytest.raises(DarkroastError, match=rf"net\.prototxt:3: .*{words}"):
        opened(settings, transform)


def test_a_wrong_root_is_named_before_training(opened, tmp_path):
    noise_list(tmp_path / "images").rename(tmp_path / "list.txt")
    with pytest.raises(DarkroastError, match=r"none of the records.*0\.png.*No such file"):
        opened(kind="ImageData")


def test_workers_load_neither_torch_nor_opencv():
    script = (
        "import sys, darkroast.caffe.records; sys.exit(bool({'cv2', 'torch'} & {*sys.modules}))"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
