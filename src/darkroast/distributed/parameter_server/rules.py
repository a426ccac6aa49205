"""How a client's update changes the server's weights. Tensors that are shared are never written."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

_BLOCK = 2**16
_FEWEST_ROUNDS, _FEWEST_STEPS = 16, 96  # of each client, that a debt is spread over


@dataclass(frozen=True)
class State:
    iteration: int
    learned: Tensor
    statistics: Tensor
    rate_scale: float
    rollbacks: int

    def on_the_way_to(self, after: "State", iteration: int) -> "State":
        """Return the state part of the way through the update that led to `after`."""
        if iteration == after.iteration:
            return after
        share = (iteration - self.iteration) / (after.iteration - self.iteration)
        return replace(after, iteration=iteration, learned=self.learned.lerp(after.learned, share))


class Sum:
    """The original's rule: w += u, however stale u is."""

    def apply(
        self, weights: Tensor, update: Tensor, steps: int, staleness: int, clients: int
    ) -> Tensor:
        """Return the new weights, in the memory of `update`."""
        return update.add_(weights)


class Damped(Sum):
    """Apply part of an update now and owe the rest: debt += (1 - g) u; w += g u + r debt.

    Clients that start from the same weights all correct the same errors, so their sum overshoots.
    Scaling updates down cures that, but learns as slowly as a lower rate. Here what the updates
    disagree on cancels in the debt, and what they agree on arrives in full, a little later.
    With n clients, or a staleness of n - 1, g = n^-1.5. One client gets the plain sum.
    """

    def __init__(self) -> None:
        self._debt: Tensor | None = None

    def apply(
        self, weights: Tensor, update: Tensor, steps: int, staleness: int, clients: int
    ) -> Tensor:
        now = max(clients, 1 + staleness) ** -1.5
        if self._debt is None:
            if now == 1:
                return update.add_(weights)
            self._debt = torch.zeros_like(weights)
        repaid = min(1 / _FEWEST_ROUNDS, steps / _FEWEST_STEPS) / clients
        # Block by block, so that the four passes find their numbers in the cache.
        for w, u, debt in zip(
            *(torch.split(t, _BLOCK) for t in (weights, update, self._debt)), strict=True
        ):
            debt.add_(u, alpha=1 - now)
            torch.add(w, u, alpha=now, out=u).add_(debt, alpha=repaid)
            debt.mul_(1 - repaid)
        return update


RULES: dict[str, type[Sum]] = {"damped": Damped, "sum": Sum}


def merge_statistics(own: Tensor, theirs: Tensor, staleness: int) -> Tensor:
    """A weighted mean, which suits both Darknet's averages and Caffe's sums with their factor."""
    return own.lerp(theirs, 1 / (1 + staleness))
