"""The arrays that maps are written into."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from skl2emg._compute import Array
from skl2emg._engine import check_fits
from skl2emg._io import Source


def prepare_outputs(
    out: Any, sources: Sequence[Source], last_axes: tuple[int, ...], examples: Array
) -> list[Any]:
    """Check what a user gave as ``out``, or make an array for each image.

    Each has its image's height and width and then the ``last_axes``. Its type must hold the values
    of ``examples``, whose own type new arrays get.
    """
    shapes = [(*source.header.shape, *last_axes) for source in sources]
    if out is None:
        n_bytes = sum(map(math.prod, shapes)) * examples.itemsize
        check_fits(n_bytes, "The result", "Pass out=, such as a memory map for each image.")
        return [np.empty(shape, examples.dtype) for shape in shapes]
    # Indexing anything but a NumPy array might give a copy, and the result would be lost.
    is_stack = isinstance(out, np.ndarray) and out.ndim > len(shapes[0])
    outs = list(out) if is_stack or isinstance(out, list | tuple) else [out]
    if len(outs) != len(sources):
        raise ValueError(f"out must list one array for each of the {len(sources)} images.")
    for source, shape, array in zip(sources, shapes, outs):
        found = getattr(array, "shape", None)
        if found != shape:
            raise ValueError(f"{source.name} needs an array of shape {shape} in out; got {found}.")
        dtype = getattr(array, "dtype", examples.dtype)
        with np.errstate(invalid="ignore"):
            holds = np.array_equal(examples.astype(dtype), examples, equal_nan=True)
        if not holds:
            raise ValueError(
                f"In out, an array of type {dtype} cannot hold the result. Use {examples.dtype}."
            )
    return outs
