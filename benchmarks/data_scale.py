"""How converting, scanning and the start of training grow with the number of records.

Usage: python benchmarks/data_scale.py [--sizes 100000 1000000] [--caffe FOLDER_OF_CAFFES_TOOLS]

The list names 1,000 small JPEG files over and over. Memory is the peak of the resident sizes of the
command and its workers, added up, which needs Linux.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from processes import family, resident_megabytes

from darkroast.formats.images import encode_image
from darkroast.training.metrics import read_metrics

DARKROAST = [sys.executable, "-m", "darkroast"]
FILES = 1000
NET = """
layer { name: "in" top: "data" top: "label" %s }
layer { name: "score" type: "InnerProduct" bottom: "data" top: "score"
        inner_product_param { num_output: 10 } }
layer { name: "loss" type: "SoftmaxWithLoss" bottom: "score" bottom: "label" top: "loss" }
"""
INPUTS = {
    "train on the LMDB": 'type: "Data" data_param { source: "db" backend: LMDB batch_size: 64 }',
    "train on the list": 'type: "ImageData" image_data_param '
    '{ source: "list.txt" shuffle: true batch_size: 64 }',
}
SOLVER = 'net: "net.prototxt" base_lr: 1e-9 lr_policy: "fixed" max_iter: 10 display: 1'


def measure(command: list[str | Path], folder: Path) -> tuple[float, float]:
    """Return the seconds and the peak megabytes."""
    start, peak = time.perf_counter(), 0.0
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
        while process.poll() is None:
            peak = max(peak, sum(map(resident_megabytes, family(process.pid))))
            time.sleep(0.1)
        if process.returncode:
            log.seek(0)
            sys.exit(log.read())
    return time.perf_counter() - start, peak


def measure_all(folder: Path, count: int, caffe: Path | None) -> dict[str, tuple[float, float]]:
    generator = np.random.default_rng(0)
    for number in range(FILES):
        pixels = generator.integers(0, 256, (16, 16), np.uint8)
        (folder / f"image_{number:06d}.jpg").write_bytes(encode_image(pixels, "jpg"))
    lines = (f"image_{line % FILES:06d}.jpg {line % 10}\n" for line in range(count))
    (folder / "list.txt").write_text("".join(lines))
    (folder / "solver.prototxt").write_text(SOLVER)
    results = {
        "convert": measure([*DARKROAST, "data", "convert", "list.txt", "db", "--gray"], folder),
        "scan": measure([*DARKROAST, "data", "scan", "db"], folder),
    }
    for name, layer in INPUTS.items():
        (folder / "net.prototxt").write_text(NET % layer)
        began = time.time()
        _, memory = measure([*DARKROAST, "train", "solver.prototxt", "--out", name], folder)
        step = next(entry for entry in read_metrics(folder / name) if entry["event"] == "stepped")
        results[name] = step["time"] - began, memory
    if caffe:
        command = [caffe.absolute() / "convert_imageset", "--gray", "./", "list.txt", "caffe_db"]
        results["convert_imageset"] = measure(command, folder)
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--sizes", type=int, nargs=2, default=[100_000, 1_000_000])
    parser.add_argument("--caffe", type=Path)
    options = parser.parse_args()
    runs = []
    for count in options.sizes:
        with tempfile.TemporaryDirectory() as folder:
            runs.append(measure_all(Path(folder), count, None if runs else options.caffe))
    small, large = options.sizes
    print(f"| | {small:,} records | {large:,} records | Time | Memory |\n|---|---|---|---|---|")
    for name, (later_seconds, later_memory) in runs[1].items():
        seconds, memory = runs[0][name]
        print(
            f"| {name} | {seconds:.1f} s, {memory:.0f} MB "
            f"| {later_seconds:.1f} s, {later_memory:.0f} MB "
            f"| x{later_seconds / seconds:.1f} | {later_memory - memory:+.0f} MB |"
        )
    print("\nTraining's time is from the command to the end of its first step.")
    if options.caffe:
        ratio = runs[0]["convert"][0] / runs[0]["convert_imageset"][0]
        print(f"On {small:,} records, convert takes {ratio:.2f} times as long as convert_imageset.")


if __name__ == "__main__":
    main()
