"""`singa devices`"""

from singa._cli.output import say


def devices() -> None:
    """List the devices that --device takes, and why any kind is unavailable."""
    found = [_cpu(), *_cuda(), *_opencl()]
    width = max(len(name) for name, _ in found)
    for name, description in found:
        say(f"{name.ljust(width)}  {description}")


def _gib(nbytes: float) -> str:
    return f"{nbytes / 2**30:.1f} GiB"


def _cpu() -> tuple[str, str]:
    from singa import device
    from singa._backends.cpu.resources import usable_memory

    memory = f", {_gib(usable_memory())}" if usable_memory() < float("inf") else ""
    return "cpu", f"{device.get_num_threads()} thread(s){memory}"


def _cuda() -> list[tuple[str, str]]:
    from singa._backends.cuda import platform
    from singa._core.errors import DeviceError

    def describe(id: int) -> str:
        try:
            free, total = platform.memory(id)
        except DeviceError as error:
            return f"unavailable: {error}"
        return f"{platform.name(id)}, {_gib(total)} ({_gib(free)} free)"

    cards, _, remedy = platform.find()
    rows = [(f"cuda:{id}", describe(id)) for id in range(cards)]
    return rows or [("cuda", f"unavailable: {remedy}")]


def _opencl() -> list[tuple[str, str]]:
    from singa._backends.opencl import platform

    _, found, remedy = platform.find()
    rows = [
        (f"opencl:{id}", f"{each.name}, {_gib(each.global_mem_size)} ({each.platform.name})")
        for id, each in enumerate(found)
    ]
    return rows or [("opencl", f"unavailable: {remedy}")]
