"""The arguments of a run of launches, as one table of 64-bit words."""

from collections.abc import Sequence

import numpy as np

from singa._compiler.launch import Launch
from singa._compiler.plan import Plan
from singa._core.dtypes import INT64, Array
from singa._ops import Value


class Arguments:
    """A number lies at the start of its word; a pointer is a byte offset into a block.

    `starts` has each launch's first word, and `pointers` each launch's (word, block) pairs.
    """

    def __init__(self, launches: Sequence[Launch], plan: Plan) -> None:
        self.starts: list[int] = []
        self.pointers: list[list[tuple[int, int]]] = []
        words: list[bytes] = []
        for launch in launches:
            self.starts.append(len(words))
            self.pointers.append([])
            for x in launch.arguments:
                if isinstance(x, Value):
                    block, offset = plan.place(x)
                    self.pointers[-1].append((len(words), block))
                    x = np.int64(offset)
                words.append(x.tobytes().ljust(8, b"\0"))
        self.words: Array = np.frombuffer(b"".join(words), INT64)
