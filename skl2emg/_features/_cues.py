"""The named cues, the named sets of them, and the stage that measures them at every pixel."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import product
from typing import ClassVar, NamedTuple

import numpy as np

from skl2emg._compute import Filter, FilterBank, FloatArray
from skl2emg._engine import Block, Description, Item, PatchStage, Rule, several, shape_of
from skl2emg._features._filter_masks import (
    GABOR_ANGLES,
    GABOR_RADIUS,
    GABOR_WAVELENGTHS,
    OPERATORS,
    gabor_filters,
    gaussian_radius,
)
from skl2emg._features._planes import Planes
from skl2emg._io import Region

# From linear sRGB to XYZ, divided by the white point of D65.
_SRGB_TO_WHITE_XYZ = (
    (0.433953, 0.376219, 0.189828),
    (0.212671, 0.715160, 0.072169),
    (0.017758, 0.109477, 0.872765),
)
_N_ORIENTATIONS = 8
_INVARIANT_SIGMAS = (0.7, 1.4, 2.8, 5.6)
_MAX_ORDER = 4
# The absolute responses of each operator, applied once or more. Signed responses of so many small
# masks would be linearly dependent.
_OPERATOR_CUES = {
    operator if order == 1 else f"{operator}-{order}": (operator, order)
    for operator in OPERATORS
    for order in range(1, _MAX_ORDER + 1)
}


class Cue(NamedTuple):
    """A few planes that are computed from the intensities."""

    compute: Callable[[Planes], Iterable[FloatArray]] | None
    """None for an operator. All of those are computed together, by a `FilterBank`."""
    n_channels: int | None
    """None stands for one for each band of the image."""
    radius: int = 0
    """How far from a pixel its value reads."""
    needs_color: bool = False


def _linear_light(values: FloatArray, planes: Planes) -> FloatArray:
    """Undo the transfer curve of sRGB."""
    curved = (planes.xp.abs(values + 0.055) / 1.055) ** 2.4
    return planes.xp.where(values > 0.04045, curved, values / 12.92)


def _lightness_curve(values: FloatArray, planes: Planes) -> FloatArray:
    """Apply CIELAB's cube root, which is a straight line near black."""
    return planes.xp.where(values > 0.008856, planes.xp.cbrt(values), 7.787 * values + 16 / 116)


def _lab(planes: Planes) -> list[FloatArray]:
    """CIELAB under D65, divided by 100."""
    red, green, blue = _linear_light(planes.bands, planes)
    x, y, z = (
        _lightness_curve(row[0] * red + row[1] * green + row[2] * blue, planes)
        for row in _SRGB_TO_WHITE_XYZ
    )
    return [1.16 * y - 0.16, 5 * (x - y), 2 * (y - z)]


def _location(planes: Planes) -> Iterator[FloatArray]:
    """Each pixel's row and column, over the size of the whole image."""
    indices = planes.xp.indices(planes.grey.shape[1:])
    image_shape = planes.block.description.grid.shape
    for axis, cells in enumerate(planes.block.region):
        yield (indices[axis] + cells.start) / image_shape[axis]


def _harris(planes: Planes) -> list[FloatArray]:
    across, down = (planes.device.correlate(planes.grey, one) for one in OPERATORS["difference"])
    return [across * across, down * down, across * down]


def _gabor(planes: Planes) -> Iterator[FloatArray]:
    for wavelength, angle in product(GABOR_WAVELENGTHS, GABOR_ANGLES):
        even_filter, odd_filter = gabor_filters(wavelength, angle)
        even = planes.device.correlate(planes.grey, even_filter)
        odd = planes.device.correlate(planes.grey, odd_filter)
        yield planes.xp.sqrt(even * even + odd * odd)


CUES = {
    "intensity": Cue(lambda planes: [planes.grey], 1),
    "rgb": Cue(lambda planes: planes.bands, 3, needs_color=True),
    "lab": Cue(_lab, 3, needs_color=True),
    "bands": Cue(lambda planes: planes.bands, None),
    "location": Cue(_location, 2),
    "orientations": Cue(
        lambda planes: planes.orientations(planes.grey, _N_ORIENTATIONS), _N_ORIENTATIONS, radius=1
    ),
    "harris": Cue(_harris, 3, radius=1),
    "gabor": Cue(_gabor, len(GABOR_WAVELENGTHS) * len(GABOR_ANGLES), GABOR_RADIUS),
    **{
        f"invariants-{sigma}": Cue(
            partial(Planes.invariants, sigma=sigma), 3, gaussian_radius(sigma)
        )
        for sigma in _INVARIANT_SIGMAS
    },
    **{
        name: Cue(None, 2, radius=order * max(OPERATORS[operator][0].before))
        for name, (operator, order) in _OPERATOR_CUES.items()
    },
}


