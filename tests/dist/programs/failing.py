"""Rank 1 fails as the argument says, while rank 0 waits for its gradients."""

import os
import signal
import sys
import time

from singa import dist, opt, tensor

how = sys.argv[1]
os.write(1, f"{os.getpid()}\n".encode())  # at once, or the ranks' lines mix
dist.barrier()
if dist.rank() == 1:
    if how == "raises":
        raise KeyError("the cause")
    if how == "dies":
        os.kill(os.getpid(), signal.SIGKILL)
    if how == "sleeps":
        time.sleep(200)
    sys.exit()
optimizer = opt.DistOpt()
optimizer.all_reduce(tensor.zeros((3,)).data)
optimizer.wait()
