"""Builds ONNX graphs with standard operators, and turns MXNet's symbols into them.

Every value is float32, also an id or a truth value, so no type needs to be inferred. That is exact up to 2^24.
"""

import ast
import contextlib
import functools
import itertools
import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np

from sockeye_lite.core.backend import Symbol
from sockeye_lite.core.errors import InputError, import_extra

FLOAT, INT8, INT64, BOOL = 1, 3, 7, 9  # ONNX's codes
_OPSET, _IR_VERSION = 17, 8
_ALIGNMENT = 64  # bytes
_TO_THE_END = 2**62


@dataclass(frozen=True)
class Value:
    """A tensor in a graph. Arithmetic broadcasts, as NumPy's does."""

    graph: "Graph"
    name: str

    def op(self, kind: str, *others: Any, **attributes: Any) -> "Value":
        return self.graph.op(kind, self, *others, **attributes)

    def __add__(self, other: "Value | float | np.ndarray") -> "Value":
        return self.op("Add", other)

    def __sub__(self, other: "Value | float | np.ndarray") -> "Value":
        return self.op("Sub", other)

    def __mul__(self, other: "Value | float | np.ndarray") -> "Value":
        return self.op("Mul", other)

    def __truediv__(self, other: "Value | float | np.ndarray") -> "Value":
        return self.op("Div", other)

    def cast(self, kind: int = FLOAT) -> "Value":
        return self.op("Cast", to=kind)

    def expand_dims(self, axis: int) -> "Value":
        return self.op("Unsqueeze", [axis])

    def size(self, axis: int = 0) -> "Value":
        """Returns the length of an axis, as a scalar."""
        return self.op("Shape").op("Gather", np.array(axis, np.int64)).cast()

    def arange(self) -> "Value":
        """Counts from 0 up to this scalar."""
        return self.graph.op("Range", 0, self, 1)

    def take(self, indices: "Value", axis: int = 0) -> "Value":
        """Gathers rows. An index outside them gets the nearest, as in MXNet."""
        return self.op("Gather", indices.op("Clip", 0, self.size(axis) - 1).cast(INT64), axis=axis)


class WeightFile:
    """The weights of the graphs beside it. Each is stored once, and the file may exceed the 2 GB of a graph."""

    def __init__(self, file: BinaryIO, *, quantized: bool) -> None:
        self._file, self._name, self._quantized = file, os.path.basename(file.name), quantized
        self._parts: dict[str, list[Any]] = {}

    def value(self, graph: "Graph", name: str, array: np.ndarray) -> Value:
        if name not in self._parts:
            parts = _in_int8(array) if self._quantized and array.ndim == 2 else [array.astype(np.float32, copy=False)]
            self._parts[name] = [self._store(graph.onnx, f"{name}:{n}", each) for n, each in enumerate(parts)]
        graph.initializers += self._parts[name]
        values, *scales = (Value(graph, each.name) for each in self._parts[name])
        return values.cast() * scales[0] if scales else values

    def _store(self, onnx: Any, name: str, array: np.ndarray) -> Any:
        self._file.write(bytes(-self._file.tell() % _ALIGNMENT))
        place = {"location": self._name, "offset": self._file.tell(), "length": self._file.write(array.tobytes())}
        return onnx.TensorProto(
            name=name,
            dims=array.shape,
            data_type=INT8 if array.dtype == np.int8 else FLOAT,
            data_location=onnx.TensorProto.EXTERNAL,
            external_data=[{"key": key, "value": str(value)} for key, value in place.items()],
        )


def _in_int8(matrix: np.ndarray) -> list[np.ndarray]:
    """Returns the integers, and the scale (rows, 1) of each row."""
    scales = (np.maximum(np.abs(matrix).max(axis=1, keepdims=True), 1e-30) / 127).astype(np.float32)
    return [np.rint(matrix / scales).astype(np.int8), scales]


