"""The records that a job left out: each is named once, and too many stop the job."""

import json
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from darkroast import files, notices
from darkroast.data.stream import BadRecord
from darkroast.errors import DataError, UnreadableFile

DEFAULT_MAX_BAD = 0.1
BAD_LIST, QUARANTINE_LOG = "bad.list", "quarantine.jsonl"


class TooManyBadSamples(DataError):
    """More of a data set is bad than the job allows."""


class Quarantine:
    """Without a folder, bad records are reported but no file is written."""

    def __init__(
        self, folder: Path | None = None, *, max_bad: float = DEFAULT_MAX_BAD, strict: bool = False
    ) -> None:
        self._folder = folder
        self._max_bad = max_bad
        self._strict = strict
        self._indices: defaultdict[str, set[int]] = defaultdict(set)
        self._named = (
            {(e["source"], e["name"]) for e in read_quarantine(folder)} if folder else set()
        )

    def __len__(self) -> int:
        return sum(map(len, self._indices.values()))

    def add(self, records: Iterable[BadRecord], set_size: int, iteration: int | None) -> None:
        for record in records:
            self._indices[record.source].add(record.index)
            if (record.source, record.name) not in self._named:
                self._named.add((record.source, record.name))
                notices.warn(f"left out {record.name}: {record.reason}", file=record.source)
                self._write(record, iteration)
            self._check_limit(record, set_size)

    def _write(self, record: BadRecord, iteration: int | None) -> None:
        if self._folder is None:
            return
        entry = {**vars(record), "iteration": iteration}
        files.append_line(self._folder / QUARANTINE_LOG, json.dumps(entry))
        files.append_line(self._folder / BAD_LIST, record.name.replace("\n", "\\n"))

    def _check_limit(self, record: BadRecord, set_size: int) -> None:
        count = len(self._indices[record.source])
        if self._strict:
            raise TooManyBadSamples(
                f"{record.name}: {record.reason}",
                file=record.source,
                fix="mend or remove the sample, or leave --strict out to go on without it",
            )
        if count > self._max_bad * set_size:
            raise TooManyBadSamples(
                f"{count} of its {set_size} samples cannot be used, which is over "
                f"{self._max_bad:.0%}; the last is {record.name}: {record.reason}",
                file=record.source,
                fix="so many usually mean a wrong path or class count; else raise --max-bad",
            )


def read_quarantine(folder: Path) -> list[dict[str, Any]]:
    with suppress(UnreadableFile):
        return files.read_json_lines(folder / QUARANTINE_LOG)
    return []
