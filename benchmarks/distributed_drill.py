"""Distributed runs under faults. Each must end with the weights of a run left alone.

    python benchmarks/distributed_drill.py kills [--runs 10]
    sudo python benchmarks/distributed_drill.py links

kills: a random one of two ranks gets SIGKILL at a random iteration.
links: torchrun's ranks, and then a server and its client, run in two network namespaces, whose
link drops every packet until both sides have given it up. It needs Linux, iproute2, nftables and
openssl. The namespaces have no route to anywhere else, and are removed at the end.
"""

import argparse
import os
import random
import secrets
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
from drill import NET
from made_up import square, write_caffe
from processes import children

from darkroast.formats.caffe.caffemodel import read_caffemodel
from darkroast.formats.caffe.datum import encode_datum
from darkroast.training.metrics import read_metrics

ITERATIONS = 120
DEADLINE = 1800
ADDRESSES = ("10.77.0.1", "10.77.0.2")  # of the two namespaces
DARKROAST = [sys.executable, "-m", "darkroast"]
QUIETLY = ["--device=cpu", "--workers=0"]
DROP_ALL = "table inet cut { chain in { type filter hook input priority 0; iifname wire drop; }; }"

Process = subprocess.Popen[bytes]


def write_solver(folder: Path) -> Path:
    def record(number: int) -> bytes:
        pixels, label, _ = square(number, 32)
        return encode_datum(pixels.transpose(2, 0, 1).copy(), label)

    settings = f"max_iter: {ITERATIONS} snapshot: 25 snapshot_prefix: 'net' display: 1"
    return write_caffe(folder, NET, record, 200, settings)


@contextmanager
def running(command: Sequence[object], log: Path) -> Iterator[Process]:
    with log.open("w") as stream:
        process = subprocess.Popen(list(map(str, command)), stdout=stream, stderr=stream)
    try:
        yield process
    except BaseException:
        print(log.read_text(), file=sys.stderr)
        raise
    finally:
        process.terminate()  # torchrun ends its ranks only if it is given the chance
        process.wait()


def wait_for(condition: Callable[[], object], pause: float = 0.05) -> None:
    for _ in range(int(DEADLINE / pause)):
        if condition():
            return
        time.sleep(pause)
    raise SystemExit("the drill has stalled")


def wait_for_iteration(log: Path, iteration: int) -> None:
    wait_for(lambda: f"iteration {iteration}: loss" in log.read_text(), pause=0.01)


def finish(*processes: Process) -> None:
    if any(process.wait(DEADLINE) for process in processes):
        raise SystemExit("a run failed")


def weights_in(out: Path) -> np.ndarray:
    layers = read_caffemodel(out / f"net_iter_{ITERATIONS}.caffemodel").layers
    return np.concatenate([blob.values.ravel() for layer in layers for blob in layer.blobs])


def undisturbed(solver: Path, ranks: int) -> np.ndarray:
    out = solver.parent / f"undisturbed{ranks}"
    command = [*DARKROAST, "train", solver, *QUIETLY, "--nproc", ranks, "--out", out]
    with running(command, out.with_suffix(".log")) as process:
        finish(process)
    return weights_in(out)


def starts_in(out: Path) -> list[int]:
    return [entry["iteration"] for entry in read_metrics(out) if entry["event"] == "started"]


def kills(solver: Path, runs: int) -> bool:
    expected, chance, passed = undisturbed(solver, 2), random.Random(0), 0
    for run in range(runs):
        out, rank, at = solver.parent / f"run{run}", run % 2, chance.randrange(ITERATIONS - 40)
        command = [*DARKROAST, "train", solver, *QUIETLY, "--nproc=2", "--out", out]
        with running(command, log := out.with_suffix(".log")) as launcher:
            wait_for(lambda pid=launcher.pid: len(children(pid)) == 2)
            victim = sorted(children(launcher.pid))[rank]
            wait_for_iteration(log, at)
            os.kill(victim, signal.SIGKILL)
            finish(launcher)
        same = np.array_equal(weights_in(out), expected) and "restart 1" in log.read_text()
        passed += same
        story = f"rank {rank} killed after iteration {at}, restarted from {starts_in(out)[-1]}"
        print(f"{story}: {'the same weights' if same else 'FAILED'}", flush=True)
    print(f"{passed} of {runs}")
    return passed == runs


