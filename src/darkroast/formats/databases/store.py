"""What a kind of database has to offer."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path

from darkroast.errors import DataError


class DamagedDatabase(DataError):
    """The structure that holds the records is damaged, not just a record."""

    @classmethod
    def at(cls, path: Path | str, symptom: str) -> "DamagedDatabase":
        return cls(
            f"the database is damaged: {symptom}",
            file=path,
            fix="copy it again, or rebuild it with darkroast data convert",
        )


class Cursor(ABC):
    """Moves over the records in the order of their keys. A move says whether it found one."""

    errors: tuple[type[Exception], ...]  # what the library raises on damage
    count: int | None = None  # where the database keeps one

    @abstractmethod
    def __init__(self, path: Path) -> None: ...

    @abstractmethod
    def first(self) -> bool: ...

    @abstractmethod
    def last(self) -> bool: ...

    @abstractmethod
    def seek(self, key: bytes) -> bool: ...

    @abstractmethod
    def next(self) -> bool: ...

    @abstractmethod
    def key(self) -> bytes: ...

    @abstractmethod
    def value(self) -> bytes: ...


class Writer(ABC):
    """Fills an empty folder. Every method raises `OSError` when the system refuses."""

    @abstractmethod
    def __init__(self, folder: Path) -> None: ...

    @abstractmethod
    def write(self, records: Sequence[tuple[bytes, bytes]]) -> None: ...

    @abstractmethod
    def close(self) -> None: ...
