"""Small networks with random weights, as ONNX files. They need only the onnx package."""

import numpy as np
import onnx
from onnx import helper, numpy_helper


def save(path, nodes, weights, outputs, input_shape):
    """Write a graph whose input is named "image", and return its path."""

    def tensor(name, shape=None):
        return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)

    constants = [numpy_helper.from_array(values, name) for name, values in weights.items()]
    inputs = [tensor("image", input_shape)]
    graph = helper.make_graph(nodes, "tiny", inputs, list(map(tensor, outputs)), constants)
    onnx.save(
        helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]), path
    )
    return str(path)


def _random(rng, n_inputs, *shape):
    return (rng.normal(size=shape) * np.sqrt(2 / n_inputs)).astype(np.float32)


def convolutional(path, n_bands=3, shape=("height", "width"), outputs=("fine", "coarse"), seed=0):
    """Write two layers: 12 features for each 4x4 pixels, and 20 for each 8x8. Return the path.

    It also computes "pooled", the second layer's mean, as a classifier would.
    """
    rng = np.random.default_rng(seed)
    first = _random(rng, 16 * n_bands, 12, n_bands, 4, 4)
    weights = {
        # Filters that sum to 0 respond to texture, and the first two keep the brightness.
        "first": np.concatenate(
            [first[:2], first[2:] - first[2:].mean(axis=(2, 3), keepdims=True)]
        ),
        "second": _random(rng, 12 * 16, 20, 12, 4, 4),
    }
    nodes = [
        helper.make_node("Conv", ["image", "first"], ["filtered"], strides=[4, 4]),
        helper.make_node("Abs", ["filtered"], ["fine"]),
        helper.make_node("Conv", ["fine", "second"], ["mixed"], strides=[2, 2], pads=[1] * 4),
        helper.make_node("Abs", ["mixed"], ["coarse"]),
        helper.make_node("GlobalAveragePool", ["coarse"], ["pooled"]),
    ]
    return save(path, nodes, weights, outputs, ["batch", n_bands, *shape])


def transformer(path, shape=("height", "width"), seed=0):
    """Write two layers of 64 features for each 8x8 pixels, after a class token. Return the path."""
    rng = np.random.default_rng(seed)
    patches = _random(rng, 3 * 64, 64, 3, 8, 8)
    weights = {
        "patches": patches - 0.9 * patches.mean(axis=(2, 3), keepdims=True),
        "flat": np.array([1, 64, -1]),
        "class token": _random(rng, 64, 1, 1, 64),
        "widen": _random(rng, 64, 64, 512),
        "bias": _random(rng, 64, 512),
        "narrow": _random(rng, 512, 512, 64),
    }
    nodes = [
        helper.make_node("Conv", ["image", "patches"], ["filtered"], strides=[8, 8]),
        helper.make_node("Abs", ["filtered"], ["map"]),
        helper.make_node("Reshape", ["map", "flat"], ["columns"]),
        helper.make_node("Transpose", ["columns"], ["cells"], perm=[0, 2, 1]),
        helper.make_node("Concat", ["class token", "cells"], ["first"], axis=1),
        helper.make_node("Transpose", ["first"], ["keys"], perm=[0, 2, 1]),
        helper.make_node("MatMul", ["first", "keys"], ["scores"]),
        helper.make_node("Softmax", ["scores"], ["attention"]),
        helper.make_node("MatMul", ["first", "widen"], ["product"]),
        helper.make_node("Add", ["product", "bias"], ["wide"]),
        helper.make_node("Relu", ["wide"], ["rectified"]),
        helper.make_node("MatMul", ["rectified", "narrow"], ["projected"]),
        helper.make_node("MatMul", ["attention", "projected"], ["attended"]),
        helper.make_node("Add", ["first", "attended"], ["second"]),
    ]
    return save(path, nodes, weights, ["first", "second"], [1, 3, *shape])
