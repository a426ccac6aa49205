"""What the server knows of its clients."""

import time
from dataclasses import dataclass, field
from typing import Any

_SECONDS_OF_GRACE, _ROUNDS_OF_GRACE = 20, 3


@dataclass
class Member:
    name: str
    heard: float = field(default_factory=time.monotonic)
    sent_off: float = field(default_factory=time.monotonic)  # with the weights that it works on
    left: bool = False
    sequence: int = 0  # of its last update
    updates: int = 0
    steps: int = 0
    round_seconds: float = 0.0
    images_per_second: float = 0.0
    staleness: int = 0  # updates of others that came between its weights and its last update
    total_staleness: int = 0
    diverged_at: int | None = None  # the server's version then, until the matter is settled
    strikes: int = 0  # times in a row that it diverged where others did not

    @property
    def present(self) -> bool:
        """Nothing waits for a client that is not. It is taken back whenever it calls again."""
        grace = _SECONDS_OF_GRACE + _ROUNDS_OF_GRACE * self.round_seconds
        return not self.left and time.monotonic() - self.heard < grace

    def answered(self, *, for_good: bool) -> None:
        self.heard = self.sent_off = time.monotonic()
        self.left |= for_good

    def count_update(self, steps: int, samples: int, staleness: int) -> None:
        self.updates += 1
        self.steps += steps
        self.staleness = staleness
        self.total_staleness += staleness
        self.round_seconds = max(time.monotonic() - self.sent_off, 1e-6)
        self.images_per_second = samples / self.round_seconds

    def as_json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "state": "left" if self.left else "training" if self.present else "silent",
            "steps": self.steps,
            "images_per_second": self.images_per_second,
            "staleness": self.staleness,
            "mean_staleness": self.total_staleness / max(self.updates, 1),
            "seconds_silent": time.monotonic() - self.heard,
        }