def _orders(operators: Sequence[str], *suffixes: str) -> tuple[str, ...]:
    """Name the operators' first orders, and then each higher order in turn."""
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

CUE_SETS = {
    "l2emg": _TABLE_3[7],
    "l2ecm": _TABLE_3[3],
    "color": ("rgb", "difference", "difference-2"),
    "rotation-invariant": ("intensity", "invariants-0.7", "invariants-1.4", "invariants-2.8"),
    **{f"table3-{number}": cues for number, cues in enumerate(_TABLE_3, start=1)},
}


_NAME = Rule(lambda value: isinstance(value, str), "a name")
CUE_NAMES = _NAME | several(_NAME)
"""The rule for a parameter that `cue_names` takes."""


def cue_names(features: str | Sequence[str]) -> tuple[str, ...]:
    """Expand names of cues and of sets into the names of distinct cues."""
    names = [features] if isinstance(features, str) else list(features)
    if not all(name in CUES or name in CUE_SETS for name in names):
        raise ValueError(
            f'features={features!r} is not known. Give "sift" or a callable on its own, or any '
            f"of the sets {list(CUE_SETS)} and the cues {list(CUES)}."
        )
    cues = [cue for name in names for cue in CUE_SETS.get(name, [name])]
    return tuple(dict.fromkeys(cues))


def bands_for(names: Sequence[str], n_bands: int) -> int | None:
    """Return how many bands cues need, if images have ``n_bands``; or None for the grey level."""
    if any(CUES[name].needs_color for name in names):
        return 3
    return n_bands if "bands" in names else None


class _Layout(NamedTuple):
    """Where some cues lie among the channels."""

    channels: dict[str, range]
    n_channels: int
    bank: FilterBank | None
    """For the operators among them."""


@cache
def _lay_out(names: tuple[str, ...], n_bands: int) -> _Layout:
    channels = {}
    n_channels = 0
    # For each operator's two filters, the channel of each order.
    by_filter: dict[Filter, list[int]] = defaultdict(lambda: [-1] * _MAX_ORDER)
    for name in names:
        channels[name] = range(n_channels, n_channels + (CUES[name].n_channels or n_bands))
        n_channels = channels[name].stop
        if name in _OPERATOR_CUES:
            operator, order = _OPERATOR_CUES[name]
            for filter_, channel in zip(OPERATORS[operator], channels[name]):
                by_filter[filter_][order - 1] = channel
    bank = FilterBank(list(by_filter), np.array(list(by_filter.values()))) if by_filter else None
    return _Layout(channels, n_channels, bank)


@dataclass(frozen=True)
class Cues(PatchStage):
    """Named cues at every pixel."""

    names: tuple[str, ...]
    span: ClassVar = 1
    step: ClassVar = 1

    @property
    def margin(self) -> int:
        return max([CUES[name].radius for name in self.names])

    def describe(self, source: Description) -> Description:
        return source.on(source.grid, _lay_out(self.names, source.n_features).n_channels)

    def compute(self, source: Block, region: Region) -> FloatArray:
        planes = Planes(source)
        layout = _lay_out(self.names, len(planes.bands))
        rows, columns = self.inner(source, region)
        shape = (layout.n_channels, len(source.sources), *shape_of(region))
        out = planes.xp.empty(shape, np.float32)
        if layout.bank is not None:
            planes.device.write_responses(
                planes.grey, layout.bank, (rows.start, columns.start), out
            )
        for name, channels in layout.channels.items():
            compute = CUES[name].compute
            for channel, plane in zip(channels, compute(planes) if compute else ()):
                out[channel] = plane[..., rows, columns]
        return out


def channel_names(feature_map: Item) -> list[str]:
    """Name the channels of a map's first level: after their cues, or else by number."""
    level = feature_map.describe()[0]
    if not level.chain or not isinstance(level.chain[-1], Cues):
        return [f"feature {k}" for k in range(level.description.n_features)]
    [before] = Item(feature_map.source, level.chain[:-1]).describe()
    layout = _lay_out(level.chain[-1].names, before.description.n_features)
    return [
        name if len(channels) == 1 else f"{name} {k}"
        for name, channels in layout.channels.items()
        for k in range(len(channels))
    ]
