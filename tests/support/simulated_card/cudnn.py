"""cuDNN's descriptors as dictionaries, and one engine that serves every convolution."""

import ctypes
from ctypes import c_bool, c_double, c_float, c_int, c_int64

import numpy as np
from ml_dtypes import bfloat16

from support.simulated_card.driver import VERSION, state
from support.simulated_card.native import array_at, int32, put, succeed

# From cudnn_graph.h
BAD_PARAM = 2000
INT64, DESCRIPTOR, INT32 = 3, 15, 23
ELEMENTS = {2: c_bool, 4: c_float, 5: c_double} | dict.fromkeys((0, INT64, 6, DESCRIPTOR), c_int64)
DTYPES = {0: np.float32, 2: np.float16, 9: bfloat16}
MODE, DILATIONS, STEPS, PADDINGS_AFTER, PADDINGS_BEFORE = range(101, 106)
HEURISTICS_GRAPH, HEURISTICS_RESULTS, CONFIGURATION_ENGINE, PLAN_CONFIGURATION = 201, 202, 300, 401
GRAPH_OPS, ENGINE_GRAPH, PACK_IDS, PACK_POINTERS = 801, 1300, 1000, 1001
ALIGNMENT, DTYPE, SHAPE, STRIDES, ID = 900, 901, 902, 903, 906
NUMBERS = {303: 4096, 402: 4096, 802: 1}  # two sizes of workspace, and the count of engines
# A pass has the attributes alpha, beta, convolution, w, x and y, from its number on.
RESULTS = {700: "y", 706: "x", 712: "w"}


class Cudnn:
    cudnnDestroy = cudnnBackendDestroyDescriptor = cudnnGetLastErrorString = succeed

    def __init__(self):
        self._descriptors, self._streams = {}, {}
        self._error = ctypes.create_string_buffer(b"simulated")

    def cudnnGetVersion(self, *_):
        return 91200

    def cudnnGetCudartVersion(self, *_):
        return VERSION

    def cudnnGetErrorString(self, *_):
        return ctypes.addressof(self._error)

    def cudnnCreate(self, handle, *_):
        put(handle, len(self._streams) + 1)
        self._streams[len(self._streams) + 1] = 0

    def cudnnSetStream(self, handle, stream, *_):
        self._streams[handle] = stream

    def cudnnGetStream(self, handle, stream, *_):
        put(stream, self._streams[handle])

    def cudnnBackendCreateDescriptor(self, _kind, descriptor, *_):
        put(descriptor, key := 64 * (len(self._descriptors) + 1))
        self._descriptors[key] = {}

    def cudnnBackendSetAttribute(self, descriptor, attribute, type, count, address, *_):
        element = ELEMENTS.get(int32(type), c_int)
        values = list((element * count).from_address(address)) if count else []
        if int32(type) == DESCRIPTOR:
            values = [self._descriptors[key] for key in values]
        self._descriptors[descriptor][int32(attribute)] = values

    def cudnnBackendFinalize(self, descriptor, *_):
        return BAD_PARAM if min(self._descriptors[descriptor].get(SHAPE, [1])) < 1 else None

    def cudnnBackendGetAttribute(self, descriptor, attribute, type, room, count, address, *_):
        known, attribute, type = self._descriptors[descriptor], int32(attribute), int32(type)
        if type == DESCRIPTOR:
            found = known.get(attribute, [])
            if attribute == HEURISTICS_RESULTS:
                found = [{CONFIGURATION_ENGINE: [{ENGINE_GRAPH: known[HEURISTICS_GRAPH]}]}]
            put(count, len(found))
            for i, source in enumerate(found[:room]):
                self._descriptors[c_int64.from_address(address + 8 * i).value].update(source)
        elif type in (INT64, INT32):
            put(count, 1)
            put(room and address, NUMBERS.get(attribute, 0), ELEMENTS.get(type, c_int))
        else:
            put(count, 0)

    def cudnnBackendExecute(self, handle, plan, pack, *_):
        plan, pack = self._descriptors[plan], self._descriptors[pack]
        engine = plan[PLAN_CONFIGURATION][0][CONFIGURATION_ENGINE][0]
        (op,) = engine[ENGINE_GRAPH][0][GRAPH_OPS]
        alpha, beta, convolution, *tensors = (value for _, (value,) in sorted(op.items()))
        assert (alpha, beta, convolution[MODE]) == (1, 0, [1])  # cross-correlation
        assert convolution[PADDINGS_BEFORE] == convolution[PADDINGS_AFTER]
        addresses, arrays = dict(zip(pack[PACK_IDS], pack[PACK_POINTERS], strict=True)), {}
        for role, x in zip("wxy", tensors, strict=True):
            address = addresses[x[ID][0]]
            assert address % x[ALIGNMENT][0] == 0, f"{role} is misaligned."
            arrays[role] = array_at(address, DTYPES[x[DTYPE][0]], x[SHAPE], x[STRIDES])
        window = [convolution[each] for each in (PADDINGS_BEFORE, STEPS, DILATIONS)]
        state.submit(self._streams[handle], lambda: _convolve(arrays, RESULTS[min(op)], *window))


@np.errstate(all="ignore")
def _convolve(arrays, wanted, padding, steps, dilations):
    """Compute one of x, w and y, or its gradient, from the other two."""
    (n, c, *image), (k, each, *taps), (_, _, *positions) = (arrays[role].shape for role in "xwy")
    padded = np.add(image, np.multiply(2, padding))
    assert positions == list(
        (padded - np.multiply(dilations, np.subtract(taps, 1)) - 1) // steps + 1
    )
    groups = c // each
    x = np.zeros((n, groups, each, *padded), np.float32)
    w = np.zeros((groups, k // groups, each, *taps), np.float32)
    y = np.zeros((n, groups, k // groups, *positions), np.float32)
    inner = x[..., padding[0] :, padding[1] :][..., : image[0], : image[1]]
    grouped = {"x": inner, "w": w, "y": y}
    for role in grouped.keys() - {wanted}:
        grouped[role][...] = arrays[role].reshape(grouped[role].shape)
    for i, j in np.ndindex(*taps):
        tap = x[..., i * dilations[0] :: steps[0], j * dilations[1] :: steps[1]]
        tap = tap[..., : positions[0], : positions[1]]
        if wanted == "y":
            y += np.einsum("ngchw,gkc->ngkhw", tap, w[..., i, j], optimize=True)
        elif wanted == "x":
            tap += np.einsum("ngkhw,gkc->ngchw", y, w[..., i, j], optimize=True)
        else:
            w[..., i, j] = np.einsum("ngchw,ngkhw->gkc", tap, y, optimize=True)
    arrays[wanted][...] = grouped[wanted].reshape(arrays[wanted].shape)
