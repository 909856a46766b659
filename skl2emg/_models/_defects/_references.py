"""Patches of good images, and the distance from any patch to the nearest of them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from types import ModuleType
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from skl2emg._compute import Array, FloatArray, IntArray, device_of
from skl2emg._engine import Block, Description, Stage
from skl2emg._io import Region
from skl2emg._numerics import principal_axes

POOL_SIZE = 16_000
"""The most patches that a model keeps of each aspect. References are chosen among them."""

# Searching these takes most of the time. Half as many lose about a point of AUROC.
_N_REFERENCES = 4000
# The unit of distance, and whether position matters, come from all pairs of this many patches.
_N_TRIED = 2000
_MAX_COMPONENTS = 384
_N_AXES = 2
# A patch an eighth of the image away counts as much as one that differs by the usual amount.
_POSITION_WEIGHT = 8.0
# Position matters if it brings good patches this much closer than shuffled positions do. Textures
# reach about 0.02 by their borders alone, and aligned parts 0.1 to 0.4.
_MIN_POSITION_GAIN = 0.03
# Descriptors are exact to about this, so smaller distances are no unit to measure by.
_MIN_UNIT = 1e-3
# A patch overlaps the eight around it.
_OVERLAP_IN_CELLS = 1.5
# Searching costs more than describing, so even an ordinary image is worth sharing among threads.
_CHUNK_SHAPE = (32, 128)


class Pool(NamedTuple):
    """A sample of the good patches of one aspect, in random order."""

    patches: FloatArray
    """Of shape (n_patches, n_features + 2): each descriptor, and then its place."""
    images: IntArray
    """The number of the training image that each patch is from."""

    def subset(self, rows: Array | slice) -> "Pool":
        """Return some of the patches."""
        return Pool(self.patches[rows], self.images[rows])


def merge_pools(pools: list[Pool], rng: np.random.Generator) -> Pool:
    """Join pools, and thin them so that the images have equal shares as far as they can."""
    pool = Pool(*map(np.concatenate, zip(*pools)))
    pool = pool.subset(rng.permutation(len(pool.images)))
    by_image = np.argsort(pool.images, kind="stable")
    sorted_images = pool.images[by_image]
    ranks = np.empty_like(by_image)
    ranks[by_image] = np.arange(len(ranks)) - np.searchsorted(sorted_images, sorted_images)
    return pool.subset(np.sort(np.argsort(ranks, kind="stable")[:POOL_SIZE]))


class References(NamedTuple):
    """The good patches that others are compared with, in a space where 1 is a usual distance."""

    mean: FloatArray
    axes: FloatArray
    """Of shape (n_features + 2, n_components). A located descriptor x becomes (x - mean) @ axes."""
    points: FloatArray
    places: FloatArray
    images: IntArray
    uses_position: bool

    def subset(self, rows: Array) -> "References":
        """Return some of the references."""
        return self._replace(
            points=self.points[rows], places=self.places[rows], images=self.images[rows]
        )


def compressed(distances: FloatArray) -> FloatArray:
    """Put distances, in units of the usual one, on a scale where they are about normal."""
    # The offset keeps patches that happen to match exactly from being outliers themselves.
    return np.log(distances + np.float32(0.3))


def _held_out_distances(points: FloatArray, owners: IntArray) -> FloatArray:
    """Return each point's distance to the nearest one of another owner, if there is any."""
    closeness = points @ points.T - 0.5 * np.square(points).sum(axis=1)
    if np.ptp(owners):
        closeness[owners[:, None] == owners] = -np.inf
    np.fill_diagonal(closeness, -np.inf)
    return np.linalg.norm(points - points[closeness.argmax(axis=1)], axis=1)


def _usual_distance(points: FloatArray, owners: IntArray) -> float:
    return max(float(_held_out_distances(points, owners).mean()), _MIN_UNIT)


def _position_matters(points: FloatArray, places: FloatArray, owners: IntArray) -> bool:
    """Tell whether patches find closer matches at their own place than at a random one."""
    if not np.ptp(owners):
        return False
    # The pool's order is random, so rolling the places shuffles them.
    own, shuffled = (
        compressed(_held_out_distances(np.hstack([points, where]), owners)).mean()
        for where in (places, np.roll(places, 1, axis=0))
    )
    return bool(shuffled - own > _MIN_POSITION_GAIN)


def _choose_rows(points: FloatArray) -> IntArray:
    """Choose references: half at random, for what is common, and half far apart, for the rare."""
    if len(points) <= _N_REFERENCES:
        return np.arange(len(points))
    n_random = _N_REFERENCES // 2
    squares = np.square(points).sum(axis=1)
    to_chosen = np.full(len(points), np.inf, np.float32)
    rows = np.arange(_N_REFERENCES)
    for k in range(_N_REFERENCES):
        if k >= n_random:
            rows[k] = to_chosen.argmax()
        to_newest = squares - 2 * (points @ points[rows[k]]) + squares[rows[k]]
        np.minimum(to_chosen, to_newest, out=to_chosen)
    return np.unique(rows)


