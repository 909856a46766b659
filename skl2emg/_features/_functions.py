"""A user's function, as a stage."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np

from skl2emg._compute import BoolArray, FloatArray
from skl2emg._engine import Block, Description, Grid, Stage, shape_of
from skl2emg._features._preparing import resize_valid
from skl2emg._io import Region


class _Output(NamedTuple):
    """What the function was seen to make of images of one size."""

    shape: tuple[int, ...]
    n_features: int
    finite: bool


def _trial_image(n_bands: int, shape: tuple[int, ...]) -> FloatArray:
    """Return bands of noise with a black and a white quarter, where functions tend to give NaN."""
    bands = np.random.default_rng(0).random((n_bands, *shape), np.float32)
    half_height = shape[0] // 2
    half_width = shape[1] // 2
    bands[:, :half_height, :half_width] = 0
    bands[:, half_height:, half_width:] = 1
    return bands


@dataclass(frozen=True, eq=False)
class UserFunction(Stage):
    """The map that a function makes of the whole image. NaN in it marks cells without data."""

    function: Callable[..., Any]
    outputs: dict[tuple[int, ...], _Output] = field(default_factory=dict)
    """By the shape of the function's input, bands first."""
    held: ClassVar = True
    opaque: ClassVar = True

    def key(self) -> Any:
        # A function's name and even its code miss what it calls and what it has loaded.
        key = getattr(self.function, "cache_key", None)
        if key is None:
            raise ValueError(
                "memory= cannot tell when a callable given as features has changed. Set its "
                'attribute cache_key, as in `my_features.cache_key = "v1"`, and change the value '
                "whenever its results change."
            )
        return "function", key

    def _call(self, bands: FloatArray, name: str) -> FloatArray:
        """Return the (n_features, *shape) map of (n_bands, height, width) intensities."""
        # The function gets its own copy, which it may write to.
        image = bands[0].copy() if len(bands) == 1 else np.dstack(list(bands))
        values = np.asanyarray(self.function(image))
        if values.ndim not in (2, 3) or not values.size or values.dtype.kind not in "biuf":
            raise ValueError(
                f"features must return a real (height, width, n) array, but for {name} it returned "
                f"{values.dtype} of shape {values.shape}."
            )
        dtype = np.float64 if values.dtype.itemsize > 4 else np.float32
        planes = np.atleast_3d(values).transpose(2, 0, 1).astype(dtype, order="C")
        return np.ma.filled(planes, np.nan)

    def _note(self, bands: FloatArray, planes: FloatArray, name: str) -> None:
        output = _Output(planes.shape[1:], len(planes), bool(np.isfinite(planes).all()))
        known = self.outputs.setdefault(bands.shape, output)
        if not output.finite:
            self.outputs[bands.shape] = known._replace(finite=False)
        if (known.shape, known.n_features) != (output.shape, output.n_features):
            raise ValueError(
                "features must return one shape for images of one size, but it returned "
                f"{(*known.shape, known.n_features)} before and "
                f"{(*output.shape, output.n_features)} for {name}."
            )

    def describe(self, source: Description) -> Description:
        input_shape = (source.n_features, *source.grid.shape)
        if input_shape not in self.outputs:
            bands = _trial_image(source.n_features, source.grid.shape)
            with np.errstate(all="ignore"):
                self._note(bands, self._call(bands, "a trial image"), "a trial image")
        output = self.outputs[input_shape]
        grid = Grid.covering(source.image_shape or (), output.shape, source.grid.mirrored)
        return replace(source.on(grid, output.n_features), finite=output.finite)

    def needs(self, region: Region, source: Description) -> Region:
        return source.grid.whole

    def valid(self, source: Block, region: Region) -> BoolArray | None:
        return resize_valid(source.valid, shape_of(region))

    def compute(self, source: Block, region: Region) -> FloatArray:
        bands = source.device.download(source.values)[:, 0]
        planes = self._call(bands, source.sources[0].name)
        self._note(bands, planes, source.sources[0].name)
        return source.device.xp.asarray(planes[:, None])
