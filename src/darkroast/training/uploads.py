"""Copying the next batch to a GPU while it works on this one."""

from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import TypeVar

import torch

from darkroast.training.recipe import Batch

Item = TypeVar("Item")


@dataclass(frozen=True)
class _Uploaded(Batch):
    """A batch on the CPU, whose copy is on its way."""

    copy: Batch
    arrived: torch.cuda.Event

    def to(self, device: torch.device) -> Batch:
        if device.type != "cuda":
            return super().to(device)
        stream = torch.cuda.current_stream(device)
        stream.wait_event(self.arrived)
        for tensor in self.copy.tensors.values():
            tensor.record_stream(stream)  # or the copy stream could reuse its memory too soon
        return self.copy


def uploading(
    batches: Generator[Batch, None, None], device: torch.device
) -> Generator[Batch, None, None]:
    with closing(batches):
        if device.type != "cuda":
            yield from batches
            return
        stream = torch.cuda.Stream(device)  # type: ignore[no-untyped-call]
        yield from one_ahead(_upload(batch, device, stream) for batch in batches)


def _upload(batch: Batch, device: torch.device, stream: torch.cuda.Stream) -> Batch:
    pinned = {name: tensor.pin_memory() for name, tensor in batch.tensors.items()}
    with torch.cuda.stream(stream):
        moved = {name: tensor.to(device, non_blocking=True) for name, tensor in pinned.items()}
    copy = Batch(moved, batch.count, batch.number)
    return _Uploaded(batch.tensors, batch.count, batch.number, copy, stream.record_event())


def one_ahead(items: Iterator[Item]) -> Iterator[Item]:
    """Take each item a turn early. An error still comes in its own turn."""
    held: list[Item] = []
    try:
        for item in items:
            held.append(item)
            if len(held) > 1:
                yield held.pop(0)
    except Exception:
        yield from held
        raise
    yield from held
