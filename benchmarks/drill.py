"""Train on damaged data while workers and the trainer are killed, and compare the weights.

Usage: python benchmarks/drill.py [caffe] [darknet] [--kills 20] [--seed 0]

The weights must equal, byte for byte, those of an undisturbed run on the same damaged data. The
trainer's SIGKILLs fall at random iterations, and every fifth at a random moment of its start. Each
new attempt has one or two workers, at random. It needs Linux.
"""

import argparse
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from made_up import detector, square, write_caffe, write_darknet
from processes import children, resident_megabytes

from darkroast.data.quarantine import read_quarantine
from darkroast.formats.caffe.datum import encode_datum
from darkroast.formats.images import encode_image
from darkroast.training.metrics import METRICS_FILE, read_metrics

RECORDS, DAMAGED, ITERATIONS, SNAPSHOT_EVERY = 200, 12, 700, 7
NET = """
layer { name: "data" type: "Data" top: "data" top: "label"
  transform_param { scale: 0.01 mean_value: 128 crop_size: 28 mirror: true }
  data_param { source: "db" backend: LMDB batch_size: 16 } }
layer { name: "conv" type: "Convolution" bottom: "data" top: "conv"
  convolution_param { num_output: 8 kernel_size: 5 stride: 2 weight_filler { type: "xavier" } } }
layer { name: "bn" type: "BatchNorm" bottom: "conv" top: "bn" }
layer { name: "relu" type: "ReLU" bottom: "bn" top: "bn" }
layer { name: "drop" type: "Dropout" bottom: "bn" top: "bn" }
layer { name: "score" type: "InnerProduct" bottom: "bn" top: "score"
  inner_product_param { num_output: 2 weight_filler { type: "xavier" } } }
layer { name: "loss" type: "SoftmaxWithLoss" bottom: "score" bottom: "label" top: "loss" }
"""


@dataclass
class Job:
    arguments: list[str | Path]
    weights: str  # the name of the last ones
    damaged: set[int]

    def start(self, out: Path, workers: int) -> subprocess.Popen[bytes]:
        command = [sys.executable, "-m", "darkroast", "train", *self.arguments, "--device", "cpu"]
        command += ["--out", out, "--resume", "--keep", "3", "--workers", str(workers)]
        with out.with_suffix(".log").open("w") as log:
            return subprocess.Popen(command, stdout=log, stderr=log)


def caffe_job(folder: Path, chance: random.Random) -> Job:
    def record(number: int) -> bytes:
        pixels, label, _ = square(number, 32)
        return encode_datum(encode_image(pixels, "png"), label)

    settings = (
        f"max_iter: {ITERATIONS} snapshot: {SNAPSHOT_EVERY} snapshot_prefix: 'net' display: 1"
    )
    solver = write_caffe(folder, NET, record, RECORDS, settings + " test_iter: 2 test_interval: 50")
    damaged = set(chance.sample(range(RECORDS), DAMAGED))
    data = bytearray((folder / "db/data.mdb").read_bytes())
    for number in damaged:
        data[data.index(record(number)) + chance.randrange(20, 1000)] ^= 1 << chance.randrange(8)
    (folder / "db/data.mdb").write_bytes(data)
    return Job([solver], f"net_iter_{ITERATIONS}.caffemodel", damaged)


def darknet_job(folder: Path, chance: random.Random) -> Job:
    sections = detector(64, (8, 16, 16), f"batch=4 mosaic=1 hue=.1 max_batches={ITERATIONS}")
    cfg = write_darknet(folder, sections + " random=1", RECORDS, 64, f"savelast = {SNAPSHOT_EVERY}")
    damages: list[Callable[[Path], object]] = [
        Path.unlink,
        lambda image: os.truncate(image, image.stat().st_size * 3 // 4),
        lambda image: image.write_text("<html>404</html>"),
        lambda image: image.with_suffix(".txt").write_text("0 32 32 20 20"),
    ]
    damaged = chance.sample(range(RECORDS), DAMAGED)
    for turn, number in enumerate(damaged):
        damages[turn % len(damages)](folder / f"images/{number}.jpg")
    return Job([cfg, "--data", cfg.with_suffix(".data")], "net_final.weights", set(damaged))


def reached(out: Path, since: float) -> int:
    """Return the iteration that the attempt which began at `since` has logged, or -1."""
    entries = read_metrics(out) if (out / METRICS_FILE).exists() else []
    return max((e["iteration"] for e in entries if e["time"] >= since), default=-1)


def finish(process: subprocess.Popen[bytes], out: Path) -> None:
    if process.wait():
        sys.exit(f"training failed:\n{out.with_suffix('.log').read_text()[-3000:]}")


def wait_for(iteration: int, process: subprocess.Popen[bytes], out: Path, since: float) -> None:
    while reached(out, since) < iteration:
        if process.poll() is not None:
            finish(process, out)
            sys.exit("training ended before all the kills were made")
        time.sleep(0.05)


def kill_trainer(process: subprocess.Popen[bytes]) -> None:
    workers = children(process.pid)
    process.kill()
    process.wait()
    deadline = time.monotonic() + 60
    while any(map(resident_megabytes, workers)):
        if time.monotonic() > deadline:
            sys.exit(f"of the workers {workers}, some outlived their trainer")
        time.sleep(0.02)


def disturb(job: Job, out: Path, kills: int, chance: random.Random) -> int:
    """Train to the end, and return how many workers were killed on the way."""
    workers_killed, start_seconds = 0, 1.0
    for turn, goal in enumerate(sorted(chance.choices(range(ITERATIONS * 3 // 4), k=kills))):
        began, process = time.time(), job.start(out, chance.choice([1, 2]))
        if turn % 5 == 4:
            time.sleep(chance.uniform(0, start_seconds))
        else:
            wait_for(0, process, out, began)
            start_seconds = time.time() - began
            time.sleep(chance.uniform(0, 0.05))
            for worker in children(process.pid):
                with suppress(ProcessLookupError):
                    os.kill(worker, chance.choice([signal.SIGKILL, signal.SIGSEGV]))
                    workers_killed += 1
            wait_for(max(goal, reached(out, began) + SNAPSHOT_EVERY), process, out, began)
            time.sleep(chance.uniform(0, 0.03))
        kill_trainer(process)
    finish(job.start(out, 2), out)
    return workers_killed


def drill(name: str, kills: int, chance: random.Random) -> bool:
    with tempfile.TemporaryDirectory() as scratch:
        calm, stormy = Path(scratch) / "calm", Path(scratch) / "stormy"
        job = JOBS[name](Path(scratch), chance)
        finish(job.start(calm, 1), calm)
        workers_killed = disturb(job, stormy, kills, chance)
        equal = (calm / job.weights).read_bytes() == (stormy / job.weights).read_bytes()
        named = sorted(entry["index"] for entry in read_quarantine(stormy))
        starts = [e["iteration"] for e in read_metrics(stormy) if e["event"] == "started"]
    all_named = named == sorted(job.damaged)
    print(
        f"{name}: the trainer was killed {kills} times and workers {workers_killed} times; "
        f"it resumed at {starts[1:]}\n"
        f"  each of the {DAMAGED} damaged records is named once: {all_named}\n"
        f"  the weights equal an undisturbed run's: {equal}",
        flush=True,
    )
    return equal and all_named


JOBS = {"caffe": caffe_job, "darknet": darknet_job}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("formats", nargs="*", default=list(JOBS), help="caffe, darknet")
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    passed = [drill(name, options.kills, random.Random(options.seed)) for name in options.formats]
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
