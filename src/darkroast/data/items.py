"""Apply a function to many items in workers, where one that fails or crashes costs only itself."""

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from itertools import islice
from typing import TypeVar

from darkroast.data.pool import WorkerPool, usable_cores
from darkroast.data.worker import DEFAULT_TIMEOUT, Worker, WorkerLost, working_on
from darkroast.errors import BadSample

Item = TypeVar("Item")
Result = TypeVar("Result")


def map_items(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    *,
    workers: int | None = None,
    chunk: int = 32,
    timeout: float = DEFAULT_TIMEOUT,
) -> Generator[tuple[Item, Result | BadSample], None, None]:
    """Yield each item, in order, with its result or with the `BadSample` that explains why not."""
    size = usable_cores() if workers is None else workers
    with closing(WorkerPool(function, size, timeout)) as pool:
        for outcomes in pool.map(_conduct, _chunks(items, chunk)):
            yield from outcomes


def _chunks(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    remaining = iter(items)
    while chunk := list(islice(remaining, size)):
        yield chunk


def _conduct(worker: Worker, chunk: list[Item]) -> list[tuple[Item, Result | BadSample]]:
    try:
        return list(zip(chunk, worker.call(_apply, chunk), strict=True))
    except WorkerLost:
        return [(item, _alone(worker, item)) for item in chunk]


def _alone(worker: Worker, item: Item) -> Result | BadSample:
    try:
        outcomes: list[Result | BadSample] = worker.call(_apply, [item])
    except WorkerLost as lost:
        return BadSample(lost.cause)
    return outcomes[0]


def _apply(function: Callable[[Item], Result], chunk: list[Item]) -> list[Result | BadSample]:
    outcomes: list[Result | BadSample] = []
    for offset, item in enumerate(chunk):
        working_on(offset)
        try:
            outcomes.append(function(item))
        except BadSample as error:
            outcomes.append(error)
    return outcomes
