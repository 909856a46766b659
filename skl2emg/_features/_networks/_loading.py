"""From a name, a folder or a file to a `Network`. Each is converted once, and then remembered."""

import hashlib
import json
import os
import tempfile
import threading
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from skl2emg._features._networks._network import Network, require

_PREPROCESSOR = "preprocessor_config.json"
_WEIGHTS = "model*.safetensors"
# Nothing else is downloaded or read: no code and no pickles.
_FILES = ["config.json", _PREPROCESSOR, _WEIGHTS, "model.safetensors.index.json"]
# An ONNX graph is one message of at most 2 GiB.
_MAX_BYTES = 2 * 10**9
_CONVERTING_MODULES = ("_conversion.py", "_export.py", "_graphs.py", "_integers.py")
_NETWORKS_KEPT = 4
_loading = threading.Lock()


def _download(name: str) -> Path:
    """Return the folder of a model from the Hugging Face hub, which is asked only once."""
    require("huggingface_hub")
    from huggingface_hub import snapshot_download

    with suppress(OSError, ValueError):
        folder = Path(snapshot_download(name, allow_patterns=_FILES, local_files_only=True))
        # Another program may have fetched only some of the files.
        if all(any(folder.glob(pattern)) for pattern in _FILES[:3]):
            return folder
    try:
        return Path(snapshot_download(name, allow_patterns=_FILES))
    except Exception as error:  # Its HTTP library's errors have no common base with its own.
        raise OSError(
            f"The network {name!r} is not a file or a folder, and could not be downloaded from "
            "huggingface.co. Check its name and the connection. Without a connection, run "
            f"`hf download {name} --local-dir FOLDER` elsewhere, and give a copy of that folder."
        ) from error


def _files_of_folder(folder: Path) -> list[Path]:
    """Return the files of a model in transformers' format."""
    if not any(folder.glob(_WEIGHTS)) or not (folder / "config.json").exists():
        raise ValueError(
            "It needs config.json and model.safetensors, as save_pretrained writes them. Weights "
            "in other formats are pickles, which can run code, and are never loaded. For an ONNX "
            "file, give the file's own path."
        )
    if not (folder / _PREPROCESSOR).exists():
        raise ValueError(
            f"It has no {_PREPROCESSOR}, which says how images are normalised. Save its image "
            'processor beside it, or write that file: {"image_mean": [...], "image_std": [...]}'
        )
    return sorted(path for pattern in _FILES for path in folder.glob(pattern))


def _files_of_graph(path: Path) -> list[Path]:
    """Return an ONNX file, and the preprocessor's settings if they lie beside it."""
    # On the hub, graphs lie in a folder named onnx, below the settings.
    folders = [path.parent, path.parent.parent] if path.parent.name == "onnx" else [path.parent]
    settings = [folder / _PREPROCESSOR for folder in folders if (folder / _PREPROCESSOR).exists()]
    # Large graphs keep their weights in a file such as model.onnx.data.
    weights = sorted(other for other in path.parent.iterdir() if other.stem == path.name)
    return [path, *weights, *settings[:1]]


def _convert(path: Path, files: list[Path], integers: bool) -> Network:
    require("onnx", "onnxruntime")
    import onnx

    from skl2emg._features._networks._conversion import convert

    if path.is_dir():
        require("torch", "transformers", "onnxscript")
        from skl2emg._features._networks._export import export

        model = export(path)
    else:
        model = onnx.load(path, format="protobuf")
    settings = [json.loads(file.read_bytes()) for file in files if file.name == _PREPROCESSOR]
    return convert(model, settings[0] if settings else {}, integers)


def _cache_file(files: list[Path], integers: bool) -> Path:
    """Return where the conversion of some files by this version of the code is kept."""
    require("huggingface_hub")
    from huggingface_hub import constants

    code = [Path(__file__).with_name(name) for name in _CONVERTING_MODULES]
    digest = hashlib.sha256(bytes([integers]))
    for path in [*code, *files]:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return Path(constants.HF_ASSETS_CACHE, "skl2emg", digest.hexdigest()[:32])


def _save(network: Network, path: Path) -> None:
    """Write a checksum, a line of JSON and the graph, whole or not at all."""
    facts = network.state()
    graph = facts.pop("graph")
    content = json.dumps(facts).encode() + b"\n" + graph
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder, path.name)
        draft.write_bytes(hashlib.sha256(content).hexdigest().encode() + b"\n" + content)
        draft.replace(path)


def _restore(path: Path) -> Network:
    """Undo `_save`. Raise OSError or ValueError if the file is absent or damaged."""
    checksum, content = path.read_bytes().split(b"\n", 1)
    if hashlib.sha256(content).hexdigest().encode() != checksum:
        raise ValueError(f"{path} is damaged.")
    line, graph = content.split(b"\n", 1)
    facts = json.loads(line)
    tuples = {name: tuple(value) for name, value in facts.items() if isinstance(value, list)}
    return Network.from_state(facts | tuples | {"graph": graph})


@lru_cache(_NETWORKS_KEPT)
def _load(path: Path, stamps: tuple[tuple[Path, int, int], ...], integers: bool) -> Network:
    """Convert a model whose files have the given sizes and times of change."""
    files = [file for file, _, _ in stamps]
    if sum(size for _, size, _ in stamps) > _MAX_BYTES:
        raise ValueError(f"Its weights exceed {_MAX_BYTES // 10**9} GB. Choose a smaller one.")
    if not path.is_dir():
        return _convert(path, files, integers)

    # An export takes many seconds and imports PyTorch, so it is kept on disk too.
    cached = _cache_file(files, integers)
    with suppress(OSError, ValueError):
        return _restore(cached)
    network = _convert(path, files, integers)
    with suppress(OSError):
        _save(network, cached)
    return network


def load_network(model: Any, integers: bool = True) -> Network:
    """Return the network that a Hugging Face name, a folder or an ONNX file holds.

    With ``integers``, it multiplies in 8 bits if that leaves its features alike.
    """
    path = Path(model).expanduser()
    if not path.exists():
        if isinstance(model, os.PathLike) or path.suffix == ".onnx" or path.is_absolute():
            raise FileNotFoundError(f"The network {os.fspath(model)!r} does not exist.")
        path = _download(model)

    try:
        path = path.absolute()
        files = _files_of_folder(path) if path.is_dir() else _files_of_graph(path)
        stamps = tuple((file, file.stat().st_size, file.stat().st_mtime_ns) for file in files)
        with _loading:
            return _load(path, stamps, integers)
    except (ImportError, MemoryError):
        raise
    except Exception as error:  # Each of the libraries has errors of its own for a bad file.
        raise ValueError(f"The network {os.fspath(model)!r} cannot be used. {error}") from error
