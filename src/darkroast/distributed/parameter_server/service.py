"""The server's side of the calls. A message is whole and checked before the ledger sees it."""

import hmac
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from typing import Any

import torch

from darkroast.distributed.layout import Layout, flatten, size_of
from darkroast.distributed.parameter_server import wire
from darkroast.distributed.parameter_server.ledger import Ledger
from darkroast.distributed.parameter_server.messages import (
    LEASE,
    SERVICE,
    STATUS,
    SYNC,
    Report,
    parse,
)
from darkroast.distributed.parameter_server.transport import TOKEN_KEY, grpc

Frames = Iterator[bytes]


class Service:
    def __init__(self, ledger: Ledger, layout: Layout, token: bytes | None) -> None:
        self._ledger = ledger
        self._token = token
        self._net = layout.fingerprint
        self._update_size = size_of(layout.learned) + size_of(layout.statistics)
        self._fixed = flatten(layout.fixed).numpy()

    def handler(self) -> Any:
        methods: dict[str, Callable[[Frames], Frames]] = {
            SYNC: self._sync,
            LEASE: partial(_plain_call, lambda: {"first": self._ledger.lease()}),
            STATUS: partial(_plain_call, self._ledger.status),
        }
        return grpc.method_handlers_generic_handler(
            SERVICE,
            {
                name: grpc.stream_stream_rpc_method_handler(partial(self._serve, method))
                for name, method in methods.items()
            },
        )

    def _serve(self, method: Callable[[Frames], Frames], frames: Frames, context: Any) -> Frames:
        offered = dict(context.invocation_metadata()).get(TOKEN_KEY, b"")
        if self._token is not None and not hmac.compare_digest(offered, self._token):
            context.abort(grpc.StatusCode.UNAUTHENTICATED, "its token is missing or wrong")
        peer = context.peer()  # gone once the connection is
        try:
            yield from method(_until_cut(frames))
        except (wire.Damaged, wire.Refused) as error:
            self._ledger.warn(f"refused a message from {peer}: {error.cause}")
            codes, for_good = grpc.StatusCode, isinstance(error, wire.Refused)
            context.abort(codes.FAILED_PRECONDITION if for_good else codes.DATA_LOSS, error.cause)

    def _sync(self, frames: Frames) -> Frames:
        header, values = wire.decode(frames, self._admit)
        report = parse(Report, header)
        answer, state = self._ledger.sync(report, torch.from_numpy(values))
        parts = [state.learned.numpy(), state.statistics.numpy()]
        parts += [self._fixed] * (answer.era != report.era)
        wanted = answer.order == "train" and report.leaving is None
        return wire.encode(asdict(answer), parts if wanted else [])

    def _admit(self, header: wire.Header, count: int) -> None:
        report = parse(Report, header)
        if report.net != self._net:
            raise wire.Refused("it comes from another net: layers, shapes or frozen weights differ")
        if report.steps < 0 or count != self._update_size * bool(report.steps):
            raise wire.Refused(f"it has {count:,} values for {report.steps} steps")


def _plain_call(answer: Callable[[], wire.Header], frames: Frames) -> Frames:
    def admit(_: wire.Header, count: int) -> None:
        if count:
            raise wire.Refused("it has values, where none belong")

    wire.decode(frames, admit)
    return wire.encode(answer())


def _until_cut(frames: Frames) -> Frames:
    with suppress(grpc.RpcError):
        yield from frames
