"""darkroast and real Caffe in turn: forward and backward on each net, and a whole LeNet run.

    python benchmarks/caffe_training.py CAFFE_BIN NETS [--lenet FOLDER] [--rounds 3]

NETS is a folder of prototxts with DummyData. FOLDER holds examples/mnist with BVLC's
lenet_solver.prototxt, its net and its two LMDBs. Each figure is a median over the rounds.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median

DARKROAST = [sys.executable, "-m", "darkroast"]
SECONDS_PER_TIMING = 2.5  # of Caffe's; it sets the number of passes for both


def output_of(
    command: Sequence[object], cwd: Path | None = None
) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        list(map(str, command)), cwd=cwd, check=True, capture_output=True, text=True
    )


def caffe_pass_ms(caffe: Path, net: Path, passes: int) -> float:
    log = output_of([caffe, "time", "-model", net, "-iterations", passes]).stderr
    return float(re.findall(r"Average Forward-Backward: ([\d.]+)", log)[0])


def our_pass_ms(net: Path, passes: int) -> float:
    options = ["--iterations", passes, "--no-layers", "--device", "cpu", "--json"]
    return float(
        json.loads(output_of([*DARKROAST, "time", net, *options]).stdout)["forward_backward_ms"]
    )


def training_ms(command: Sequence[object], folder: Path, iterations: int) -> float:
    """Time a whole process: start-up, loading, testing and the snapshot included."""
    solver = (folder / "examples/mnist/lenet_solver.prototxt").read_text()
    with tempfile.TemporaryDirectory() as scratch:
        changes = {
            "max_iter": iterations,
            "solver_mode": "CPU",
            "snapshot_prefix": f'"{scratch}/lenet"',
        }
        for field, value in changes.items():
            solver = re.sub(f"(?m)^{field}:.*", f"{field}: {value}", solver)
        path = Path(scratch) / "solver.prototxt"
        path.write_text(solver)
        began = time.perf_counter()
        output_of([*command, path], folder)
        return 1000 * (time.perf_counter() - began)


def compare(
    work: str, theirs: Callable[[], float], ours: Callable[[], float], rounds: int
) -> float:
    caffe_ms, our_ms = map(median, zip(*[(theirs(), ours()) for _ in range(rounds)], strict=True))
    print(f"| {work} | {caffe_ms:,.1f} | {our_ms:,.1f} | {caffe_ms / our_ms:.2f} |", flush=True)
    return caffe_ms / our_ms


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("caffe_bin", type=Path)
    parser.add_argument("nets", type=Path)
    parser.add_argument("--lenet", type=Path)
    parser.add_argument("--lenet-iterations", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    caffe, rounds = arguments.caffe_bin.absolute() / "caffe", arguments.rounds

    print(f"| Work, on {os.cpu_count()} cores | Caffe, ms | darkroast, ms | Times as fast |")
    print("|---|--:|--:|--:|")
    ratios = []
    for net in sorted(arguments.nets.glob("*.prototxt")):
        passes = max(2, round(1000 * SECONDS_PER_TIMING / caffe_pass_ms(caffe, net, 1)))
        timers = partial(caffe_pass_ms, caffe, net, passes), partial(our_pass_ms, net, passes)
        ratios.append(compare(net.stem, *timers, rounds))
    if arguments.lenet:
        job = arguments.lenet, arguments.lenet_iterations
        theirs = partial(training_ms, [caffe, "train", "-solver"], *job)
        ours = partial(training_ms, [*DARKROAST, "train", "--device", "cpu"], *job)
        ratios.append(
            compare(f"LeNet, a `train` process of {job[1]:,} iterations", theirs, ours, rounds)
        )
    print(f"| Geometric mean | | | {geometric_mean(ratios):.2f} |")


if __name__ == "__main__":
    main()
