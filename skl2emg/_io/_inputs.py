"""From what users pass as images, masks and label maps to sources and pixels."""

import os
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from skl2emg._compute import BoolArray
from skl2emg._io._arrays import MAX_COLOR_BANDS, array_raster
from skl2emg._io._files import FileRaster
from skl2emg._io._pillow import pillow_raster
from skl2emg._io._pixels import Pixels, filled
from skl2emg._io._samples import Evidence, Raster, as_labels, as_mask, judge_alpha
from skl2emg._io._sources import MaskedSource, RasterSource, Source


@dataclass(frozen=True, eq=False)
class MaskedImage:
    """An image together with a mask that says which of its pixels to use.

    Pass it wherever an image is expected, for example to leave out the background around a specimen
    or a scale bar. Pixels outside the mask never affect a result. Files are not read until they are
    needed.

    Parameters
    ----------
    image : array, path, file or PIL image
        The image.
    mask : array, path, file or PIL image
        The mask, with the same height and width as the image. A pixel is used where the mask is not
        zero. This is OpenCV's convention, and the opposite of a NumPy masked array's. In a file,
        the stored value or palette index counts, and not the colour that a viewer shows. A pixel is
        also left out where the mask is transparent, NaN or itself masked.

    See Also
    --------
    skl2emg.datasets.load_fmd : Loads a data set whose images come with masks.

    Examples
    --------
    Pixels outside the mask have no features.

    >>> import numpy as np
    >>> from skl2emg import MaskedImage, RawFeatureBank
    >>> image = MaskedImage(np.full((1, 2), 0.5), mask=np.array([[True, False]]))
    >>> [features] = RawFeatureBank("intensity").fit_transform([image])
    >>> np.asarray(features).ravel().tolist()
    [0.5, nan]

    The image and the mask may both be files.

    >>> sample = MaskedImage("image/fabric/1.jpg", mask="mask/fabric/1.jpg")
    """

    image: Any
    mask: Any


_ONE_IMAGE = (str, bytes, bytearray, memoryview, os.PathLike, Image.Image, MaskedImage, Source)


def _is_file(entry: Any) -> bool:
    return hasattr(entry, "read") and not hasattr(entry, "shape") and not isinstance(entry, Source)


def _is_stream(entry: Any) -> bool:
    """Tell whether an entry is an open file that can be read only once."""
    return _is_file(entry) and not (hasattr(entry, "seekable") and entry.seekable())


def _content(file: Any, name: str) -> bytes:
    """Return all of an open file, and leave its position as it was if that is possible."""
    if getattr(file, "closed", False) or hasattr(file, "encoding"):
        raise ValueError(f'{name} is a file that is closed or open as text. Open it with "rb".')
    if _is_stream(file):
        return file.read()
    position = file.tell()
    file.seek(0)
    content = file.read()
    file.seek(position)
    return content


def _snapshot(entry: Any, index: int) -> Any:
    """Return an entry as it is now. A generator may reuse or close it for the next."""
    if isinstance(entry, MaskedImage):
        return MaskedImage(_snapshot(entry.image, index), _snapshot(entry.mask, index))
    if isinstance(entry, Image.Image):
        copy = entry.copy()
        copy.format = entry.format
        return copy
    if isinstance(entry, np.ndarray | bytearray) and not isinstance(entry, np.memmap):
        return entry.copy()
    return _content(entry, f"Image {index}") if _is_file(entry) else entry


def _is_one_array(X: Any, what: str, channel_axis: int | None) -> bool:
    """Tell whether an array of numbers is one image, and not a batch."""
    if len(X.shape) != 3:
        return len(X.shape) < 3
    bands_first = channel_axis is not None and channel_axis % 3 != 2
    return what == "image" and (X.shape[2] <= MAX_COLOR_BANDS or bands_first)


def _holds_numbers(X: Any) -> bool:
    # Arrays of other libraries have types of their own, and hold nothing but numbers.
    dtype = getattr(X, "dtype", None)
    if isinstance(dtype, np.dtype):
        return hasattr(X, "shape") and dtype.kind not in "OSUT"
    return len(getattr(X, "shape", ())) > 1


def listed(X: Any, what: str = "image", channel_axis: int | None = None) -> list[Any]:
    """Return the entries of any container with one entry for each image.

    The list can be read again and again, even if ``X`` is a generator.
    """
    if hasattr(X, "iloc") or (hasattr(X, "columns") and hasattr(X, "__array__")):
        X = np.asarray(X)  # A data frame would yield its columns or their names.
    single = isinstance(X, (*_ONE_IMAGE, Mapping, Set)) or _is_file(X)
    if _holds_numbers(X):
        single = _is_one_array(X, what, channel_axis)
    elif isinstance(X, np.ndarray) and X.ndim != 1:
        if X.ndim != 2 or X.shape[1] != 1:
            raise ValueError(f"Expected one column of images, but the input has shape {X.shape}.")
        X = X[:, 0]
    if single or not (isinstance(X, Iterable) or hasattr(X, "__getitem__")):
        shape = f" of shape {tuple(X.shape)}" if hasattr(X, "shape") else ""
        raise ValueError(
            f"Expected a list with one {what} per entry, but got a single {type(X).__name__}"
            f"{shape}. Wrap one image in a list. For a folder, list its files, or see "
            "datasets.load_image_folder if it has a subfolder for each class."
        )

    if hasattr(X, "shape") and not isinstance(X, Iterable):
        entries = [X[index] for index in range(X.shape[0])]
    elif isinstance(X, Sequence) or hasattr(X, "shape"):
        entries = list(X)
    else:
        # Without __iter__, the end is where the length says: indexing may not raise beyond it.
        indexed = hasattr(X, "__len__") and not isinstance(X, Iterable)
        found = (X[index] for index in range(len(X))) if indexed else X
        entries = [_snapshot(entry, index) for index, entry in enumerate(found)]
    if not entries:
        raise ValueError(f"Expected at least one {what}, but the input is empty.")
    return entries


