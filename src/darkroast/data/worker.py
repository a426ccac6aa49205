"""A child process that runs calls for its parent, so that a crash in a C library costs one call.

It is started afresh, neither forked (unsafe beside threads and CUDA) nor through
`multiprocessing`, which would run the user's script again.
"""

import fcntl
import mmap
import os
import pickle
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable
from typing import Any, TypeVar

from darkroast.errors import DarkroastError, DataError

Result = TypeVar("Result")

DEFAULT_TIMEOUT = 60.0
_START_TIMEOUT = 120.0
_LENGTH = struct.Struct("<Q")
_PROGRESS = struct.Struct("<Qq")  # a count of reports, and the item in hand or -1
_SINGLE_THREADED = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"), "1"
)

_progress: mmap.mmap | None = None
_reports = 0


class WorkerLost(DataError):
    """A worker died or hung while it held `item`."""

    item: int | None = None


def working_on(item: int | None) -> None:
    """In a worker, tell the parent which item is in hand. It also counts as a sign of life."""
    global _reports
    if _progress is not None:
        _reports += 1
        _PROGRESS.pack_into(_progress, 0, _reports, -1 if item is None else item)


class Worker:
    """Holds a copy of `state` in a child, which starts on the first call and after each loss."""

    def __init__(self, state: object, timeout: float = DEFAULT_TIMEOUT) -> None:
        self._state = state
        self._timeout = timeout
        self._child: _Child | None = None
        self._closed = False
        self._lock = threading.Lock()

    def call(self, function: Callable[..., Result], *arguments: object) -> Result:
        """Return `function(state, *arguments)`, or raise what it raised, or `WorkerLost`."""
        with self._lock:
            if self._closed:
                raise DataError("the data worker was closed")
            fresh = self._child is None
            child = self._child = self._child or _Child()
        try:
            if fresh:
                child.ask(self._state, _START_TIMEOUT)
            result: Result = child.ask((function, arguments), self._timeout)
        except (WorkerLost, KeyboardInterrupt):
            self._child = None
            child.release()
            raise
        return result

    def interrupt(self) -> None:
        """End the child for good. Safe while another thread is inside `call`."""
        with self._lock:
            self._closed = True
            if child := self._child:
                child.process.kill()

    def close(self) -> None:
        self.interrupt()
        if child := self._child:
            self._child = None
            child.release()


class InlineWorker(Worker):
    """Runs calls in this process: nothing to start, and no protection."""

    def call(self, function: Callable[..., Result], *arguments: object) -> Result:
        return function(self._state, *arguments)


class _Child:
    def __init__(self) -> None:
        self.channel, far_end = socket.socketpair()
        lifeline, self._lifeline = os.pipe()
        shared = _anonymous_file()
        os.ftruncate(shared, _PROGRESS.size)
        self._progress = mmap.mmap(shared, _PROGRESS.size)
        _PROGRESS.pack_into(self._progress, 0, 0, -1)
        passed = (far_end.detach(), lifeline, shared)
        search_path = os.pathsep.join(filter(None, sys.path))
        try:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-c", f"import {__name__} as w; w.serve{passed}"],
                stdin=subprocess.DEVNULL,
                pass_fds=passed,
                env={**os.environ, **_SINGLE_THREADED, "PYTHONPATH": search_path},
                start_new_session=True,  # Ctrl-C is for the parent, which may want one more batch
            )
        finally:
            for descriptor in passed:
                os.close(descriptor)

    def ask(self, message: object, timeout: float) -> Any:
        self.channel.settimeout(timeout)
        try:
            _send(self.channel, message)
            self._wait_while_it_works()
            succeeded, value = _receive(self.channel)
        except TimeoutError:
            raise self._lost(f"hung for {timeout:g} s") from None
        except (EOFError, OSError):
            status = self.process.wait()
            ending = signal.Signals(-status).name if status < 0 else f"exit status {status}"
            raise self._lost(f"crashed ({ending})") from None
        if not succeeded:
            raise value
        return value

    def _wait_while_it_works(self) -> None:
        while True:
            before = self._progress[:]
            try:
                self.channel.recv(1, socket.MSG_PEEK)
            except TimeoutError:
                if self._progress[:] == before:
                    raise
            else:
                return

    def _lost(self, what_happened: str) -> WorkerLost:
        lost = WorkerLost(f"the process that read it {what_happened}")
        item = _PROGRESS.unpack_from(self._progress)[1]
        lost.item = None if item < 0 else item
        return lost

    def release(self) -> None:
        self.process.kill()
        self.process.wait()
        self.channel.close()
        self._progress.close()
        os.close(self._lifeline)


def _anonymous_file() -> int:
    if sys.platform == "linux" and hasattr(os, "memfd_create"):
        return os.memfd_create("progress")  # works on a full disk too
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


def _send(channel: socket.socket, message: object) -> None:
    """Arrays travel beside the pickle, uncopied. Only this process and its child hold the ends."""
    buffers: list[pickle.PickleBuffer] = []
    body = pickle.dumps(message, protocol=5, buffer_callback=buffers.append)
    parts = [memoryview(body), *(buffer.raw() for buffer in buffers)]
    channel.sendall(struct.pack(f"<{len(parts) + 1}Q", len(parts), *map(len, parts)))
    for part in filter(len, parts):
        channel.sendall(part)


def _receive(channel: socket.socket) -> Any:
    (count,) = _LENGTH.unpack(_read_exactly(channel, _LENGTH.size))
    lengths = struct.unpack(f"<{count}Q", _read_exactly(channel, count * _LENGTH.size))
    body, *buffers = (_read_exactly(channel, length) for length in lengths)
    return pickle.loads(body, buffers=buffers)


def _read_exactly(channel: socket.socket, length: int) -> bytearray:
    data = bytearray(length)
    rest = memoryview(data)
    while rest:
        received = channel.recv_into(rest)
        if not received:
            raise EOFError
        rest = rest[received:]
    return data


def serve(channel_descriptor: int, lifeline: int, shared: int) -> None:
    """The child's main function."""
    global _progress
    _end_with_parent(lifeline)
    _progress = mmap.mmap(shared, _PROGRESS.size)
    channel = socket.socket(fileno=channel_descriptor)
    try:
        state = _receive(channel)
        _send(channel, (True, None))
        while True:
            function, arguments = _receive(channel)
            reply = _outcome(function, state, arguments)
            working_on(None)
            _send(channel, reply)
    except (EOFError, ConnectionError):
        return


def _outcome(function: Callable[..., Any], state: object, arguments: Any) -> tuple[bool, Any]:
    try:
        return True, function(state, *arguments)
    except DarkroastError as error:
        return False, error
    except Exception:
        return False, RuntimeError(f"a data worker failed:\n{traceback.format_exc()}")


def _end_with_parent(lifeline: int) -> None:
    """The parent holds the pipe's other end, so the pipe closes however the parent dies."""
    if sys.platform == "linux":  # the kernel sends the signal, even to a child stuck in C code
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    else:
        threading.Thread(target=lambda: os.read(lifeline, 1) or os._exit(1), daemon=True).start()
