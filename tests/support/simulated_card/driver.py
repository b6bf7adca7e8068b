"""The cards' state, and the C functions through which NVIDIA's own code asks about it."""

import threading
from ctypes import c_int

from support.simulated_card.native import int32, put, succeed

MEMORY_BYTES, VERSION, CONTEXT = 8 << 30, 13000, 0x77
NOT_SUPPORTED = 801
ATTRIBUTES = {75: 9, 76: 0}  # the compute capability; any other is 132

LOOKUP = """
#include <dlfcn.h>
int cuGetProcAddress_v2(const char* name, void** function, int, long, int* status) {
  *function = dlsym(dlopen("libcuda.so.1", RTLD_NOW), name);
  if (status) *status = !*function;
  return 0;
}
"""


class Thread(threading.local):
    card = 0


class State:
    def __init__(self):
        self.cards, self.thread = 0, Thread()
        self.contexts = set()  # the cards that have one
        self.captures = {}  # for each stream that is capturing, the work so far

    def select(self, card):
        assert card in range(self.cards)
        self.thread.card = card
        self.contexts.add(card)  # as cudaSetDevice does

    def submit(self, stream, work):
        if stream in self.captures:
            self.captures[stream].append(work)
        else:
            work()


state = State()


class Runtime:
    def cudaGetDevice(self, card, *_):
        put(card, state.thread.card, c_int)

    def cudaRuntimeGetVersion(self, version, *_):
        put(version, VERSION, c_int)

    def cudaDeviceGetAttribute(self, value, attribute, *_):
        put(value, ATTRIBUTES.get(int32(attribute), 132), c_int)


class Driver:
    cuInit = cuCtxSetCurrent = succeed
    cuCtxGetDevice = Runtime.cudaGetDevice
    cuDriverGetVersion = Runtime.cudaRuntimeGetVersion
    cuDeviceGetAttribute = Runtime.cudaDeviceGetAttribute

    def cuGetExportTable(self, *_):  # NVRTC asks, for the driver's own cache
        return NOT_SUPPORTED

    def cuDeviceGet(self, card, id, *_):
        put(card, int32(id), c_int)

    def cuDeviceGetCount(self, count, *_):
        put(count, state.cards, c_int)

    def cuDeviceTotalMem(self, nbytes, *_):
        put(nbytes, MEMORY_BYTES)

    def cuCtxGetCurrent(self, context, *_):
        put(context, CONTEXT + state.thread.card)

    def cuDevicePrimaryCtxRetain(self, context, card, *_):
        state.contexts.add(int32(card))
        put(context, CONTEXT + int32(card))

    def cuDevicePrimaryCtxGetState(self, card, _flags, is_active, *_):
        put(is_active, int32(card) in state.contexts, c_int)

    def cuStreamGetCtx(self, _stream, context, *_):
        self.cuCtxGetCurrent(context)