def _path_of(entry: Any) -> str | None:
    """Return the path that an entry is, if it is one."""
    if isinstance(entry, str):
        return str(entry)
    if isinstance(entry, bytes):
        # Every format has a null or a line break among its first bytes, and paths have none.
        is_path = entry and b"\0" not in entry and b"\n" not in entry
        return os.fsdecode(entry) if is_path else None
    return os.fsdecode(entry) if isinstance(entry, os.PathLike) else None


def _with_path(name: str, path: str | None) -> str:
    return name if path is None else f"{name} ({path})"


def _raster(entry: Any, name: str, channel_axis: int | None, bgr: bool) -> Raster:
    path = _path_of(entry)
    if path is not None:
        return FileRaster(path, name, channel_axis, bgr)
    if isinstance(entry, Image.Image):
        return pillow_raster(entry, name)
    if isinstance(entry, bytes | bytearray | memoryview):
        return FileRaster(bytes(entry), name, channel_axis, bgr)
    if _is_file(entry):
        return FileRaster(_content(entry, name), name, channel_axis, bgr)
    return array_raster(entry, name, channel_axis, bgr)


def _label_raster(entry: Any, name: str) -> Raster:
    """Return the raster of a mask or a label map, in which any band that may be alpha is."""
    shape: Sequence[int] = getattr(entry, "shape", ())
    # These have at most four bands, so their axis is plain to see.
    bands_first = len(shape) == 3 and shape[0] <= MAX_COLOR_BANDS < shape[2]
    raster = _raster(
        entry, _with_path(name, _path_of(entry)), 0 if bands_first else None, bgr=False
    )
    alpha = raster.layout.alpha
    if alpha is not None and alpha.evidence is Evidence.PADDING and not judge_alpha(raster):
        raster.layout = raster.layout._replace(alpha=None)
    return raster


def _as_source(entry: Any, name: str, channel_axis: int | None, bgr: bool) -> Source:
    path = None
    raster: Raster
    if type(entry) is np.ndarray:  # Small arrays come by the thousand.
        raster = array_raster(entry, name, channel_axis, bgr)
    elif isinstance(entry, Source):
        return entry
    elif isinstance(entry, MaskedImage):
        image = _as_source(entry.image, name, channel_axis, bgr)
        return MaskedSource(image, _label_raster(entry.mask, f"The mask of {name.lower()}"))
    else:
        path = _path_of(entry)
        name = _with_path(name, path)
        raster = _raster(entry if path is None else path, name, channel_axis, bgr)
    layout = raster.layout
    if layout.alpha is not None and layout.alpha.evidence is not Evidence.FORMAT:
        # A file remembers the answer.
        is_alpha = raster.has_alpha() if isinstance(raster, FileRaster) else judge_alpha(raster)
        layout = layout if is_alpha else layout._replace(alpha=None)
    return RasterSource(raster, layout, name, path)


def as_sources(X: Any, channel_order: str = "rgb", channel_axis: int | None = None) -> list[Source]:
    """Return a source for each image, named by its number. Sources pass through as they are."""
    shape: Sequence[int] = getattr(X, "shape", ())
    if channel_axis == 1 and len(shape) == 4 and shape[1] < min(shape[2:]):
        raise ValueError(
            f"channel_axis counts the axes of one image. For a batch of shape {tuple(shape)} "
            f"with {shape[1]} bands, set channel_axis=0."
        )
    bgr = channel_order == "bgr"
    entries = listed(X, "image", channel_axis)
    return [_as_source(entry, f"Image {k}", channel_axis, bgr) for k, entry in enumerate(entries)]


def array_source(array: Any, name: str) -> Source:
    """Return the source of a feature map: no band is alpha, and the last axis holds the bands."""
    raster = array_raster(array, name, channel_axis=-1)
    return RasterSource(raster, raster.layout._replace(alpha=None), name)


def read_label_map(label_map: Any, name: str) -> Pixels:
    """Return a label map's stored values or palette indices, or its colours if it has them.

    Pixels that are transparent, NaN, masked or no-data lie outside ``valid``.
    """
    raster = _label_raster(label_map, name)
    if raster.layout.lossy:
        name = _with_path(name, _path_of(label_map))
        raise ValueError(
            f"{name} is compressed with loss, which makes up labels along every edge. "
            "Save the original as PNG or TIFF, or pass an array."
        )
    return filled(as_labels(raster.read(None), raster.layout))


def read_mask(mask: Any, name: str) -> BoolArray:
    """Return where a mask is set, as `MaskedImage` reads it."""
    raster = _label_raster(mask, name)
    return as_mask(raster.read(None), raster.layout)
