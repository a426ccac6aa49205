"""Test accuracy through the parameter server, beside one process at the same iteration count.

    python benchmarks/parameter_server_accuracy.py lenet_solver.prototxt single damped:4 sum:2

Run it from the folder that the solver's paths start from. In a run such as faults:4, two clients
are killed in the middle of an upload and replaced, one is stopped with SIGSTOP for a third of the
run, and the server is killed and started again. All traffic stays on loopback.
"""

import argparse
import json
import re
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from darkroast.distributed.parameter_server.connection import Connection
from darkroast.distributed.parameter_server.messages import STATUS
from darkroast.distributed.parameter_server.settings import DEFAULT_INTERVAL, Endpoint

DEADLINE = 3600


class Relay:
    """Carries one client's traffic, so as to kill it when part of an update has passed."""

    def __init__(self, server_port: int) -> None:
        self.victim: subprocess.Popen[bytes] | None = None
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._server_port = server_port
        self._uploaded = 0  # since the last large answer
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self) -> None:
        self._listener.close()

    def _accept(self) -> None:
        with suppress(OSError):
            while near := self._listener.accept()[0]:
                try:
                    far = socket.create_connection(("127.0.0.1", self._server_port))
                except OSError:
                    near.close()
                    continue
                for pair in ((near, far, True), (far, near, False)):
                    pair[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._carry, args=pair, daemon=True).start()

    def _carry(self, source: socket.socket, target: socket.socket, upward: bool) -> None:
        with suppress(OSError):
            while data := source.recv(2**16):
                target.sendall(data)
                if upward:
                    self._uploaded += len(data)
                elif len(data) > 2**12:
                    self._uploaded = 0
                if upward and self.victim and 2**18 < self._uploaded < 2**19:
                    self.victim.kill()
                    break
        with suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)


class Trial:
    def __init__(self, solver: Path, folder: Path, iterations: int, stack: ExitStack) -> None:
        self.solver, self.folder, self.iterations, self.stack = solver, folder, iterations, stack
        self.run = ["--out", folder, "--max-iter", iterations]
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.log = stack.enter_context(folder.with_suffix(".log").open("wb"))

    def start(self, *words: object) -> subprocess.Popen[bytes]:
        command = [sys.executable, "-m", "darkroast", *map(str, words), str(self.solver)]
        process = self.stack.enter_context(subprocess.Popen(command, stderr=self.log))
        self.stack.callback(process.kill)
        return process

    def server(self, rule: str) -> subprocess.Popen[bytes]:
        place = ["--host", "127.0.0.1", "--port", self.port]
        return self.start("dist", "server", *place, "--rule", rule, "--resume", *self.run)

    def client(self, interval: int, port: int | None = None) -> subprocess.Popen[bytes]:
        place = ["--host", "127.0.0.1", "--port", port or self.port]
        return self.start("dist", "client", *place, "--interval", interval, "--wait", DEADLINE)

    def reach(self, share: float) -> None:
        with closing(Connection(Endpoint(port=self.port), DEADLINE)) as connection:
            for _ in range(2 * DEADLINE):
                if connection.call(STATUS, {})[0]["iteration"] >= share * self.iterations:
                    return
                time.sleep(0.5)
        raise SystemExit("the run has stalled")

    def undisturbed(self, rule: str, count: int, interval: int) -> None:
        for _ in range(count):
            self.client(interval)
        self.server(rule).wait(DEADLINE)

    def with_faults(self, count: int, interval: int) -> None:
        relays = [self.stack.enter_context(closing(Relay(self.port))) for _ in range(2)]
        stalled, *_ = [self.client(interval) for _ in range(count - 1)]
        doomed, server = self.client(interval, relays[0].port), self.server("damped")
        for share, relay, port in ((0.15, relays[0], relays[1].port), (0.35, relays[1], None)):
            self.reach(share)
            relay.victim = doomed
            doomed.wait(DEADLINE)
            doomed = self.client(interval, port)
        self.reach(0.55)
        server.kill()
        server.wait()
        server = self.server("damped")
        self.reach(0.6)
        stalled.send_signal(signal.SIGSTOP)
        self.reach(0.9)
        stalled.send_signal(signal.SIGCONT)
        for process in (server, doomed, stalled):
            assert process.wait(DEADLINE) == 0

    def summary(self) -> str:
        events = list(map(json.loads, (self.folder / "metrics.jsonl").read_text().splitlines()))
        tests = {e["iteration"]: e["scores"]["accuracy"] for e in events if e["event"] == "tested"}
        curve = "  ".join(f"{at}: {100 * score:.2f}" for at, score in sorted(tests.items()) if at)
        incidents = "".join(f"\n    {e['message']}" for e in events if e["event"] == "incident")
        return f"{events[-1]['status']}  {curve}{incidents}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("solver", type=Path)
    parser.add_argument("runs", nargs="+", help="single, or damped, sum or faults with :CLIENTS")
    parser.add_argument("--iterations", type=int, default=2000)
    parser.add_argument("--interval", type=int, default=DEFAULT_INTERVAL)
    parser.add_argument("--out", type=Path, help="an empty folder in which to keep the runs")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        out = arguments.out or Path(scratch)
        out.mkdir(exist_ok=True)
        solver, text = out / "solver.prototxt", arguments.solver.read_text()
        solver.write_text(re.sub(r"(?m)^snapshot:.*", "", text) + "\nsnapshot: 250\n")
        for run in arguments.runs:
            kind, _, clients = run.partition(":")
            with ExitStack() as stack:
                trial = Trial(solver, out / f"{kind}{clients}", arguments.iterations, stack)
                if kind == "single":
                    trial.start("train", *trial.run).wait(DEADLINE)
                elif kind == "faults":
                    trial.with_faults(int(clients), arguments.interval)
                else:
                    trial.undisturbed(kind, int(clients), arguments.interval)
                print(f"{run:9} {trial.summary()}", flush=True)


if __name__ == "__main__":
    main()
