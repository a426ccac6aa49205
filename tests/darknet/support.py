"""Tiny nets and data sets for the Darknet tests."""

import re

import numpy as np
from hypothesis import strategies as st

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


SAVED_AS = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "blank lines": lambda text: ("\n" + text.replace("\n", "\n \n")).encode(),
    "tabs and trailing spaces": lambda text: text.replace("\n", " \t \n").encode(),
    "no last newline": lambda text: text.rstrip().encode(),
}
_ODD_PIECES = [
    *(b"", b"0", b"-1", b"7", b"99999", b"2147483647", b"1e30", b"1e-30", b"1e999", b"nan"),
    *(b",", b"=", b"\n", b" ", b"[", b"]", b"<", b'"', b"null", b"[]", b"{}", b"\xff", b"\0"),
]


@st.composite
def mutations(draw, data):
    """Replace a few numbers, words or other bytes of a file by awkward ones."""
    pieces = re.findall(rb"(?s)[\d.]+|\w+|.", data)
    numbers = [index for index, piece in enumerate(pieces) if piece[-1:].isdigit()] or [0]
    places = st.sampled_from(numbers) | st.integers(0, len(pieces) - 1)
    for index in draw(st.lists(places, min_size=1, max_size=3)):
        pieces[index] = draw(st.sampled_from(_ODD_PIECES))
    return b"".join(pieces)
