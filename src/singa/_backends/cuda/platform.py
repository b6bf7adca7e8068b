"""Finding CUDA cards, and asking about them."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

from singa._core.errors import DeviceError
from singa._core.extras import install


class Found(NamedTuple):
    """`remedy` says why there are no cards, if there are none. `runtime` is CuPy's module."""

    cards: int
    runtime: Any = None
    remedy: str = ""


@cache
def find() -> Found:
    try:
        import cuda.bindings  # noqa: F401
        from cupy.cuda import runtime
    except ImportError:
        return Found(0, None, f"CuPy is missing. {install('cuda')}")
    try:
        return Found(runtime.getDeviceCount(), runtime)
    except runtime.CUDARuntimeError as error:
        remedy = "It needs an NVIDIA card and a driver for CUDA 13; check with `nvidia-smi`."
        return Found(0, None, f"CUDA reports {str(error).partition(':')[0]}. {remedy}")


def runtime_for(id: int) -> Any:
    """CUDA's runtime, if it has card `id`."""
    cards, runtime, remedy = find()
    if id not in range(cards):
        remedy = remedy or f"Use an id from 0 to {cards - 1}."
        raise DeviceError(f"There is no device cuda:{id}. {remedy}")
    return runtime


@contextmanager
def selecting(id: int) -> Iterator[Any]:
    """Make card `id` this thread's current one for a while. Yields the runtime."""
    runtime = runtime_for(id)
    before = runtime.getDevice()
    runtime.setDevice(id)
    try:
        yield runtime
    finally:
        if before != id and _has_context(before):  # or selecting it would make one
            runtime.setDevice(before)


def _has_context(id: int) -> bool:
    from cuda.bindings import driver

    _, card = driver.cuDeviceGet(id)
    _, _, is_active = driver.cuDevicePrimaryCtxGetState(card)
    return bool(is_active)


def capability(id: int) -> int:
    """Such as 90, for 9.0. A card that is too old for NVRTC is refused."""
    card = runtime_for(id).getDeviceProperties(id)
    major, minor = card["major"], card["minor"]
    if (major, minor) < (7, 5):
        raise DeviceError(
            f"cuda:{id} ({name(id)}) has compute capability {major}.{minor}, but CUDA 13 needs 7.5 "
            f"or more. Use the card through OpenCL, as the device opencl. {install('opencl')}"
        )
    return int(10 * major + minor)


def memory(id: int) -> tuple[int, int]:
    """Free and total bytes. Asking opens the card."""
    runtime = runtime_for(id)
    capability(id)
    try:
        with selecting(id):
            free, total = runtime.memGetInfo()
    except runtime.CUDARuntimeError as error:
        raise DeviceError(
            f"cuda:{id} cannot be opened ({error}). See with `nvidia-smi` what is using it."
        ) from error
    return free, total


def bus_addresses() -> list[str]:
    """Where each visible card is in this machine. Unlike ids, these are the same in any process."""
    cards, runtime, _ = find()
    return [runtime.deviceGetPCIBusId(id) for id in range(cards)]


def name(id: int) -> str:
    return str(runtime_for(id).getDeviceProperties(id)["name"].decode())


def describe(id: int, verbose: bool) -> str:
    runtime = runtime_for(id)
    card = runtime.getDeviceProperties(id)
    rows = {
        "Device id": id,
        "Global memory, bytes": card["totalGlobalMem"],
        "Shared memory per block, bytes": card["sharedMemPerBlock"],
        "Most threads per block": card["maxThreadsPerBlock"],
        "Largest block": " x ".join(map(str, card["maxThreadsDim"])),
        "Largest grid": " x ".join(map(str, card["maxGridSize"])),
    }
    if verbose:
        rows |= {
            "Name": name(id),
            "Compute capability": f"{card['major']}.{card['minor']}",
            "Warp size": card["warpSize"],
            "Clock, kHz": runtime.deviceGetAttribute(runtime.cudaDevAttrClockRate, id),
            "Multiprocessors": card["multiProcessorCount"],
        }
    return "\n".join(f"{label}: {value}" for label, value in rows.items())
