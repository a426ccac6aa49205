"""What clients and the server say to each other, in the headers of `wire`'s messages."""

from dataclasses import dataclass, field
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

from darkroast.distributed.outbox import Finding
from darkroast.distributed.parameter_server.wire import Refused

SERVICE = "darkroast.ParameterServer"
SYNC, LEASE, STATUS = "Sync", "Lease", "Status"
BATCHES_PER_LEASE = 32
NOT_FINITE = "it is not finite"

Message = TypeVar("Message")


@dataclass(frozen=True, kw_only=True)
class Report:
    """From a client. With steps, the values are its summed update, then its running statistics."""

    client: str  # new at each start
    name: str
    net: str  # the layout's fingerprint
    era: str = ""  # of the weights that it started from
    version: int = 0  # of those weights
    sequence: int = 1  # the same each time that one update is sent
    steps: int = 0
    loss: float = 0.0  # the mean over the steps
    samples: int = 0
    bad: list[Finding] = field(default_factory=list)
    incidents: list[str] = field(default_factory=list)
    diverged: bool = False
    leaving: str | None = None  # the reason


@dataclass(frozen=True, kw_only=True)
class Answer:
    """With "train", the values are weights, statistics and, in a new era, the fixed tensors."""

    order: str  # train, wait (ask again), finish or fail
    reason: str = ""  # for failing, or why the update was not applied
    era: str  # changes when the server starts or goes back: earlier updates no longer fit
    version: int  # the count of updates applied
    iteration: int
    max_iter: int
    rate_scale: float
    rollbacks: int


def parse(kind: type[Message], fields: object) -> Message:
    """Build a dataclass from JSON. Fields that it does not know are left for later versions."""
    try:
        message: Message = _typed(kind, fields)
    except TypeError as error:
        raise Refused(f"its header is malformed ({error})") from None
    return message


def _typed(kind: Any, value: Any) -> Any:
    if get_origin(kind) is list and isinstance(value, list):
        return [_typed(get_args(kind)[0], item) for item in value]
    if hasattr(kind, "__dataclass_fields__") and isinstance(value, dict):
        hints = get_type_hints(kind)
        return kind(**{name: _typed(hints[name], value[name]) for name in hints if name in value})
    if get_origin(kind) is list or not isinstance(value, int | float if kind is float else kind):
        raise TypeError(f"unexpected {type(value).__name__}")
    return value
