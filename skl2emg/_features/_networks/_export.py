"""From a model in transformers' format to an ONNX graph. Only this module needs PyTorch."""

import inspect
import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from onnx import ModelProto

from skl2emg._features._networks._conversion import sample_images
from skl2emg._features._networks._graphs import RUNTIME_DOMAIN
from skl2emg._features._networks._network import USUAL_SIZE
from skl2emg._features._networks._sessions import Session

_OPSET = 20
_ATTENTION = "skl2emg"
# An export must reproduce PyTorch's output to this share of its length.
_TOLERANCE = 1e-3
# A graph for any size is checked on this one, which is no multiple of the usual size's windows.
_OTHER_SHAPE = (288, 160)


def _fused_attention(
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    **options: Any,
) -> tuple[torch.Tensor, None]:
    """Export attention as ONNX Runtime's own operator, which never holds all the scores."""
    n_images, n_heads, n_tokens, width = query.shape
    scale = options.get("scaling") or width**-0.5
    if attention_mask is not None or not torch.onnx.is_in_onnx_export():
        mixed = torch.nn.functional.scaled_dot_product_attention(
            query, key, value, attention_mask, scale=scale
        )
        return mixed.transpose(1, 2).contiguous(), None

    # The operator splits the heads itself: (n_images, n_tokens, n_heads * width).
    joined = [part.transpose(1, 2).flatten(2) for part in (query, key, value)]
    mixed = torch.onnx.ops.symbolic(
        f"{RUNTIME_DOMAIN}::MultiHeadAttention",
        joined,
        {"num_heads": n_heads, "scale": float(scale)},
        dtype=query.dtype,
        shape=joined[0].shape,
        version=1,
    )
    return mixed.reshape(n_images, n_tokens, n_heads, width), None


transformers.AttentionInterface.register(_ATTENTION, _fused_attention)


class _AllLayers(torch.nn.Module):
    """A vision model that returns the output of its stem and of each of its blocks or stages."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        self.options = {"output_hidden_states": True}
        if "interpolate_pos_encoding" in inspect.signature(model.forward).parameters:
            self.options["interpolate_pos_encoding"] = True

    def forward(self, image: torch.Tensor) -> tuple[torch.Tensor, ...]:
        layers = self.model(pixel_values=image, **self.options).hidden_states
        # A transformer's blocks add to tokens that only its final norm brings to one scale.
        norm = getattr(self.model, "layernorm", getattr(self.model, "post_layernorm", None))
        if norm is None or len({layer.shape[-1] for layer in layers if layer.ndim == 3}) != 1:
            return tuple(layers)
        return tuple(norm(layer) for layer in layers)


@contextmanager
def _quietly() -> Iterator[None]:
    """Hide the libraries' remarks on unused heads, absent torchvision and their own internals."""
    loggers = [logging.getLogger(name) for name in ("transformers", "torch.onnx", "onnxscript")]
    levels = [logger.level for logger in loggers]
    shows_progress = transformers.logging.is_progress_bar_enabled()
    try:
        transformers.logging.disable_progress_bar()
        for logger in loggers:
            logger.setLevel(logging.ERROR)
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        for logger, level in zip(loggers, levels):
            logger.setLevel(level)
        if shows_progress:
            transformers.logging.enable_progress_bar()


def _load(folder: Path) -> Any:
    """Return the vision model in a folder, without its head. No code from the folder runs."""
    model_type = json.loads((folder / "config.json").read_bytes()).get("model_type")
    if model_type not in transformers.CONFIG_MAPPING:
        raise ValueError(
            f"transformers does not know its type, {model_type!r}, and a model's own code is never "
            "run. Upgrade transformers, or export the model to ONNX and give that file."
        )
    model, report = transformers.AutoModel.from_pretrained(
        folder,
        use_safetensors=True,
        trust_remote_code=False,
        local_files_only=True,
        dtype=torch.float32,
        output_loading_info=True,
    )
    # transformers gives random values to weights that a file lacks. The pooler is never used.
    missing = sorted(name for name in report["missing_keys"] if "pooler" not in name)
    if missing:
        raise ValueError(f"Its file lacks {len(missing)} weights, such as {missing[0]}.")
    model.set_attn_implementation(_ATTENTION)
    # CLIP and its kin have a model of text beside the model of images.
    model = getattr(model, "vision_model", model)
    if "pixel_values" not in inspect.signature(model.forward).parameters:
        raise ValueError(f"It is a {type(model).__name__}, which does not take images.")
    return model


def _traced(network: _AllLayers, shape: tuple[int, int], any_size: bool) -> ModelProto:
    """Export a network, and check the graph against PyTorch on another image."""
    n_bands = getattr(network.model.config, "num_channels", 3)
    example = torch.zeros(1, n_bands, *shape)
    names = [f"layer {index}" for index in range(len(network(example)))]
    open_axes = {2: torch.export.Dim.DYNAMIC, 3: torch.export.Dim.DYNAMIC}
    program = torch.onnx.export(
        network,
        (example,),
        input_names=["image"],
        output_names=names,
        dynamic_shapes=[open_axes] if any_size else None,
        opset_version=_OPSET,
        dynamo=True,
        verbose=False,
    )
    assert program is not None
    model = program.model_proto

    image = sample_images(n_bands, _OTHER_SHAPE if any_size else shape)[0]
    expected = network(torch.from_numpy(image[None]))
    for found, wanted in zip(Session(model, names)(image), map(np.asarray, expected)):
        if np.linalg.norm(found - wanted) > _TOLERANCE * np.linalg.norm(wanted):
            raise ValueError("Its export does not give the features that PyTorch gives.")
    return model


def export(folder: Path) -> ModelProto:
    """Return the model in a folder as a graph from one normalised image to all its layers."""
    # Loading and some models draw random numbers, which must not move the user's generator.
    with _quietly(), torch.no_grad(), torch.random.fork_rng(devices=[]):
        network = _AllLayers(_load(folder)).eval()
        try:
            return _traced(network, (USUAL_SIZE, 2 * USUAL_SIZE), any_size=True)
        except Exception:
            # A model that is tied to one size fails in ways of its own, at any of the steps.
            size = getattr(network.model.config, "image_size", USUAL_SIZE)
            return _traced(network, (size, size), any_size=False)
