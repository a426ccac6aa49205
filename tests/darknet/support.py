"""Tiny nets and data sets for the Darknet tests."""

import numpy as np

from darkroast.darknet.net import read_net
from darkroast.formats.images import encode_image

WORD_TREE = "animal -1\nthing -1\ncat 0\ndog 0\ncar 1\nbus 1\npug 3\ncollie 3\n"
COLOURS = {"red": (230, 30, 30), "blue": (30, 30, 230)}
BACKBONE = " ".join(
    f"[convolutional] filters={filters} size=3 stride=2 pad=1 batch_normalize=1 activation=leaky"
    for filters in (8, 16, 16)
)
DETECTOR = f"""{BACKBONE} [convolutional] filters=7 size=3 pad=1 activation=linear
    [yolo] classes=2 num=1 anchors=14,14 jitter=.1"""
CLASSIFIER = f"{BACKBONE} [convolutional] filters=2 activation=linear [avgpool] [softmax]"


def write_cfg(path, sections=DETECTOR, **settings):
    """Spaces in `sections` stand for line breaks."""
    net = {"batch": 4, "width": 48, "height": 32, "channels": 3, "max_batches": 4} | settings
    keys = [f"{key}={value}" for key, value in net.items() if value is not None]
    path.write_text("\n".join(["[net]", *keys, *sections.split()]) + "\n")
    return path


def net_of(folder, sections=DETECTOR, *, training=False, seed=0, **settings):
    net = read_net(write_cfg(folder / "net.cfg", sections, **settings), training=training)
    net.initialise(seed)
    return net


def line_with(path, text):
    return path.read_text().split("\n").index(text) + 1


def square_picture(number):
    """Return a 96x64 picture of one coloured square, with its class and its corners."""
    generator = np.random.default_rng(number)
    pixels = generator.integers(100, 140, (64, 96, 3), np.uint8)
    side = int(generator.integers(22, 34))
    left, top = generator.integers((96 - side, 64 - side)).tolist()
    pixels[top : top + side, left : left + side] = list(COLOURS.values())[number % 2]
    return pixels, number % 2, (left, top, left + side, top + side)


def write_squares(folder, count=20):
    """Write images/N_COLOUR.png with labels beside them, their list, and squares.data."""
    (folder / "images").mkdir(parents=True)
    names = []
    for number in range(count):
        pixels, class_id, (left, top, right, bottom) = square_picture(number)
        names.append(f"images/{number}_{list(COLOURS)[class_id]}.png")
        (folder / names[-1]).write_bytes(encode_image(pixels, "png"))
        box = ((left + right) / 192, (top + bottom) / 128, (right - left) / 96, (bottom - top) / 64)
        label = f"{class_id} {' '.join(f'{value:.6f}' for value in box)}\n"
        (folder / names[-1]).with_suffix(".txt").write_text(label)
    (folder / "train.txt").write_text("\n".join(names) + "\n")
    (folder / "squares.names").write_text("\n".join(COLOURS) + "\n")
    path = folder / "squares.data"
    path.write_text("classes = 2\ntrain = train.txt\nvalid = train.txt\nnames = squares.names\n")
    return path
