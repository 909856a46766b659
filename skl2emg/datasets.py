"""Readers for folders of images, and small sets to try things on."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from skl2emg._compute import Array
from skl2emg._io import SUFFIXES, MaskedImage, as_sources

__all__ = [
    "load_coil100",
    "load_corel",
    "load_fmd",
    "load_image_folder",
    "load_sun397",
    "load_textures",
    "load_voc2007",
    "read_voc_lists",
    "tile_image",
]

Folder = str | os.PathLike[str]
_SYSTEM_FOLDERS = ("__MACOSX", "@eaDir")


def _natural(path: Path) -> list[Any]:
    """Order 2 before 10, and the same way on every system."""
    parts = re.split(r"([0-9]+)", path.name)
    return [[int(part) if k % 2 else part.lower() for k, part in enumerate(parts)], path.name]


def _visible(folder: Path) -> list[Path]:
    hidden = (".", *_SYSTEM_FOLDERS)
    return sorted((p for p in folder.iterdir() if not p.name.startswith(hidden)), key=_natural)


def _images_under(folder: Path) -> Iterator[Path]:
    for path in _visible(folder):
        if path.is_dir():
            yield from _images_under(path)
        elif path.suffix.lower() in SUFFIXES:
            yield path


def _as_set(
    entries: list[tuple[Path, Any]], folder: Folder, layout: str
) -> tuple[list[str], Array]:
    if not entries:
        raise ValueError(f"Found no images in {folder}. Expected {layout}.")
    return [str(path) for path, _ in entries], np.array([label for _, label in entries])


def load_image_folder(path: Folder) -> tuple[list[str], Array]:
    """List a folder that has one subfolder for each class.

    This is also the layout of KTH-TIPS, Scene-15, CUReT, UMD and Caltech-256. Subfolders are
    searched to any depth. Hidden files, files without an image's suffix, and files outside any
    subfolder are skipped.

    Parameters
    ----------
    path : str or path
        The folder.

    Returns
    -------
    paths : list of str
        The images, in natural order.
    labels : array of str
        The name of each one's subfolder.
    """
    classes = [folder for folder in _visible(Path(path)) if folder.is_dir()]
    entries = [(image, folder.name) for folder in classes for image in _images_under(folder)]
    return _as_set(entries, path, "one subfolder of images for each class")


def load_fmd(path: Folder) -> tuple[list[MaskedImage], Array]:
    """List the Flickr Material Database: ``image/<class>/`` beside ``mask/<class>/``.

    Returns one `MaskedImage` and one label for each photograph.
    """
    images, masks = Path(path, "image"), Path(path, "mask")
    paths, labels = load_image_folder(images)
    return [MaskedImage(p, str(masks / Path(p).relative_to(images))) for p in paths], labels


def _numbered(path: Folder, pattern: str, layout: str) -> tuple[list[str], Array]:
    matches = [(p, re.fullmatch(pattern, p.stem, re.IGNORECASE)) for p in _images_under(Path(path))]
    return _as_set([(p, int(match[1])) for p, match in matches if match], path, layout)


def load_coil100(path: Folder) -> tuple[list[str], Array]:
    """List COIL-100, a flat folder of ``obj<N>__<angle>.png``, with N as the label."""
    return _numbered(path, r"obj(\d+)__\d+", "files such as obj7__45.png")


def load_corel(path: Folder) -> tuple[list[str], Array]:
    """List Corel Wang, a folder of ``<N>.jpg``, with N // 100 as the label."""
    paths, numbers = _numbered(path, r"(\d+)", "files such as 714.jpg")
    return paths, numbers // 100


def _lines(path: Path) -> list[str]:
    return [line.strip() for line in path.read_text("utf-8-sig").splitlines() if line.strip()]


def load_sun397(path: Folder, list_file: Folder) -> tuple[list[str], Array]:
    """List one partition of SUN-397, such as ``Training_01.txt``.

    A line ``/a/apartment_building/outdoor/x.jpg`` is an image under ``path``, and its label is
    ``apartment_building/outdoor``.
    """
    names = [line.replace("\\", "/").strip("/").split("/") for line in _lines(Path(list_file))]
    entries = [(Path(path, *parts), "/".join(parts[1:-1])) for parts in names]
    return _as_set(entries, list_file, "lines such as /a/abbey/x.jpg")