class Namespaces:
    def __init__(self, stack: ExitStack) -> None:
        self.names = [f"darkroast-{os.getpid()}-{side}" for side in range(2)]
        for name in self.names:
            self._ip("netns", "add", name)
            stack.callback(self._ip, "netns", "delete", name)
        pair = f"link add wire type veth peer name wire netns {self.names[1]}"
        self._ip("-n", self.names[0], *pair.split())
        for name, address in zip(self.names, ADDRESSES, strict=True):
            self._ip("-n", name, "address", "add", f"{address}/30", "dev", "wire")
            for link in ("lo", "wire"):
                self._ip("-n", name, "link", "set", link, "up")

    def _ip(self, *words: str) -> None:
        subprocess.run(["ip", *words], check=True)

    def inside(self, side: int) -> list[str]:
        return ["ip", "netns", "exec", self.names[side], "env", "GLOO_SOCKET_IFNAME=wire"]

    def cut_until(self, condition: Callable[[], object]) -> float:
        """Return the seconds that the link was down."""
        began = time.monotonic()
        for side in range(2):
            subprocess.run([*self.inside(side), "nft", DROP_ALL], check=True)
        wait_for(condition, pause=0.5)
        for side in range(2):
            subprocess.run([*self.inside(side), "nft", "delete table inet cut"], check=True)
        return time.monotonic() - began


def ranks_across(spaces: Namespaces, solver: Path) -> bool:
    expected, out = undisturbed(solver, 2), solver.parent / "torchrun"
    logs = [out.with_suffix(f".{side}.log") for side in range(2)]
    with ExitStack() as stack:
        agents = []
        for side, log in enumerate(logs):
            command = [*spaces.inside(side), sys.executable, "-m", "torch.distributed.run"]
            command += ["--nnodes=2", f"--node-rank={side}", f"--master-addr={ADDRESSES[0]}"]
            command += ["--max-restarts=10", "-m", "darkroast", "train", solver, *QUIETLY]
            agents.append(
                stack.enter_context(running([*command, "--sync-timeout=30", "--out", out], log))
            )
        wait_for_iteration(logs[0], 10)
        seconds = spaces.cut_until(lambda: all("lost contact" in x.read_text() for x in logs))
        finish(*agents)
    same = np.array_equal(weights_in(out), expected)
    story = f"torchrun, link cut for {seconds:.0f} s, started from iterations {starts_in(out)}"
    print(f"{story}: {'the same weights' if same else 'FAILED'}", flush=True)
    return same


def server_across(spaces: Namespaces, solver: Path) -> bool:
    """One client gives a lone process's weights only if each update is applied exactly once."""
    expected, out = undisturbed(solver, 1), solver.parent / "served"
    token, certificate, key = (solver.parent / name for name in ("token", "cert", "key"))
    token.write_text(secrets.token_hex())
    words = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=drill"
    names = ["-addext", f"subjectAltName=IP:{ADDRESSES[0]}", "-out", certificate, "-keyout", key]
    subprocess.run(["openssl", *words.split(), *names], check=True, capture_output=True)
    shared = [solver, *QUIETLY, "--host", ADDRESSES[0], "--token-file", token]
    shared += ["--tls-cert", certificate]
    serve = [*spaces.inside(0), *DARKROAST, "dist", "server", *shared, "--tls-key", key]
    work = [*spaces.inside(1), *DARKROAST, "dist", "client", *shared, "--wait", DEADLINE]
    log = out.with_suffix(".client.log")
    with (
        running([*serve, "--out", out], out.with_suffix(".log")) as server,
        running(work, log) as client,
    ):
        wait_for_iteration(log, 10)
        before = log.read_text().count("does not answer")
        seconds = spaces.cut_until(lambda: log.read_text().count("does not answer") > before)
        finish(server, client)
    gap = np.abs(weights_in(out) - expected).max()
    story = f"parameter server with TLS, link cut for {seconds:.0f} s"
    print(f"{story}: within {gap:.1g} of one process{'' if gap < 1e-4 else ', FAILED'}", flush=True)
    return bool(gap < 1e-4)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("drill", choices=("kills", "links"))
    parser.add_argument("--runs", type=int, default=10)
    arguments = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"  # the same sums in every run
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the namespaces go
    with ExitStack() as stack:
        solver = write_solver(Path(stack.enter_context(tempfile.TemporaryDirectory())))
        if arguments.drill == "kills":
            passed = kills(solver, arguments.runs)
        else:
            spaces = Namespaces(stack)
            passed = all([ranks_across(spaces, solver), server_across(spaces, solver)])
    sys.exit(not passed)


if __name__ == "__main__":
    main()
