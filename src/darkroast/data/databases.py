"""Opening a database without letting it crash this process."""

from contextlib import suppress
from pathlib import Path

from darkroast.data.pool import run_isolated
from darkroast.data.worker import WorkerLost, still_working
from darkroast.formats.databases import DamagedDatabase, Database


def open_database(path: Path) -> Database:
    """Return a handle whose length is known. Its records are for workers to read."""
    database = Database(path, still_working)
    with suppress(WorkerLost):  # the first child may have been killed from outside
        return run_isolated(_counted, database)
    try:
        return run_isolated(_counted, database)
    except WorkerLost as lost:
        raise DamagedDatabase.at(path, lost.cause) from lost


def _counted(database: Database) -> Database:
    len(database)
    return database
