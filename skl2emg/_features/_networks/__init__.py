"""Pretrained networks as raw features. ONNX Runtime and PyTorch are imported only on use."""

from skl2emg._features._networks._loading import load_network
from skl2emg._features._networks._network import Network

__all__ = ["Network", "load_network"]
