"""A whole `train` process of LeNet in real Caffe and in darkroast, in turn, on a made-up LMDB.

    python benchmarks/caffe_lenet.py CAFFE_BIN [--iterations 1000] [--rounds 3]

Start-up, loading, the updates and the snapshot are all counted.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from made_up import write_lenet


def seconds_of(command: list[str | Path], iterations: int) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        solver = write_lenet(Path(scratch), iterations=iterations)
        began = time.perf_counter()
        subprocess.run([*command, solver], cwd=scratch, check=True, capture_output=True)
        return time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("caffe_bin", type=Path)
    parser.add_argument("--iterations", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    commands = (
        [given.caffe_bin.absolute() / "caffe", "train", "-solver"],
        [sys.executable, "-m", "darkroast", "train", "--device", "cpu"],
    )
    rounds = [[seconds_of(c, given.iterations) for c in commands] for _ in range(given.rounds)]
    caffe, ours = map(median, zip(*rounds, strict=True))
    print("| From start to exit | Caffe, s | darkroast, s | Times Caffe |\n|---|--:|--:|--:|")
    work = f"LeNet, {given.iterations:,} iterations"
    print(f"| {work} | {caffe:.1f} | {ours:.1f} | {caffe / ours:.2f} |")


if __name__ == "__main__":
    main()
