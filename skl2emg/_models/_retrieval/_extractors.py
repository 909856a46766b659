"""The retriever's default extractors, and the images that they see."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter
from sklearn.base import clone
from sklearn.pipeline import Pipeline

from skl2emg._compute import FloatArray
from skl2emg._engine import configured, fit_pipelines
from skl2emg._io import Source
from skl2emg._mixtures import MixtureExtractor
from skl2emg._models._descriptors import L2EMG, PipelineBuilder, RootSIFT, SpectralL2EMG

GREY_SHARES = {"grey levels": 0.4, "grey edges": 0.3, "sift": 0.3}
"""The extractors that compare any two images, and how much each counts."""

COLOUR_SHARES = {"colours": 0.4, "colour edges": 0.3, "sift": 0.3}
"""Those that compare two images with colour, or with several bands."""

REG_COVAR = 0.1

# The side of the largest patch. No extractor shrinks an image below it.
LEAST_SIDE = 16
# The PCA of fewer images than this may miss directions that later images need.
_ENOUGH_IMAGES = 64
# The PCA of fewer images sees the generated scene once for every this many of them.
_IMAGES_PER_SCENE = 4
# Magnifications that differ by less than this ratio give much the same mixtures.
_SAME_MAGNIFICATION = 1.2
# An image is a uniform texture if the means of a grid of this many blocks a side explain less than
# this share of its variance. In a photograph they explain several times as much.
_N_BLOCKS = 4
_MAX_UNIFORM_SHARE = 0.1
# Enough pixels along a side to judge that.
_N_PROBES = 256

# The generated image: discs from two pixels to a third of its side, slightly blurred as by a lens.
_SCENE_SIDE = 192
_N_DISCS = 1500
_LEAST_RADIUS = 2
_LENS_BLUR = 0.7


class Image(NamedTuple):
    """An image without the margins that hold no data."""

    source: Source
    in_colour: bool
    """Whether it has several bands that are not just one grey level."""


def crop_to_data(source: Source) -> Source:
    """Crop an image to its data, so that a small region of a large frame is not shrunk away."""
    cropped = source.cropped()
    height, width = cropped.header.shape
    if min(height, width) < LEAST_SIDE:
        verb = "is" if cropped.header.shape == source.header.shape else "has data in only"
        raise ValueError(
            f"{source.name} {verb} {height}x{width} pixels; ImageRetriever needs at least "
            f"{LEAST_SIDE}x{LEAST_SIDE}."
        )
    return cropped


def inspect_image(source: Source) -> Image:
    """Find an image's data, and whether that has colour."""
    cropped = crop_to_data(source)
    return Image(cropped, not cropped.is_grey())


def magnification(source: Source, max_side: int | None) -> float:
    """Return the factor that the extractors shrink an image by."""
    return 1.0 if max_side is None else min(1.0, max_side / max(source.header.shape))


def at_magnification(source: Source, factor: float, max_side: int) -> tuple[Source, int] | None:
    """Return an image's centre, and the longest side that shrinks it by a factor.

    Return None if the whole image is shrunk by about that factor anyway.
    """
    ratio = factor / magnification(source, max_side)
    if max(ratio, 1 / ratio) < _SAME_MAGNIFICATION:
        return None
    sides = [min(side, round(max_side / factor)) for side in source.header.shape]
    starts = [(whole - side) // 2 for whole, side in zip(source.header.shape, sides)]
    region = tuple(slice(start, start + side) for start, side in zip(starts, sides))
    return source.cropped(region), max(round(max(sides) * factor), LEAST_SIDE)


def is_uniform(source: Source) -> bool:
    """Tell whether an image looks alike everywhere, as a texture does and a scene does not."""
    blocks = []
    for pixels in source.excerpts():
        step = max(min(pixels.values.shape[:2]) // _N_PROBES, 1)
        grey = pixels.values[::step, ::step].mean(axis=2, dtype=float)
        for strip in np.array_split(grey, _N_BLOCKS):
            blocks += np.array_split(strip, _N_BLOCKS, axis=1)
    between = np.var([block.mean() for block in blocks])
    within = np.mean([block.var() for block in blocks])
    return bool(between < _MAX_UNIFORM_SHARE * (between + within))


def _new_extractor(name: str, builder: PipelineBuilder, n_bands: int) -> Pipeline:
    # Edges and SIFT are measured at two sizes and in a mirror, since photographs vary in both.
    varied: dict[str, Any] = {"step": 4, "min_side": 24, "mirror": True}
    spectral = SpectralL2EMG(patch_size=16, step=4, min_side=LEAST_SIDE)
    cues = ("lab" if n_bands == 3 else "intensity", "orientations")
    edges = L2EMG(cues=cues, patch_size=12, scales=(0.7, 0.35), **varied)
    descriptors = {
        "grey levels": spectral,
        "colours": spectral,
        "grey edges": edges,
        "colour edges": edges,
        "sift": RootSIFT(patch_size=16, scales=(1, 0.5), **varied),
    }
    regions = MixtureExtractor(
        4,
        shrinkage=0,
        pca_components=24,
        pca_scale=1,
        reg_covar=REG_COVAR,
        max_descriptors=3000,
        tol=1e-3,
    )
    return builder.chain(*descriptors[name].steps(n_bands), regions)


def _is_flat(source: Source) -> bool:
    return all((pixels.values == pixels.values[0, 0]).all() for pixels in source.excerpts())


def are_representative(sources: Sequence[Source]) -> bool:
    """Tell whether the images are many, and not all blank, so that a PCA of them alone will do."""
    return len(sources) >= _ENOUGH_IMAGES and not all(map(_is_flat, sources))


@cache
def _generated_scene(n_bands: int) -> FloatArray:
    """Return overlapping discs of all sizes, which have edges and colours like a photograph's."""
    rng = np.random.default_rng(0)
    scene = np.full((_SCENE_SIDE, _SCENE_SIDE, n_bands), 0.5, np.float32)
    rows, columns = np.ogrid[:_SCENE_SIDE, :_SCENE_SIDE]
    # Every octave of radii covers the same area, so the scene looks alike at every scale.
    radii = np.minimum(_LEAST_RADIUS / np.sqrt(1 - rng.random(_N_DISCS)), _SCENE_SIDE / 3)
    for radius in radii:
        row, column = rng.uniform(0, _SCENE_SIDE, 2)
        inside = (rows - row) ** 2 < radius**2 - (columns - column) ** 2
        scene[inside] = 0.7 * rng.random() + 0.3 * rng.random(n_bands)  # Bands go together.
    return gaussian_filter(scene, (_LENS_BLUR, _LENS_BLUR, 0))


def fit_extractors(
    names: Sequence[str],
    sources: Sequence[Source],
    builder: PipelineBuilder,
    n_bands: int,
    representative: bool,
) -> dict[str, Pipeline]:
    """Fit default extractors for so many bands.

    They will serve every later image too. So unless the images are representative, a generated
    scene joins them for the PCA.
    """
    extractors = {name: _new_extractor(name, builder, n_bands) for name in names}
    if representative:
        fit_pipelines(list(extractors.values()), sources)
        return extractors
    scenes = [_generated_scene(n_bands)] * math.ceil(len(sources) / _IMAGES_PER_SCENE)
    for extractor in extractors.values():
        describing = extractor[:-1]
        stand_in = clone(describing)  # The scene has its own units and axes.
        configured(stand_in[0], {"intensity_range": None, "channel_axis": -1})
        extractor[-1].fit([*describing.fit_transform(sources), *stand_in.fit_transform(scenes)])
    return extractors
