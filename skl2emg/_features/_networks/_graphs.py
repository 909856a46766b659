"""Edits of ONNX graphs: cutting them, and moving their products between floats and integers."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import onnx
from onnx import GraphProto, ModelProto, NodeProto, helper, numpy_helper

from skl2emg._compute import Array

# ONNX Runtime's own operators.
RUNTIME_DOMAIN = "com.microsoft"
_INTEGER_PRODUCT = "DynamicQuantizeMatMul"
# Weights are symmetric, so -128 stays unused.
_LARGEST_WEIGHT = 127
# In a smaller matrix, rounding the inputs costs about as much as the integer product saves.
_MIN_WEIGHTS = 64 * 64


def _inputs(node: NodeProto) -> Iterator[str]:
    """Yield the tensors that a node reads, with those that its branches and loops read."""
    yield from node.input
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from _inputs(inner)
        yield from (output.name for output in attribute.g.output)


def _float_tensor(name: str) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None)


def _rebuilt(
    model: ModelProto, nodes: Iterable[NodeProto], constants: dict[str, Array]
) -> ModelProto:
    """Return a model with other nodes and more constants, and nothing that it does not need."""
    graph = model.graph
    added = [numpy_helper.from_array(values, name) for name, values in constants.items()]
    initializers = [*graph.initializer, *added]
    graph = helper.make_graph(list(nodes), "network", graph.input, graph.output, initializers)
    return cut(_with_graph(model, graph), [output.name for output in graph.output])


def _with_graph(model: ModelProto, graph: GraphProto) -> ModelProto:
    versions = {entry.domain: entry.version for entry in model.opset_import}
    versions.setdefault(RUNTIME_DOMAIN, 1)
    return helper.make_model(
        graph,
        ir_version=model.ir_version,
        opset_imports=[helper.make_opsetid(*entry) for entry in versions.items()],
        functions=model.functions,
    )


def cut(model: ModelProto, outputs: Sequence[str], given: Sequence[str] = ()) -> ModelProto:
    """Return the part of a model that computes some float tensors, with others as more inputs."""
    needed = set(outputs)
    nodes = []
    # Nodes are sorted so that each comes after those that it reads.
    for node in reversed(model.graph.node):
        if needed.intersection(node.output).difference(given):
            nodes.append(node)
            needed.update(_inputs(node))
    nodes.reverse()

    initializers = [tensor for tensor in model.graph.initializer if tensor.name in needed]
    inputs = [*free_inputs(model), *map(_float_tensor, given)]
    results = [_float_tensor(name) for name in outputs]
    return _with_graph(model, helper.make_graph(nodes, "network", inputs, results, initializers))


def free_inputs(model: ModelProto) -> list[onnx.ValueInfoProto]:
    """Return the inputs that a caller must give. Old files list their weights as inputs too."""
    constants = {tensor.name for tensor in model.graph.initializer}
    return [entry for entry in model.graph.input if entry.name not in constants]


def resized_constants(model: ModelProto) -> list[str]:
    """Return the tensors that are resized to suit the image, but do not depend on its pixels.

    A transformer interpolates its position embeddings in this way. That takes as long as all its
    layers together, so it is worth doing only once for each shape.
    """
    from_pixels = {entry.name for entry in free_inputs(model)}
    found = []
    for node in model.graph.node:
        if node.op_type != "Shape" and from_pixels.intersection(_inputs(node)):
            from_pixels.update(node.output)
        elif node.op_type == "Resize" and node.input[0] not in found:
            is_cubic = any(attribute.s == b"cubic" for attribute in node.attribute)
            found.extend(node.output if is_cubic else [])
    return found


def product_with(weights: Array) -> ModelProto:
    """Return a model that multiplies its input, ``rows``, by a matrix."""
    node = helper.make_node("MatMul", ["rows", "weights"], ["product"])
    constant = numpy_helper.from_array(weights, "weights")
    ends = [_float_tensor("rows")], [_float_tensor("product")]
    graph = helper.make_graph([node], "product", *ends, [constant])
    # Old versions, which every runtime reads.
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])


def _rounded(weights: Array) -> tuple[Array, Array]:
    """Return a matrix as 8-bit integers, and the step between them in each column."""
    steps = np.abs(weights).max(axis=0) / _LARGEST_WEIGHT
    steps[steps == 0] = 1
    return np.rint(weights / steps).astype(np.int8), steps


def with_integer_products(model: ModelProto) -> ModelProto:
    """Return a model whose products with weight matrices are in 8-bit integers.

    Each product rounds its input over that input's own range, so nothing is calibrated and nothing
    is clipped. A bias that follows it becomes part of it.
    """
    graph = model.graph
    floats = {
        tensor.name: tensor
        for tensor in graph.initializer
        if tensor.data_type == onnx.TensorProto.FLOAT
    }
    n_readers = Counter(name for node in graph.node for name in _inputs(node))
    n_readers.update(output.name for output in graph.output)

    nodes: list[NodeProto] = []
    constants: dict[str, Array] = {}
    products: dict[str, NodeProto] = {}
    for node in graph.node:
        weights = floats.get(node.input[1]) if node.op_type == "MatMul" else None
        if weights and len(weights.dims) == 2 and np.prod(weights.dims) >= _MIN_WEIGHTS:
            names = [f"{weights.name}/integers", f"{weights.name}/steps"]
            constants.update(zip(names, _rounded(numpy_helper.to_array(weights))))
            product = helper.make_node(
                _INTEGER_PRODUCT, [node.input[0], *names], node.output, domain=RUNTIME_DOMAIN
            )
            products[node.output[0]] = product
            nodes.append(product)
            continue

        if node.op_type == "Add":
            # Exporters differ in which operand is the bias.
            result, bias = sorted(node.input, key=floats.__contains__)
            if result in products and n_readers[result] == 1 and bias in floats:
                steps = constants[products[result].input[2]]
                if tuple(floats[bias].dims) == steps.shape:
                    # The empty name stands for the weights' zero point, which is 0.
                    products[result].input.extend(["", bias])
                    products[result].output[0] = node.output[0]
                    continue
        nodes.append(node)
    return _rebuilt(model, nodes, constants)


def with_float_products(model: ModelProto) -> ModelProto:
    """Return a model that multiplies by the same rounded weights in floats, as a GPU must."""
    tensors = {tensor.name: tensor for tensor in model.graph.initializer}
    nodes = []
    constants = {}
    for node in model.graph.node:
        # A user's file may hold this operator with a zero point, which is left to the runtime.
        if node.op_type != _INTEGER_PRODUCT or not node.input[1].endswith("/integers"):
            nodes.append(node)
            continue
        integers, steps = (numpy_helper.to_array(tensors[name]) for name in node.input[1:3])
        weights = f"{node.input[1]}/floats"
        constants[weights] = integers * steps
        bias = node.input[4:]
        product = f"{node.output[0]}/product" if bias else node.output[0]
        nodes.append(helper.make_node("MatMul", [node.input[0], weights], [product]))
        if bias:
            nodes.append(helper.make_node("Add", [product, *bias], node.output))
    return _rebuilt(model, nodes, constants)
