"""What the presets measure, and the blends in which they weigh it.

``examples/benchmarks/ablation.py`` measures what each entry here is worth.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Literal, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline

from skl2emg._encoding import FisherVectorEncoder, SpatialPyramidPooler
from skl2emg._mixtures import MixtureExtractor
from skl2emg._models._descriptors import L2EMG, Descriptor, DiagonalL2EMG, RootSIFT, SpectralL2EMG

# No view is shrunk below this shorter side, so that every view has patches.
_MIN_SIDE = 16
# A view with a shorter side than this has so few patches that it does more harm than good.
_MIN_USEFUL_SIDE = 32
# Four times as many gain under half a point.
_DESCRIPTORS_PER_GAUSSIAN = 1000
# An image with fewer than this gets its patches half a step apart.
_FEW_DESCRIPTORS = 100
# Patches overlap, and with fewer than this each training image gets components of its own.
_DESCRIPTORS_PER_COMPONENT = 600
# A vocabulary is learned from this many. More change its likelihood, but not the accuracy.
_VOCABULARY_SAMPLE = 32_000
# An image has only some thirty descriptors for each component, so each must count for several.
_TEMPERATURE = 3.0


class Survey(NamedTuple):
    """What a feature set may know of the training images before it is built."""

    n_bands: int
    """It is 1 if they are all grey, however they are stored."""
    zoom: float
    """The factor that the first step must apply, after its ``max_side``."""
    shape: tuple[float, ...]
    """The median shape, once resized."""
    n_images: int
    """How many the steps will be fitted on."""
    keeps_magnification: bool
    """Whether every image is resized by the same factor. Else it keeps its field of view."""


@dataclass(frozen=True, kw_only=True)
class FeatureSet:
    """A way to turn an image into a vector, and to compare two of those."""

    kernel: Literal["linear", "distance"]
    """A linear kernel folds into coefficients. The other makes a model keep training vectors."""
    sharpness: float
    """The usual factor from this kernel's class scores to logits. Held-out scores refine it."""
    views: tuple[float, ...] = ()
    """Factors for the first step's ``scales``. Each view of an image is a training sample."""
    needs_colour: bool = False
    """Whether a grey image would mislead it. Such images are predicted without it."""
    stands_in: bool = False
    """Whether it only replaces, for grey images, the set whose name is its own without `GREY`."""

    def steps(self, survey: Survey) -> list[BaseEstimator]:
        """Return new steps from images to rows of features, or to mixtures of one Gaussian."""
        raise NotImplementedError

    def useful_views(self, survey: Survey) -> tuple[float, ...]:
        """Return the views, up to the first that would be too small."""
        least_view = min(_MIN_USEFUL_SIDE / min(survey.shape), 1.0)
        return tuple(takewhile(lambda view: view >= least_view, self.views))

    def kernel_columns(self, name: str, pipeline: Pipeline) -> dict[str, slice]:
        """Name the kernels that blends can weigh, each with its columns of the features."""
        return {name: slice(None)}


def _fitted_to(descriptor: Descriptor, survey: Survey) -> Descriptor:
    scales = tuple(survey.zoom * scale for scale in descriptor.scales)
    return replace(descriptor, scales=scales, min_side=max(_MIN_SIDE, descriptor.patch_size))


