"""Caffe's log, in the words and columns that its log parsers expect."""

import os
import sys
from collections.abc import Callable, Iterator, Mapping
from datetime import datetime

import numpy as np
from numpy.typing import ArrayLike

from darkroast.errors import printable

INFO, WARNING = 0, 1


class Log:
    """glog's lines on stderr: `I0210 13:39:22.381027 25210 solver.cpp:0] text`."""

    def __init__(self, source: str) -> None:
        self.source = source  # some parsers pick lines by the name of Caffe's source file
        self.least: int | None = None  # severity shown; None leaves it to GLOG_minloglevel
        self.copies: list[Callable[[str], object]] = []

    def write(self, text: str, severity: int = INFO) -> None:
        setting = os.environ.get("GLOG_minloglevel", "")  # noqa: SIM112 (glog's own spelling)
        least = int(setting) if setting.isdecimal() else INFO
        if severity >= (least if self.least is None else self.least):
            stamp = f"{'IW'[severity]}{datetime.now():%m%d %H:%M:%S.%f} {os.getpid():5}"
            shown = "\t".join(map(printable, text.split("\t")))
            line = f"{stamp} {self.source}:0] {shown}"
            print(line, file=sys.stderr, flush=True)
            for copy in self.copies:
                copy(line)

    def solving(self, net_name: str, policy: str) -> None:
        self.write(f"Solving {net_name}")
        self.write(f"Learning Rate Policy: {policy}")

    def loss(self, iteration: int, loss: float, steps: int, seconds: float, display: int) -> None:
        """`steps` and `seconds` count from the last such line."""
        speed = f"{steps / (seconds or 1):g} iter/s, {seconds:g}s/{display} iters"
        self.write(f"Iteration {iteration} ({speed}), loss = {loss:g}")

    def last_loss(self, iteration: int, loss: float) -> None:
        self.write(f"Iteration {iteration}, loss = {loss:g}")

    def rate(self, iteration: int, rate: float) -> None:
        self.write(f"Iteration {iteration}, lr = {rate:g}")

    def testing(self, iteration: int, number: int) -> None:
        self.write(f"Iteration {iteration}, Testing net (#{number})")

    def outputs(
        self, phase: str, values: Mapping[str, ArrayLike], loss_weights: Mapping[str, float]
    ) -> None:
        for number, text in enumerate(spell_outputs(values, loss_weights)):
            self.write(f"    {phase} net output #{number}: {text}")

    def snapshot(self, path: str) -> None:
        what = "solver state " if ".solverstate" in os.path.basename(path) else ""  # noqa: PTH119
        kind = "HDF5" if path.endswith(".h5") else "binary proto"
        self.write(f"Snapshotting {what}to {kind} file {path}")


def spell_outputs(
    values: Mapping[str, ArrayLike], loss_weights: Mapping[str, float]
) -> Iterator[str]:
    """Yield `name = value` for every number, with the blobs in Caffe's order: by name."""
    for name in sorted(values):
        weight = loss_weights.get(name)
        for value in np.ravel(values[name]):
            share = f" (* {weight:g} = {weight * value:g} loss)" if weight else ""
            yield f"{name} = {value:g}{share}"
