"""CUDA cards that compute on the host, for x86-64 Linux with g++.

    PYTHONPATH=tests python -m support.simulated_card singa train --device cuda

Lionet's back end, NVRTC, cuda-bindings and cuDNN's frontend are the real ones. CuPy, the driver,
the runtime, cuBLAS, cuDNN and NCCL are simulated. That cannot show races between threads or
streams, cuDNN's choice of engines, DLPack or speed.
"""

import os
import site
import sys

from support.simulated_card import cublas, cudnn, cupy, driver, kernels
from support.simulated_card.native import HOME, library


def install(cards=1):
    """Call this before anything looks for a card."""
    driver.state.cards = cards
    library("libcuda.so.1", driver.Driver(), driver.LOOKUP).load()
    library("libcublasLt.so.13", None).load()
    library("libcublas.so.13", cublas.Cublas()).load()
    dnn = library("libcudnn.so.9", cudnn.Cudnn()).load()
    os.environ["LD_LIBRARY_PATH"] = str(dnn.parent)  # only the frontend reads it this late

    # The runtime lies where its wheel would, so it is found only by those who look there.
    wheels = f"{site.getsitepackages([HOME])[0]}/nvidia/cu13/lib"
    library("libcudart.so.13", driver.Runtime()).offer_in(wheels)
    site.PREFIXES.insert(0, str(HOME))

    sys.modules.update(cupy.modules())
    kernels.install()
