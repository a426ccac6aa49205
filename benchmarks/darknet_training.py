"""Whole training iterations, loading included, in AlexeyAB's Darknet and in darkroast, in turn.

    python benchmarks/darknet_training.py DARKNET X.data CFG... [--iterations 6]

DARKNET is the program, built with AVX=1 OPENMP=1. Each figure is the wall time from the end of the
first iteration to the end of the last, over the iterations between. Both start from random
weights, and with random=1 both spend their first ten iterations at the largest size.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from darkroast import files
from darkroast.formats.darknet.data_file import read_data_file
from darkroast.formats.path_list import read_path_list


def stage(data: Path, cfg: Path, iterations: int, folder: Path) -> None:
    """Write net.cfg and net.data, with the absolute paths that Darknet needs."""
    text = re.sub(r"(?m)^max_batches\s*=.*", f"max_batches={iterations}", files.read_text(cfg))
    (folder / "net.cfg").write_text(text)
    listed = read_path_list(read_data_file(data).locate("train", "list"))
    paths = [f"{listed.path(index).absolute()}\n" for index in range(len(listed))]
    (folder / "train.txt").write_text("".join(paths))
    (folder / "valid.txt").write_text(paths[0])
    (folder / "net.data").write_text("train=train.txt\nvalid=valid.txt\nbackup=.\n")


def darknet_seconds(darknet: Path, folder: Path, iterations: int) -> float:
    command = [darknet, "detector", "train", "net.data", "net.cfg", "-dont_show"]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, cwd=folder, text=True, errors="replace", **pipes) as process:
        ends = [time.time() for line in process.stdout if " avg loss" in line]
    if len(ends) != iterations:
        sys.exit(f"Darknet stopped after {len(ends)} iterations, with status {process.returncode}")
    return (ends[-1] - ends[0]) / (iterations - 1)


def our_seconds(folder: Path) -> float:
    command = [sys.executable, "-m", "darkroast", "train", "net.cfg", "--data", "net.data"]
    options = ["--out", "ours", "--device", "cpu"]
    subprocess.run([*command, *options], cwd=folder, check=True, capture_output=True)
    events = map(json.loads, (folder / "ours/metrics.jsonl").read_text().splitlines())
    first, *_, last = (event for event in events if event["event"] == "stepped")
    return (last["time"] - first["time"]) / (last["iteration"] - first["iteration"])


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("darknet", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("cfgs", type=Path, nargs="+")
    parser.add_argument("--iterations", type=int, default=6, choices=range(2, 11))
    arguments = parser.parse_args()

    print(
        f"| An iteration, on {os.cpu_count()} cores | Darknet, s | darkroast, s | Times as fast |"
    )
    print("|---|--:|--:|--:|")
    for cfg in arguments.cfgs:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            stage(arguments.data, cfg, arguments.iterations, folder)
            theirs = darknet_seconds(arguments.darknet.absolute(), folder, arguments.iterations)
            ours = our_seconds(folder)
        print(f"| {cfg.stem} | {theirs:.2f} | {ours:.2f} | {theirs / ours:.2f} |", flush=True)


if __name__ == "__main__":
    main()