class Graph:
    def __init__(self) -> None:
        self.onnx = import_extra("onnx", "onnx")
        self.initializers: list[Any] = []
        self._nodes: list[Any] = []
        self._inputs: list[Any] = []
        self._outputs: list[Any] = []
        self._constants: dict[object, Value] = {}
        self.replaced: dict[str, Callable[..., Value]] = {}  # what to build in place of MXNet's nodes with these names
        self._names = (f"v{number}" for number in itertools.count())

    def input(self, name: str, shape: Sequence[int | str | None], kind: int = FLOAT) -> Value:
        self._inputs.append(self.onnx.helper.make_tensor_value_info(name, kind, shape))
        return Value(self, name) if kind == FLOAT else Value(self, name).cast()

    def output(self, name: str, value: Value, shape: Sequence[int | str | None]) -> None:
        self._nodes.append(self.onnx.helper.make_node("Identity", [value.name], [name]))
        self._outputs.append(self.onnx.helper.make_tensor_value_info(name, FLOAT, shape))

    def constant(self, value: Any) -> Value:
        """A number becomes a float, and a list becomes integers, as shapes and axes are."""
        array = np.asarray(value, np.int64 if isinstance(value, list) else getattr(value, "dtype", np.float32))
        if (key := (array.dtype, array.shape, array.tobytes())) not in self._constants:
            self._constants[key] = Value(self, next(self._names))
            self.initializers.append(self.onnx.numpy_helper.from_array(array, self._constants[key].name))
        return self._constants[key]

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> Value:
        return self.ops(1, kind, *inputs, **attributes)[0]

    def ops(self, outputs: int, kind: str, *inputs: Any, **attributes: Any) -> list[Value]:
        """Adds an operator with so many outputs."""
        read = [(each if isinstance(each, Value) else self.constant(each)).name for each in inputs]
        written = list(itertools.islice(self._names, outputs))
        self._nodes.append(self.onnx.helper.make_node(kind, read, written, **attributes))
        return [Value(self, name) for name in written]

    def subgraph(self, inputs: int, build: Callable[[list[Value]], Sequence[Value]]) -> Any:
        """Returns the body of a loop. It may read the values that the graph has so far."""
        outer, self._nodes = self._nodes, []
        arguments = [Value(self, name) for name in itertools.islice(self._names, inputs)]
        results = [each.op("Identity") for each in build(arguments)]
        nodes, self._nodes, helper = self._nodes, outer, self.onnx.helper
        ends = ([helper.make_tensor_value_info(each.name, FLOAT, None) for each in end] for end in (arguments, results))
        return helper.make_graph(nodes, next(self._names), *ends)

    def to_bytes(self, name: str) -> bytes:
        helper = self.onnx.helper
        graph = helper.make_graph(self._nodes, name, self._inputs, self._outputs, self.initializers)
        opsets = [helper.make_opsetid("", _OPSET)]
        model = helper.make_model(graph, producer_name="sockeye-lite", ir_version=_IR_VERSION, opset_imports=opsets)
        return bytes(model.SerializeToString())

    def add_symbol(self, symbol: Symbol, variable: Callable[[str], Value]) -> list[Value]:
        """Adds what a symbol computes, and returns its outputs. `variable` gives each input by its name."""
        return self.add_nodes(json.loads(symbol.tojson()), functools.cache(variable))

    def add_nodes(self, description: Mapping[str, Any], variable: Callable[[str], Value]) -> list[Value]:
        results: list[Sequence[Value]] = []
        for node in description["nodes"]:
            if node["op"] == "null":
                results.append([variable(node["name"])])
                continue
            if node["op"] not in _OPERATORS:
                raise InputError(f"The export to ONNX lacks MXNet's operator {node['op']}, which this model uses.")
            inputs = [results[number][output] for number, output, _ in node["inputs"]]
            attributes = dict(_parsed(node.get("attrs", {})), graph=self, subgraphs=node.get("subgraphs"))
            result = self.replaced.get(node["name"], _OPERATORS[node["op"]])(*inputs, **attributes)
            results.append([result] if isinstance(result, Value) else result)
        return [results[number][output] for number, output, _ in description["heads"]]


def _parsed(attributes: Mapping[str, str]) -> Iterator[tuple[str, Any]]:
    for name, value in attributes.items():
        with contextlib.suppress(ValueError):  # a word, such as relu
            value = ast.literal_eval(value)
        yield name, value


# From here on, each function is one of MXNet's operators. It takes the inputs, and the attributes under their names.


def _listed(numbers: Any) -> list[int]:
    return [numbers] if isinstance(numbers, int) else list(numbers)


