"""ONNX Runtime's sessions, each of which runs one image at a time on its caller's thread."""

from collections.abc import Sequence
from functools import cache, lru_cache

import numpy as np
import onnxruntime
from onnx import ModelProto, helper, numpy_helper

from skl2emg._compute import FloatArray
from skl2emg._features._networks._graphs import cut, float_tensor, free_inputs, resized_constants
from skl2emg._features._networks._integers import with_integer_products, with_rounded_weights

_CPU = "CPUExecutionProvider"
_CUDA = "CUDAExecutionProvider"
# Errors are raised, so they need not be logged too.
_FATAL_ONLY = 4
# Large enough to get an integer product, by the same code as a network's.
_PROBE_SIDE = 256
# Images of one area come in a few dozen shapes, and each entry is a few hundred kilobytes.
_SHAPES_KEPT = 64


def _options() -> onnxruntime.SessionOptions:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.inter_op_num_threads = 1
    options.log_severity_level = _FATAL_ONLY
    return options


@cache
def _signed_products_saturate() -> bool:
    """Tell whether this processor gets the largest 8-bit products wrong.

    Without VNNI, x86 adds pairs of unsigned-by-signed products in 16 bits, where they do not fit.
    """
    ones = np.ones((_PROBE_SIDE, _PROBE_SIDE), np.float32)
    node = helper.make_node("MatMul", ["rows", "ones"], ["product"])
    ends = [float_tensor("rows")], [float_tensor("product")]
    probe = helper.make_graph([node], "probe", *ends, [numpy_helper.from_array(ones, "ones")])
    # Old versions, which every runtime reads.
    model = helper.make_model(probe, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    graph = with_integer_products(with_rounded_weights(model, {})).SerializeToString()
    session = onnxruntime.InferenceSession(graph, _options(), [_CPU])
    (product,) = session.run(None, {"rows": ones})
    return not np.allclose(product, _PROBE_SIDE)


def _open(model: ModelProto, device: str) -> onnxruntime.InferenceSession:
    options = _options()
    if device == "cpu":
        if _signed_products_saturate():
            # This shifts the weights to unsigned integers, whose sums are exact but slower.
            options.add_session_config_entry("session.x64quantprecision", "1")
        graph = with_integer_products(model).SerializeToString()
        return onnxruntime.InferenceSession(graph, options, [_CPU])

    if _CUDA in onnxruntime.get_available_providers():
        # A timed search for the fastest convolution would make results differ between runs.
        provider = _CUDA, {"cudnn_conv_algo_search": "HEURISTIC", "use_tf32": "0"}
        session = onnxruntime.InferenceSession(model.SerializeToString(), options, [provider])
        # If the provider cannot start, now or later, ONNX Runtime would go on with the CPU.
        session.disable_fallback()
        if _CUDA in session.get_providers():
            return session
    raise RuntimeError(
        'device="cuda" needs a GPU, and ONNX Runtime built for it: pip uninstall onnxruntime, then '
        'pip install "onnxruntime-gpu[cuda,cudnn]". Or set device="cpu".'
    )


class Session:
    """Computes some of a model's tensors. Any number of threads may call it, without the GIL."""

    def __init__(self, model: ModelProto, outputs: Sequence[str], device: str = "cpu") -> None:
        model = cut(model, outputs)
        self._input = free_inputs(model)[0].name
        self._resized = resized_constants(model)
        self._network = _open(cut(model, outputs, self._resized), device)
        self._resizer = _open(cut(model, self._resized), "cpu") if self._resized else None
        self._constants_for = lru_cache(_SHAPES_KEPT)(self._resize_constants)

    def _resize_constants(self, shape: tuple[int, ...]) -> dict[str, FloatArray]:
        if self._resizer is None:
            return {}
        values = self._resizer.run(None, {self._input: np.zeros(shape, np.float32)})
        return dict(zip(self._resized, values))

    def __call__(self, image: FloatArray) -> list[FloatArray]:
        """Return the tensors for one image of shape (n_bands, height, width).

        Each has a leading axis of length 1. There are no batches, because an integer product
        rounds over the range of all that it is given.
        """
        batch = np.ascontiguousarray(image[None], np.float32)
        return self._network.run(None, {self._input: batch, **self._constants_for(batch.shape)})
