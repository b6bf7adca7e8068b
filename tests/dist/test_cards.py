"""Which card `--device cuda` gives each rank, with simulated machines and cards."""

import socket
from types import SimpleNamespace

import pytest

from singa import device
from singa._backends.cuda import platform
from singa._job.options import open_device
from singa.dist import _job


@pytest.mark.parametrize(
    ("ranks", "expected"),
    [
        pytest.param(["a:12", "a:12", "b:12", "b:12"], [0, 1, 0, 1], id="all cards are visible"),
        pytest.param(["a:12", "b:12", "a:12", "b:12"], [0, 0, 1, 1], id="machines in turn"),
        pytest.param(["a:1", "a:2", "b:1", "b:2"], [0, 0, 0, 0], id="one for each task"),
        pytest.param(["a:12", "a:12", "a:34", "a:34"], [0, 1, 0, 1], id="two for each pair"),
        pytest.param(["a:1", "a:1"], [0, 1], id="too few, so the second is refused"),
    ],
)
def test_no_two_ranks_take_the_same_card(monkeypatch, ranks, expected):
    """A rank is its machine, and a digit for each card that it sees."""
    gathered, opened = [], []

    def all_gather(item):
        gathered.append(item)
        return gathered  # of the ranks so far

    def become(rank, machine, cards):
        runtime = SimpleNamespace(deviceGetPCIBusId=lambda id: f"0000:0{cards[id]}:00.0")
        local = [n for n, other in enumerate(ranks) if other.startswith(machine)]
        places = {"rank": rank, "local_rank": local.index(rank), "local_size": len(local)}
        job = SimpleNamespace(size=len(ranks), all_gather=all_gather, **places)
        monkeypatch.setattr(platform, "find", lambda: platform.Found(len(cards), runtime))
        monkeypatch.setattr(socket, "gethostname", lambda: machine)
        monkeypatch.setattr(_job, "joined", lambda: job)

    monkeypatch.setattr(device, "get_device", opened.append)
    for rank, place in enumerate(ranks):
        become(rank, *place.split(":"))
        open_device("cuda", None)

    assert opened == [f"cuda:{card}" if card else "cuda" for card in expected]
