"""How ranks find each other in a store that still holds the keys of ranks that have died.

torchrun keeps its store through a restart, so new ranks would dial the old ones' addresses, and its
restart count can differ between machines. The ranks therefore agree on a prefix never used before.
"""

import os
import time
import uuid
from collections.abc import Iterator
from datetime import timedelta

from torch._C._distributed_c10d import FileStore, PrefixStore, Store
from torch.distributed.rendezvous import rendezvous

from darkroast.distributed.ranks.place import STORE_FILE, Place, RankLost

_SECONDS_BETWEEN_LOOKS = 0.02


def meet(place: Place, timeout: float) -> Store:
    store = _open_store(place, timeout)
    return PrefixStore(fresh_prefix(store, place, timeout), store)


def _open_store(place: Place, timeout: float) -> Store:
    limit = timedelta(seconds=timeout)
    store: Store
    if STORE_FILE in os.environ:
        store = FileStore(os.environ[STORE_FILE])
    else:
        store, _, _ = next(rendezvous("env://", place.rank, place.ranks, timeout=limit))
    store.set_timeout(limit)
    return store


def fresh_prefix(store: Store, place: Place, timeout: float) -> str:
    """Each rank posts a new name, and rank 0 leaves its own under every name that it sees."""
    name = uuid.uuid4().hex
    if place.rank:
        store.set(f"darkroast/name/{place.rank}", name)
        for _ in _looks(timeout):
            if store.check([f"darkroast/prefix/{name}"]):
                prefix = store.get(f"darkroast/prefix/{name}").decode()
                store.set(f"{prefix}/present/{place.rank}", "")
                return prefix
        raise _absent([0], timeout)
    missing, answered = list(range(1, place.ranks)), set()
    for _ in _looks(timeout):
        missing = [rank for rank in missing if not store.check([f"{name}/present/{rank}"])]
        if not missing:
            return name
        for key in (f"darkroast/name/{rank}" for rank in missing):
            if store.check([key]) and (theirs := store.get(key).decode()) not in answered:
                store.set(f"darkroast/prefix/{theirs}", name)
                answered.add(theirs)
    raise _absent(missing, timeout)


def _looks(timeout: float) -> Iterator[None]:
    for _ in range(1 + int(timeout / _SECONDS_BETWEEN_LOOKS)):
        yield
        time.sleep(_SECONDS_BETWEEN_LOOKS)


def _absent(ranks: list[int], timeout: float) -> RankLost:
    return RankLost(
        f"rank {', '.join(map(str, ranks))} did not join within {timeout:g} s",
        fix="look at its log, or raise --sync-timeout",
    )
