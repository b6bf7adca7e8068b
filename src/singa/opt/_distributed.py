"""`DistOpt`: an optimizer whose gradients are averaged over the ranks of a job."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from numbers import Integral, Real
from typing import Any

from singa._core.dtypes import FLOAT32, FLOATS
from singa._core.errors import DTypeError, ShapeError
from singa._ops import Spec, Value, full
from singa._runtime.block import device_of
from singa._runtime.transaction import Undoable
from singa._tape import mode
from singa.dist import _collectives as collectives
from singa.dist._collectives import Packing, Sum, Total
from singa.dist._communicator import Communicator
from singa.dist._encoding import Encoding, Sparsity
from singa.dist._world import world
from singa.opt._loss_terms import count_terms
from singa.opt._optimizer import Optimizer, Pairs, _as_array
from singa.opt._optimizers import SGD
from singa.opt._schedules import DecayScheduler
from singa.opt._settings import Setting
from singa.tensor import Tensor
from singa.tensor._raw import RawTensor

THRESHOLD = 2097152

_UNSENT = "unsent"  # the kind of buffer that holds what a sparse update has kept back

Raw = RawTensor | Tensor
_PLAIN = Encoding()


class DistOpt:
    """Wraps `opt`, by default `SGD()`. Replicas start from rank 0's parameters.

    The ranks are those of `singa.dist`. With `nccl_id` they are instead `world_size` processes
    on one machine, of which this one uses GPU `local_rank`.

    Gradients travel while the backward pass goes on, in buckets that close past `threshold`
    elements and never join more than `buffSize`. A rank's gradients weigh as much as it has
    `samples`: by default, the number of terms that its loss averages.
    """

    def __init__(
        self,
        opt: Optimizer | None = None,
        nccl_id: Any = None,
        local_rank: int | None = None,
        world_size: int | None = None,
        buffSize: int = 4194304,
    ) -> None:
        self.opt = SGD() if opt is None else opt
        if not isinstance(self.opt, Optimizer):
            raise TypeError(f"DistOpt needs an optimizer to wrap, but got {type(opt).__name__}.")
        self._largest_bucket = _whole("buffSize", buffSize, 1)
        self.communicator = _join(nccl_id, local_rank, world_size)
        self.world_size = self.communicator.size
        self.global_rank, self.local_rank = self.communicator.rank, self.communicator.local_rank
        self._shared: dict[int, Tensor] = {}  # all that has been copied from rank 0
        self._has_stepped = False
        self._turn = Undoable(0)
        self._staged: list[Value] = []
        self._waiting: list[Callable[[], None]] = []

    # Whole steps

    def __call__(self, loss: Tensor, *, samples: int | None = None) -> None:
        """The same as `backward_and_update`."""
        self.backward_and_update(loss, samples=samples)

    def backward_and_update(
        self, loss: Tensor, threshold: int = THRESHOLD, *, samples: int | None = None
    ) -> None:
        """Average the gradients over the ranks, update, and count a step."""
        self._average_and_update(loss, threshold, samples, _PLAIN)

    def backward_and_update_half(
        self,
        loss: Tensor,
        threshold: int = THRESHOLD,
        clipping: bool = False,
        clip_Value: float = 100,
        *,
        samples: int | None = None,
    ) -> None:
        """Send float16. With `clipping`, elements are first limited to ±`clip_Value`."""
        if not (isinstance(clip_Value, Real) and clip_Value > 0):
            raise ValueError(f"DistOpt needs a `clip_Value` above 0, but got {clip_Value!r}.")
        encoding = Encoding(half=True, limit=float(clip_Value) if clipping else None)
        self._average_and_update(loss, threshold, samples, encoding)

    def backward_and_sparse_update(
        self,
        loss: Tensor,
        threshold: int = THRESHOLD,
        spars: float = 0.05,
        topK: bool = False,
        corr: bool = True,
        *,
        samples: int | None = None,
    ) -> None:
        """Send the elements of magnitude `spars` or more, or with `topK` that share of the largest.

        With `corr`, what is not sent is added to the next step's gradient.
        """
        encoding = Encoding(sparsity=_sparsity(spars, topK), carries_over=bool(corr))
        self._average_and_update(loss, threshold, samples, encoding)

    def backward_and_partial_update(self, loss: Tensor, threshold: int = THRESHOLD) -> None:
        """Update with this rank's gradients, then average one bucket of parameters, in turn."""
        self._begin(loss, threshold, "partial updates")
        gradients = self.opt._gradients(loss)
        buckets = list(self._buckets(self.opt._with_accumulated(gradients), threshold))
        self.opt._apply_all(pair for bucket in buckets for pair in bucket)
        if buckets:
            turn = self._turn.value % len(buckets)
            self._turn.set((turn + 1) % len(buckets))
            packing = Packing([parameter._value for parameter, _ in buckets[turn]])
            total = Sum(self.communicator, packing.pack(packing.models)).finish()
            packing.assign(total / self.world_size)
        self.opt.step()

    def accumulate(self, loss: Tensor, *, samples: int | None = None) -> None:
        """As the optimizer's own. No gradient is sent until the next update."""
        self._begin(loss, THRESHOLD, "accumulation")
        self.opt._add_up(self._weighted_gradients(loss, samples))

    def _average_and_update(
        self, loss: Tensor, threshold: int, samples: int | None, encoding: Encoding
    ) -> None:
        self._begin(loss, threshold, f"updates with {encoding}")
        gradients = self.opt._with_accumulated(self._weighted_gradients(loss, samples))
        sums: list[tuple[Sequence[Tensor], Packing, Sum]] = []
        for bucket in self._buckets(gradients, threshold):
            parameters, values = [w for w, _ in bucket], [g._value for _, g in bucket]
            packing = Packing([w._value for w in parameters])
            unsent = list(map(self._unsent, parameters)) if encoding.carries_over else []
            total = self._start(packing, values, unsent, encoding, len(sums))
            sums.append((parameters, packing, total))
        self.opt._apply_all(pair for bucket in sums for pair in self._means(*bucket))
        self.opt.step()

    def _means(self, parameters: Sequence[Tensor], packing: Packing, total: Sum) -> Pairs:
        for parameter, piece in zip(parameters, packing.unpack(total.finish()), strict=True):
            yield parameter, Tensor._wrap(piece.widened() / self.world_size)

    def _begin(self, loss: Tensor, threshold: int, kind: str) -> None:
        """One small message a step shows that all ranks are about to send the same things."""
        if not isinstance(loss, Tensor):
            raise TypeError(f"DistOpt needs a loss as a Tensor, but got {type(loss).__name__}.")
        self.wait()
        facts = [kind, f"threshold {_whole('threshold', threshold, 0)}"]
        parameters = self.opt._walk(loss).parameters
        if not self._has_stepped:
            facts += f"buffSize {self._largest_bucket}", *_settings_of(self.opt, parameters)
            self._has_stepped = True
        facts += map(collectives.describe, parameters)
        collectives.agree(self.communicator, loss.device, tuple(facts))

    def _weighted_gradients(self, loss: Tensor, samples: int | None) -> Pairs:
        """The weights average 1. They seed the backward pass, where batch norm may mix ranks."""
        given = None if samples is None else _whole("samples", samples, 1)
        if self.world_size == 1 or loss.size() != 1:
            return self.opt._gradients(loss)
        count = given or count_terms(loss) or mode.local.samples or 1
        own = full(loss.device, Spec((1,), FLOAT32), count)
        weight = own * self.world_size / Total(self.communicator)(own)
        seed = weight.cast(loss._value.dtype).reshape(loss.shape)
        return self.opt._gradients(loss, Tensor._wrap(seed))

    def _buckets(self, pairs: Pairs, threshold: int) -> Iterator[list[tuple[Tensor, Tensor]]]:
        """Each bucket as soon as it is full. New parameters are first made equal to rank 0's."""
        device = None
        for bucket in _in_buckets(pairs, threshold, self._largest_bucket):
            if bucket:
                device = bucket[0][0].device
                self._share([parameter for parameter, _ in bucket])
                yield bucket
            elif device:
                collectives.advance(self.communicator, device)

    def _share(self, tensors: Sequence[Tensor]) -> None:
        new = {id(x): x for x in tensors if id(x) not in self._shared}
        collectives.copy_from_first(self.communicator, list(new.values()))
        self._shared |= new

    def _unsent(self, parameter: Tensor) -> Value:
        buffers = self.opt._buffers
        return buffers.values(buffers.entry(parameter), parameter.name, [_UNSENT])[0]

    def _start(
        self,
        packing: Packing,
        values: Sequence[Value],
        unsent: Sequence[Value],
        encoding: Encoding,
        index: int,
    ) -> Sum:
        """`unsent`, if given, is added to `values`, and then takes what is not sent of them."""
        vector = packing.pack(values)
        if unsent:
            vector = vector + packing.pack(unsent)
        vector = encoding.narrowed(vector)
        total = Sum(self.communicator, vector, (id(self), index), encoding.sparsity)
        if unsent:
            packing.assign(total.unsent, unsent)
        return total

    # Steps by hand

    def all_reduce(self, tensor: Raw) -> None:
        """Sum a tensor over the ranks, in place. It has its new value after `wait`."""
        self._sum_in_place([tensor], _PLAIN)

    def all_reduce_half(self, tensor: Raw) -> None:
        """`all_reduce`, sent as float16."""
        self._sum_in_place([tensor], Encoding(half=True))

    def fused_all_reduce(self, tensor: Sequence[Raw], send: bool = True) -> None:
        """`all_reduce` of a list, in one message. Unless `send`, it waits for the next list."""
        self._stage(tensor, send, _PLAIN)

    def fused_all_reduce_half(self, tensor: Sequence[Raw], send: bool = True) -> None:
        """`fused_all_reduce`, sent as float16."""
        self._stage(tensor, send, Encoding(half=True))

    def sparsification(
        self, tensor: Raw, accumulation: Raw | None, spars: float, topK: bool
    ) -> None:
        """`all_reduce` of the elements that `backward_and_sparse_update` would choose.

        `accumulation`, if given, is added first, and then holds what was not sent.
        """
        self._sum_in_place([tensor], Encoding(sparsity=_sparsity(spars, topK)), accumulation)

    def fused_sparsification(
        self, tensor: Sequence[Raw], accumulation: Raw | None, spars: float, topK: bool
    ) -> None:
        """`sparsification` of a list as one vector, as long as `accumulation`."""
        self._stage(tensor, True, Encoding(sparsity=_sparsity(spars, topK)), accumulation)

    def wait(self) -> None:
        """Finish the sums that have been started."""
        while self._waiting:
            self._waiting.pop(0)()

    def update(self, param: Tensor, grad: Tensor) -> None:
        """Apply `grad`, a sum over the ranks, divided by `world_size`. Calls `wait` first."""
        self.wait()
        self._share([param])
        self.opt.update(param, grad / self.world_size)

    def step(self) -> None:
        """Count a step of `opt`."""
        self.opt.step()

    def get_states(self) -> dict[str, Any]:
        """The states of `opt`, and what this rank's sparse updates have yet to send, if any."""
        unsent = dict(self.opt._buffers.by_name(_UNSENT))
        return self.opt.get_states() | ({f"{_UNSENT}_{self.global_rank}": unsent} if unsent else {})

    def set_states(self, states: Mapping[str, Any]) -> None:
        """Every rank must be given them. Each takes only its own unsent gradients."""
        own = states.get(f"{_UNSENT}_{self.global_rank}", {})
        buffers, unsent = self.opt._buffers, {name: _as_array(x) for name, x in own.items()}
        buffers.check(_UNSENT, unsent)
        self.opt.set_states({k: x for k, x in states.items() if not k.startswith(f"{_UNSENT}_")})
        buffers.replace(_UNSENT, unsent, self.opt._counter.device)

    def _stage(
        self, tensors: Sequence[Raw], send: bool, encoding: Encoding, rest: Raw | None = None
    ) -> None:
        if not isinstance(tensors, Sequence):
            raise TypeError(f"DistOpt needs a list of tensors, but got {type(tensors).__name__}.")
        self._staged = list({x.key: x for x in (*self._staged, *map(_value, tensors))}.values())
        if send and self._staged:
            staged, self._staged = self._staged, []
            self._sum_in_place(list(map(RawTensor, staged)), encoding, rest)

    def _sum_in_place(
        self, tensors: Sequence[Raw], encoding: Encoding, rest: Raw | None = None
    ) -> None:
        values = list(map(_value, tensors))
        if encoding != _PLAIN and (others := [x.dtype for x in values if x.dtype not in FLOATS]):
            raise DTypeError(f"DistOpt compresses only floats, not {others[0]}. Use `all_reduce`.")
        packing = Packing(values, row_major=True)
        unsent = [] if rest is None else list(packing.unpack(_as_vector(_value(rest), values)))
        facts = (f"a tensor of shape {x.shape} and type {x.dtype}" for x in values)
        collectives.agree(self.communicator, device_of(values[0]), (str(encoding), *facts))
        total = self._start(packing, values, unsent, encoding, len(self._waiting))
        self._waiting.append(lambda: packing.assign(total.finish()))


