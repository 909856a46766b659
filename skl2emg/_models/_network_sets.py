"""What the presets measure with a pretrained network, and how they blend it with the rest."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline

from skl2emg._encoding import GaussianPooler
from skl2emg._features import USUAL_SIZE, Network, NetworkFeatures, load_network
from skl2emg._io import Source
from skl2emg._models._feature_sets import GREY, Blend, FeatureSet, Plan, Survey

# Shares of a network's depth. Its middle tells textures apart, and its end tells things apart.
# The first half adds nothing to these.
_DEPTHS = (1 / 2, 2 / 3, 5 / 6, 1)
# From 48 to 96 do equally well.
_N_AXES = 64
# A PCA is learned from 32 images, each of which takes a pass of its own.
_N_SAMPLED_CELLS = 4096
_SUMMARY = "summary"


def choose_layers(network: Network, depths: tuple[float, ...]) -> tuple[int, ...]:
    """Return the distinct layers at some shares of a network's depth, the last of which is 1."""
    last = len(network.layers) - 1
    layers = sorted({round(depth * last) for depth in depths})
    # Coarser layers are repeated on the finest one's grid, so a much finer one would cost too much.
    least_stride = network.layers[last].stride / 2
    return tuple(layer for layer in layers if network.layers[layer].stride >= least_stride)


@dataclass(frozen=True, kw_only=True)
class _NetworkSet(FeatureSet):
    """Features of some layers. Sets that differ only in their pooling share one pass."""

    model: str | os.PathLike[str]
    layers: tuple[int, ...]
    sizes: tuple[int, ...]
    """The features of each layer, and of the summary."""

    def _first_step(self, survey: Survey) -> NetworkFeatures:
        step = NetworkFeatures(self.model, layers=self.layers, summary=True)
        if not self.needs_colour:
            step.set_params(bands="grey")
        if survey.keeps_magnification:
            # The median image gets the network's usual size, and a wider field gets more tiles. A
            # smaller one is enlarged, because few cells mislead a network more than a wrong scale.
            zoom = survey.zoom * USUAL_SIZE / math.sqrt(math.prod(survey.shape))
            step.set_params(size=None, scales=zoom, min_size=USUAL_SIZE)
        return step


@dataclass(frozen=True, kw_only=True)
class NetworkGaussians(_NetworkSet):
    """A Gaussian of each layer, and the network's own summary. Each is a kernel."""

    kernel: Literal["linear", "distance"] = "linear"
    sharpness: float = 12.0

    def steps(self, survey: Survey) -> list[BaseEstimator]:
        n_axes = (*[_N_AXES] * len(self.layers), 0)
        pooler = GaussianPooler(n_axes, groups=self.sizes, max_descriptors=_N_SAMPLED_CELLS)
        return [self._first_step(survey), pooler]

    def kernel_columns(self, name: str, pipeline: Pipeline) -> dict[str, slice]:
        columns = {}
        start = 0
        for part, length in zip([*self.layers, _SUMMARY], pipeline[-1].lengths_):
            columns[f"{name} {part}"] = slice(start, start + length)
            start += length
        return columns


@dataclass(frozen=True, kw_only=True)
class NetworkMeans(_NetworkSet):
    """The mean of each layer. No blend weighs them, but they tell whether an image is typical."""

    kernel: Literal["linear", "distance"] = "distance"
    sharpness: float = 8.0

    def steps(self, survey: Survey) -> list[BaseEstimator]:
        return [self._first_step(survey), GaussianPooler(0, max_descriptors=1)]


def _mixed(*parts: tuple[float, Mapping[str, float]]) -> dict[str, float]:
    """Join sets of relative weights, each scaled to its share."""
    return {
        name: share * weight / sum(weights.values())
        for share, weights in parts
        for name, weight in weights.items()
    }


def _blends(layers: tuple[int, ...], own: Mapping[str, Blend], sees_all: bool) -> dict[str, Blend]:
    """Return blends of a network's kernels with hand-made ones, and then the latter alone."""
    gaussians = [f"network {layer}" for layer in layers]
    summary = f"network {_SUMMARY}"
    whole = _mixed((0.7, dict.fromkeys(gaussians, 1)), (0.3, {summary: 1}))
    middle = dict.fromkeys(gaussians[:2], 1)
    usual = next(iter(own.values())).weights
    spectral = own["spectral"].weights if "spectral" in own else usual
    blends = {
        "network": _mixed((0.7, whole), (0.3, usual)),
        "network for objects": {gaussians[-1]: 1.0, summary: 1.0},
        "network for textures": _mixed((0.6, middle), (0.4, spectral)),
        "network and hand-made": _mixed((0.4, whole), (0.6, usual)),
    }
    if not sees_all:
        # Bands that the network cannot see must count before any held-out image speaks for them.
        blends["network"] = _mixed((0.4, whole), (0.6, spectral))
    # Beside a network, further views of the hand-made features are not worth their time.
    return {name: Blend(weights, keeps_scale=True) for name, weights in blends.items()} | dict(own)


def with_network(
    plan: Plan, model: str | os.PathLike[str] | None, sources: Sequence[Source]
) -> Plan:
    """Return a plan that also measures a network's features, if one is named."""
    if model is None:
        return plan
    network = load_network(model)
    layers = choose_layers(network, _DEPTHS)
    sizes = tuple(network.layers[layer].n_features for layer in (*layers, layers[-1]))
    feature_sets = dict(plan.feature_sets)
    for name, kind in [("network", NetworkGaussians), ("network means", NetworkMeans)]:
        in_colour = kind(model=model, layers=layers, sizes=sizes, needs_colour=True)
        feature_sets[name] = in_colour
        feature_sets[GREY + name] = replace(in_colour, needs_colour=False, stands_in=True)
    n_bands = max(source.header.n_bands for source in sources)
    blends = _blends(layers, plan.blends, sees_all=n_bands in (1, network.n_bands))
    return plan._replace(feature_sets=feature_sets, blends=blends)
