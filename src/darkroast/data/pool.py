"""Several workers behind one ordered, prefetching `map`."""

import os
import queue
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from itertools import islice
from typing import Any, TypeVar

from darkroast.data.worker import DEFAULT_TIMEOUT, InlineWorker, Worker

Task = TypeVar("Task")
Result = TypeVar("Result")

_TASKS_AHEAD = 2  # beyond one for each worker


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class WorkerPool:
    """Each worker holds a copy of `state`. A pool of size 0 works in this process."""

    def __init__(self, state: object, size: int, timeout: float = DEFAULT_TIMEOUT) -> None:
        self._workers = [Worker(state, timeout) for _ in range(size)] or [InlineWorker(state)]
        # Last in, first out: a child is started only when those running are busy.
        self._idle: queue.LifoQueue[Worker] = queue.LifoQueue()
        for worker in self._workers:
            self._idle.put(worker)
        self._threads = ThreadPoolExecutor(len(self._workers), thread_name_prefix="darkroast-data")

    def submit(self, conduct: Callable[[Worker, Task], Result], task: Task) -> Future[Result]:
        """Run `conduct(worker, task)` in a thread, with a worker to itself."""

        def run() -> Result:
            worker = self._idle.get()
            try:
                return conduct(worker, task)
            finally:
                self._idle.put(worker)

        return self._threads.submit(run)

    def map(
        self, conduct: Callable[[Worker, Task], Result], tasks: Iterable[Task]
    ) -> Generator[Result, None, None]:
        """Yield `conduct(worker, task)` in order, with the next few submitted ahead."""
        remaining = iter(tasks)
        pending: deque[Future[Result]] = deque()
        try:
            while True:
                room = len(self._workers) + _TASKS_AHEAD - len(pending)
                pending.extend(self.submit(conduct, task) for task in islice(remaining, room))
                if not pending:
                    return
                yield pending.popleft().result()
        finally:
            for future in pending:
                future.cancel()

    def close(self) -> None:
        for worker in self._workers:
            worker.interrupt()
        self._threads.shutdown(cancel_futures=True)
        for worker in self._workers:
            worker.close()


def run_isolated(function: Callable[..., Result], first: Any, *arguments: object) -> Result:
    """Return `function(first, *arguments)` from a child of its own, or raise `WorkerLost`."""
    with closing(Worker(first)) as worker:
        return worker.call(function, *arguments)
