"""An imported graph: which values live where, and which of its steps a result needs.

What a node needs in Python, such as the target of a Reshape, is computed on the host if it follows
from shapes and constants. A traced step then has it as a setting, and stays one program.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from uuid import uuid4

from singa._core.dtypes import FLOATS, Array
from singa._core.layout import filters_last
from singa._ops import Spec, Value
from singa._runtime import Device, unrecorded
from singa.layer import Layer
from singa.sonnx._host import HOST, is_uniform, moved, read
from singa.sonnx._interleaving import Interleaving, interleavings
from singa.sonnx._learning import Patterns, choices, weights_of
from singa.sonnx._operators import OPERATORS, quantized, random
from singa.sonnx._operators.table import Zero
from singa.sonnx._running import Runner
from singa.sonnx._samples import Samples
from singa.sonnx._shortening import Shortener
from singa.sonnx._steps import MEASURES, Contents, Step, data_flow, every_step, rewritten
from singa.sonnx._types import stored
from singa.tensor import Tensor

_QUANTIZERS = "QuantizeLinear", "DequantizeLinear"
_LARGEST_SETTING = 1024  # elements in a constant that each program may hold a copy of


class Weights(Layer):
    """The tensors of an imported graph, as attributes named as in the file."""


class Graph:
    def __init__(
        self, contents: Contents, device: Device, freeze: Patterns, train: Patterns
    ) -> None:
        self.inputs, self.outputs = contents.inputs, contents.outputs
        self.dtypes, self.steps = contents.dtypes, contents.steps
        arrays, learned = contents.initializers, set(contents.initializers)

        def unless_fixed(step: Step) -> Step | None:
            node = step.node
            if node.op_type == "Constant":
                array = read(Runner().results(step, {}, HOST)[0])
                arrays[node.outputs[0]] = array.astype(
                    self.dtypes.get(node.outputs[0], array.dtype)
                )
            elif node.op_type == "Identity" and node.inputs[0] in learned:
                # Exporters write weights that happen to be equal this way.
                arrays[node.outputs[0]] = arrays[node.inputs[0]]
                learned.add(node.outputs[0])
            else:
                return step
            return None

        self._computing = rewritten(self.steps, unless_fixed)
        weights = weights_of(contents, list(data_flow(self._computing)), arrays)
        originals = self._separate_statistics(arrays)
        self.nodes = [step.node for step in every_step(self._computing)]  # but for constants
        self._dtypes = {name: array.dtype for name, array in arrays.items()}
        wanted = {name for step in every_step(self._computing) for name in _settings(step)}
        self.settings = wanted & {x.name for x in self.inputs}  # inputs that Python needs
        self._folded = self._foldable(wanted, {*arrays, *self.settings})
        self.is_static = wanted <= self._folded  # False if a shape depends on computed data
        self.identity = uuid4().bytes  # what graph mode knows this function by
        self._plans: dict[tuple[str, ...], tuple[list[Step], list[Step], list[str]]] = {}
        self.weights = Weights()
        self._attributes: dict[str, str] = {}
        self._constants: dict[str, Value] = {}
        self._interleaved: dict[str, Interleaving] = {}
        # A scalar is seldom a weight, so only its full name frees it.
        named = {train} if isinstance(train, str) else set(train)
        floats = {
            name
            for name in learned - self._folded
            if arrays[name].dtype in FLOATS and (arrays[name].ndim or name in named)
        }
        chosen = choices(floats, freeze, train)
        self._scalars = {name for name in floats if not arrays[name].ndim}
        self._frozen = {  # the norms that keep to the file's statistics
            node.name
            for node in self.nodes
            if node.op_type == "BatchNormalization"
            and not all(chosen.get(originals.get(name, name), True) for name in node.inputs[3:])
        }
        shortener = Shortener(self._computing, arrays, self.dtypes, floats)
        self._shortened = list(map(shortener.shortened, self._computing))
        weights -= self._inputs_of(_QUANTIZERS, slice(1, 3))
        self._place(arrays, {name: chosen.get(name, name in weights) for name in floats}, device)

    def _separate_statistics(self, arrays: dict[str, Array]) -> dict[str, str]:
        """Training writes to running statistics, so those that are shared get a copy each.

        Returns the name in the file of each copy.
        """
        originals = {}
        uses = Counter(name for step in every_step(self._computing) for name in step.node.arguments)

        def separated(step: Step) -> Step:
            node, inputs = step.node, list(step.node.inputs)
            for i in (3, 4) if node.op_type == "BatchNormalization" else ():
                if inputs[i] in arrays and uses[inputs[i]] > 1:
                    shared, inputs[i] = inputs[i], f"{inputs[i]}:{node.name}:{i}"
                    arrays[inputs[i]], originals[inputs[i]] = arrays[shared], shared
            return step._replace(node=node._replace(inputs=(*inputs,)))

        self._computing = rewritten(self._computing, separated)
        return originals

    def _foldable(self, wanted: set[str], known: set[str]) -> frozenset[str]:
        """Those of `wanted` that follow from `known` and from shapes, and all they come from."""
        nodes = list(data_flow(self._computing))
        for node in nodes:
            draws = OPERATORS[node.op_type].family == random.__name__
            if node.op_type in MEASURES or (known >= set(filter(None, node.inputs)) and not draws):
                known.update(node.outputs)
        folded = wanted & known
        for node in reversed(nodes):
            if node.op_type not in MEASURES and not folded.isdisjoint(node.outputs):
                folded.update(filter(None, (*node.inputs, *node.outputs)))
        return frozenset(folded)

    def _inputs_of(self, kinds: Iterable[str], part: slice) -> set[str]:
        nodes = (node for node in self.nodes if node.op_type in kinds)
        return {name for node in nodes for name in node.inputs[part]}

    def _place(self, arrays: dict[str, Array], trains: dict[str, bool], device: Device) -> None:
        """The arrays named in `trains` become parameters, frozen or not.

        `arrays` is emptied on the way, so that each tensor can take the memory of the last array.
        """
        statistics = self._inputs_of(["BatchNormalization"], slice(3, 5))
        filters = self._inputs_of(["Conv", "ConvTranspose"], slice(1, 2))
        quantizing = self._inputs_of(_QUANTIZERS, slice(1, 3))
        # What follows from tensors alone is computed only once, so scales are tensors too.
        layered = {
            name: parameter.annotation != Zero or not is_uniform(arrays[name])
            for node, entry, _ in every_step(self._computing)
            for i, name in enumerate(node.arguments)
            if entry.family == quantized.__name__
            and name in arrays
            and (parameter := entry.input(i))
        }
        saved, wanted = [], interleavings(list(every_step(self._shortened)), arrays)
        for name in list(arrays):
            array = arrays.pop(name)
            is_parameter = trains.get(name, False) or (name in trains and name not in quantizing)
            is_large = layered.get(name, array.size > _LARGEST_SETTING) and array.size > 1
            if not (is_parameter or (is_large and name not in self._folded) or name in statistics):
                self._constants[name] = HOST.constant(array)
                continue
            array = array.reshape(array.shape or 1).astype(stored(array.dtype), copy=False)
            order = filters_last(array.ndim) if name in filters and array.ndim > 3 else None
            attribute = name
            if name in wanted:  # under another name, so that nobody writes the file's shape there
                self._interleaved[name] = wanted[name]
                array, order, attribute = wanted[name].applied(array), None, f"{name}:interleaved"
            x = Tensor._wrap(device.empty(Spec(array.shape, array.dtype, order)))
            with unrecorded():
                device.write(x._value, array)
            x.name, x.stores_grad = None, is_parameter and name not in statistics
            x.requires_grad = x.stores_grad and trains[name]
            while hasattr(self.weights, attribute):
                attribute += "_"
            setattr(self.weights, attribute, x)
            self._attributes[name] = attribute
            saved += [attribute] if name in statistics else []
        vars(self.weights)["_statistic_names"] = frozenset(saved)

    def _plan(self, outputs: Sequence[str]) -> tuple[list[Step], list[Step], list[str]]:
        """The steps that `outputs` need, the same shortened, and the names of the weights."""
        if (key := tuple(outputs)) not in self._plans:
            steps, short = (_needed(x, outputs) for x in (self._computing, self._shortened))
            needed = {*outputs, *(name for step in steps for name in step.node.inputs)}
            self._plans[key] = steps, short, [name for name in self._attributes if name in needed]
        return self._plans[key]

    def weights_for(self, outputs: Sequence[str]) -> dict[str, Tensor]:
        held = vars(self.weights)
        return {name: held[self._attributes[name]] for name in self._plan(outputs)[2]}

    def evaluate(
        self,
        given: Mapping[str, Value],
        outputs: Sequence[str],
        device: Device,
        *,
        training: bool,
        shortens: bool,
    ) -> list[Value]:
        """`outputs` on `device`, from the inputs and weights that are `given`."""
        values = self._constants | self._as_in_the_file(given)
        runner = Runner(self._folded, self._frozen, training)
        samples, (whole, short, _) = Samples(self.inputs, values), self._plan(outputs)
        steps = short if shortens and not samples.are_followed else whole
        results = runner.run(steps, values, outputs, device, samples)
        if others := [n for n, y in zip(outputs, results, strict=True) if not isinstance(y, Value)]:
            raise ValueError(f"Only tensors can be outputs, but {others} are not. Ask for others.")
        return [moved(y, device) for y in results if isinstance(y, Value)]

    def _as_in_the_file(self, held: Mapping[str, Value]) -> dict[str, Value]:
        scalars = {name: held[name].reshape(()) for name in self._scalars & held.keys()}
        undone = {
            name: x.undone(held[name]) for name, x in self._interleaved.items() if name in held
        }
        return {**held, **scalars, **undone}

    def arrays(self) -> tuple[dict[str, Array], dict[str, Array]]:
        """The constants, and the weights as they are now, in the file's dtypes."""
        held = {name: vars(self.weights)[key]._value for name, key in self._attributes.items()}
        constants, weights = (
            {name: read(x).astype(self._dtypes[name], copy=False) for name, x in values.items()}
            for values in (self._constants, self._as_in_the_file(held))
        )
        return constants, weights


def _needed(steps: Sequence[Step], outputs: Sequence[str]) -> list[Step]:
    needed, found = set(outputs), []
    for step in reversed(steps):
        if not needed.isdisjoint(step.node.outputs):
            needed.update(filter(None, step.node.inputs))
            found.append(step)
    return found[::-1]


def _settings(step: Step) -> Iterator[str]:
    """The values that a step needs in Python."""
    yield from (name for i, name in enumerate(step.node.arguments) if name and step.entry.reader(i))
    if step.node.op_type == "Loop":
        yield from step.subgraphs["body"].outputs[:1]
