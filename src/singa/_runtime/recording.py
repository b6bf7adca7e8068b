"""SINGA's graphs by hand: one stretch, run again and again on the blocks that it was made with."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from singa._core.dtypes import UINT8
from singa._ops import Value, scalar
from singa._runtime.stretch import Stretch
from singa._runtime.trace import Trace
from singa._runtime.transaction import current


class Recording(Trace):
    """Nothing is done before it runs, checks included. A read runs it once, and ends it."""

    def _can_check(self, indices: Value) -> bool:
        return False

    def _admit(self, buffer: Any) -> int | bytes:
        number, self._meets_shared = super()._admit(buffer), False
        return number

    def run(self, *, is_last: bool = False) -> None:
        super().run(is_last=is_last)
        current.trace = None

    def finish(self) -> Callable[[], None]:
        """Stop. The results are zeros until the function that this returns is called."""
        current.trace, alive, inputs = None, self._alive(), self._inputs
        stretch = Stretch(self.device, self._build(self._log, alive, ()), alive)
        results = self._placed(alive)
        for block in results:
            self.device.assign(block.whole(), scalar(0, UINT8))

        def run() -> None:
            for block in (*results, *(inputs[place] for place in stretch.written)):
                block.before_write()
            stretch.run(inputs, results)

        return run
