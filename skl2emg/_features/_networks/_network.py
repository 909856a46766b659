"""A pretrained network, as an ONNX graph and the few facts that describe its layers."""

import importlib.util
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from skl2emg._compute import FloatArray, IntArray

if TYPE_CHECKING:
    from skl2emg._features._networks._sessions import Session

# The side of the images that most networks were trained on.
USUAL_SIZE = 224
# Each session holds its own copy of the weights, packed for the processor.
_SESSIONS_KEPT = 4
_opening = threading.Lock()


def require(*packages: str) -> None:
    """Raise an error that says what to install, unless the packages are there."""
    missing = [name for name in packages if importlib.util.find_spec(name) is None]
    if missing:
        raise ImportError(
            f"This network needs {' and '.join(missing)}. Install skl2emg with its networks "
            'extra: pip install ".[networks]" in its folder. A saved model or an ONNX file needs '
            "only: pip install onnx onnxruntime"
        )


class Layer(NamedTuple):
    """A tensor of the graph that has features for each cell of a grid."""

    tensor: str
    n_features: int
    stride: int
    """The side of a cell, in pixels."""
    n_leading: int | None
    """For a transformer, the tokens before the cells'. None for a convolution's map."""


class LayerOutput(NamedTuple):
    """What a layer makes of one image."""

    cells: FloatArray
    """Shape (n_rows, n_columns, n_features)."""
    class_token: FloatArray | None
    """Shape (n_features,), if the network has one."""


@dataclass(frozen=True)
class Network:
    """A network that is ready to run. Two are equal if their digests are."""

    digest: str
    graph: bytes = field(repr=False, compare=False)
    layers: tuple[Layer, ...] = field(repr=False, compare=False)
    gains: tuple[float, ...] = field(repr=False, compare=False)
    """With ``biases``, what takes each band from 0 to 1 to the values that the graph expects."""
    biases: tuple[float, ...] = field(repr=False, compare=False)
    fixed_shape: tuple[int, int] | None = field(repr=False, compare=False)
    """The only shape of image that the graph takes, or None if it takes any."""

    @property
    def n_bands(self) -> int:
        """The number of bands that the network sees."""
        return len(self.gains)

    @property
    def stride(self) -> int:
        """The side of the largest cells. An image's sides should be multiples of it."""
        return max(layer.stride for layer in self.layers)

    def state(self) -> dict[str, Any]:
        """Return the fields as plain values, for a fitted estimator to keep.

        The graph is not copied, so a pickle holds it once, however many estimators keep it.
        """
        state = {entry.name: getattr(self, entry.name) for entry in fields(self)}
        return state | {"layers": tuple(map(tuple, self.layers))}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """Undo `state`."""
        values = dict(state)
        values["layers"] = tuple(Layer(*layer) for layer in state["layers"])
        return cls(**values)

    def run(
        self, image: FloatArray, layers: Sequence[int], device: str = "cpu"
    ) -> list[LayerOutput]:
        """Return some layers' features of one image, from one pass.

        The image has shape (n_bands, height, width) and values from 0 to 1. One band stands for
        all. A layer has ``height // stride`` rows and ``width // stride`` columns.
        """
        chosen = [self.layers[index] for index in layers]
        tensors = tuple(sorted({layer.tensor for layer in chosen}))
        with _opening:
            session = _session(self, tensors, device)
        gains, biases = np.array([self.gains, self.biases], np.float32)[..., None, None]
        values = dict(zip(tensors, session(image * gains + biases)))
        return [on_grid(values[layer.tensor][0], layer, image.shape[1:]) for layer in chosen]


@lru_cache(_SESSIONS_KEPT)
def _session(network: Network, tensors: tuple[str, ...], device: str) -> "Session":
    require("onnx", "onnxruntime")
    import onnx

    from skl2emg._features._networks._sessions import Session

    return Session(onnx.load_from_string(network.graph), tensors, device)


def on_grid(values: FloatArray, layer: Layer, image_shape: tuple[int, ...]) -> LayerOutput:
    """Arrange a layer's tokens (n_tokens, n_features) or map (n_features, n_rows, n_columns)."""
    n_rows, n_columns = (side // layer.stride for side in image_shape)
    if layer.n_leading is not None:
        cells = values[layer.n_leading :].reshape(n_rows, n_columns, layer.n_features)
        return LayerOutput(cells, values[0] if layer.n_leading else None)

    if values.shape[1:] != (n_rows, n_columns):
        # Convolutions without padding lose cells at the edges. Repeating the outer ones keeps the
        # others over their own pixels.
        rows = _centred(values.shape[1], n_rows)
        columns = _centred(values.shape[2], n_columns)
        values = values[:, rows[:, None], columns]
    return LayerOutput(np.moveaxis(values, 0, -1), None)


def _centred(n_found: int, n_wanted: int) -> IntArray:
    """Return the indices that pad or crop an axis equally at both ends."""
    return np.clip(np.arange(n_wanted) - (n_wanted - n_found) // 2, 0, n_found - 1)
