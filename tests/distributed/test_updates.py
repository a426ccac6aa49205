"""What the server does with each kind of update, sent over a real socket."""

import math
import struct
import threading

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

pytest.importorskip("grpc")

from darkroast.distributed.parameter_server import wire
from darkroast.distributed.parameter_server.messages import SERVICE, SYNC, Report, parse
from darkroast.distributed.parameter_server.rules import Damped
from darkroast.distributed.parameter_server.transport import grpc, open_channel
from tests.distributed.served import (  # noqa: F401
    DEADLINE,
    Puppet,
    Server,
    _without_costly_extras,
    in_thread,
)
from tests.distributed.support import blobs_of
from tests.support.processes import wait_until
from tests.support.training import write_solver

LAST = 1000


@pytest.fixture
def server(tmp_path):
    return Server(write_solver(tmp_path, max_iter=LAST, snapshot=500, display=100), rule="sum")


@pytest.fixture
def puppet(server):
    puppet = Puppet(server)
    yield puppet
    if not server.run.done():
        while puppet.send(0, steps=LAST).order != "finish":
            pass
    server.run.result(DEADLINE)


def upload(server, frames):
    with open_channel(server.endpoint) as channel:
        try:
            return list(channel.stream_stream(f"/{SERVICE}/{SYNC}")(iter(frames), timeout=DEADLINE))
        except grpc.RpcError as error:
            return error.details()


def flip(frames):
    return [frames[0], bytes([frames[1][0] ^ 1]) + frames[1][1:], frames[2]]


@pytest.mark.parametrize(
    ("spoil", "fields", "reason"),
    [
        (lambda frames: [frames[0], frames[1][:100]], {}, "cut short at byte 100 of"),
        (lambda frames: frames[:-1], {}, "cut short at its checksum"),
        (flip, {}, "fails its checksum"),
        (lambda f: [f[0].replace(b'"steps": 1', b'"steps": 9'), *f[1:]], {}, "fails its checksum"),
        (lambda f: [f[0], f[1] + b"more", f[2]], {}, "its length is not"),
        (lambda f: [f[0][:4] + b"\x02" + f[0][5:], *f[1:]], {}, "version 2 of the protocol"),
        (lambda f: [f[0][:6] + struct.pack("<Q", 2**60) + f[0][14:]], {}, "values for 1 steps"),
        (lambda frames: [b"GET / HTTP/1.1 and so on"], {}, "not a message of"),
        (list, {"net": "0123"}, "comes from another net"),
        (list, {"steps": "many"}, "header is malformed"),
    ],
)
def test_a_bad_update_is_refused_with_its_reason(server, puppet, spoil, fields, reason):
    before = puppet.weights
    assert reason in upload(server, spoil(list(wire.encode(*puppet.message(1, **fields)))))
    assert puppet.send().iteration == 0
    assert np.array_equal(puppet.weights, before)
    wait_until(lambda: any(reason in incident for incident in server.events.incidents))


@pytest.mark.parametrize(
    "update", [{"update": math.nan}, {"update": 3e38}, {"statistics": math.inf}, {"loss": math.nan}]
)
def test_an_update_that_is_not_finite_is_refused(puppet, update):
    before = puppet.weights
    header, parts = puppet.message(**{"update": 1} | update)
    answer, values = puppet.connection.call(SYNC, header, parts, 10**6)
    assert (answer["reason"], answer["iteration"]) == ("it is not finite", 0)
    assert np.array_equal(values[: len(before)], before)


def test_an_update_sent_twice_is_applied_once(puppet):
    before, message = puppet.weights, puppet.message(0.25, steps=3)
    first, second = (puppet.connection.call(SYNC, *message, 10**6) for _ in range(2))
    assert (first[0]["reason"], second[0]["reason"]) == ("", "it had been received before")
    assert second[0]["iteration"] == 3
    assert np.array_equal(second[1][: len(before)], before + np.float32(0.25))


def test_an_update_from_before_a_restart_is_not_applied(puppet):
    answer = puppet.send(1, era="of the server before")
    assert answer.iteration == 0
    assert "restarted" in answer.reason


