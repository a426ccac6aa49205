"""Getting at an item's pixels: the decoders and fetchers that all services share."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from darkroast.data.pool import WorkerPool, usable_cores
from darkroast.data.worker import Worker, WorkerLost
from darkroast.errors import BadSample, DarkroastError
from darkroast.server.prediction.decoding import Content
from darkroast.server.prediction.fetching import fetch
from darkroast.server.prediction.sources import Item
from darkroast.server.settings import Settings

Result = TypeVar("Result")

_MOST_DECODERS, _FETCHERS = 8, 16


class Reader:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._decoders = WorkerPool(None, settings.workers or min(usable_cores(), _MOST_DECODERS))
        self._fetchers = ThreadPoolExecutor(_FETCHERS, thread_name_prefix="darkroast-fetch")

    async def content(self, item: Item, seconds: float) -> Content:
        if isinstance(item.source, DarkroastError):
            raise item.source
        if not isinstance(item.source, str):
            return item.source
        hosts, limit = self._settings.fetch_from, self._settings.max_request_bytes
        return await asyncio.wrap_future(
            self._fetchers.submit(fetch, item.source, hosts, limit, seconds)
        )

    async def decode(self, function: Callable[..., Result], *arguments: object) -> Result:
        """Run a function of `decoding`. An image that kills its decoder is a `BadSample`."""
        result: Result = await asyncio.wrap_future(
            self._decoders.submit(_conduct, (function, *arguments))
        )
        return result

    def close(self) -> None:
        self._decoders.close()
        self._fetchers.shutdown(wait=False, cancel_futures=True)


def _conduct(worker: Worker, task: tuple[Any, ...]) -> Any:
    """Try twice, since a decoder may be killed from outside while it holds a good image."""
    try:
        return worker.call(_apply, *task)
    except WorkerLost:
        try:
            return worker.call(_apply, *task)
        except WorkerLost as lost:
            raise BadSample(lost.cause) from lost


def _apply(_: None, function: Callable[..., Result], *arguments: object) -> Result:
    try:
        return function(*arguments)
    except MemoryError:
        raise BadSample("there is not enough memory to decode it") from None
