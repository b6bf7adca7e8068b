"""The vectors of many texts: shared among the ranks, and cached on disk as they come."""

import hashlib
from contextlib import suppress
from itertools import chain
from pathlib import Path

import numpy as np

import singa
from singa import dist, tensor, zoo
from singa._core.dtypes import UINT8, Array
from singa._core.files import remove_unused
from singa._core.settings import cache_dir
from singa._train.network import home_of
from singa._train.run.arrays import read_arrays, write_arrays
from singa.data._progress import Progress
from singa.dist._world import world

_CHUNK = 256  # texts of like length. They do not depend on the ranks, so no vector does


def vectors_of(net: zoo.Transformer, rows: list[list[int]], progress: Progress) -> Array:
    """`net.embed_ids(rows)`. All ranks must call it."""
    order = np.argsort([len(row) for row in rows], kind="stable")
    chunks = [order[start : start + _CHUNK].tolist() for start in range(0, len(rows), _CHUNK)]
    own = chunks[dist.rank() :: world().size]
    folder, model = cache_dir() / "vectors", _digest(net)
    remove_unused(folder)
    parts, done, total = [], 0, sum(len(rows[number]) for number in chain(*own))
    for chunk in own:
        progress("Reading the texts", done, total)
        ids = [rows[number] for number in chunk]
        name = hashlib.sha256(ascii((model, ids)).encode()).hexdigest()[:32]
        parts.append((chunk, _once(net, ids, folder / name)))
        done += sum(map(len, ids))
    vectors = np.empty((len(rows), width_of(net)), np.float32)
    for chunk, part in chain(*dist.all_gather(parts)):
        vectors[chunk] = part
    return vectors


def width_of(net: zoo.Transformer) -> int:
    return net.width * len(net.pooling.modes)


def _once(net: zoo.Transformer, rows: list[list[int]], path: Path) -> Array:
    """The cache only saves time, so one that is damaged or cannot be written is passed over."""
    with suppress(KeyError, OSError, ValueError):
        vectors = read_arrays(path)[0]["vectors"]
        path.touch()
        return vectors
    vectors = net.embed_ids(rows)
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        write_arrays(path, {"vectors": vectors})
    return vectors


def _digest(net: zoo.Transformer) -> str:
    settings = singa.__version__, str(home_of(net)), sorted(net._repository.files.items())
    found = hashlib.sha256(ascii(settings).encode())
    for state in net.get_states().values():
        found.update(np.ascontiguousarray(tensor.to_numpy(state)).view(UINT8).data)
    return found.hexdigest()