def _reshape(x: Value, shape: Any, **_: Any) -> Value:
    """0 keeps an axis, -1 takes the rest, -3 joins two axes, and -4 splits one into the next two numbers."""
    codes, sizes, axis = iter(_listed(shape)), list[Any](), 0
    old = functools.cache(lambda number: x.op("Shape", start=number, end=number + 1))
    for code in codes:
        if code == -4:
            parts = next(codes), next(codes)
            sizes += [[each] if each > 0 else old(axis).op("Div", [max(parts)]) for each in parts]
        elif code == -3:
            sizes.append(old(axis) * old(axis + 1))
        elif code >= -1:
            sizes.append([code] if code or axis == len(sizes) else old(axis))
        else:
            raise InputError(f"The export to ONNX lacks the code {code} of MXNet's reshape, which this model uses.")
        axis += 2 if code == -3 else 1
    is_fixed = all(isinstance(each, list) for each in sizes)
    return x.op("Reshape", list(itertools.chain(*sizes)) if is_fixed else x.graph.op("Concat", *sizes, axis=0))


def _fully_connected(x: Value, weight: Value, bias: Value | None = None, flatten: bool = True, **_: Any) -> Value:
    y = x.op("Flatten").op("Gemm", weight, transB=1) if flatten else x.op("MatMul", weight.op("Transpose"))
    return y + bias if bias else y


def _product(swap: list[int], a: Value, b: Value, transpose_a: int = 0, transpose_b: int = 0, **_: Any) -> Value:
    a, b = (x.op("Transpose", perm=swap) if turned else x for x, turned in ((a, transpose_a), (b, transpose_b)))
    return a.op("MatMul", b)


def _softmax(x: Value, length: Value | None = None, axis: int = -1, **_: Any) -> Value:
    if length:
        x = x.size(-1).arange().op("Less", length.expand_dims(-1)).op("Where", x, -np.inf)
    return x.op("Softmax", axis=axis)


def _split(x: Value, num_outputs: int, axis: int = 1, squeeze_axis: bool = False, **_: Any) -> list[Value]:
    parts = x.graph.ops(num_outputs, "Split", x, axis=axis)
    return [each.op("Squeeze", [axis]) for each in parts] if squeeze_axis else parts


def _slice_axis(x: Value, axis: int, begin: int, end: int | None = None, **_: Any) -> Value:
    return x.op("Slice", [begin], [_TO_THE_END if end is None else end], [axis])


def _slice_like(x: Value, like: Value, axes: Any, **_: Any) -> Value:
    return x.op("Slice", [0] * len(_listed(axes)), like.op("Shape").op("Gather", _listed(axes)), _listed(axes))


def _top_k(x: Value, k: int, **_: Any) -> list[Value]:
    values, indices = x.graph.ops(2, "TopK", x, [k])
    return [values, indices.cast()]


def _foreach(*inputs: Value, graph: Graph, subgraphs: list[Any], num_out_data: int, **places: Any) -> list[Value]:
    """Its inputs are the sequences, the first state and the constants. Scan has the state first, on both sides."""
    sequences, state, constants = (places[name] for name in ("in_data_locs", "in_state_locs", "remain_locs"))
    names = [node["name"] for node in subgraphs[0]["nodes"] if node["op"] == "null"]
    varying = len(sequences) + len(state)

    def step(arguments: list[Value]) -> list[Value]:
        ordered = (names[place] for place in (*state, *sequences, *constants))
        values = dict(zip(ordered, (*arguments, *inputs[varying:]), strict=True))
        results = graph.add_nodes(subgraphs[0], values.__getitem__)
        return results[num_out_data:] + results[:num_out_data]

    scanned, body = (*inputs[len(sequences) : varying], *inputs[: len(sequences)]), graph.subgraph(varying, step)
    results = graph.ops(len(state) + num_out_data, "Scan", *scanned, body=body, num_scan_inputs=len(sequences))
    return results[len(state) :] + results[: len(state)]


def _filled_like(number: float, x: Value, **_: Any) -> Value:
    return x.graph.op("Expand", number, x.op("Shape"))


def _elementwise(kind: str, *inputs: Value, scalar: float | None = None, **_: Any) -> Value:
    result = inputs[0].op(kind, *inputs[1:], *([] if scalar is None else [scalar]))
    return result.cast() if kind in _COMPARISONS.values() else result


