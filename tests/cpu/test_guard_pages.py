"""No kernel reads or writes a byte outside its buffers."""

import signal
import sys
from pathlib import Path

import pytest

from support.programs import start

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")


def run(source):
    with start(source, PYTHONPATH=Path(__file__).parents[1]) as child:
        out, err = child.communicate()
    return child.returncode, out.splitlines(), err


def test_kernels_keep_within_their_buffers():
    status, lines, err = run("from support.random_kernels import main; main(0, 5)")
    assert status == 0, f"In the case {lines[-1:]}:\n{err}"
    assert lines[-1] == "85 cases passed"


@pytest.mark.parametrize(("at_end", "buffer"), [(True, "matmul(x, x)"), (False, "x")])
def test_one_element_too_far_faults(at_end, buffer):
    status, lines, err = run(f"""
        import resource
        import numpy as np
        from singa import device
        from singa._ops import matmul
        from support.guard_pages import GuardPages
        from support.values import compute

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        GuardPages().start_afresh(at_end={at_end})
        for shift in (0, {1 if at_end else -1}):
            def total(x):
                return {buffer}.strided((3, 3), (3, 1), shift).sum((0,))
            (y,) = compute(device.CppCPU(), True, total, np.ones((3, 3), np.float32))
            print(y.shape, flush=True)
    """)
    assert -status in (signal.SIGSEGV, signal.SIGBUS) and lines == ["(1, 3)"], err
