"""Pretrained networks as raw features. ONNX Runtime and PyTorch are imported only on use."""

from skl2emg._features._networks._features import NETWORK, NetworkFeatures
from skl2emg._features._networks._loading import load_network
from skl2emg._features._networks._maps import NetworkMap
from skl2emg._features._networks._network import USUAL_SIZE, Network

__all__ = ["NETWORK", "USUAL_SIZE", "Network", "NetworkFeatures", "NetworkMap", "load_network"]
