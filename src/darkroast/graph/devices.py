"""Choosing a device, and the settings under which it gives the originals' numbers."""

import ctypes
import functools
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import torch

from darkroast.errors import DeviceError, UsageError

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
_OUT_OF_MEMORY = re.compile(
    "out of memory|can't allocate memory|not enough memory|_ALLOC_FAILED|std::bad_alloc"
)
_DEVICE_FAULT = re.compile("CUDA error|HIP error|cuDNN error|CUBLAS_STATUS_|CUDNN_STATUS_")


def choose_device(name: str | torch.device | None = None) -> torch.device:
    """Return the named device, or for None and "auto" the best one that works."""
    if name is None or name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        device = torch.device(name)
    except RuntimeError:
        raise UsageError(f"{name!r} is not a device", fix="use auto, cpu, cuda or cuda:N") from None
    try:
        torch.ones(1, device=device).sum().item()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise DeviceError(
            f"the device {device} does not work: {str(error).splitlines()[0]}",
            fix="use --device cpu, or --device auto",
        ) from error
    return device


def device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"CPU, {torch.get_num_threads()} threads" if device.type == "cpu" else str(device)


def synchronize(device: torch.device) -> None:
    if device.type != "cpu":
        torch.accelerator.synchronize(device)


def is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, torch.OutOfMemoryError | MemoryError):
        return True
    return isinstance(error, RuntimeError) and bool(_OUT_OF_MEMORY.search(str(error)))


def needs_new_process(error: BaseException) -> bool:
    """After most faults of a GPU, every later call in the process fails too."""
    is_fault = isinstance(error, RuntimeError) and bool(_DEVICE_FAULT.search(str(error)))
    return is_fault and not is_out_of_memory(error)


def release_cached_memory(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.empty_cache()


@contextmanager
def faithful_arithmetic(device: torch.device) -> Iterator[None]:
    """On CUDA, use true float32 (TF32 is off by 1e-3) and kernels that repeat their results."""
    if device.type != "cuda":
        yield
        return
    with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
        yield


@functools.cache
def keep_freed_memory() -> None:
    """Stop glibc from returning blobs to the system, only to fault them in again next step."""
    with suppress(OSError, AttributeError):  # not glibc
        mallopt = ctypes.CDLL("libc.so.6").mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
