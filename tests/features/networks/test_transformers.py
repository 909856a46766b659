"""Models in transformers' format, against PyTorch. These need the networks extra."""

import importlib.util
import json
import os
import subprocess
import sys

import numpy as np
import pytest

from skl2emg._features import load_network
from skl2emg._features._networks import _loading
from skl2emg._features._networks._conversion import mean_cosine, sample_images

if not all(map(importlib.util.find_spec, ["torch", "transformers", "onnxscript"])):
    pytest.skip("The networks extra is not installed.", allow_module_level=True)

import huggingface_hub
import torch
import transformers

MEANS = np.array([0.485, 0.456, 0.406], np.float32)
DEVIATIONS = np.array([0.229, 0.224, 0.225], np.float32)
SMALL = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "patch_size": 16}
CONFIGS = {
    "vit": lambda: transformers.ViTConfig(intermediate_size=32, image_size=64, **SMALL),
    "resnet": lambda: transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1], layer_type="basic"
    ),
}


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_ASSETS_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def save(config, folder):
    torch.manual_seed(0)
    model = transformers.AutoModel.from_config(config).eval()
    model.save_pretrained(folder)
    settings = {"image_mean": MEANS.tolist(), "image_std": DEVIATIONS.tolist()}
    (folder / "preprocessor_config.json").write_text(json.dumps(settings))
    return model


def last_cells(model, image):
    """Return PyTorch's last layer, as (n_cells, n_features)."""
    normalised = (image - MEANS[:, None, None]) / DEVIATIONS[:, None, None]
    options = {"interpolate_pos_encoding": True} if model.config.model_type == "vit" else {}
    with torch.no_grad():
        last = model(torch.from_numpy(normalised[None]), **options).last_hidden_state[0].numpy()
    return last[1:] if last.ndim == 2 else last.reshape(len(last), -1).T


@pytest.mark.parametrize("kind", CONFIGS)
def test_a_folder_is_exported_once_and_agrees_with_pytorch(kind, tmp_path, cache):
    model = save(CONFIGS[kind](), tmp_path / "model")
    network = load_network(tmp_path / "model")
    assert network.fixed_shape is None
    image = sample_images(3, (96, 160))[1]
    expected = last_cells(model, image)
    found = network.run(image, [-1])[0].cells.reshape(expected.shape)
    np.testing.assert_allclose(found, expected, atol=1e-4)

    [entry] = (cache / "skl2emg").iterdir()
    assert _loading._restore(entry).state() == network.state()
    if kind == "vit":
        script = "import sys; from skl2emg._features import load_network; "
        script += "load_network(sys.argv[1]); assert 'torch' not in sys.modules"
        environment = os.environ | {"HF_ASSETS_CACHE": str(cache)}
        command = [sys.executable, "-c", script, tmp_path / "model"]
        subprocess.run(command, check=True, env=environment)
    entry.write_bytes(entry.read_bytes()[:-1])
    with pytest.raises(ValueError, match="damaged"):
        _loading._restore(entry)


def test_code_in_a_folder_never_runs(tmp_path, cache):
    save(CONFIGS["vit"](), tmp_path)
    classes = {"AutoConfig": "custom.Config", "AutoModel": "custom.Model"}
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "new", "auto_map": classes}))
    (tmp_path / "custom.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(ValueError, match="never run"):
        load_network(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_weights_that_a_file_lacks_are_not_made_up(tmp_path, cache):
    model = save(CONFIGS["vit"](), tmp_path)
    model.config.num_hidden_layers = 2
    model.config.save_pretrained(tmp_path)
    with pytest.raises(ValueError, match=r"lacks \d+ weights"):
        load_network(tmp_path)


def test_without_a_connection_the_error_says_what_to_do(monkeypatch):
    def unreachable(*arguments, **options):
        raise ConnectionError

    monkeypatch.setattr(huggingface_hub, "snapshot_download", unreachable)
    with pytest.raises(OSError, match="hf download owner/model"):
        load_network("owner/model")


@pytest.mark.skipif(
    not os.environ.get("SKL2EMG_TEST_DOWNLOADS"), reason="Set SKL2EMG_TEST_DOWNLOADS=1 to download."
)
@pytest.mark.parametrize(
    ("name", "n_layers"), [("facebook/dinov2-small", 13), ("microsoft/resnet-50", 5)]
)
def test_real_networks_keep_their_features_in_integers(name, n_layers, textures):
    network = load_network(name)
    assert len(network.layers) == n_layers
    # In floats, either has 90 MB.
    assert len(network.graph) < 30e6
    model = transformers.AutoModel.from_pretrained(name).eval()
    images = [
        np.tile(tile, (3, 4, 4))[:, :224, :224] / np.float32(255) for tile in textures[0][::16]
    ]
    expected = np.concatenate([last_cells(model, image) for image in images])
    found = np.array([network.run(image, [-1])[0].cells for image in images])
    assert mean_cosine(expected, found.reshape(expected.shape)) > 0.97
