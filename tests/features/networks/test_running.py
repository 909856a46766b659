"""Loading ONNX files and running them, against onnx's own reference implementation."""

import json
import os
import sys

import numpy as np
import onnx
import pytest
import tiny_networks
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from skl2emg._features import load_network
from skl2emg._features._networks import _conversion, _sessions
from skl2emg._features._networks._graphs import resized_constants
from skl2emg._features._networks._integers import with_integer_products, with_rounded_weights

IMAGE = np.random.default_rng(0).random((3, 40, 56), np.float32)


def reference(model, image):
    return ReferenceEvaluator(model).run(None, {"image": image[None].astype(np.float32)})


def relative_error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def operators(model):
    return [node.op_type for node in model.graph.node]


def test_a_convolutional_networks_maps(tmp_path):
    path = tiny_networks.convolutional(tmp_path / "net.onnx")
    network = load_network(path)
    assert [(layer.n_features, layer.stride) for layer in network.layers] == [(12, 4), (20, 8)]
    for found, expected in zip(network.run(IMAGE, [0, 1]), reference(path, IMAGE)):
        np.testing.assert_allclose(found.cells, expected[0].transpose(1, 2, 0), atol=1e-5)
        assert found.class_token is None


@pytest.mark.parametrize("shape", [("height", "width"), (40, 56)])
def test_a_transformers_tokens(tmp_path, shape):
    path = tiny_networks.transformer(tmp_path / "net.onnx", shape)
    network = load_network(path, integers=False)
    assert network.fixed_shape == (shape if shape == (40, 56) else None)
    [found] = network.run(IMAGE, [-1])
    tokens = reference(path, IMAGE)[1][0]
    np.testing.assert_allclose(found.class_token, tokens[0], atol=1e-5)
    np.testing.assert_allclose(found.cells, tokens[1:].reshape(5, 7, 64), atol=1e-5)


def test_a_whole_classifier_gives_the_map_that_it_pools(tmp_path):
    network = load_network(tiny_networks.convolutional(tmp_path / "net.onnx", outputs=["pooled"]))
    assert [layer.tensor for layer in network.layers] == ["coarse"]


def test_cells_of_a_convolution_without_padding_stay_over_their_pixels(tmp_path):
    # Each cell copies the pixel at the centre of its 3x3 patch.
    weights = {"centre": np.pad(np.ones((1, 1, 1, 1), np.float32), [(0, 0)] * 2 + [(1, 1)] * 2)}
    nodes = [helper.make_node("Conv", ["image", "centre"], ["map"])]
    path = tiny_networks.save(tmp_path / "net.onnx", nodes, weights, ["map"], [1, 1, "h", "w"])
    [found] = load_network(path).run(IMAGE[:1], [0])
    np.testing.assert_array_equal(found.cells[1:-1, 1:-1, 0], IMAGE[0, 1:-1, 1:-1])
    assert found.cells.shape == (40, 56, 1)


def test_settings_beside_a_file_normalise_its_input(tmp_path):
    path = tiny_networks.convolutional(tmp_path / "net.onnx")
    plain = load_network(path)
    means = np.array([0.5, 0.4, 0.3])
    deviations = np.array([0.2, 0.3, 0.25])
    settings = {"image_mean": means.tolist(), "image_std": deviations.tolist()}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(settings))
    network = load_network(path)
    assert network != plain
    normalised = (IMAGE - means[:, None, None]) / deviations[:, None, None]
    expected = reference(path, normalised)[0][0].transpose(1, 2, 0)
    np.testing.assert_allclose(network.run(IMAGE, [0])[0].cells, expected, atol=1e-5)


def test_a_network_is_known_by_its_weights_and_not_by_its_path(tmp_path):
    first = load_network(tiny_networks.convolutional(tmp_path / "first.onnx"))
    assert load_network(tmp_path / "first.onnx") is first
    assert load_network(tiny_networks.convolutional(tmp_path / "second.onnx")) == first
    tiny_networks.convolutional(tmp_path / "first.onnx", seed=1)
    os.utime(tmp_path / "first.onnx", (1, 1))
    assert load_network(tmp_path / "first.onnx") != first


def test_integers_are_used_only_if_they_keep_the_features(tmp_path, monkeypatch):
    path = tiny_networks.transformer(tmp_path / "net.onnx")
    network = load_network(path)
    fast = with_integer_products(onnx.load_from_string(network.graph))
    assert operators(fast).count("DynamicQuantizeMatMul") == 2
    # The bias has become a part of its product.
    assert operators(fast).count("Add") == 1
    expected = reference(path, IMAGE)[1][0, 1:]
    assert 0 < relative_error(network.run(IMAGE, [1])[0].cells.reshape(-1, 64), expected) < 0.02

    monkeypatch.setattr(_conversion, "_MIN_COSINE", 1.0)
    strict = load_network(tiny_networks.transformer(tmp_path / "again.onnx"))
    assert strict == load_network(path, integers=False)


def wide_convolution(path, kernel, **options):
    rng = np.random.default_rng(0)
    weights = {
        "filters": rng.normal(size=(520, 64, *kernel)).astype(np.float32),
        "bias": rng.normal(size=520).astype(np.float32),
    }
    nodes = [helper.make_node("Conv", ["image", "filters", "bias"], ["map"], **options)]
    return onnx.load(tiny_networks.save(path, nodes, weights, ["map"], [1, 64, "h", "w"]))