_COMPARISONS = {
    **{"equal": "Equal", "greater": "Greater", "lesser": "Less"},
    **{"greater_equal": "GreaterOrEqual", "lesser_equal": "LessOrEqual"},
}
_ACTIVATIONS = {"relu": "Relu", "sigmoid": "Sigmoid", "tanh": "Tanh", "softrelu": "Softplus"}
_ARITHMETIC = {"add": "Add", "sub": "Sub", "mul": "Mul", "div": "Div"}
_WITH_SCALAR = {"plus": "Add", "minus": "Sub", "mul": "Mul", "div": "Div", "maximum": "Max", "minimum": "Min"}
_ELEMENTWISE = {
    **{name: name.title() for name in ("abs", "erf", "exp", "log", "relu", "sigmoid", "sqrt", "tanh")},
    **{f"elemwise_{name}": kind for name, kind in _ARITHMETIC.items()},
    **{f"broadcast_{name}": kind for name, kind in (_ARITHMETIC | _COMPARISONS).items()},
    **{f"_{name}_scalar": kind for name, kind in (_WITH_SCALAR | _COMPARISONS).items()},
    "add_n": "Sum",
}
_OPERATORS: dict[str, Callable[..., Value | list[Value]]] = {
    **{name: functools.partial(_elementwise, kind) for name, kind in _ELEMENTWISE.items()},
    "Activation": lambda x, act_type, **_: x.op(_ACTIVATIONS[act_type]),
    "BlockGrad": lambda x, **_: x,
    "Cast": lambda x, dtype, **_: x if dtype.startswith("float") else x.cast(INT64).cast(),
    "Concat": lambda x, *others, dim=1, **_: x.op("Concat", *others, axis=dim),
    "Embedding": lambda ids, table, **_: table.take(ids),
    "Flatten": lambda x, **_: x.op("Flatten"),
    "FullyConnected": _fully_connected,
    "Reshape": _reshape,
    "SliceChannel": _split,
    "_copy": lambda x, **_: x,
    "_foreach": _foreach,
    "_not_equal_scalar": lambda x, scalar, **_: x.op("Equal", scalar).op("Not").cast(),
    "_rminus_scalar": lambda x, scalar, **_: x.graph.op("Sub", scalar, x),
    "_zeros": lambda graph, shape, **_: graph.op("Expand", 0, _listed(shape)),
    "argmax": lambda x, axis, keepdims=0, **_: x.op("ArgMax", axis=axis, keepdims=int(keepdims)).cast(),
    "batch_dot": functools.partial(_product, [0, 2, 1]),
    "broadcast_to": lambda x, shape, **_: x.op("Expand", [size or 1 for size in _listed(shape)]),
    "dot": functools.partial(_product, [1, 0]),
    "expand_dims": lambda x, axis, **_: x.expand_dims(axis),
    "log_softmax": lambda x, axis=-1, **_: x.op("LogSoftmax", axis=axis),
    "max": lambda x, axis, keepdims=0, **_: x.op("ReduceMax", axes=_listed(axis), keepdims=int(keepdims)),
    "one_hot": lambda x, depth, **_: x.expand_dims(-1).op("Equal", x.graph.constant(depth).arange()).cast(),
    "ones_like": functools.partial(_filled_like, 1),
    "reshape_like": lambda x, like, **_: x.op("Reshape", like.op("Shape")),
    "rsqrt": lambda x, **_: x.op("Sqrt").op("Reciprocal"),
    "slice_axis": _slice_axis,
    "slice_like": _slice_like,
    "softmax": _softmax,
    "square": lambda x, **_: x * x,
    "stack": lambda *parts, graph, axis=0, **_: graph.op("Concat", *(x.expand_dims(axis) for x in parts), axis=axis),
    "sum": lambda x, axis, keepdims=0, **_: x.op("ReduceSum", _listed(axis), keepdims=int(keepdims)),
    "take": lambda x, indices, axis=0, **_: x.take(indices, axis),
    "topk": _top_k,
    "transpose": lambda x, axes=(), **_: x.op("Transpose", **({"perm": list(axes)} if axes else {})),
    "zeros_like": functools.partial(_filled_like, 0),
}
