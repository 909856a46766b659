"""The named cues, and the named sets of them."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from skl2emg._compute import Array
from skl2emg._features._filter_masks import GABOR_RADIUS, GABOR_WAVELENGTHS, OPERATORS, gabor
from skl2emg._features._tile import Tile

_SRGB_TO_WHITE_XYZ = (
    (0.433953, 0.376219, 0.189828),
    (0.212671, 0.715160, 0.072169),
    (0.017758, 0.109477, 0.872765),
)


class Cue(NamedTuple):
    """A few planes computed from a tile."""

    compute: Callable[[Tile], Iterable[Array]]
    n_channels: int
    """0 stands for one for each band of the image."""
    radius: int = 0
    """How far from a pixel its value reads."""
    needs_color: bool = False
    absolute: bool = False
    """Whether the planes lose their signs."""


def _rgb(tile: Tile) -> Iterable[Array]:
    return tile.xp.broadcast_to(tile.bands, (3, *tile.grey.shape))


def _lab(tile: Tile) -> Iterable[Array]:
    """CIELAB under D65, divided by 100."""
    xp = tile.xp
    linear = [
        xp.where(v > 0.04045, (xp.abs(v + 0.055) / 1.055) ** 2.4, v / 12.92) for v in _rgb(tile)
    ]
    xyz = (sum(w * v for w, v in zip(weights, linear)) for weights in _SRGB_TO_WHITE_XYZ)
    x, y, z = (xp.where(t > 0.008856, xp.cbrt(t), 7.787 * t + 16 / 116) for t in xyz)
    return 1.16 * y - 0.16, 5 * (x - y), 2 * (y - z)


def _location(tile: Tile) -> Iterable[Array]:
    indices = tile.xp.indices(tile.grey.shape)
    return [(indices[k] + tile.corner[k]) / tile.image_shape[k] for k in (0, 1)]


def _harris(tile: Tile) -> Iterable[Array]:
    across, down = tile.responses("difference", 1)
    return across * across, down * down, across * down


def _gabor(tile: Tile) -> Iterable[Array]:
    for wavelength in GABOR_WAVELENGTHS:
        for angle in np.arange(6) * np.pi / 6:
            even, odd = (tile.device.correlate(tile.grey, m) for m in gabor(wavelength, angle))
            yield tile.xp.sqrt(even * even + odd * odd)


def _invariants(sigma: float, tile: Tile) -> Iterable[Array]:
    """The gradient's magnitude and the Hessian's eigenvalues, which rotation leaves alone."""
    orders = (1, 0), (0, 1), (2, 0), (1, 1), (0, 2)
    r, c, rr, rc, cc = (tile.smooth(sigma, *order) for order in orders)
    mean, spread = (rr + cc) / 2, tile.xp.sqrt(((rr - cc) / 2) ** 2 + rc * rc)
    return tile.xp.sqrt(r * r + c * c), mean + spread, mean - spread


CUES = {
    "intensity": Cue(lambda tile: [tile.grey], 1),
    "rgb": Cue(_rgb, 3, needs_color=True),
    "lab": Cue(_lab, 3, needs_color=True),
    "bands": Cue(lambda tile: tile.bands, 0),
    "location": Cue(_location, 2),
    "orientations": Cue(lambda tile: tile.orientations(tile.grey, 8), 8, 1),
    "harris": Cue(_harris, 3, 1),
    "gabor": Cue(_gabor, 24, GABOR_RADIUS),
    **{
        f"invariants-{sigma}": Cue(partial(_invariants, sigma), 3, int(np.ceil(3 * sigma)))
        for sigma in (0.7, 1.4, 2.8, 5.6)
    },
    # Signed responses of so many small masks are linearly dependent.
    **{
        operator + suffix: Cue(
            partial(Tile.responses, operator=operator, order=order),
            2,
            order * (max(masks[0].shape) // 2),
            absolute=True,
        )
        for operator, masks in OPERATORS.items()
        for order, suffix in enumerate(["", "-2", "-3", "-4"], start=1)
    },
}


def _orders(operators: Sequence[str], *suffixes: str) -> tuple[str, ...]:
    return tuple(operator + suffix for suffix in ("", *suffixes) for operator in operators)


_SMALL = ("frei-chen", "prewitt", "kirsch")
_ROW_5 = (*_SMALL, "nevatia-babu", "gaussian", "boxcar", "pyramid", "difference")
_ROW_6 = (*_orders(_SMALL, "-2"), "laplacian", "chebyshev")
_TABLE_3 = [
    ("intensity", "location", "difference", "difference-2"),
    ("orientations",),
    ("intensity", "orientations"),
    ("intensity", "location", "orientations"),
    _ROW_5,
    _ROW_6,
    ("intensity", *_ROW_5),
    ("intensity", *_ROW_6),
    ("intensity", *_orders(_SMALL, "-2"), "laplacian", "laplacian-2"),
    ("intensity", *_orders([*_SMALL, "nevatia-babu", "gaussian"], "-2"), "laplacian"),
    ("intensity", *_orders(_SMALL, "-2", "-3"), "laplacian", "laplacian-2", "chebyshev"),
    ("intensity", "gabor"),
    ("rgb", *_ROW_5),
    ("lab", "location", "harris", *_ROW_5),
]

FEATURE_SETS = {
    "l2emg": _TABLE_3[7],
    "l2ecm": _TABLE_3[3],
    "color": ("rgb", "difference", "difference-2"),
    "rotation-invariant": ("intensity", "invariants-0.7", "invariants-1.4", "invariants-2.8"),
    **{f"table3-{number}": cues for number, cues in enumerate(_TABLE_3, start=1)},
}


def cue_names(features: str | Sequence[str]) -> tuple[str, ...]:
    """Expand names of cues and of sets into the names of distinct cues."""
    names = [features] if isinstance(features, str) else list(features)
    unknown = [n for n in names if not isinstance(n, str) or n not in {*CUES, *FEATURE_SETS}]
    if unknown or not names:
        raise ValueError(
            f'features={features!r} is not known. Give "sift" or a callable on its own, or any '
            f"of the sets {list(FEATURE_SETS)} and the cues {list(CUES)}."
        )
    return tuple(dict.fromkeys(cue for name in names for cue in FEATURE_SETS.get(name, [name])))


def count_channels(names: Sequence[str], n_bands: int) -> int:
    """Return the number of channels that the cues give on an image with this many bands."""
    return sum(CUES[name].n_channels or n_bands for name in names)


def channel_names(names: Sequence[str], n_channels: int) -> list[str]:
    """Return a name for each channel of a map of these cues."""
    sizes = [CUES[name].n_channels or n_channels - count_channels(names, 0) for name in names]
    return [
        name if size == 1 else f"{name} {k}"
        for name, size in zip(names, sizes)
        for k in range(size)
    ]


def compute_cues(names: Sequence[str], tile: Tile, crop: tuple[slice, slice]) -> Array:
    """Return a part of the tile's cues, as an (n, height, width) float32 array."""
    shape = (count_channels(names, len(tile.bands)), *tile.grey[crop].shape)
    out = tile.xp.empty(shape, np.float32)
    planes = ((cue, plane) for cue in map(CUES.__getitem__, names) for plane in cue.compute(tile))
    for k, (cue, plane) in enumerate(planes):
        if cue.absolute:
            tile.xp.abs(plane[crop], out=out[k])
        else:
            out[k] = plane[crop]
    return out
