"""One rank's error, raised on all of them, so that none waits for it."""

from collections.abc import Sequence
from typing import Any

from darkroast.errors import DarkroastError, ManyErrors, TrainingError

Failure = dict[str, Any] | None  # ready for JSON


def describe(error: DarkroastError | None) -> Failure:
    if error is None:
        return None
    error = error.errors[0] if isinstance(error, ManyErrors) else error
    return {"cause": error.cause, "file": error.file, "line": error.line, "fix": error.fix}


def raise_first(failures: Sequence[Failure], own: DarkroastError | None) -> None:
    """`failures` has an entry for each rank."""
    if own is not None:
        raise own
    for rank, failure in enumerate(failures):
        if failure is not None:
            error = TrainingError(**failure)
            error.cause += f" (on rank {rank})"
            raise error
