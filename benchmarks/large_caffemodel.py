"""Load and save a 250 MB caffemodel, beside a plain read and a plain synced write of its bytes.

python benchmarks/large_caffemodel.py
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from darkroast.model import load

Result = TypeVar("Result")

NET = """
layer { name: "in" type: "Input" top: "in" input_param { shape { dim: [1, 512, 8, 8] } } }
layer { name: "conv" type: "Convolution" bottom: "in" top: "conv"
  convolution_param { num_output: 2048 kernel_size: 3 stride: 2 weight_filler { type: "xavier" } } }
layer { name: "fc" type: "InnerProduct" bottom: "conv" top: "fc"
  inner_product_param { num_output: 2880 weight_filler { type: "xavier" } } }
"""


def timed(work: Callable[[], Result]) -> tuple[Result, float]:
    began = time.perf_counter()
    return work(), time.perf_counter() - began


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000


def write_plainly(path: Path, data: bytes) -> None:
    with path.open("wb") as stream:
        stream.write(data)
        os.fsync(stream.fileno())


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        net, weights, copy = (Path(scratch) / name for name in ("net", "weights", "copy"))
        net.write_text(NET)
        # Made in another process, so that this one's peak memory is still its start's.
        make = "import sys, darkroast; darkroast.load(sys.argv[1]).save(sys.argv[2])"
        subprocess.run([sys.executable, "-c", make, net, weights], check=True)
        size, before = weights.stat().st_size / 1e6, peak_megabytes()
        model, loading = timed(lambda: load(net, weights))
        _, saving = timed(lambda: model.save(copy))
        added = peak_megabytes() - before
        data, reading = timed(weights.read_bytes)
        assert copy.read_bytes() == data
        _, writing = timed(lambda: write_plainly(copy, data))
    print(f"| A caffemodel of {size:.0f} MB | Takes | Which is |\n|---|--:|---|")
    print(f"| Loading | {loading:.2f} s | {loading / reading:.1f} times a plain read |")
    print(f"| Saving | {saving:.2f} s | {saving / writing:.1f} times a plain synced write |")
    print(f"| Both | {added:.0f} MB | {added / size:.1f} times the file |")


if __name__ == "__main__":
    main()
