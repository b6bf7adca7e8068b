"""What a `solver.prototxt` may say, and the nets that it names."""

from collections.abc import Collection, Iterator

from singa.converter._data import existing
from singa.converter._files import Text, listing, read_text
from singa.converter._layers.table import TEST, TRAIN, Message
from singa.converter._optimizer import POLICIES, RULES, solver_type
from singa.converter._plan import Plan, plan
from singa.io._base import FormatError, PathLike
from singa.proto import caffe_pb2

_TRAINING_NETS = ("net", "net_param", "train_net", "train_net_param")


def read_solver(path: PathLike) -> Text:
    """Raises one error for all that is wrong or not supported."""
    text = read_text(path, caffe_pb2.SolverParameter)
    if text.message.ListFields() == [] and text.strangers:
        raise FormatError(f"{text.path} is not a solver. A net goes to `load_caffe`.")
    if problems := [*map(str, text.strangers), *_faults(text.message)]:
        remedy = "Correct or remove each."
        raise FormatError(listing(f"{text.path} cannot be used as a solver", problems, remedy))
    return text


def _faults(p: Message) -> Iterator[str]:
    choices: dict[str, tuple[str, Collection[str]]] = {
        "type": (solver_type(p), RULES),
        "lr_policy": (p.lr_policy, POLICIES),
        "regularization_type": (p.regularization_type, ("L1", "L2")),
    }
    for name, (given, known) in choices.items():
        if given not in known:
            yield f"`{name}` must be one of {', '.join(known)}, not {given!r}"
    if sum(map(p.HasField, _TRAINING_NETS)) != 1:
        yield f"it needs exactly one of {', '.join(_TRAINING_NETS)}"
    if p.HasField("type") and p.HasField("solver_type"):
        yield "give `type` or `solver_type`, not both"
    if p.momentum and solver_type(p) in ("AdaGrad", "RMSProp"):
        yield f"{solver_type(p)} takes no `momentum`"
    divisor = {"step": ["stepsize"], "poly": ["max_iter"]}.get(p.lr_policy, [])
    for name in ["iter_size", "average_loss", *divisor]:
        if getattr(p, name) < 1:
            yield f"`{name}` must be 1 or more"
    if not p.base_lr > 0:
        yield "`base_lr` must be above 0"
    if p.clip_gradients == 0:
        yield "`clip_gradients: 0` would stop all learning"
    own, has_common = len(p.test_net) + len(p.test_net_param), p.net or p.HasField("net_param")
    too_many = len(p.test_iter) > own and not has_common
    if len(p.test_iter) < own or too_many or min(p.test_iter, default=1) < 1:
        yield "each test net needs one `test_iter` of 1 or more"
    if len(p.test_state) not in (0, len(p.test_iter)):
        yield "give one `test_state` for each `test_iter`, or none"
    if p.snapshot_format == p.HDF5:
        yield "`snapshot_format: HDF5` is not supported"
    yield from (f"`{n}` is not supported" for n in ("snapshot_diff", "debug_info") if getattr(p, n))


def plans(solver: Text) -> list[Plan]:
    """The training net's, then each test net's."""
    p = solver.message

    def planned(source: Message, phase: int, extra: Message) -> Plan:
        if isinstance(source, str):
            text = read_text(existing(solver.path, source), caffe_pb2.NetParameter)
        else:
            text = Text(solver.path, source)
        state = caffe_pb2.NetState(phase=phase)
        state.MergeFrom(text.message.state)
        state.MergeFrom(extra)
        return plan(text, state, {})

    (common,) = (getattr(p, name) for name in _TRAINING_NETS if p.HasField(name))
    tests = [*p.test_net_param, *p.test_net]
    tests += [common] * (len(p.test_iter) - len(tests))
    states = p.test_state or [caffe_pb2.NetState()] * len(tests)
    tested = (planned(net, TEST, state) for net, state in zip(tests, states, strict=True))
    return [planned(common, TRAIN, p.train_state), *tested]
