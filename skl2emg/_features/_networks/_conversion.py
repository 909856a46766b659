"""From any ONNX graph to a `Network`: find its layers, and use integers if they keep its output."""

import hashlib
from collections.abc import Iterator, Sequence
from typing import Any

import cv2
import numpy as np
from onnx import ModelProto, TensorProto
from sklearn.datasets import load_sample_images

from skl2emg._compute import FloatArray
from skl2emg._features._networks._graphs import cut, free_inputs
from skl2emg._features._networks._integers import with_rounded_weights
from skl2emg._features._networks._network import USUAL_SIZE, Layer, Network, on_grid
from skl2emg._features._networks._sessions import Session

# The least mean cosine between a layer's cells with integers and with floats. DINOv2-small has
# 0.99, and keeps its accuracy.
_MIN_COSINE = 0.97
_POOLINGS = ("GlobalAveragePool", "GlobalMaxPool", "ReduceMean", "AveragePool")


def sample_images(n_bands: int, shape: tuple[int, ...]) -> list[FloatArray]:
    """Return scikit-learn's two photographs, as (n_bands, height, width) from 0 to 1."""
    images = []
    for photograph in load_sample_images().images:
        resized = cv2.resize(photograph, shape[::-1], interpolation=cv2.INTER_AREA)
        bands = np.moveaxis(resized, -1, 0)[np.arange(n_bands) % 3]
        images.append(bands.astype(np.float32) / 255)
    return images


def normalization(settings: dict[str, Any], n_bands: int) -> tuple[FloatArray, FloatArray]:
    """Return each band's gain and bias, from the settings of a ``preprocessor_config.json``."""
    if settings.get("do_flip_channel_order") or settings.get("rescale_offset"):
        raise ValueError("Its preprocessor does more than scale and shift red, green and blue.")
    # The settings are for values from 0 to 255.
    factor = settings.get("rescale_factor", 1 / 255) if settings.get("do_rescale", True) else 1
    means, deviations = 0, 1
    if settings.get("do_normalize", True):
        means = settings.get("image_mean", 0)
        deviations = settings.get("image_std", 1)
    gains = np.broadcast_to(255 * factor / np.array(deviations), n_bands)
    biases = np.broadcast_to(-np.array(means) / deviations, n_bands)
    return gains.astype(np.float32), biases.astype(np.float32)


def _input_shape(model: ModelProto) -> tuple[int, tuple[int, int] | None]:
    """Return the number of bands that a graph takes, and its image's shape if that is fixed."""
    inputs = free_inputs(model)
    tensor = inputs[0].type.tensor_type
    # A length that is left open reads as 0.
    lengths = [max(axis.dim_value, 0) for axis in tensor.shape.dim]
    is_image = len(inputs) == 1 and len(lengths) == 4 and tensor.elem_type == TensorProto.FLOAT
    if not is_image or lengths[0] > 1 or 0 < lengths[3] <= 4:
        raise ValueError(
            "It must have one float32 input, of shape (1 or any, bands, height, width). Its inputs "
            f"are {[entry.name for entry in inputs]}, and the first has lengths {lengths}."
        )
    _, n_bands, height, width = lengths
    if not height and not width:
        return n_bands or 3, None
    return n_bands or 3, (height or width, width or height)