def read_voc_lists(path: Folder, split: str) -> tuple[list[str], Array, list[str]]:
    """Read PASCAL VOC's ``<class>_<split>.txt`` lists.

    Parameters
    ----------
    path : str or path
        The ``ImageSets/Main`` folder.
    split : str
        ``"train"``, ``"val"``, ``"trainval"`` or ``"test"``.

    Returns
    -------
    ids : list of str
        The images' names.
    labels : array of shape (n_images, n_classes)
        1 where the class is present, -1 where it is absent, and 0 where it is "difficult".
    classes : list of str
        The columns' names.
    """
    suffix = f"_{split}.txt"
    files = [file for file in _visible(Path(path)) if file.name.endswith(suffix)]
    if not files:
        raise ValueError(f"Found no <class>{suffix} lists in {path}.")
    columns = []
    for file in files:
        rows = [line.split() for line in _lines(file)]
        if wrong := [row for row in rows if len(row) != 2 or row[1] not in ("1", "0", "-1")]:
            raise ValueError(f"{file} has {' '.join(wrong[0])!r}; expected a name and 1, 0 or -1.")
        columns.append({name: int(label) for name, label in rows})
        if columns[-1].keys() != columns[0].keys():
            raise ValueError(f"{file} lists other images than {files[0]}.")
    labels = np.array([[column[name] for column in columns] for name in columns[0]])
    return list(columns[0]), labels, [file.name.removesuffix(suffix) for file in files]


def load_voc2007(path: Folder, split: str) -> tuple[list[str], Array, list[str]]:
    """List a ``VOC2007`` folder: paths, then labels and classes as in `read_voc_lists`."""
    ids, labels, classes = read_voc_lists(Path(path, "ImageSets", "Main"), split)
    return [str(Path(path, "JPEGImages", f"{name}.jpg")) for name in ids], labels, classes


def tile_image(
    image: Any, size: int, step: int | None = None
) -> tuple[list[Array], tuple[int, int]]:
    """Cut an image into square tiles, for a sliding window or to make many samples of one.

    Parameters
    ----------
    image : array, path, PIL image or MaskedImage
        One image.
    size : int
        The side of a tile.
    step : int, optional
        The pixels between tiles. By default they do not overlap.

    Returns
    -------
    tiles : list of arrays
        Views of the image, row by row.
    grid : (int, int)
        The rows and columns of tiles, to reshape one result for each into a map.

    Examples
    --------
    >>> import numpy as np
    >>> from skl2emg.datasets import tile_image
    >>> tiles, grid = tile_image(np.zeros((64, 100)), 32)
    >>> tiles[0].shape, grid
    ((32, 32), (2, 3))
    """
    picture, step = as_sources([image])[0].read(), size if step is None else step
    pixels = picture.values
    if not 0 < size <= min(pixels.shape[:2]) or step < 1:
        raise ValueError(f"Tiles of size {size} and step {step} do not fit in {pixels.shape[:2]}.")
    if picture.valid is not None:
        pixels = np.ma.masked_array(pixels, ~picture.valid[..., None].repeat(pixels.shape[2], 2))
    pixels = pixels[..., 0] if pixels.shape[2] == 1 else pixels
    rows, columns = (range(0, length - size + 1, step) for length in pixels.shape[:2])
    tiles = [pixels[r : r + size, c : c + size] for r in rows for c in columns]
    return tiles, (len(rows), len(columns))


def load_textures(size: int = 64) -> tuple[list[Array], Array]:
    """Return tiles of the photographs of brick, grass and gravel that scikit-image ships.

    No two tiles overlap. This needs scikit-image, which the ``examples`` extra installs.

    Parameters
    ----------
    size : int, default=64
        The side of a tile. The photographs are 512x512.

    Returns
    -------
    tiles : list of uint8 arrays
        The tiles.
    labels : array of str
        Their materials.
    """
    from skimage import data

    names = ["brick", "grass", "gravel"]
    tiles = [tile for name in names for tile in tile_image(getattr(data, name)(), size)[0]]
    return tiles, np.repeat(names, len(tiles) // len(names))
