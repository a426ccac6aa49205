"""Small training set-ups on made-up pictures, in both formats."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from darkroast.formats import databases
from darkroast.formats.caffe.checksum import seal
from darkroast.formats.caffe.datum import pack_datum
from darkroast.formats.images import encode_image

SOLVER = """net: "net.prototxt" base_lr: 0.01 momentum: 0.9 weight_decay: 0.0005
lr_policy: "inv" gamma: 0.0001 power: 0.75 solver_mode: CPU
"""
LENET = """
layer { name: "data" type: "Data" top: "data" top: "label" transform_param { scale: 0.0039 }
  data_param { source: "db" backend: LMDB batch_size: 64 } }
layer { name: "c1" type: "Convolution" bottom: "data" top: "c1"
  convolution_param { num_output: 20 kernel_size: 5 FILLER } }
layer { name: "p1" type: "Pooling" bottom: "c1" top: "p1"
  pooling_param { kernel_size: 2 stride: 2 } }
layer { name: "c2" type: "Convolution" bottom: "p1" top: "c2"
  convolution_param { num_output: 50 kernel_size: 5 FILLER } }
layer { name: "p2" type: "Pooling" bottom: "c2" top: "p2"
  pooling_param { kernel_size: 2 stride: 2 } }
layer { name: "f1" type: "InnerProduct" bottom: "p2" top: "f1"
  inner_product_param { num_output: 500 FILLER } }
layer { name: "relu" type: "ReLU" bottom: "f1" top: "f1" }
layer { name: "f2" type: "InnerProduct" bottom: "f1" top: "f2"
  inner_product_param { num_output: 10 FILLER } }
layer { name: "loss" type: "SoftmaxWithLoss" bottom: "f2" bottom: "label" top: "loss" }
""".replace("FILLER", 'weight_filler { type: "xavier" }')


def square(number: int, side: int) -> tuple[np.ndarray, int, tuple[float, ...]]:
    """Return a picture of a red or a blue square, its class, and its box as Darknet writes it."""
    generator = np.random.default_rng(number)
    pixels = generator.integers(90, 150, (side, side, 3), np.uint8)
    size = int(generator.integers(side // 4, side // 2))
    left, top = generator.integers(side - size, size=2)
    pixels[top : top + size, left : left + size] = [(230, 30, 30), (30, 30, 230)][number % 2]
    box = (left + size / 2, top + size / 2, size, size)
    return pixels, number % 2, tuple(float(value / side) for value in box)


def write_caffe(
    folder: Path, net: str, record: Callable[[int], bytes], count: int, settings: str
) -> Path:
    """Return the solver. `net` reads the database `db`."""
    with databases.creating(folder / "db") as database:
        for number in range(count):
            database.put(b"%08d" % number, record(number))
    (folder / "net.prototxt").write_text(net)
    (folder / "solver.prototxt").write_text(SOLVER + settings)
    return folder / "solver.prototxt"


def write_lenet(folder: Path, *, sealed: bool = True, iterations: int = 1_000_000) -> Path:
    """Return the solver. Sealed records carry a checksum."""

    def record(number: int) -> bytes:
        message = pack_datum(np.ascontiguousarray(square(number, 28)[0][None, ..., 0]))
        message.label = number % 10
        return seal(message.SerializeToString()) if sealed else message.SerializeToString()

    return write_caffe(folder, LENET, record, 5000, f"max_iter: {iterations} display: 100")


def write_darknet(folder: Path, sections: str, count: int, side: int, settings: str = "") -> Path:
    """Return the cfg; net.data lies beside it. Spaces in `sections` stand for line breaks."""
    (folder / "images").mkdir(parents=True)
    for number in range(count):
        pixels, class_id, box = square(number, side)
        (folder / f"images/{number}.jpg").write_bytes(encode_image(pixels, "jpg"))
        (folder / f"images/{number}.txt").write_text(" ".join(map(str, (class_id, *box))))
    (folder / "train.txt").write_text("".join(f"images/{n}.jpg\n" for n in range(count)))
    (folder / "net.data").write_text(f"classes = 2\ntrain = train.txt\n{settings}")
    (folder / "net.cfg").write_text("\n".join(sections.split()))
    return folder / "net.cfg"


def detector(side: int, filters: tuple[int, ...], settings: str) -> str:
    """Return the sections of a small YOLO that halves the picture at each of `filters`."""
    backbone = " ".join(
        f"[convolutional] filters={count} size=3 stride=2 pad=1 batch_normalize=1 activation=leaky"
        for count in filters
    )
    return f"""[net] width={side} height={side} channels=3 learning_rate=.0005 {settings}
        {backbone} [convolutional] filters=7 size=3 pad=1 activation=linear
        [yolo] classes=2 num=1 anchors={side // 3},{side // 3} jitter=.2"""
