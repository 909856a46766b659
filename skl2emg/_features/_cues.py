"""The named cues, the named sets of them, and the stage that measures them at every pixel."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import product
from typing import ClassVar, NamedTuple

import numpy as np

from skl2emg._compute import Filter, FloatArray
from skl2emg._engine import Block, Description, Item, PatchStage, Rule, several, shape_of
from skl2emg._features._filter_masks import (
    GABOR_ANGLES,
    GABOR_RADIUS,
    GABOR_WAVELENGTHS,
    OPERATORS,
    gabor_filters,
    gaussian_radius,
)
from skl2emg._features._frames import Frame, framed
from skl2emg._features._invariants import write_invariants
from skl2emg._features._operators import OperatorBank
from skl2emg._features._orientations import write_orientations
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

    n_channels: int | None
    """None stands for one for each band of the image."""
    compute: Callable[[Planes], Iterable[FloatArray]] | None = None
    """Gives the planes of a whole block, with its margin."""
    write: Callable[[Frame, FloatArray], None] | None = None
    """Or fills them in place, from the grey level. Operators have neither: see `_Layout`."""
    radius: int = 0
    """How far from a pixel its value reads. For operators, their bank says so."""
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


def _location(planes: Planes) -> list[FloatArray]:
    """Each pixel's row and column, over the size of the whole image."""
    image_shape = planes.block.description.grid.shape
    rows, columns = (
        planes.xp.asarray(np.arange(cells.start, cells.stop) / length, np.float32)
        for cells, length in zip(planes.block.region, image_shape)
    )
    return [planes.xp.broadcast_to(one, planes.grey.shape) for one in (rows[:, None], columns)]


def _harris(planes: Planes) -> list[FloatArray]:
    across, down = (planes.device.correlate(planes.grey, one) for one in OPERATORS["difference"])
    return [across * across, down * down, across * down]


def _gabor(planes: Planes) -> Iterator[FloatArray]:
    for wavelength, angle in product(GABOR_WAVELENGTHS, GABOR_ANGLES):
        even_filter, odd_filter = gabor_filters(wavelength, angle)
        even = planes.device.correlate(planes.grey, even_filter)
        odd = planes.device.correlate(planes.grey, odd_filter)
        yield planes.xp.sqrt(even * even + odd * odd)


def _invariant_cue(sigma: float) -> Cue:
    return Cue(3, write=partial(write_invariants, sigma=sigma), radius=gaussian_radius(sigma))


CUES = {
    "intensity": Cue(1, lambda planes: [planes.grey]),
    "rgb": Cue(3, lambda planes: planes.bands, needs_color=True),
    "lab": Cue(3, _lab, needs_color=True),
    "bands": Cue(None, lambda planes: planes.bands),
    "location": Cue(2, _location),
    "orientations": Cue(_N_ORIENTATIONS, write=write_orientations, radius=1),
    "harris": Cue(3, _harris, radius=1),
    "gabor": Cue(len(GABOR_WAVELENGTHS) * len(GABOR_ANGLES), _gabor, radius=GABOR_RADIUS),
    **{f"invariants-{sigma}": _invariant_cue(sigma) for sigma in _INVARIANT_SIGMAS},
    **dict.fromkeys(_OPERATOR_CUES, Cue(2)),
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
    bank: OperatorBank | None
    """For the operators among them, which are all computed together."""
    margin: int
    """How far from a pixel any of them reads."""


@cache
def _lay_out(names: tuple[str, ...], n_bands: int) -> _Layout:
    channels = {}
    n_channels = 0
    # For each operator's two filters, the channel of each order.
    by_filter: dict[Filter, dict[int, int]] = defaultdict(dict)
    for name in names:
        channels[name] = range(n_channels, n_channels + (CUES[name].n_channels or n_bands))
        n_channels = channels[name].stop
        if name in _OPERATOR_CUES:
            operator, order = _OPERATOR_CUES[name]
            for filter_, channel in zip(OPERATORS[operator], channels[name]):
                by_filter[filter_][order] = channel
    bank = OperatorBank(by_filter) if by_filter else None
    margin = max([bank.margin if bank else 0, *(CUES[name].radius for name in names)])
    return _Layout(channels, n_channels, bank, margin)


def write_cues(names: tuple[str, ...], source: Block, inner: Region, out: FloatArray) -> None:
    """Fill the first channels of a C-ordered array with the cues of a block's inner part."""
    planes = Planes(source)
    rows, columns = inner
    layout = _lay_out(names, len(planes.bands))
    frame = framed(planes.grey, layout.margin, inner)
    if layout.bank is not None:
        layout.bank.write(frame, out)
    for name, channels in layout.channels.items():
        cue = CUES[name]
        if cue.write:
            cue.write(frame, out[channels.start : channels.stop])
        elif cue.compute:
            for channel, plane in zip(channels, cue.compute(planes)):
                out[channel] = plane[..., rows, columns]


@dataclass(frozen=True)
class Cues(PatchStage):
    """Named cues at every pixel."""

    names: tuple[str, ...]
    span: ClassVar = 1
    step: ClassVar = 1

    @property
    def margin(self) -> int:
        return _lay_out(self.names, n_bands=1).margin

    def describe(self, source: Description) -> Description:
        return source.on(source.grid, _lay_out(self.names, source.n_features).n_channels)

    def compute(self, source: Block, region: Region) -> FloatArray:
        n_channels = _lay_out(self.names, source.description.n_features).n_channels
        shape = (n_channels, len(source.sources), *shape_of(region))
        out = source.device.xp.empty(shape, np.float32)
        write_cues(self.names, source, self.inner(source, region), out)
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
