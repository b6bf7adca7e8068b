"""Where the time goes: each kernel against what the device can do, and Python's share."""

from singa.profiler._ceilings import Ceilings, measure_ceilings
from singa.profiler._profile import Kernel, Profile

__all__ = ["Ceilings", "Kernel", "Profile", "measure_ceilings"]
