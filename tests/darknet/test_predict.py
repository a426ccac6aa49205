import cv2
import numpy as np
import pytest

import darkroast as library
from darkroast.formats.images import encode_image, read_image
from tests.darknet.support import CLASSIFIER, WORD_TREE, square_picture, write_cfg
from tests.support.commands import darkroast

ONE_BOX = """[avgpool] [convolutional] filters=7 activation=linear
    [yolo] classes=2 num=1 anchors=24,8"""


@pytest.fixture
def one_box(tmp_path):
    """A net that finds a centred 24x8 box of its 48x32 input, of both classes."""

    def write(**settings):
        cfg, weights = (
            write_cfg(tmp_path / "box.cfg", ONE_BOX, **settings),
            tmp_path / "box.weights",
        )
        biases = np.array([0, 0, 0, 0, 20, 0, np.log(3)], np.float32)
        header = np.array([0, 2, 5, 0, 0], np.int32).tobytes()
        weights.write_bytes(header + biases.tobytes() + bytes(4 * 21))
        (tmp_path / "box.names").write_text("half\nthree quarters\n")
        (tmp_path / "wide.png").write_bytes(encode_image(np.zeros((100, 300, 3), np.uint8), "png"))
        return cfg, weights

    return write


@pytest.mark.parametrize(
    ("settings", "flags", "box"),
    [
        ({}, [], [75, 37.5, 150, 25]),
        ({"letter_box": 1}, [], [75, 25, 150, 50]),
        ({}, ["--size", "96x64"], [112.5, 43.75, 75, 12.5]),
    ],
)
def test_boxes_come_back_in_the_pictures_pixels(one_box, tmp_path, settings, flags, box):
    (entry,) = darkroast(
        "predict", *one_box(**settings), tmp_path / "wide.png", *flags, "--json"
    ).json()
    found = entry["detections"]
    assert [(one["class_id"], one["name"]) for one in found] == [(1, "three quarters"), (0, "half")]
    assert [one["confidence"] for one in found] == pytest.approx([0.75, 0.5])
    assert found[0]["box"] == found[1]["box"] == pytest.approx(box)


def test_save_draws_the_box(one_box, tmp_path):
    model = library.load(*one_box())
    model.predict([tmp_path / "wide.png"], save=tmp_path / "drawn", threshold=0.6)
    brightness = read_image(tmp_path / "drawn/wide.jpg").sum(2)
    assert brightness[62, 80:220].min() > 200
    assert brightness[45:55, 90:210].max() < 60


def write_video(path, frames):
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), 12, (96, 64))
    for number in range(frames):
        writer.write(square_picture(number)[0])
    writer.release()
    return path


def test_a_video_gives_a_prediction_for_each_frame_and_a_drawn_video(one_box, tmp_path):
    video, out = write_video(tmp_path / "clip.avi", 5), tmp_path / "drawn"
    inputs = (video, tmp_path / "wide.png")
    entries = darkroast("predict", *one_box(), *inputs, "--save", out, "--json").json()
    assert [entry.get("frame") for entry in entries] == [0, 1, 2, 3, 4, None]
    assert entries[4]["detections"][0]["box"] == pytest.approx([24, 24, 48, 16])
    assert sorted(path.name for path in out.iterdir()) == ["clip.mp4", "wide.jpg"]
    drawn = cv2.VideoCapture(str(out / "clip.mp4"))
    assert (drawn.get(cv2.CAP_PROP_FRAME_COUNT), drawn.get(cv2.CAP_PROP_FPS)) == (5, 12)


def test_a_damaged_video_is_named(one_box, tmp_path):
    cut = write_video(tmp_path / "cut.avi", 30)
    cut.write_bytes(cut.read_bytes()[: cut.stat().st_size // 2])
    (tmp_path / "page.mp4").write_text("<html>Not found</html>")
    finished = darkroast("predict", *one_box(), cut, tmp_path / "page.mp4", "--json")
    assert "of its 30 frames" in finished.stderr
    assert "not a video" in finished.json()[-1]["error"]


def test_a_classifier_sees_the_centre_of_the_picture(tmp_path):
    model = library.load(write_cfg(tmp_path / "c.cfg", "[avgpool] [softmax]", width=8, height=8))
    pixels = np.zeros((20, 60, 3), np.uint8)
    pixels[..., 0], pixels[:, 18:42] = 255, (0, 51, 255)
    (entry,) = model.predict(pixels, names=["red", "green", "blue"], top=2)
    assert [one["name"] for one in entry["classes"]] == ["blue", "green"]
    assert entry["classes"][0]["confidence"] == pytest.approx(np.e / (1 + np.exp(0.2) + np.e))


def test_in_a_word_tree_leaves_compete_and_a_box_takes_the_most_specific_class(tmp_path):
    (tmp_path / "words.tree").write_text(WORD_TREE)
    logits = np.log(np.array([9, 1, 1, 3, 1, 1, 1, 1.5], np.float32))
    sizes = {"width": 1, "height": 1}
    model = library.load(
        write_cfg(tmp_path / "c.cfg", "[softmax] tree=words.tree", channels=8, **sizes)
    )
    np.testing.assert_allclose(
        model.run(logits.reshape(1, 8, 1, 1))["layer0"][0],
        [0.9, 0.1, 0.25, 0.75, 0.5, 0.5, 0.4, 0.6],
        rtol=1e-6,
    )
    region = "[region] classes=8 num=1 anchors=1,1 tree=words.tree"
    model = library.load(write_cfg(tmp_path / "r.cfg", region, channels=13, **sizes))
    rows = model.run(np.concatenate([np.zeros(5), logits]).reshape(1, 13, 1, 1))["layer0"]
    assert rows[0, 0, 5:].tolist() == [0, 0, 0, 0.5, 0, 0, 0, 0]  # a dog: 0.675; a collie: 0.405


def test_a_grey_net_takes_colour_pictures(tmp_path):
    model = library.load(write_cfg(tmp_path / "c.cfg", CLASSIFIER, channels=1))
    (entry,) = model.predict(square_picture(0)[0])
    assert sum(one["confidence"] for one in entry["classes"]) == pytest.approx(1)


def test_a_size_that_does_not_fit_is_named(tmp_path):
    sections = "[conv] [conv] stride=2 [upsample] [route] layers=0,-1"
    model = library.load(write_cfg(tmp_path / "c.cfg", sections))
    with pytest.raises(library.DarkroastError, match=r"c.cfg:\d+: at an input of 47x32.*48x32"):
        model.predict(square_picture(0)[0], size=(47, 32))


@pytest.mark.parametrize(("source", "own"), [("wide.png", "wide.jpg"), ("clip.avi", "clip.mp4")])
def test_save_replaces_earlier_drawings_but_no_file_of_the_user(source, own, one_box, tmp_path):
    model, kept = library.load(*one_box()), tmp_path / "out" / own
    write_video(tmp_path / "clip.avi", 2)
    kept.parent.mkdir()
    kept.write_bytes(photo := encode_image(square_picture(0)[0], "jpg"))
    for _ in range(2):
        model.predict(tmp_path / source, save=kept.parent, workers=0)
    assert kept.read_bytes() == photo
    assert {path.name for path in kept.parent.iterdir()} == {own, own.replace(".", "_2.")}
