"""Make the next items in a thread while the caller works on this one."""

import contextvars
from collections import deque
from collections.abc import Generator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from typing import TypeVar

Item = TypeVar("Item")


def ahead(items: Generator[Item, None, None], depth: int) -> Generator[Item, None, None]:
    """Keep the order, with an exception in its place. No item may be None."""
    context = contextvars.copy_context()
    with closing(items), ThreadPoolExecutor(1) as thread:
        coming: deque[Future[Item | None]] = deque()
        try:
            while True:
                while len(coming) <= depth:
                    coming.append(thread.submit(context.run, lambda: next(items, None)))
                if (item := coming.popleft().result()) is None:
                    return
                yield item
        finally:
            thread.shutdown(cancel_futures=True)