@dataclass(frozen=True, kw_only=True)
class Gaussians(FeatureSet):
    """One Gaussian of all the descriptors of a view."""

    descriptor: Descriptor
    kernel: Literal["linear", "distance"] = "distance"
    sharpness: float = 8.0
    n_axes: int = 40
    """More add noise that an image has too few independent patches to average out."""

    def steps(self, survey: Survey) -> list[BaseEstimator]:
        descriptor = _fitted_to(self.descriptor, survey)
        if descriptor.count(survey.shape) < _FEW_DESCRIPTORS:
            descriptor = replace(descriptor, step=descriptor.step // 2)
        extractor = MixtureExtractor(
            1,
            pca_components=self.n_axes,
            # Against covariances of this scale, the means count for little, as suits textures.
            pca_scale=0.25,
            # This is 40% of each axis's variance: an image's quietest axes are mostly noise.
            reg_covar=0.025,
            max_descriptors=_DESCRIPTORS_PER_GAUSSIAN,
        )
        return [*descriptor.steps(survey.n_bands), extractor]


@dataclass(frozen=True, kw_only=True)
class FisherVectors(FeatureSet):
    """The Fisher vector of the whole image, and as a second kernel, those of its regions."""

    descriptor: Descriptor
    kernel: Literal["linear", "distance"] = "linear"
    sharpness: float = 17.0
    levels: tuple[int | tuple[int, int], ...] = (1, (3, 1))
    """Three horizontal bands hold a photograph's layout, and survive a mirror."""
    max_components: int = 64
    n_axes: int = 80

    def steps(self, survey: Survey) -> list[BaseEstimator]:
        n_descriptors = survey.n_images * self.descriptor.count(survey.shape)
        affordable = n_descriptors // _DESCRIPTORS_PER_COMPONENT
        n_components = int(np.clip(affordable, 1, self.max_components))
        # The start from k-means is nearly as good as EM's end.
        encoder = FisherVectorEncoder(
            n_components,
            self.n_axes,
            temperature=_TEMPERATURE,
            equalize=True,
            max_descriptors=_VOCABULARY_SAMPLE,
            max_iter=5,
        )
        descriptor = _fitted_to(self.descriptor, survey)
        return [*descriptor.steps(survey.n_bands), encoder, SpatialPyramidPooler(self.levels)]

    def kernel_columns(self, name: str, pipeline: Pipeline) -> dict[str, slice]:
        if len(self.levels) == 1:
            return {name: slice(None)}
        length = 2 * pipeline[-2].means_.size
        return {name: slice(length), name + LAYOUT: slice(length, None)}


class Blend(NamedTuple):
    """Relative weights of kernels. Those that a model lacks are left out."""

    weights: Mapping[str, float]
    keeps_scale: bool = False
    """Whether it uses the first view alone."""


class Plan(NamedTuple):
    """All that a preset may measure, and its blends. The first blend is the default."""

    feature_sets: Mapping[str, FeatureSet]
    blends: Mapping[str, Blend]
    patch_size: int
    """The largest, which is the least side of an image."""
    keeps_magnification: bool
    n_fitted_images: int
    """PCAs and vocabularies are learned from at most so many images."""
    max_views: int = 5
    """No feature set gets more of its views."""
    always_measured: str = "invariant"
    """A feature set with landmarks that needs no colour, by which any image is typical or not."""


def fixed_scale_first(blends: Mapping[str, Blend]) -> dict[str, Blend]:
    """Return the blends in an order whose default keeps to one scale, if any does."""
    return dict(sorted(blends.items(), key=lambda item: not item[1].keeps_scale))


GREY = "grey "
"""Starts the name of a feature set or kernel that stands in for one that needs colour."""
LAYOUT = " layout"
"""Ends the name of the kernel of a Fisher vector's regions."""
OWN_SCALE = " at its own scale"
"""Ends the name of a kernel that compares only the first views."""

# Two thirds of an octave apart. Large training sets show enough scales by themselves, and get only
# the first few. The enlarged view costs as much as all the others, so it comes last.
_VIEWS = tuple(2 ** (-2 * k / 3) for k in (0, 1, 2, 3, -1))

N_SCORED_VIEWS = 3
"""A prediction uses only so many views. The other two would triple its cost."""

_TEXTURE = {"invariant": 8, "sift": 3, "spectral": 3}

GAUSSIAN_PLAN = Plan(
    feature_sets={
        "invariant": Gaussians(
            descriptor=L2EMG(cues="rotation-invariant", patch_size=12, step=4), views=_VIEWS
        ),
        "sift": Gaussians(descriptor=RootSIFT(patch_size=12, step=4), views=_VIEWS),
        "spectral": Gaussians(
            descriptor=SpectralL2EMG(patch_size=12, step=4), views=_VIEWS, needs_colour=True
        ),
        # Its cues include the position, so it alone knows where in the image things lie.
        "edges": Gaussians(
            descriptor=L2EMG(cues="l2ecm", patch_size=12, step=4), views=_VIEWS[1:2]
        ),
    },
    blends={
        "texture": Blend(_TEXTURE),
        "invariant": Blend({"invariant": 1}),
        "colourless": Blend({"invariant": 8, "sift": 3}),
        "scene": Blend({"invariant": 1, "sift": 2, "spectral": 3, "edges": 3}),
        "spectral": Blend({"invariant": 1, "spectral": 4}),
        # Where grain size tells the classes apart, a rescaled view belongs to another class.
        "fixed-scale": Blend(_TEXTURE, keeps_scale=True),
        # For parts that are photographed in one position.
        "aligned": Blend({"edges": 4, "invariant": 1, "sift": 1, "spectral": 1}, keeps_scale=True),
    },
    patch_size=12,
    keeps_magnification=True,
    n_fitted_images=48,
)

# For all but SIFT, a third scale between these adds nothing.
_SCALES = (1.0, 0.5)
_EDGES = ("intensity", "location", "orientations", "difference-2", "laplacian")


def _with_layout(weights: Mapping[str, float]) -> dict[str, float]:
    """Add each kernel's regions, at twice its weight."""
    return {**weights, **{name + LAYOUT: 2 * weight for name, weight in weights.items()}}


_GREY = {**_with_layout({"edges": 3, "sift": 1.5, "diag": 1.5}), "invariant": 1}

FISHER_PLAN = Plan(
    feature_sets={
        # It is the strongest set on scenes, and even its late axes count.
        "edges": FisherVectors(
            descriptor=L2EMG(cues=_EDGES, patch_size=16, step=8, scales=_SCALES, mirror=True),
            n_axes=120,
        ),
        # Coarse, on a finer pyramid and without a mirror, it holds an object's shape.
        "sift": FisherVectors(
            descriptor=RootSIFT(patch_size=16, step=4, scales=(0.5, 0.35, 0.25)), levels=(1, 3)
        ),
        "diag": FisherVectors(
            descriptor=DiagonalL2EMG(patch_size=24, step=8, scales=_SCALES), n_axes=100
        ),
        "spectral": FisherVectors(
            descriptor=SpectralL2EMG(patch_size=12, step=6, scales=_SCALES), needs_colour=True
        ),
        "invariant": Gaussians(descriptor=L2EMG(cues="rotation-invariant", patch_size=12, step=4)),
    },
    blends={
        "balanced": Blend({**_GREY, "spectral": 2, "spectral" + LAYOUT: 2}),
        "shape": Blend({**_with_layout({"sift": 6, "edges": 2}), "spectral": 1}),
        "texture": Blend({"edges": 1, "diag": 1, "spectral": 1, "invariant": 2}),
        "invariant": Blend({"invariant": 1}),
        "colourless": Blend(_GREY),
        "spectral": Blend({"spectral": 4, "invariant": 1}),
    },
    # That of L2EMG (Diag.), less the two pixels by which SIFT's outer bins may overhang.
    patch_size=22,
    keeps_magnification=False,
    n_fitted_images=128,
)
