"""Products through cuBLAS. It is called directly, since CuPy refuses to while capturing a graph."""

from __future__ import annotations

import ctypes
from ctypes import byref, c_double, c_float, c_int, c_longlong, c_size_t, c_void_p
from typing import Any, NamedTuple

from singa._compiler.kernels.contraction import Axes, Contraction
from singa._core.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, DType

# From library_types.h and cublas_api.h
_TYPES = {FLOAT32: 0, FLOAT64: 1, FLOAT16: 2, BFLOAT16: 14}
_COMPUTE_32F, _COMPUTE_64F, _COMPUTE_TF32 = 68, 70, 77
_DEFAULT_ALGORITHM, _FULL_PRECISION_REDUCTIONS, _ALLOCATION_FAILED = -1, 16, 3

WORKSPACE_BYTES = 1 << 25  # what NVIDIA recommends for its largest cards


class Matrix(NamedTuple):
    """A batch of row-major matrices, or of column-major ones if `transposed`."""

    transposed: bool
    leading: int
    batch_stride: int

    @staticmethod
    def of(shape: tuple[int, int], batches: Axes, *strides: int | None) -> Matrix | None:
        (rows, columns), (down, across) = shape, strides
        batch = batches.stride if batches.size > 1 else 0  # an odd stride would rule kernels out
        if batch is None or down is None or across is None or batch < 0:
            return None
        if (across == 1 or columns == 1) and (down >= columns or rows == 1):
            return Matrix(False, max(down, columns), batch)
        if (down == 1 or rows == 1) and (across >= rows or columns == 1):
            return Matrix(True, max(across, rows), batch)
        return None


class Gemm(NamedTuple):
    """A contraction that cuBLAS can do. `sizes` are its batch, rows, columns and depth."""

    dtype: DType
    tf32: bool
    sizes: tuple[int, int, int, int]
    a: Matrix
    b: Matrix
    c: Matrix

    @staticmethod
    def of(shape: Contraction, dtype: DType, tf32: bool) -> Gemm | None:
        _, rows, columns, depth = shape.sizes
        a = Matrix.of((rows, depth), shape.a_batch, shape.a_rows.stride, shape.a_depth.stride)
        b = Matrix.of((depth, columns), shape.b_batch, shape.b_depth.stride, shape.b_columns)
        c = Matrix.of((rows, columns), shape.c_batch, shape.c_rows.stride, 1)
        if dtype not in _TYPES or a is None or b is None or c is None:
            return None
        fits = max(*shape.sizes, a.leading, b.leading, c.leading) < 1 << 31
        return Gemm(dtype, tf32, shape.sizes, a, b, c) if fits else None


class Cublas:
    """A handle on the current card. `workspace` is CuPy's memory, of `WORKSPACE_BYTES`."""

    def __init__(self, workspace: Any) -> None:
        self._library = _load()
        self._workspace, self._stream = workspace, 0
        self.handle = c_void_p()
        _check(self._library.cublasCreate_v2(byref(self.handle)))
        _check(self._library.cublasSetMathMode(self.handle, _FULL_PRECISION_REDUCTIONS))
        self._gemm = self._library.cublasGemmStridedBatchedEx
        matrix: list[Any] = [c_void_p, c_int, c_int, c_longlong]
        operands = [c_void_p, *matrix, *matrix, c_void_p, *matrix]  # alpha, A, B, beta, C
        self._gemm.argtypes = [c_void_p, *[c_int] * 5, *operands, *[c_int] * 3]

    def multiply(self, gemm: Gemm, stream: int, a: int, b: int, c: int) -> None:
        """cuBLAS is column-major, so it is asked for the transpose: b's times a's."""
        if stream != self._stream:  # setting the stream also forgets the workspace
            _check(self._library.cublasSetStream_v2(self.handle, c_void_p(stream)))
            workspace = c_void_p(self._workspace.ptr), c_size_t(WORKSPACE_BYTES)
            _check(self._library.cublasSetWorkspace_v2(self.handle, *workspace))
            self._stream = stream
        batch, rows, columns, depth = gemm.sizes
        is_double, type = gemm.dtype == FLOAT64, _TYPES[gemm.dtype]
        number = c_double if is_double else c_float
        compute = _COMPUTE_64F if is_double else _COMPUTE_TF32 if gemm.tf32 else _COMPUTE_32F
        status = self._gemm(
            *(self.handle, gemm.b.transposed, gemm.a.transposed, columns, rows, depth),
            *(byref(number(1)), b, type, *gemm.b[1:], a, type, *gemm.a[1:]),
            *(byref(number(0)), c, type, *gemm.c[1:]),
            *(batch, compute, _DEFAULT_ALGORITHM),
        )
        _check(status)


def _load() -> ctypes.CDLL:
    from cuda.pathfinder import load_nvidia_dynamic_lib

    return ctypes.CDLL(load_nvidia_dynamic_lib("cublas").abs_path)


def _check(status: int) -> None:
    if status == _ALLOCATION_FAILED:
        raise MemoryError("cuBLAS is out of device memory. Use a smaller tensor or batch.")
    if status:
        raise RuntimeError(f"cuBLAS reports status {status}.")
