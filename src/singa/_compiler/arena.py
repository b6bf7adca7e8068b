"""Place temporaries in one run of memory, so that those never alive together share it."""

from bisect import bisect
from collections import defaultdict
from collections.abc import Iterable, Sequence

from singa._core.layout import round_up
from singa._ops import Buffer

ALIGNMENT = 256  # bytes; enough for any vector or GPU library


def place(uses: Sequence[Iterable[Buffer]]) -> tuple[dict[Buffer, int], int]:
    """Offsets for the buffers that each step `uses`, and the bytes that they need together."""
    dying = defaultdict(list)
    for buffer, time in {b: time for time, used in enumerate(uses) for b in used}.items():
        dying[time].append(buffer)
    offsets: dict[Buffer, int] = {}
    heap = _Heap()
    for time, used in enumerate(uses):
        for buffer in used:
            if buffer not in offsets:
                offsets[buffer] = heap.take(_size(buffer))
        for buffer in dying[time]:
            heap.give(offsets[buffer], offsets[buffer] + _size(buffer))
    return offsets, heap.size


def _size(buffer: Buffer) -> int:
    return round_up(max(buffer.nbytes, 1), ALIGNMENT)


class _Heap:
    """Best fit among the gaps, growing at the top when none fits."""

    def __init__(self) -> None:
        self.size = 0
        self.gaps: list[tuple[int, int]] = []  # (start, end), sorted, never touching

    def take(self, size: int) -> int:
        fits = [(end - start, i) for i, (start, end) in enumerate(self.gaps) if end - start >= size]
        if fits:
            index = min(fits)[1]
            start, end = self.gaps[index]
            self.gaps[index : index + 1] = [(start + size, end)] if start + size < end else []
            return start
        start = self.gaps.pop()[0] if self.gaps and self.gaps[-1][1] == self.size else self.size
        self.size = start + size
        return start

    def give(self, start: int, end: int) -> None:
        index = bisect(self.gaps, (start, end))
        if index < len(self.gaps) and self.gaps[index][0] == end:
            end = self.gaps.pop(index)[1]
        if index and self.gaps[index - 1][1] == start:
            index -= 1
            start = self.gaps.pop(index)[0]
        self.gaps.insert(index, (start, end))