def _join(nccl_id: Any, local_rank: int | None, world_size: int | None) -> Communicator:
    if nccl_id is None:
        if local_rank is not None or world_size is not None:
            raise ValueError(
                "DistOpt takes `local_rank` and `world_size` only with `nccl_id`. Leave them out: "
                "the launcher sets them, as in `singa launch -n 2 script.py`."
            )
        return world()
    from singa.dist._nccl import NcclCommunicator
    from singa.singa_wrap import NcclIdHolder

    if not isinstance(nccl_id, NcclIdHolder):
        raise TypeError(f"`nccl_id` must be an NcclIdHolder, but is {type(nccl_id).__name__}.")
    rank = _whole("local_rank", local_rank, 0)
    return NcclCommunicator(nccl_id._name, rank, _whole("world_size", world_size, rank + 1))


def _in_buckets(pairs: Pairs, threshold: int, most: int) -> Iterator[list[tuple[Tensor, Tensor]]]:
    """An empty list comes for each pair that closes no bucket."""
    bucket: list[tuple[Tensor, Tensor]] = []
    filled = 0
    for pair in pairs:
        size = pair[0]._value.size
        if size > threshold:
            yield [pair]
            continue
        if filled + size > most:
            yield bucket
            bucket, filled = [], 0
        bucket.append(pair)
        filled += size
        yield bucket if filled > threshold else []
        if filled > threshold:
            bucket, filled = [], 0
    yield bucket