def learn_references(pool: Pool, owners: IntArray, position: bool | str) -> References:
    """Learn a space for a pool's patches, and choose references among them.

    ``owners`` has a number for each training image. Images with the same are held out together.
    """
    descriptors = pool.patches[:, :-_N_AXES]
    places = pool.patches[:, -_N_AXES:]
    mean, components, variances = principal_axes(descriptors, _MAX_COMPONENTS)
    # Few patches make some directions look fainter than they are, and new patches would then seem
    # far away. A patch in several lights counts once, and four overlap at each pixel.
    n_independent = len(np.unique(np.column_stack([pool.images, places]), axis=0)) / 4
    variances = variances + np.median(variances) * len(variances) / n_independent
    # Halfway to whitening: faint directions count, but their noise does not take over.
    axes = (components.T * variances**-0.25).astype(np.float32)
    mean = mean.astype(np.float32)

    trial = pool.subset(slice(_N_TRIED))
    trial_owners = owners[trial.images]
    if len(owners) == 1:
        # Within one image, a patch must at least not find itself in another light.
        _, trial_owners = np.unique(trial.patches[:, -_N_AXES:], axis=0, return_inverse=True)
    trial_points = (trial.patches[:, :-_N_AXES] - mean) @ axes
    unit = _usual_distance(trial_points, trial_owners)
    if position == "auto":
        trial_places = _POSITION_WEIGHT * (trial.patches[:, -_N_AXES:] - 0.5)
        position = len(owners) > 1 and _position_matters(
            trial_points / unit, trial_places, trial_owners
        )

    mean = np.append(mean, np.full(_N_AXES, 0.5, np.float32))
    place_axes = np.eye(_N_AXES) * (_POSITION_WEIGHT if position else 0.0)
    axes = block_diag(axes / unit, place_axes).astype(np.float32)
    axes /= _usual_distance((trial.patches - mean) @ axes, trial_owners)
    points = (pool.patches - mean) @ axes
    references = References(mean, axes, points, places, pool.images, bool(position))
    return references.subset(_choose_rows(points))


@dataclass(frozen=True, eq=False)
class Distance(Stage):
    """The distance from each located descriptor to the nearest reference."""

    references: References
    without: IntArray | None = None
    """Training images whose patches do not count.

    If that leaves none, as with a single image, only the patches that overlap a cell do not count.
    """

    def describe(self, source: Description) -> Description:
        return replace(source.with_features(1), chunk_shape=_CHUNK_SHAPE)

    def stream(self, source: Block, region: Region, picks: IntArray | None) -> Iterator[FloatArray]:
        xp = source.device.xp
        references = self.references
        reach = None
        if self.without is not None:
            others = np.isin(references.images, self.without, invert=True)
            if others.any():
                references = references.subset(others)
            else:
                reach = xp.asarray(_OVERLAP_IN_CELLS / np.array(source.description.grid.shape))
        search = _Search(references, xp, reach)
        for batch in source.batches(picks):
            # One image at a time, so that none depends on the others in its stack.
            by_image = [search.distances(batch[:, k].T) for k in range(batch.shape[1])]
            yield xp.stack(by_image)[None]


class _Search:
    """References on a device. The nearest point p to x has the highest x.p - |p|^2 / 2."""

    def __init__(self, references: References, xp: ModuleType, reach: FloatArray | None) -> None:
        self.xp = xp
        self.mean = xp.asarray(references.mean)
        self.axes = xp.asarray(references.axes)
        self.points = xp.asarray(references.points)
        self.places = xp.asarray(references.places)
        self.reach = reach
        halved_squares = 0.5 * xp.square(self.points).sum(axis=1)
        self.scorers = xp.vstack([self.points.T, -halved_squares])

    def distances(self, patches: FloatArray) -> FloatArray:
        """Return the distance of each of (n_patches, n_features + 2) located descriptors."""
        xp = self.xp
        points = xp.ones((len(patches), len(self.scorers)), np.float32)
        # In C order, however the patches lie. CuPy's functions take no ``order``.
        centred = xp.empty(patches.shape, np.result_type(patches.dtype, self.mean.dtype))
        points[:, :-1] = xp.subtract(patches, self.mean, out=centred) @ self.axes
        nearest = xp.empty(len(patches), np.intp)
        n_rows = device_of(patches).batch_bytes // self.scorers[0].nbytes
        for first in range(0, len(patches), n_rows):
            rows = slice(first, first + n_rows)
            nearest[rows] = self._best(points[rows] @ self.scorers, patches[rows, -_N_AXES:])
        # The scores cancel in float32, so the distance itself comes from the difference.
        return xp.linalg.norm(points[:, :-1] - self.points[nearest], axis=1)

    def _best(self, scores: FloatArray, places: FloatArray) -> IntArray:
        """Return each row's best reference, passing over those that are within reach of it."""
        best = scores.argmax(axis=1)
        if self.reach is not None:
            # Few rows are affected, unless the grid is small.
            rows = self.xp.flatnonzero((abs(self.places[best] - places) < self.reach).all(axis=1))
            overlaps = (abs(self.places - places[rows, None]) < self.reach).all(axis=2)
            best[rows] = self.xp.where(overlaps, -np.inf, scores[rows]).argmax(axis=1)
        return best
