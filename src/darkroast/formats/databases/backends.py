"""The kinds of database, told apart by what their folder holds."""

import os
from pathlib import Path

from darkroast.formats.databases import leveldb_store, lmdb_store
from darkroast.formats.databases.store import Cursor, Writer

BACKENDS: dict[str, tuple[type[Cursor], type[Writer]]] = {
    "lmdb": (lmdb_store.LmdbCursor, lmdb_store.LmdbWriter),
    "leveldb": (leveldb_store.LevelDbCursor, leveldb_store.LevelDbWriter),
}


def backend_of(path: Path) -> str | None:
    data_file = path if path.suffix == ".mdb" else path / lmdb_store.DATA_FILE
    if os.path.isfile(data_file) or os.path.isfile(path / lmdb_store.DATA_FILE):  # noqa: PTH113
        return "lmdb"
    return "leveldb" if os.path.isfile(path / leveldb_store.CURRENT_FILE) else None  # noqa: PTH113
