"""Readers that really crash and hang. Workers import this module, so it stays light."""

import ctypes
import os
import signal
import time
from contextlib import suppress

import numpy as np

from darkroast.caffe.records.sources import DatabaseSource
from darkroast.data.dataset import Dataset
from darkroast.data.worker import still_working
from darkroast.errors import BadSample


def misbehave(how):
    if how == "bad":
        raise BadSample("is bad")
    if how == "segfault":
        ctypes.string_at(0)
    if how == "exit":
        os._exit(3)
    if how == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    if how == "memory":
        np.empty(2**60, np.uint8)
    if how == "print and hang":
        print(os.getpid(), flush=True)
    if how.endswith("hang"):
        ctypes.PyDLL(None).sleep(600)  # keeps the interpreter's lock, as a stuck decoder may
    return os.getpid() if how == "pid" else how


def slowly(seconds):
    for _ in range(100):
        time.sleep(seconds / 100)
        still_working()
    return "done"


def read_whole_database(_, path):
    source = DatabaseSource(path)
    for index in range(len(source)):
        source.name(index)
        with suppress(BadSample):
            source.read(index)


class Numbers(Dataset):
    """Twenty records. With `once`, a folder, each fault happens only the first time."""

    source = "numbers"

    def __init__(self, faults=None, once=None):
        self.faults = faults or {}
        self.once = once

    def __len__(self):
        return 20

    def name(self, index):
        return f"number {index}"

    def read(self, index):
        if index in self.faults and not (self.once and (self.once / str(index)).exists()):
            if self.once:
                (self.once / str(index)).touch()
            misbehave(self.faults[index])
        return index

    def assemble(self, draws, iteration):
        rows = [(draw.record, draw.generator().integers(2**31)) for draw in draws]
        return {"drawn": np.array(rows)}
