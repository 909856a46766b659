"""Networks in 8-bit integers, in two steps.

`with_rounded_weights` stores each large matrix or filter bank as integers, with one step for each
output feature. The graph still multiplies in floats. It is what a model saves and a GPU runs.

`with_integer_products` makes that graph multiply in integers, for a CPU. Each product rounds its
input over that input's own range, so nothing is calibrated and nothing is clipped.
"""

import math
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

from skl2emg._compute import Array
from skl2emg._features._networks._graphs import RUNTIME_DOMAIN, inputs_of, rebuilt

# Weights are symmetric, so -128 stays unused.
_LARGEST_WEIGHT = 127
# A smaller matrix gains little speed, and sums too few products for their errors to cancel.
# Rounding those of ResNet-50 too would save 8% of its time, and more than triple its errors.
_MIN_WEIGHTS = 2**15
# A convolution of fewer channels sees the pixels. It is cheap, and its errors reach every layer.
_MIN_CHANNELS = 16
# The first version of ONNX that has a step for each feature.
_MIN_OPSET = 13
_INTEGERS = "/integers"


class _Builder:
    """Collects the nodes and the new constants of an edited graph."""

    def __init__(self, model: ModelProto, label: str) -> None:
        self._model = model
        self.stored = {tensor.name: tensor for tensor in model.graph.initializer}
        self.nodes: list[NodeProto] = []
        self._constants: dict[str, Array] = {}
        self._label = label

    def add(self, operator: str, *inputs: Any, out: list[str] | None = None, **options: Any) -> str:
        """Add a node whose inputs are names or constant values, and return its first output."""
        prefix = f"{self._label} {len(self.nodes)}"
        names = []
        for index, entry in enumerate(inputs):
            names.append(entry if isinstance(entry, str) else f"{prefix}, input {index}")
            if not isinstance(entry, str):
                self._constants[names[-1]] = np.asarray(entry)
        self.nodes.append(helper.make_node(operator, names, out or [prefix], **options))
        return self.nodes[-1].output[0]

    def model(self) -> ModelProto:
        """Return the edited model."""
        return rebuilt(self._model, self.nodes, self._constants)


def _attributes(node: NodeProto) -> dict[str, Any]:
    return {entry.name: helper.get_attribute_value(entry) for entry in node.attribute}


def _output_axis(node: NodeProto, weights: TensorProto | None) -> int | None:
    """Return the axis of a node's weights that lists its outputs, if they are worth rounding."""
    if weights is None or weights.data_type != TensorProto.FLOAT:
        return None
    if math.prod(weights.dims) < _MIN_WEIGHTS:
        return None
    if node.op_type == "MatMul" and len(weights.dims) == 2:
        return 1
    if node.op_type == "Conv" and len(weights.dims) == 4 and weights.dims[1] >= _MIN_CHANNELS:
        options = _attributes(node)
        is_dense = options.get("group", 1) == 1 and max(options.get("dilations", [1])) == 1
        if is_dense and options.get("auto_pad", b"NOTSET") == b"NOTSET":
            return 0
    return None


def with_rounded_weights(model: ModelProto, means: Mapping[str, Array]) -> ModelProto:
    """Return a model whose large weights are stored in 8 bits.

    Most of the harm of rounding a filter is its error on the input's mean, which is far from 0
    after a rectifier. For the inputs whose usual ``means`` are given, the bias makes up for that.
    """
    if any(entry.domain == "" and entry.version < _MIN_OPSET for entry in model.opset_import):
        return model
    builder = _Builder(model, "rounded")
    for node in model.graph.node:
        stored = builder.stored.get(node.input[1]) if len(node.input) > 1 else None
        axis = _output_axis(node, stored)
        if stored is None or axis is None:
            builder.nodes.append(node)
            continue
        weights = numpy_helper.to_array(stored)
        others = tuple(other for other in range(weights.ndim) if other != axis)
        steps = np.abs(weights).max(axis=others, keepdims=True) / _LARGEST_WEIGHT
        steps[steps == 0] = 1
        integers = np.rint(weights / steps).astype(np.int8)
        name = node.output[0] + _INTEGERS
        builder.add("DequantizeLinear", integers, steps.ravel(), out=[name], axis=axis)
        inputs: list[Any] = [node.input[0], name, *node.input[2:]]
        if node.op_type == "Conv" and inputs[0] in means and inputs[-1] in builder.stored:
            shifts = (weights - integers * steps).sum(axis=(2, 3)) @ means[inputs[0]]
            inputs[-1] = numpy_helper.to_array(builder.stored[inputs[-1]]) + shifts
        builder.add(node.op_type, *inputs, out=list(node.output), **_attributes(node))
    return builder.model()


