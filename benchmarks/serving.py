"""The server under 16 concurrent clients: its throughput beside `predict`'s, or a soak.

    python benchmarks/serving.py throughput CFG WEIGHTS PHOTOS [--requests 700] [--rounds 3]
    python benchmarks/serving.py soak CFG WEIGHTS PHOTOS [--requests 10000]

A request holds one image of the folder PHOTOS. The clients share the machine with the server.
`predict` is timed warm and in this process, so its start-up does not count against it.
The soak reads memory from /proc, so it needs Linux.
"""

import argparse
import base64
import json
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from itertools import cycle, islice
from pathlib import Path
from statistics import median, quantiles

import darkroast
from darkroast.formats.images import list_images

CLIENTS = 16
SOAK_STAGES = 10


@contextmanager
def serving(cfg: Path, weights: Path, photos: Path) -> Iterator[tuple[int, int]]:
    """Yield the port and the process id of a server with the service `model`."""
    with tempfile.TemporaryDirectory() as state:
        roots = [
            word for folder in (cfg.parent, weights.parent, photos) for word in ("--root", folder)
        ]
        command = [sys.executable, "-m", "darkroast", "serve", "--port", "0", "--state", state]
        with subprocess.Popen([*command, *roots], stderr=subprocess.PIPE, text=True) as server:
            try:
                found = (re.search(r"listening on .*:(\d+)", line) for line in server.stderr)
                port = int(next(filter(None, found))[1])
                call = {
                    "mllib": "darknet",
                    "model": {
                        "repository": str(cfg.parent),
                        "def": str(cfg),
                        "weights": str(weights),
                    },
                    "parameters": {"input": {"connector": "image"}},
                }
                with closing(HTTPConnection("127.0.0.1", port)) as connection:
                    connection.request("PUT", "/services/model", json.dumps(call))
                    reply = connection.getresponse()
                    assert reply.status == 201, reply.read()
                yield port, server.pid
            finally:
                server.terminate()


def asking(*data: object, **changes: object) -> bytes:
    return json.dumps({"service": "model", "data": data, **changes}).encode()


def in_base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def send_all(port: int, bodies: Sequence[bytes]) -> tuple[float, list[float], Counter[int]]:
    """Return the requests a second, the latencies in ms, and the count of each HTTP status."""
    remaining = iter(bodies)

    def client(_: int) -> list[tuple[float, int]]:
        timings = []
        with closing(HTTPConnection("127.0.0.1", port)) as connection:
            for body in remaining:
                began = time.perf_counter()
                connection.request("POST", "/predict", body)
                reply = connection.getresponse()
                reply.read()
                timings.append((1000 * (time.perf_counter() - began), reply.status))
        return timings

    began = time.perf_counter()
    with ThreadPoolExecutor(CLIENTS) as clients:
        timings = [one for own in clients.map(client, range(CLIENTS)) for one in own]
    rate = len(bodies) / (time.perf_counter() - began)
    return rate, [ms for ms, _ in timings], Counter(status for _, status in timings)


def throughput(cfg: Path, weights: Path, photos: Path, requests: int, rounds: int) -> None:
    images = list(islice(cycle(list_images(photos)), requests))
    encoded = {image: asking(in_base64(image.read_bytes())) for image in set(images)}
    ways = {
        "path": [asking(str(image)) for image in images],
        "base64": [encoded[x] for x in images],
    }
    model = darkroast.load(cfg, weights)
    rates: dict[str, list[float]] = {name: [] for name in ("predict", *ways)}
    latencies: dict[str, list[float]] = {name: [] for name in ways}
    with serving(cfg, weights, photos) as (port, _):
        model.predict(images[: 4 * CLIENTS])
        send_all(port, ways["path"][: 4 * CLIENTS])
        for _ in range(rounds):
            began = time.perf_counter()
            model.predict(images)
            rates["predict"].append(requests / (time.perf_counter() - began))
            for name, bodies in ways.items():
                rate, timings, statuses = send_all(port, bodies)
                assert statuses == {200: requests}, statuses
                rates[name].append(rate)
                latencies[name] += timings
    alone = median(rates["predict"])
    print("| | Images a second | Of `predict`'s | Median, ms | 99th percentile, ms |")
    print(f"|---|--:|--:|--:|--:|\n| `predict` | {alone:.1f} | | | |")
    for name, timings in latencies.items():
        rate = median(rates[name])
        waits = f"{median(timings):.0f} | {quantiles(timings, n=100)[98]:.0f}"
        print(f"| By {name} | {rate:.1f} | {rate / alone:.0%} | {waits} |")


def resident_mib(pid: int) -> float:
    """Of a process and all below it."""
    own = int(re.findall(r"VmRSS:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) / 1024
    children = (x.read_text().split() for x in Path(f"/proc/{pid}/task").glob("*/children"))
    return own + sum(resident_mib(int(child)) for listed in children for child in listed)


def soak(cfg: Path, weights: Path, photos: Path, requests: int) -> None:
    images = list_images(photos)
    whole = images[0].read_bytes()
    good = cycle([*(asking(str(image)) for image in images), asking(in_base64(whole))])
    bad = cycle(
        [
            asking(in_base64(whole[: len(whole) // 2])),
            asking(in_base64(bytes(reversed(whole)))),
            asking(str(photos / "absent.jpg")),
            asking(None),
            asking(7),
            asking(),
            asking(str(images[0]), service="absent"),
            asking(str(images[0]), parameters={"mllib": {"extract_layer": "absent"}}),
            asking(str(images[0]))[:-3],
        ]
    )
    statuses: Counter[int] = Counter()
    with serving(cfg, weights, photos) as (port, pid):
        for _ in range(SOAK_STAGES):
            bodies = [next(good if n % 10 else bad) for n in range(requests // SOAK_STAGES)]
            statuses += send_all(port, bodies)[2]
            print(f"{statuses.total()} requests: {resident_mib(pid):.0f} MiB in all", flush=True)
    print("statuses:", dict(sorted(statuses.items())))
    sys.exit(max(statuses) >= 500)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["throughput", "soak"])
    for name in ("cfg", "weights", "photos"):
        parser.add_argument(name, type=lambda text: Path(text).resolve())
    parser.add_argument("--requests", type=int)
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    if given.what == "soak":
        soak(given.cfg, given.weights, given.photos, given.requests or 10_000)
    else:
        throughput(given.cfg, given.weights, given.photos, given.requests or 700, given.rounds)


if __name__ == "__main__":
    main()
