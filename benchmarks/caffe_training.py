"""A forward and backward pass in real Caffe, in a hand-written PyTorch module and in darkroast.

    python benchmarks/caffe_training.py CAFFE_BIN NETS [--rounds 3] [--device cuda --amp --autotune]

NETS is a folder of the prototxts that hand_written.py has modules for. The three run in turn, and
each figure is a median over the rounds. Caffe runs on the CPU; a CAFFE_BIN of - leaves it out.
"""

import argparse
import json
import math
import re
import subprocess
import sys
from pathlib import Path
from statistics import geometric_mean, median

from limit import best_gflops, training_gflop, training_network

GFLOP_PER_TIMING = 60  # it sets the number of passes
LEAST_PASSES = 3


def output_of(*command: object) -> subprocess.CompletedProcess[str]:
    return subprocess.run(list(map(str, command)), check=True, capture_output=True, text=True)


def caffe_ms(folder: Path, net: Path, passes: int) -> float:
    if folder == Path("-"):
        return math.nan
    log = output_of(folder.absolute() / "caffe", "time", "-model", net, "-iterations", passes)
    return float(re.findall(r"Average Forward-Backward: ([\d.]+)", log.stderr)[0])


def one_round(net: Path, passes: int, parameters: int, given: argparse.Namespace) -> list[float]:
    """Return the three times, and the machine's limit just then."""
    flags = ["--amp"] * given.amp + ["--autotune"] * given.autotune
    options = ["--iterations", passes, "--device", given.device, *flags]
    caffe = caffe_ms(given.caffe_bin, net, passes)
    module = (Path(__file__).with_name("hand_written.py"), net.stem)
    darkroast = ("-m", "darkroast", "time", net, "--no-layers", "--json")
    by_hand, ours = (
        json.loads(output_of(sys.executable, *command, *options).stdout)
        for command in (module, darkroast)
    )
    assert by_hand["parameters"] == parameters, f"the hand-written {net.stem} is another net"
    times = [caffe, by_hand["forward_backward_ms"], ours["forward_backward_ms"]]
    return [*times, best_gflops(given.device)]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("caffe_bin", type=Path)
    parser.add_argument("nets", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--amp", action="store_true")
    parser.add_argument("--autotune", action="store_true")
    given = parser.parse_args()

    print(
        "| Net | Caffe, ms | By hand, ms | darkroast, ms | Times Caffe | Times by hand "
        "| Limit, GFLOP/s | Share of it |\n|---|--:|--:|--:|--:|--:|--:|--:|"
    )
    ratios = []
    for net in sorted(given.nets.glob("*.prototxt")):
        network = training_network(net)
        parameters = sum(p.numel() for p in network.parameters() if p.requires_grad)
        gflop = training_gflop(network)
        passes = max(LEAST_PASSES, round(GFLOP_PER_TIMING / gflop))
        rounds = [one_round(net, passes, parameters, given) for _ in range(given.rounds)]
        caffe, by_hand, ours, limit = map(median, zip(*rounds, strict=True))
        ratios.append((caffe / ours, by_hand / ours))
        print(
            f"| {net.stem} | {caffe:,.1f} | {by_hand:,.1f} | {ours:,.1f} | {caffe / ours:.2f} "
            f"| {by_hand / ours:.2f} | {limit:.0f} | {1000 * gflop / ours / limit:.0%} |",
            flush=True,
        )
    of_caffe, of_hand = map(geometric_mean, zip(*ratios, strict=True))
    print(f"| Geometric mean | | | | **{of_caffe:.2f}** | **{of_hand:.2f}** | | |")


if __name__ == "__main__":
    main()
