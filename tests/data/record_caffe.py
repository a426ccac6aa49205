"""Record what real Caffe makes of a few small images.

Usage: CAFFE_BIN=FOLDER python -m tests.data.record_caffe
"""

import shutil
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from tests.support import images
from tests.support.caffe import run_caffe

RECORDED = Path(__file__).parent / "recorded"
CONVERSIONS = {  # convert_imageset's flags, and darkroast's
    "raw": ([], []),
    "gray": (["--gray"], ["--gray"]),
    "resized": (["--resize_width=7", "--resize_height=5"], ["--resize", "7x5"]),
    "encoded": (["--encoded"], ["--encoded"]),
}
LAYERS = {
    "mean_file": """type: "Data" data_param { source: "raw" backend: LMDB batch_size: 6 }
        transform_param { mean_file: "raw.binaryproto" crop_size: 7 scale: 0.1 }""",
    "force_gray": """type: "Data" data_param { source: "encoded" backend: LMDB batch_size: 6 }
        transform_param { force_gray: true mean_value: 100 }""",
    "leveldb": """type: "Data" data_param { source: "level" batch_size: 6 }""",
    "list": """type: "ImageData" transform_param { mean_value: [104, 117, 123] }
        image_data_param { source: "list.txt" batch_size: 6 new_height: 6 new_width: 9 }""",
}
FORWARD = """
import caffe, numpy, sys
net = caffe.Net(sys.argv[1], caffe.TEST)
numpy.savez(sys.argv[2], **net.forward())
"""


def record():
    run = partial(run_caffe, cwd=RECORDED)
    shutil.rmtree(RECORDED, ignore_errors=True)
    RECORDED.mkdir()
    names = ["0.png", "1.png", "2.jpg", "3.jpg"]
    for number, name in enumerate(names):
        pixels = images.photo(number)[::24, ::27]
        data = images.jpeg(pixels, subsampling=0) if "jpg" in name else images.encode(pixels, "PNG")
        (RECORDED / name).write_bytes(data)
    (RECORDED / "list.txt").write_text("".join(f"{name} {name[0]}\n" for name in names))
    for name, (flags, _) in CONVERSIONS.items():
        run("convert_imageset", *flags, "./", "list.txt", name)
    run("convert_imageset", "--backend=leveldb", "./", "list.txt", "level")
    run("compute_image_mean", "raw", "raw.binaryproto")
    for name, layer in LAYERS.items():
        with tempfile.NamedTemporaryFile("w") as net:
            print(f'layer {{ name: "in" top: "data" top: "label" {layer} }}', file=net, flush=True)
            run("python", "-c", FORWARD, net.name, f"{name}.npz")
        assert np.load(RECORDED / f"{name}.npz")["label"].tolist() == [0, 1, 2, 3, 0, 1]
    for pattern in ("*/lock.mdb", "level/LOCK", "level/LOG*"):
        for file in RECORDED.glob(pattern):
            file.unlink()


if __name__ == "__main__":
    record()
