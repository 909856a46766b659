"""Cutting ONNX graphs into parts."""

from collections.abc import Iterable, Iterator, Sequence

import onnx
from onnx import GraphProto, ModelProto, NodeProto, helper, numpy_helper

from skl2emg._compute import Array

# ONNX Runtime's own operators.
RUNTIME_DOMAIN = "com.microsoft"


def inputs_of(node: NodeProto) -> Iterator[str]:
    """Yield the tensors that a node reads, with those that its branches and loops read."""
    yield from node.input
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from inputs_of(inner)
        yield from (output.name for output in attribute.g.output)


def float_tensor(name: str) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None)


def rebuilt(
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
            needed.update(inputs_of(node))
    nodes.reverse()

    initializers = [tensor for tensor in model.graph.initializer if tensor.name in needed]
    inputs = [*free_inputs(model), *map(float_tensor, given)]
    results = [float_tensor(name) for name in outputs]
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
    found: list[str] = []
    for node in model.graph.node:
        if node.op_type != "Shape" and from_pixels.intersection(inputs_of(node)):
            from_pixels.update(node.output)
        elif node.op_type == "Resize" and node.input[0] not in found:
            is_cubic = any(attribute.s == b"cubic" for attribute in node.attribute)
            found.extend(node.output if is_cubic else [])
    return found
