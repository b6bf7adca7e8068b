"""Products, as cuBLAS's manual defines them."""

from ctypes import c_double, c_float

import numpy as np
from ml_dtypes import bfloat16

from support.simulated_card.driver import state
from support.simulated_card.native import array_at, int32, put, succeed

TYPES = {0: np.float32, 1: np.float64, 2: np.float16, 14: bfloat16}
COMPUTE_64F, COMPUTE_TF32, INVALID_VALUE = 70, 77, 7


class Cublas:
    cublasSetMathMode = cublasSetWorkspace_v2 = succeed

    def __init__(self):
        self._streams = {}

    def cublasCreate_v2(self, handle, *_):
        put(handle, len(self._streams) + 1)
        self._streams[len(self._streams) + 1] = 0

    def cublasSetStream_v2(self, handle, stream, *_):
        self._streams[handle] = stream

    def cublasGemmStridedBatchedEx(self, *words):
        flip_a, flip_b, m, n, k = map(int32, words[1:6])
        batch, compute, matrices = int32(words[20]), int32(words[21]), []
        number = c_double if compute == COMPUTE_64F else c_float
        assert [number.from_address(words[at]).value for at in (6, 15)] == [1, 0]  # alpha, beta
        for at, rows, columns, flip in (7, m, k, flip_a), (11, k, n, flip_b), (16, m, n, False):
            address, type, leading, step = words[at : at + 4]
            if min(m, n, k, batch) < 0 or int32(leading) < max(1, columns if flip else rows):
                return INVALID_VALUE
            strides = (step, int32(leading), 1) if flip else (step, 1, int32(leading))
            matrices.append(array_at(address, TYPES[int32(type)], (batch, rows, columns), strides))
        a, b, c = matrices
        read = _as_tf32 if compute == COMPUTE_TF32 else lambda x: x.astype(number)

        def work():
            with np.errstate(all="ignore"):
                c[...] = read(a) @ read(b)

        state.submit(self._streams[words[0]], work)


def _as_tf32(x):
    return ((x.view(np.uint32) + 0x1000) & 0xFFFFE000).view(np.float32)
