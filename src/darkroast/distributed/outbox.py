"""Bad records, on their way from the process that met them to the one that writes."""

import base64
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass

from darkroast.data.quarantine import Quarantine
from darkroast.data.stream import BadRecord


@dataclass(frozen=True)
class Finding:
    """A bad record in terms that JSON has."""

    source: str
    index: int
    name: str
    reason: str
    thumbnail: str  # base64
    set_size: int
    iteration: int | None

    def add_to(self, quarantine: Quarantine) -> None:
        thumbnail = base64.b64decode(self.thumbnail) or None
        record = BadRecord(self.source, self.index, self.name, self.reason, thumbnail)
        quarantine.add([record], self.set_size, self.iteration)


class Outbox(Quarantine):
    """Stands in for a quarantine. It holds each record until it is taken, and stops nothing."""

    def __init__(self) -> None:
        super().__init__()
        self._seen: set[tuple[str, int]] = set()
        self._held: deque[Finding] = deque()

    def add(self, records: Iterable[BadRecord], set_size: int, iteration: int | None) -> None:
        for record in records:
            if (record.source, record.index) not in self._seen:
                self._seen.add((record.source, record.index))
                thumbnail = base64.b64encode(record.thumbnail or b"").decode()
                names = record.source, record.index, record.name, record.reason
                self._held.append(Finding(*names, thumbnail, set_size, iteration))

    def forget(self) -> None:
        """Hold records again when they are next met: whoever took them has lost count."""
        self._seen.clear()

    def take(self, most: int | None = None) -> list[Finding]:
        return [self._held.popleft() for _ in range(len(self._held))[:most]]