def _add_convolution(builder: _Builder, node: NodeProto, integers: str, steps: str) -> None:
    """Add a convolution as the product of each position's patch with a matrix.

    Features go last for it, and first again afterwards. Between two convolutions ONNX Runtime
    cancels these moves.
    """
    filters = numpy_helper.to_array(builder.stored[integers])
    options = _attributes(node)
    top, left, bottom, right = options.get("pads", [0] * 4)
    strides = options.get("strides", [1, 1])

    # Rounding comes first, so that the patches are copied as bytes.
    floats = builder.add("Transpose", node.input[0], perm=[0, 2, 3, 1])
    cells, step, zero = (f"{node.output[0]}/{part}" for part in ("cells", "step", "zero"))
    builder.add("DynamicQuantizeLinear", floats, out=[cells, step, zero])
    if any([top, left, bottom, right]):
        cells = builder.add("Pad", cells, [0, top, left, 0, 0, bottom, right, 0], zero)
    for axis in (2, 1):
        size = filters.shape[axis + 1]
        stride = strides[axis - 1]
        # A slice that runs to the end cannot stop at 0.
        stops = [*range(1 - size, 0), np.iinfo(np.int64).max]
        if size > 1 or stride > 1:
            shifted = [
                builder.add("Slice", cells, [start], [stop], [axis], [stride])
                for start, stop in enumerate(stops)
            ]
            cells = builder.add("Concat", *shifted, axis=3)

    # A patch now runs by row, then by column, then by feature.
    matrix = filters.transpose(2, 3, 1, 0).reshape(-1, len(filters))
    # The empty name stands for the weights' zero point, which is 0.
    inputs = [cells, matrix, step, steps, zero, "", *node.input[2:]]
    product = builder.add("MatMulIntegerToFloat", *inputs, domain=RUNTIME_DOMAIN)
    builder.add("Transpose", product, out=list(node.output), perm=[0, 3, 1, 2])


def with_integer_products(model: ModelProto) -> ModelProto:
    """Return a model that multiplies by its rounded weights in integers."""
    graph = model.graph
    builder = _Builder(model, "integer")
    rounded = {node.output[0]: node for node in graph.node if node.output[0].endswith(_INTEGERS)}
    n_readers = Counter(name for node in graph.node for name in inputs_of(node))
    n_readers.update(output.name for output in graph.output)
    # The matrix products that only one node reads. If that adds a bias, they can do it themselves.
    products: dict[str, NodeProto] = {}

    for node in graph.node:
        if node.op_type == "Conv" and node.input[1] in rounded:
            _add_convolution(builder, node, *rounded[node.input[1]].input)
        elif node.op_type == "MatMul" and node.input[1] in rounded:
            inputs = [node.input[0], *rounded[node.input[1]].input]
            name = node.output[0]
            builder.add("DynamicQuantizeMatMul", *inputs, out=[name], domain=RUNTIME_DOMAIN)
            if n_readers[name] == 1:
                products[name] = builder.nodes[-1]
        elif not (node.op_type == "Add" and _takes_bias(builder, node, products)):
            builder.nodes.append(node)
    return builder.model()


def _takes_bias(builder: _Builder, addition: NodeProto, products: dict[str, NodeProto]) -> bool:
    """Make an addition part of the product before it, if it adds one constant to each output."""
    # Exporters differ in which operand is the bias.
    result, bias = sorted(addition.input, key=builder.stored.__contains__)
    if result not in products or bias not in builder.stored:
        return False
    product = products[result]
    steps = builder.stored[product.input[2]]
    if builder.stored[bias].dims != steps.dims:
        return False
    product.input.extend(["", bias])
    product.output[0] = addition.output[0]
    return True