def _layer(tensor: str, shape: tuple[int, ...], image_shape: tuple[int, int]) -> Layer | None:
    """Describe a tensor from its shape for one image, or return None if it has no grid."""
    height, width = image_shape
    if len(shape) == 4 and shape[2:] != (1, 1):
        _, n_features, n_rows, n_columns = shape
        stride = max(round(width / n_columns), 1)
        if width % n_columns and n_columns > n_rows:
            # Without padding, both axes lose the same number of cells.
            stride = max(round((width - height) / (n_columns - n_rows)), 1)
        if abs((n_columns - width / stride) - (n_rows - height / stride)) >= 1:
            raise ValueError(
                f"Its output {tensor!r} has shape {shape}, which is not (1, features, rows, "
                f"columns) for an image of {height}x{width}."
            )
        return Layer(tensor, n_features, stride, None)
    if len(shape) == 3:
        # The cells are the fullest grid that the tokens can fill, and the other tokens come first.
        strides = range(1, min(image_shape) // 2 + 1)
        counts = [((height // stride) * (width // stride), stride) for stride in strides]
        possible = [(n_cells, stride) for n_cells, stride in counts if n_cells <= shape[1]]
        if possible:
            n_cells, stride = max(possible)
            return Layer(tensor, shape[2], stride, shape[1] - n_cells)
    return None


def _find_layers(model: ModelProto, image: FloatArray) -> list[Layer]:
    """Return the outputs that have a grid or, for a whole classifier, the map that it pools."""

    def with_grids(tensors: list[str]) -> list[Layer]:
        values = Session(model, tensors)(image) if tensors else []
        found = [_layer(name, x.shape, image.shape[1:]) for name, x in zip(tensors, values)]
        return [layer for layer in found if layer is not None]

    layers = with_grids([output.name for output in model.graph.output])
    if not layers:
        # Squeeze-and-excitation blocks pool too, so only the last pooling counts. In a transformer
        # that would be a part of a layer norm.
        pooled = [node.input[0] for node in model.graph.node if node.op_type in _POOLINGS]
        layers = [layer for layer in with_grids(pooled[-1:]) if layer.n_leading is None]
    if layers:
        return layers
    raise ValueError(
        "It has no output of shape (1, features, rows, columns) or (1, tokens, features). Export "
        "it with the layers that you want as outputs."
    )


def _cells(
    model: ModelProto, layers: Sequence[Layer], images: Sequence[FloatArray]
) -> Iterator[FloatArray]:
    """Yield each layer's cells of all the images, as (n_cells, n_features)."""
    session = Session(model, [layer.tensor for layer in layers])
    by_layer = zip(*map(session, images))
    for layer, values in zip(layers, by_layer):
        maps = [on_grid(value[0], layer, images[0].shape[1:]).cells for value in values]
        yield np.reshape(maps, (-1, layer.n_features))


def _mean_inputs(model: ModelProto, images: Sequence[FloatArray]) -> dict[str, FloatArray]:
    """Return the mean of each channel that a convolution with a bias reads from another node."""
    nodes = [node for node in model.graph.node if node.op_type == "Conv" and node.input[2:]]
    tensors = sorted({node.input[0] for node in nodes} - {free_inputs(model)[0].name})
    if not tensors:
        return {}
    means = {}
    by_tensor = zip(*map(Session(model, tensors), images))
    for name, values in zip(tensors, by_tensor):
        channels = np.concatenate(values).swapaxes(0, 1)
        means[name] = channels.reshape(len(channels), -1).mean(axis=1)
    return means


def mean_cosine(first: FloatArray, second: FloatArray) -> float:
    """Return the mean cosine between corresponding rows, about the first rows' mean."""
    centre = first.mean(axis=0, dtype=float)
    first = first - centre
    second = second - centre
    lengths = np.linalg.norm(first, axis=1) * np.linalg.norm(second, axis=1)
    products = np.einsum("ij,ij->i", first, second)
    return float(np.mean(products / np.maximum(lengths, np.finfo(float).tiny)))


def convert(model: ModelProto, preprocessing: dict[str, Any], integers: bool) -> Network:
    """Describe a graph, and with ``integers`` make it faster if that leaves its output alike."""
    n_bands, fixed_shape = _input_shape(model)
    gains, biases = normalization(preprocessing, n_bands)
    # Not square, so that an output with its axes in another order shows.
    shape = fixed_shape or (USUAL_SIZE, 2 * USUAL_SIZE)
    images = [
        image * gains[:, None, None] + biases[:, None, None]
        for image in sample_images(n_bands, shape)
    ]
    layers = _find_layers(model, images[0])
    model = cut(model, [layer.tensor for layer in layers])

    if integers:
        rounded = with_rounded_weights(model, _mean_inputs(model, images))
        pairs = zip(_cells(model, layers, images), _cells(rounded, layers, images))
        if all(mean_cosine(exact, near) >= _MIN_COSINE for exact, near in pairs):
            model = rounded

    graph = model.SerializeToString(deterministic=True)
    digest = hashlib.sha256(graph + gains.tobytes() + biases.tobytes()).hexdigest()
    return Network(
        digest, graph, tuple(layers), tuple(gains.tolist()), tuple(biases.tolist()), fixed_shape
    )