def _settings_of(optimizer: Optimizer, parameters: Sequence[Tensor]) -> Iterator[str]:
    yield f"the optimizer {type(optimizer).__name__}"
    options = {name: getattr(optimizer, name) for name in optimizer._option_names}
    yield from _in_words(options, optimizer._settings)
    for entry in optimizer._groups.preview(parameters):
        for words in _in_words(entry.options, entry.settings):
            yield f"{words} for {collectives.describe(entry.parameter)}"


def _in_words(options: Mapping[str, object], settings: Mapping[str, Setting]) -> list[str]:
    schedulers = {name: setting.scheduler for name, setting in settings.items()}
    return [f"{name} {_schedule_in_words(x)}" for name, x in {**options, **schedulers}.items()]


def _schedule_in_words(item: object) -> str:
    """Numbers and schedules alone, since the `repr` of anything else may hold an address."""
    if not isinstance(item, DecayScheduler):
        return str(item)
    parts = (x for x in vars(item).values() if isinstance(x, Real | DecayScheduler))
    return f"{type(item).__name__}({', '.join(map(_schedule_in_words, parts))})"


def _sparsity(spars: Any, top_k: bool) -> Sparsity:
    if not (isinstance(spars, Real) and 0 <= float(spars) <= (1 if top_k else math.inf)):
        needs = "a share from 0 to 1 with `topK`" if top_k else "a magnitude of 0 or more"
        raise ValueError(f"DistOpt needs `spars` to be {needs}, but got {spars!r}.")
    return Sparsity(float(spars), bool(top_k))


def _whole(name: str, number: Any, least: int) -> int:
    if isinstance(number, bool) or not isinstance(number, Integral) or int(number) < least:
        raise ValueError(
            f"DistOpt needs `{name}` to be a whole number from {least} up, but got {number!r}."
        )
    return int(number)


def _value(x: object) -> Value:
    if not isinstance(x, RawTensor | Tensor):
        raise TypeError(f"DistOpt needs a tensor, or its `data`, but got {type(x).__name__}.")
    return x._value


def _as_vector(rest: Value, values: Sequence[Value]) -> Value:
    """A view of `rest`, which has an element for each of `values`' in row-major order."""
    size = sum(x.size for x in values)
    if rest.size != size or not rest.lies_in():
        raise ShapeError(
            f"DistOpt needs a contiguous `accumulation` of {size} elements, but got one of shape "
            f"{rest.shape}. Make it with `tensor.zeros(({size},))`."
        )
    return rest.reshape((size,))
