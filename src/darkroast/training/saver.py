"""When a snapshot cannot be written: say so, keep training, and try again."""

import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from darkroast.errors import WriteFailed
from darkroast.training.events import Event, Incident, Saved
from darkroast.training.progress import Progress
from darkroast.training.recipe import Occasion
from darkroast.training.snapshots import SnapshotWriter

_SECONDS_BETWEEN_TRIES = 5.0
_LAST_PAUSES = (1, 2, 4, 8)  # seconds, for a snapshot that ends the run


class Saver:
    def __init__(
        self, writer: SnapshotWriter, progress: Progress, emit: Callable[[Event], None]
    ) -> None:
        self.weights: Path | None = None  # the latest written
        self.saved_batch_number = progress.batch_number
        self._writer = writer
        self._progress = progress
        self._emit = emit
        self._retry_at: float | None = None

    @property
    def retry_due(self) -> bool:
        return self._retry_at is not None and time.monotonic() >= self._retry_at

    def save(self, occasion: Occasion) -> bool:
        """Return whether it worked. If not, `retry_due` comes on a little later."""
        try:
            self._write(occasion)
        except WriteFailed as error:
            if self._retry_at is None:
                self._report(error, "training goes on and tries again")
            self._retry_at = time.monotonic() + _SECONDS_BETWEEN_TRIES
            return False
        return True

    def save_last(self, occasion: Occasion) -> None:
        """No later chance comes, so wait for the disk, and then try the temporary folder."""
        for pause in _LAST_PAUSES:
            try:
                return self._write(occasion)
            except WriteFailed as error:
                failure = error
                self._report(error, f"trying again in {pause} s")
                time.sleep(pause)
        with suppress(WriteFailed):
            return self._write(occasion)
        rescued = self._rescue(occasion)
        failure.cause += f"; the snapshot is in {rescued} instead" if rescued else ""
        raise failure

    def _rescue(self, occasion: Occasion) -> Path | None:
        with suppress(OSError):
            folder = Path(tempfile.mkdtemp(prefix="darkroast-snapshot-"))
            with suppress(WriteFailed):
                self._write(occasion, folder)
                return folder
            folder.rmdir()
        return None

    def _write(self, occasion: Occasion, elsewhere: Path | None = None) -> None:
        paths = self._writer.write(self._progress, occasion, elsewhere)
        if occasion is not Occasion.BEST:
            self._retry_at = None
            self.saved_batch_number = self._progress.batch_number
            self.weights = paths[0] if paths else self.weights
        if paths:
            self._emit(Saved(self._progress.iteration, list(map(str, paths))))

    def _report(self, error: WriteFailed, then: str) -> None:
        message = f"{error.file} {error.cause}; earlier snapshots are whole, and {then}"
        self._emit(Incident(self._progress.iteration, message))