@pytest.mark.parametrize(
    ("kernel", "strides", "pads"),
    [
        ((1, 1), (1, 1), (0, 0, 0, 0)),
        ((1, 1), (2, 2), (0, 0, 0, 0)),
        ((3, 3), (2, 2), (1, 1, 1, 1)),
        ((2, 3), (3, 1), (0, 2, 1, 0)),
    ],
)
def test_integer_convolutions(tmp_path, kernel, strides, pads):
    model = wide_convolution(tmp_path / "net.onnx", kernel, strides=strides, pads=pads)
    rounded = with_rounded_weights(model, {})
    assert "Conv" not in operators(with_integer_products(rounded))
    # Negative values give the rounded input a zero point, which the padding must have too.
    image = np.random.default_rng(1).normal(size=(64, 9, 12)).astype(np.float32)
    [expected] = reference(model, image)
    [found] = _sessions.Session(rounded, ["map"])(image)
    assert relative_error(found, expected) < 0.02


def test_a_bias_makes_up_for_the_rounding_of_its_filter(tmp_path):
    model = wide_convolution(tmp_path / "net.onnx", (1, 1))
    means = np.arange(64, dtype=np.float32)
    image = np.broadcast_to(means[:, None, None], (64, 2, 2))
    # This is the graph that a GPU runs. The reference needs a later version for its steps.
    rounded = with_rounded_weights(model, {"image": means})
    rounded.opset_import[0].version = 21
    assert relative_error(reference(rounded, image)[0], reference(model, image)[0]) < 1e-5


@pytest.mark.parametrize("unsigned", [False, True])
def test_the_largest_products_do_not_saturate(tmp_path, monkeypatch, unsigned):
    if unsigned:
        monkeypatch.setattr(_sessions, "_signed_products_saturate", lambda: True)
    model = wide_convolution(tmp_path / "net.onnx", (3, 3))
    ones = np.ones((520, 64, 3, 3), np.float32)
    model.graph.initializer[0].CopyFrom(numpy_helper.from_array(ones, "filters"))
    image = np.ones((64, 8, 8), np.float32)
    [found] = _sessions.Session(with_rounded_weights(model, {}), ["map"])(image)
    np.testing.assert_allclose(found, reference(model, image)[0], rtol=1e-5)


def test_interpolated_constants_are_kept_for_each_shape(tmp_path):
    weights = {"positions": IMAGE[None, :, :5, :5].copy()}
    nodes = [
        helper.make_node("Shape", ["image"], ["shape"]),
        helper.make_node("Resize", ["positions", "", "", "shape"], ["resized"], mode="cubic"),
        helper.make_node("Add", ["image", "resized"], ["map"]),
    ]
    path = tiny_networks.save(tmp_path / "net.onnx", nodes, weights, ["map"], [1, 3, "h", "w"])
    assert resized_constants(onnx.load(path)) == ["resized"]
    network = load_network(path)
    for image in [IMAGE[:, :8, :6], IMAGE[:, :6, :8], IMAGE[:, 1:9, :6]]:
        expected = reference(path, image)[0][0].transpose(1, 2, 0)
        np.testing.assert_allclose(network.run(image, [0])[0].cells, expected, atol=1e-4)


@pytest.mark.parametrize("installed", [False, True])
def test_cuda_never_falls_back_to_the_cpu(tmp_path, monkeypatch, installed):
    if _sessions._CUDA in _sessions.onnxruntime.get_available_providers():
        pytest.skip("This machine may have a GPU.")
    network = load_network(tiny_networks.convolutional(tmp_path / "net.onnx"))
    if installed:
        # A provider that cannot start leaves a session on the CPU.
        runtime = _sessions.onnxruntime
        on_cpu = runtime.InferenceSession(network.graph, providers=[_sessions._CPU])
        monkeypatch.setattr(runtime, "get_available_providers", lambda: [_sessions._CUDA])
        monkeypatch.setattr(runtime, "InferenceSession", lambda *arguments: on_cpu)
    with pytest.raises(RuntimeError, match="onnxruntime-gpu"):
        network.run(IMAGE, [0], "cuda")


def test_files_that_cannot_be_used_are_named(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent\.onnx"):
        load_network("absent.onnx")
    (tmp_path / "text.onnx").write_text("not a graph")
    with pytest.raises(ValueError, match=r"text\.onnx' cannot be used"):
        load_network(tmp_path / "text.onnx")
    nodes = [helper.make_node("Abs", ["image"], ["map"])]
    bands_last = tiny_networks.save(tmp_path / "last.onnx", nodes, {}, ["map"], [1, 32, 32, 3])
    with pytest.raises(ValueError, match="bands, height, width"):
        load_network(bands_last)
    nodes = [helper.make_node("Transpose", ["image"], ["map"], perm=[0, 2, 3, 1])]
    features_last = tiny_networks.save(tmp_path / "out.onnx", nodes, {}, ["map"], [1, 3, "h", "w"])
    with pytest.raises(ValueError, match="features, rows, columns"):
        load_network(features_last)


def test_a_folder_needs_safetensors_and_its_normalisation(tmp_path):
    (tmp_path / "config.json").write_text("{}")
    (tmp_path / "pytorch_model.bin").write_bytes(b"")
    with pytest.raises(ValueError, match=r"model\.safetensors.*never loaded"):
        load_network(tmp_path)
    (tmp_path / "model.safetensors").write_bytes(b"")
    with pytest.raises(ValueError, match=r"preprocessor_config\.json"):
        load_network(tmp_path)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(ImportError, match=r"\[networks\]"):
        load_network("facebook/dinov2-small")
