"""A run's curves as TensorBoard's event files."""

from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path

from singa._core.extras import install


def check_installed() -> None:
    if find_spec("tensorboardX") is None:
        raise ImportError(f"--tensorboard needs an extra. {install('tensorboard')}")


class Events:
    """Starts the folder afresh, since a resumed run may repeat epochs that a crash has lost."""

    def __init__(self, folder: Path) -> None:
        check_installed()
        from tensorboardX import SummaryWriter

        for stale in folder.glob("events.out.tfevents.*"):
            stale.unlink()
        self._writer, self._written = SummaryWriter(str(folder.absolute())), 0

    def catch_up(self, history: Sequence[Mapping[str, float]]) -> None:
        for record in history[self._written :]:
            for key, value in record.items():
                if key != "epoch":
                    self._writer.add_scalar(key, value, int(record["epoch"]))
        self._written = len(history)
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()
