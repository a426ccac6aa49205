"""darkroast.dnn and OpenCV 4's dnn in turn, at batch 1, on the same script and the same photo.

    python benchmarks/inference.py OPENCV4_PYTHON SHARED [--rounds 3] [--seconds 0.3] [--only NAME]

Every model under SHARED/*/models that OpenCV reads is timed, at the size that it declares. A pass
is setInput and forward. "First" is a new process's time to its first result, start-up included.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from importlib import import_module
from itertools import chain
from pathlib import Path
from statistics import geometric_mean, median


def model_files(shared: Path) -> dict[str, tuple[Path, Path]]:
    found = {}
    for folder in sorted(shared.glob("*/models/*/")):
        definitions = [*folder.glob("*.cfg"), *folder.glob("*deploy*.prototxt")]
        definition = min(definitions or folder.glob("*.prototxt"), key=lambda x: len(x.name))
        found[folder.name] = (
            definition,
            next(chain(folder.glob("*.weights"), folder.glob("*.caffemodel"))),
        )
    return found


def serve(package: str, definition: str, weights: str, blob_file: str) -> None:
    """In a child: give a first result, then time passes for as long as each line of input says."""
    import numpy as np

    net = import_module(package).dnn.readNet(definition, weights)
    blob, names = np.load(blob_file), net.getUnconnectedOutLayersNames()

    def one_pass() -> float:
        began = time.perf_counter()
        net.setInput(blob)
        net.forward(names)
        return time.perf_counter() - began

    print(one_pass(), flush=True)
    for line in sys.stdin:
        times, end = [], time.perf_counter() + float(line)
        while len(times) < 3 or time.perf_counter() < end:
            times.append(one_pass())
        print(median(times), flush=True)


class Child:
    def __init__(self, stack: ExitStack, python: str, *arguments: object, cache: str = "") -> None:
        began, pipe = time.perf_counter(), subprocess.PIPE
        self._process = stack.enter_context(
            subprocess.Popen(
                [python, __file__, "serve", *map(str, arguments)],
                stdin=pipe,
                stdout=pipe,
                stderr=subprocess.DEVNULL,
                text=True,
                env={**os.environ, "DARKROAST_CACHE": cache},
            )
        )
        self.works = bool(self._process.stdout.readline())
        self.first = time.perf_counter() - began

    def pass_ms(self, seconds: float) -> float:
        print(seconds, file=self._process.stdin, flush=True)
        return 1000 * float(self._process.stdout.readline())


def write_blob(definition: Path, photo: Path, path: Path) -> str:
    import cv2
    import numpy as np

    import darkroast

    _, channels, height, width = next(iter(darkroast.load(definition).inputs.values()))
    pixels = cv2.resize(cv2.imread(str(photo)), (width, height)).astype(np.float32)
    is_ssd = "DetectionOutput" in definition.read_text()
    pixels = pixels - np.float32([104, 117, 123]) if is_ssd else pixels[..., ::-1] / 255
    np.save(path, pixels.transpose(2, 0, 1).take(range(channels), 0, mode="wrap")[None])
    return f"{width}x{height}"


def compare(files: tuple[Path, Path], options: argparse.Namespace) -> dict[str, object] | None:
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        blob = Path(scratch, "blob.npy")
        size = write_blob(files[0], options.shared / "photos" / "astronaut.png", blob)
        theirs = Child(stack, options.opencv, "cv2", *files, blob)
        if not theirs.works:
            return None
        cold, warm = (
            Child(stack, sys.executable, "darkroast", *files, blob, cache=scratch) for _ in range(2)
        )
        rounds = [
            [child.pass_ms(options.seconds) for child in (theirs, warm)]
            for _ in range(options.rounds)
        ]
    opencv, ours = map(median, zip(*rounds, strict=True))
    first = {"opencv": theirs.first, "cold": cold.first, "warm": warm.first}
    return {"size": size, "opencv_ms": opencv, "darkroast_ms": ours, "first_s": first}


def help_seconds() -> float:
    times = []
    for _ in range(5):
        began = time.perf_counter()
        subprocess.run(
            [sys.executable, "-m", "darkroast", "--help"], check=True, capture_output=True
        )
        times.append(time.perf_counter() - began)
    return median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("opencv", help="a Python that has opencv-python-headless<5")
    parser.add_argument("shared", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.3, help="of each side in a round")
    parser.add_argument("--only", action="append", metavar="NAME")
    parser.add_argument("--json", type=Path, help="also write the figures here")
    options = parser.parse_args()
    print("| Model | OpenCV, ms | darkroast, ms | Times OpenCV | First: OpenCV, cold, warm, s |")
    print("|---|--:|--:|--:|--:|")
    results, ratios = {}, []
    for name, files in model_files(options.shared).items():
        if options.only and name not in options.only:
            continue
        results[name] = row = compare(files, options)
        if row is None:
            print(f"OpenCV does not run {name}", file=sys.stderr)
            continue
        ratios.append(row["opencv_ms"] / row["darkroast_ms"])
        times = f"{row['opencv_ms']:.2f} | {row['darkroast_ms']:.2f} | {ratios[-1]:.2f}"
        first = ", ".join(f"{seconds:.1f}" for seconds in row["first_s"].values())
        print(f"| {name}, {row['size']} | {times} | {first} |", flush=True)
    print(f"| Geometric mean | | | **{geometric_mean(ratios):.2f}** | |")
    print(f"\n`darkroast --help` takes {help_seconds():.2f} s.")
    if options.json:
        options.json.write_text(json.dumps(results, indent=2))


if __name__ == "__main__":
    serve(*sys.argv[2:]) if sys.argv[1:2] == ["serve"] else main()
