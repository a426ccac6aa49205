"""Splitting batches that do not fit in memory."""

from collections.abc import Callable, Iterator
from itertools import pairwise

from darkroast.errors import DeviceError
from darkroast.training.recipe import Batch

Splitter = Callable[[Batch, int, int], Batch | None]


def pieces(batch: Batch, parts: int, split: Splitter) -> Iterator[Batch]:
    """Yield the batch in `parts` pieces of nearly one size; a short batch gives fewer."""
    if parts == 1:
        yield batch
        return
    count = max(1, min(parts, batch.count))
    for start, stop in pairwise(batch.count * at // count for at in range(count + 1)):
        piece = split(batch, start, stop)
        if piece is None:
            raise out_of_memory("this net's batches cannot be split")
        yield piece


def more_parts(parts: int, batch_size: int) -> int:
    if parts >= batch_size:
        raise out_of_memory("even a single sample does not fit")
    return min(2 * parts, batch_size)


def out_of_memory(detail: str) -> DeviceError:
    return DeviceError(
        f"out of memory, and {detail}",
        fix="use a smaller batch or input, free the device's memory, or use --device cpu",
    )
