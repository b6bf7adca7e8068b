"""Building shared libraries, and reaching the memory that their callers point to."""

import ctypes
import os
import shutil
import subprocess
import threading
import traceback
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

import numpy as np

from singa._core.settings import cache_dir

HOME = cache_dir() / "simulated-card"
MOST_ARGUMENTS = 23  # of cublasGemmStridedBatchedEx
_callbacks = []


def built(source, *flags, name="kernel.so"):
    path = HOME / sha256(repr((source, flags)).encode()).hexdigest()[:32] / name
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(f".{threading.get_native_id()}")
        command = ["g++", "-xc++", "-", "-shared", "-fPIC", "-w", "-O1", "-pipe", "-o", draft]
        subprocess.run([*command, "-nostdlib", *flags], input=source.encode(), check=True)
        draft.replace(path)
    return path


class Library(NamedTuple):
    path: Path

    def load(self):
        ctypes.CDLL(str(self.path))
        return self.path

    def offer_in(self, folder):
        os.makedirs(folder, exist_ok=True)
        draft = shutil.copy(self.path, f"{folder}/{os.getpid()}")
        os.replace(draft, f"{folder}/{self.path.name}")


def library(soname, implementation, more_source=""):
    """Each method of `implementation` that starts with "cu" becomes a C function.

    It gets its arguments as 64-bit words, and returns a status or None for success.
    """

    @ctypes.CFUNCTYPE(ctypes.c_long, ctypes.c_char_p, ctypes.POINTER(ctypes.c_long))
    def answer(name, words):
        try:
            return getattr(implementation, name.decode())(*words[:MOST_ARGUMENTS]) or 0
        except BaseException:  # ctypes would only print it
            traceback.print_exc()
            os.abort()

    _callbacks.append(answer)
    variable = f"SIMULATED_{soname.partition('.')[0]}"  # how a library finds `answer` once loaded
    os.environ[variable] = str(ctypes.cast(answer, ctypes.c_void_p).value)
    words = [f"a{i}" for i in range(MOST_ARGUMENTS)]
    functions = [
        f"long {name}(long {', long '.join(words)}) {{ long a[] = {{{', '.join(words)}}};"
        f'return ((long (*)(const char*, long*))atol(getenv("{variable}")))("{name}", a); }}'
        for name in dir(implementation)
        if name.startswith("cu")
    ]
    source = ["#include <stdlib.h>", 'extern "C" {', *functions, more_source, "}"]
    return Library(built("\n".join(source), f"-Wl,-soname,{soname}", name=soname))


def succeed(*_):
    """A function that has nothing to do here."""


def int32(word):
    """An `int` argument, whose upper half may hold anything."""
    return ctypes.c_int32(word).value


def put(address, number, kind=ctypes.c_int64):
    if address:
        kind.from_address(address).value = number


def array_at(address, dtype, shape, strides):
    width = np.dtype(dtype).itemsize
    assert address % width == 0
    first = np.frombuffer((ctypes.c_char * width).from_address(address), f"u{width}")
    return np.lib.stride_tricks.as_strided(first, shape, [s * width for s in strides]).view(dtype)
