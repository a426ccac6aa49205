"""Batches of a feed, loaded ahead by workers that may crash, hang or be killed."""

from collections.abc import Callable, Generator, Iterable
from typing import NamedTuple

from darkroast.data.dataset import Feed
from darkroast.data.pool import WorkerPool
from darkroast.data.stream import LoadedBatch, SampleStream
from darkroast.data.worker import DEFAULT_TIMEOUT, Worker, WorkerLost
from darkroast.errors import DataError
from darkroast.formats.databases import DamagedDatabase

_UNEXPLAINED_LOSSES = 8  # on one batch


class Request(NamedTuple):
    batch_number: int
    iteration: int


class Loader:
    def __init__(
        self,
        feed: Feed,
        *,
        seed: int,
        workers: int,
        replace_bad: bool,
        timeout: float = DEFAULT_TIMEOUT,
    ) -> None:
        if not len(feed.dataset):
            raise DataError("holds no records", file=feed.dataset.source, fix="add some samples")
        self.feed = feed
        self._fatal: dict[int, str] = {}
        self._pool = WorkerPool(SampleStream(feed, seed, replace_bad=replace_bad), workers, timeout)

    def batches(self, requests: Iterable[Request]) -> Generator[LoadedBatch, None, None]:
        return self._pool.map(self._load, requests)

    def close(self) -> None:
        self._pool.close()

    def _load(self, worker: Worker, request: Request) -> LoadedBatch:
        unexplained = 0
        while True:
            try:
                return worker.call(SampleStream.load, *request, dict(self._fatal))
            except WorkerLost as lost:
                if lost.item is not None and _kills(worker, SampleStream.probe, lost.item):
                    if _kills(worker, SampleStream.name, lost.item):
                        symptom = f"{lost.cause} on the way to record {lost.item}"
                        raise DamagedDatabase.at(self.feed.dataset.source, symptom) from lost
                    self._fatal[lost.item] = lost.cause
                elif (unexplained := unexplained + 1) == _UNEXPLAINED_LOSSES:
                    raise DataError(
                        f"{lost.cause}, {unexplained} times on one batch, with no record to blame",
                        file=self.feed.dataset.source,
                        fix="check the machine's free memory and disk; try fewer --workers",
                    ) from lost


def _kills(worker: Worker, action: Callable[[SampleStream, int], object], index: int) -> bool:
    """Try twice, since a worker may be killed from outside while it holds a good record."""
    for _ in range(2):
        try:
            worker.call(action, index)
        except WorkerLost as lost:
            if lost.item == index:
                continue
        return False
    return True
