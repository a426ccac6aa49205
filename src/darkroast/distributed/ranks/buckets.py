"""Gradients, averaged over the ranks in buckets while the backward pass is still running."""

from collections.abc import Iterator, Sequence
from functools import partial

import torch
import torch.distributed as dist
from torch import Tensor

from darkroast.distributed.layout import size_of
from darkroast.distributed.ranks.group import Group

BUCKET_BYTES = 2**23


class _Bucket:
    def __init__(self, weights: Sequence[Tensor]) -> None:
        self.vector = weights[0].new_zeros(size_of(weights))
        stretches = torch.split(self.vector, [weight.numel() for weight in weights])
        # With the weight's own strides, which the fused update kernels need.
        self.slots = {
            weight: stretch.as_strided(weight.shape, torch.empty_like(weight).stride())
            for weight, stretch in zip(weights, stretches, strict=True)
        }
        self.unfilled: set[Tensor] = set()


class GradientBuckets:
    """Each step sends every bucket once and in order, whatever became of the backward pass.

    So ranks stay in step even if one of them fails, or gives some weight no gradient.
    """

    def __init__(self, weights: Sequence[Tensor], group: Group) -> None:
        self._weights = weights
        self._group = group
        self._buckets = [_Bucket(members) for members in _runs(weights[::-1])]
        self._sums: list[dist.Work] = []
        self._listening = False
        for bucket in self._buckets:
            for weight in bucket.slots:
                if weight.requires_grad:
                    weight.register_post_accumulate_grad_hook(partial(self._on_gradient, bucket))  # type: ignore[no-untyped-call]

    def begin(self) -> None:
        self._sums = []
        for bucket in self._buckets:
            bucket.unfilled = set(bucket.slots)

    def listen(self) -> None:
        """From now on, a gradient that backward hands over is complete."""
        self._listening = True

    def send_rest(self) -> list[bool]:
        """Return which weights have a gradient on this rank."""
        self._listening = False
        for bucket in self._buckets:
            for weight in list(bucket.unfilled):
                self._fill(bucket, weight)
        self._send_full()
        return [weight.grad is not None for weight in self._weights]

    def receive(self, has_gradient: Sequence[float]) -> None:
        self._group.wait(self._sums)
        slots = {weight: slot for bucket in self._buckets for weight, slot in bucket.slots.items()}
        for weight, anywhere in zip(self._weights, has_gradient, strict=True):
            weight.grad = slots[weight] if anywhere else None

    def _on_gradient(self, bucket: _Bucket, weight: Tensor) -> None:
        if self._listening:
            self._fill(bucket, weight)
            self._send_full()

    def _fill(self, bucket: _Bucket, weight: Tensor) -> None:
        slot = bucket.slots[weight]
        if weight.grad is None:
            slot.zero_()
        else:
            weight.grad = torch.div(weight.grad, self._group.place.ranks, out=slot)
        bucket.unfilled.remove(weight)

    def _send_full(self) -> None:
        for bucket in self._buckets[len(self._sums) :]:
            if bucket.unfilled:
                return
            self._sums.append(self._group.start_sum(bucket.vector))


def _runs(weights: Sequence[Tensor]) -> Iterator[list[Tensor]]:
    run, size = [], 0
    for weight in weights:
        run.append(weight)
        size += weight.nbytes
        if size >= BUCKET_BYTES:
            yield run
            run, size = [], 0
    if run:
        yield run
