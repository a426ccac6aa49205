"""LMDB and LevelDB behind one interface. Read them in a child process: a damaged one crashes it."""

from darkroast.formats.databases.backends import BACKENDS, backend_of
from darkroast.formats.databases.reading import Database
from darkroast.formats.databases.store import DamagedDatabase
from darkroast.formats.databases.writing import NewDatabase, creating

__all__ = ["BACKENDS", "DamagedDatabase", "Database", "NewDatabase", "backend_of", "creating"]