def test_updates_are_summed_and_statistics_averaged(server, puppet):
    other, before = Puppet(server, "other"), puppet.weights
    puppet.send(0.5, 10, steps=2)
    assert other.send(0.25, 20, steps=5).iteration == 7
    assert other.weights == pytest.approx(before + 0.75)
    assert other.statistics == pytest.approx(15)
    clients = {client["name"]: client for client in server.status()["clients"]}
    assert [(c["steps"], c["staleness"]) for c in clients.values()] == [(2, 0), (5, 1)]
    other.leave()


def test_a_client_stalled_in_an_upload_blocks_nobody(server, puppet):
    stalled, go_on = threading.Event(), threading.Event()

    def frames():
        yield from list(wire.encode(*puppet.message(1)))[:2]
        stalled.set()
        go_on.wait(DEADLINE)

    refusal = in_thread(upload, server, frames())
    assert stalled.wait(DEADLINE)
    assert puppet.send(0, steps=4).iteration == 4
    assert not refusal.done()
    go_on.set()
    assert "cut short" in refusal.result(DEADLINE)


def test_snapshots_fall_on_their_marks_and_the_run_ends_on_its_last(server, puppet, tmp_path):
    before = puppet.weights[:108]  # the convolution's
    puppet.send(1, steps=400)
    order = puppet.send(8, steps=800).order
    while order != "finish":
        order = puppet.send().order
    for iteration, moved in ((500, 1 + 1), (1000, 1 + 6)):
        saved = blobs_of(tmp_path / f"run/tiny_iter_{iteration}.caffemodel", "conv")
        assert saved[:108] == pytest.approx(before + moved)
    assert server.run.result(DEADLINE).iteration == LAST


def test_when_every_client_diverges_the_server_goes_back(server, puppet):
    other = Puppet(server, "other")
    puppet.send(1, steps=250)
    good = puppet.weights
    puppet.send(1, steps=50)  # a sound round from those weights
    puppet.send(1, steps=400, loss=50.0)
    assert puppet.send(diverged=True).order == "wait"
    answer = other.send(diverged=True)
    assert (answer.iteration, answer.rate_scale, answer.rollbacks) == (250, 0.25, 1)
    assert np.array_equal(other.weights, good)
    other.leave()


def test_a_client_that_diverges_alone_is_sent_away(server, puppet):
    faulty, orders = Puppet(server, "faulty"), []
    for _ in range(3):
        assert faulty.send(diverged=True).order == "wait"
        puppet.send(0)
        orders.append(faulty.send().order)
    assert orders == ["train", "train", "fail"]
    assert puppet.send().rollbacks == 0


def test_the_damped_rule_applies_a_share_at_once_and_the_rest_later():
    rule, weights = Damped(), torch.zeros(2**16 + 3)
    weights = rule.apply(weights, torch.ones_like(weights), steps=6, staleness=3, clients=4)
    assert weights.numpy() == pytest.approx(1 / 8 + 7 / 8 / 64)
    for _ in range(200):
        weights = rule.apply(weights, torch.zeros_like(weights), steps=6, staleness=0, clients=1)
    assert weights.numpy() == pytest.approx(1, abs=1e-4)


@given(st.data())
def test_a_mutated_message_is_never_taken_for_another(data):
    header, values = {"client": "a", "name": "b", "net": "c"}, np.float32([1, 2, 3])
    frames = list(wire.encode(header, [values[:1], values[1:]]))
    at = data.draw(st.integers(0, len(frames) - 1))
    start, cut = data.draw(st.integers(0, len(frames[at]))), data.draw(st.integers(0, 9))
    frames[at] = frames[at][:start] + data.draw(st.binary(max_size=9)) + frames[at][start + cut :]

    def admit(found, count):
        parse(Report, found)
        if count > 10:
            raise wire.Refused("too many")

    try:
        decoded = wire.decode(iter(frames), admit)
    except (wire.Damaged, wire.Refused):
        return
    assert (decoded[0], decoded[1].tolist()) == (header, [1, 2, 3])
