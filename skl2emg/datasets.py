"""Readers for folders of images, and small sets to try things on."""

import os
import re
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.utils import Bunch

from skl2emg._compute import Array, BoolArray, IntArray
from skl2emg._io import (
    File,
    MaskedImage,
    as_sources,
    check_no_masks,
    check_not_split,
    find_images,
    inner_folders,
    read_mask,
    visible_entries,
)

__all__ = [
    "load_coil100",
    "load_corel",
    "load_fmd",
    "load_image_folder",
    "load_mvtec",
    "load_sun397",
    "load_textures",
    "load_voc2007",
    "read_voc_lists",
    "tile_image",
]

Folder = str | os.PathLike[str]

_COREL_CLASS_SIZE = 100


def _no_images(folder: Folder, layout: str) -> ValueError:
    return ValueError(f"Found no images in {folder}. Expected {layout}.")


def load_image_folder(path: Folder, *, pattern: str | None = None) -> tuple[list[str], Array]:
    """List the images and labels of a folder that has one subfolder for each class.

    No pixel is read, and the estimators take the paths as they are. Subfolders are searched to any
    depth. A file that several links lead to is listed once. Hidden files, files that are not
    images, and files outside any subfolder are skipped.

    The data sets KTH-TIPS, Scene-15, CUReT, UMD and Caltech-256 all have this layout.

    Parameters
    ----------
    path : str or path
        The folder.
    pattern : str, optional
        List only the files whose paths end like this, such as ``"*.jpg"`` or ``"images/*"``. Case
        is ignored. ``"*"`` also lists files that seem to be masks.

    Returns
    -------
    paths : list of str
        The images, in natural order: ``2.png`` comes before ``10.png``.
    labels : array of str of shape (n_images,)
        The name of each image's subfolder.

    Raises
    ------
    ValueError
        If the list would be wrong: some images are in a format that cannot be read, or masks lie
        beside the images, or the subfolders are ``train`` and ``test`` and not classes.

    See Also
    --------
    load_mvtec : Lists good and defective images, for finding defects.
    load_textures : Gives labelled images without any files of your own.

    Examples
    --------
    >>> import tempfile
    >>> from pathlib import Path
    >>> from PIL import Image
    >>> from skl2emg.datasets import load_image_folder
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     for phase in ["ferrite", "pearlite"]:
    ...         Path(folder, phase).mkdir()
    ...         Image.new("L", (32, 32)).save(Path(folder, phase, "1.png"))
    ...     paths, labels = load_image_folder(folder)
    >>> labels.tolist()
    ['ferrite', 'pearlite']
    """
    folder = Path(path).expanduser()
    images = find_images(folder, pattern, skip_loose=True)
    if not images and find_images(folder, pattern):
        raise ValueError(
            f"The images in {path} lie in no subfolder, so they have no classes. To list them "
            f"without labels, use sorted(glob.glob({str(folder / '*')!r}))."
        )
    if not images:
        matching = f" that match {pattern!r}" if pattern else ""
        raise _no_images(path, f"one subfolder of images{matching} for each class")
    check_not_split(folder, images)
    if pattern != "*":
        check_no_masks(folder, images)
    labels = [image.parts[0] for image in images]
    # An archive often unpacks into one more folder, whose name would become the only label.
    if pattern is None and len(set(labels)) == 1 and len(inner_folders(images)[labels[0]]) > 1:
        raise ValueError(
            f"All images in {path} lie in subfolders of {labels[0]}. If those are the classes, "
            f'load {folder / labels[0]}; if it is one class, pass pattern="*".'
        )
    return [image.path for image in images], np.array(labels)


def load_fmd(path: Folder) -> tuple[list[MaskedImage], Array]:
    """List the photographs and masks of the Flickr Material Database (FMD).

    Parameters
    ----------
    path : str or path
        The folder that holds ``image/<class>/`` and ``mask/<class>/``.

    Returns
    -------
    images : list of MaskedImage
        Each photograph with its mask.
    labels : array of str of shape (n_images,)
        The material in each photograph.

    See Also
    --------
    load_image_folder : Lists images that have no masks.
    """
    image_folder = Path(path, "image")
    paths, labels = load_image_folder(image_folder)
    mask_folder = str(Path(path, "mask"))
    masks = [mask_folder + image.removeprefix(str(image_folder)) for image in paths]
    return [MaskedImage(image, mask) for image, mask in zip(paths, masks)], labels


def _defect_masks(folder: Path, images: list[File]) -> list[BoolArray]:
    """Read the mask of each test image. A good image has no file, and gets an empty mask."""
    files = {
        (file.parts[0], file.stem.removesuffix("_mask")): file.path for file in find_images(folder)
    }
    masks = []
    for image, source in zip(images, as_sources([image.path for image in images])):
        kind = image.parts[0]
        if kind.lower() == "good":
            masks.append(np.zeros(source.header.shape, bool))
            continue
        if (kind, image.stem) not in files:
            raise ValueError(f"{image.path} has no mask {folder / kind / image.stem}_mask.png.")
        mask = read_mask(files[kind, image.stem], f"The mask of {image.parts[-1]}")
        if mask.shape != source.header.shape:
            raise ValueError(
                f"{image.path} is {source.header.shape} pixels, but its mask is {mask.shape}."
            )
        masks.append(mask)
    return masks


def load_mvtec(path: Folder) -> Bunch:
    """List the good and the defective images of one product, in the layout of MVTec AD.

    Parameters
    ----------
    path : str or path
        The folder that holds ``train/good/``, ``test/<kind>/`` and
        ``ground_truth/<kind>/<name>_mask.png``. Test images of the kind ``good`` need no masks.

    Returns
    -------
    sklearn.utils.Bunch
        With these attributes:

        train : list of str
            The good images to fit on.
        test : list of str
            The test images, in natural order.
        kinds : array of str
            The kind of each test image: ``"good"``, or its defect.
        labels : array of int
            1 for a good test image and -1 for any other, as outlier detectors predict.
        masks : list of bool arrays, or None
            For each test image, where its defects are. None without ``ground_truth/``.

    See Also
    --------
    skl2emg.DefectDetector : Learns from the good images, and finds the defects.
    """
    train_folder = Path(path, "train", "good")
    test_folder = Path(path, "test")
    mask_folder = Path(path, "ground_truth")
    train = find_images(train_folder) if train_folder.is_dir() else []
    test = find_images(test_folder, skip_loose=True) if test_folder.is_dir() else []
    if not train or not test:
        missing = test_folder if train else train_folder
        raise _no_images(missing, "one product's folder, with train/good/ and test/<kind>/")
    kinds = [image.parts[0] for image in test]
    return Bunch(
        train=[image.path for image in train],
        test=[image.path for image in test],
        kinds=np.array(kinds),
        labels=np.array([1 if kind.lower() == "good" else -1 for kind in kinds]),
        masks=_defect_masks(mask_folder, test) if mask_folder.is_dir() else None,
    )


def _numbered(path: Folder, stem: str, layout: str) -> tuple[list[str], IntArray]:
    """List the images whose names match an expression, with the number in its first group."""
    paths = []
    numbers = []
    for image in find_images(Path(path)):
        match = re.fullmatch(stem, image.stem, re.IGNORECASE)
        if match:
            paths.append(image.path)
            numbers.append(int(match[1]))
    if not paths:
        raise _no_images(path, layout)
    return paths, np.array(numbers)


def load_coil100(path: Folder) -> tuple[list[str], IntArray]:
    """List the images of COIL-100, which shows 100 objects from all sides.

    Parameters
    ----------
    path : str or path
        The folder that holds the files ``obj<N>__<angle>.png``.

    Returns
    -------
    paths : list of str
        The images, in natural order.
    labels : array of int of shape (n_images,)
        The number N of the object in each image.

    See Also
    --------
    skl2emg.ImageRetriever : Finds similar images, which is what this data set tests.
    """
    return _numbered(path, r"obj(\d+)__\d+", "files such as obj7__45.png")


def load_corel(path: Folder) -> tuple[list[str], IntArray]:
    """List the photographs of the Corel Wang data set.

    Parameters
    ----------
    path : str or path
        The folder that holds the files ``<N>.jpg``.

    Returns
    -------
    paths : list of str
        The images, in natural order.
    labels : array of int of shape (n_images,)
        The class of each image, which is ``N // 100``.

    See Also
    --------
    skl2emg.ImageRetriever : Finds similar images, which is what this data set tests.
    """
    paths, numbers = _numbered(path, r"(\d+)", "files such as 714.jpg")
    return paths, numbers // _COREL_CLASS_SIZE


def _lines(file: Path) -> list[str]:
    """Return the lines of a list file that are not blank."""
    text = file.read_text("utf-8-sig", errors="replace")
    # UTF-16 may pass for UTF-8, with a null beside every letter.
    if "\N{REPLACEMENT CHARACTER}" in text or "\0" in text:
        raise ValueError(f"{file} is not UTF-8 text. Save it again with that encoding.")
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    if not lines:
        raise ValueError(f"{file} lists no images.")
    return lines


def load_sun397(path: Folder, list_file: Folder) -> tuple[list[str], Array]:
    """List the images of one partition of the SUN-397 data set of scenes.

    Parameters
    ----------
    path : str or path
        The folder of the images.
    list_file : str or path
        A list such as ``Training_01.txt``, with lines such as
        ``/a/apartment_building/outdoor/x.jpg``.

    Returns
    -------
    paths : list of str
        The images, in the list's order.
    labels : array of str
        Their classes, such as ``apartment_building/outdoor``.

    See Also
    --------
    skl2emg.L2EMGClassifier : Classifies scenes.
    """
    paths = []
    labels = []
    for line in _lines(Path(list_file)):
        relative = line.replace("\\", "/").removeprefix("./").strip("/")
        # The first folder is the class's initial.
        match = re.fullmatch(r"\w/(.+)/[^/]+\.\w+", relative)
        if not match:
            raise ValueError(f"{list_file} has {line!r}; expected lines such as /a/abbey/x.jpg.")
        paths.append(str(Path(path, relative)))
        labels.append(match[1])
    return paths, np.array(labels)


def _read_voc_list(file: Path) -> dict[str, int]:
    """Return the label of each image in one class's list."""
    labels: dict[str, int] = {}
    for line in _lines(file):
        fields = line.split()
        if len(fields) != 2 or fields[1] not in ("1", "0", "-1"):
            raise ValueError(f"{file} has {line!r}; expected a name and 1, 0 or -1.")
        name, label = fields
        if labels.setdefault(name, int(label)) != int(label):
            raise ValueError(f"{file} gives {name} two different labels.")
    return labels


def read_voc_lists(path: Folder, split: str) -> tuple[list[str], IntArray, list[str]]:
    """Read the labels in PASCAL VOC's ``<class>_<split>.txt`` files.

    Parameters
    ----------
    path : str or path
        The ``ImageSets/Main`` folder.
    split : str
        ``"train"``, ``"val"``, ``"trainval"`` or ``"test"``.

    Returns
    -------
    ids : list of str
        The names of the images, without a folder or an extension.
    labels : array of int of shape (n_images, n_classes)
        1 where a class is present, -1 where it is absent, and 0 where it is "difficult".
    classes : list of str
        The class of each column.

    See Also
    --------
    load_voc2007 : Gives the paths of the images in place of their names.
    """
    suffix = f"_{split}.txt".lower()
    entries = visible_entries(Path(path))
    files = [Path(entry) for entry in entries if entry.name.lower().endswith(suffix)]
    if not files:
        raise ValueError(f"Found no <class>{suffix} lists in {path}.")
    columns = [_read_voc_list(file) for file in files]
    for file, column in zip(files, columns):
        if column.keys() != columns[0].keys():
            raise ValueError(f"{file} lists other images than {files[0]}.")
    ids = list(columns[0])
    labels = np.array([[column[name] for column in columns] for name in ids])
    return ids, labels, [file.name[: -len(suffix)] for file in files]


def load_voc2007(path: Folder, split: str) -> tuple[list[str], IntArray, list[str]]:
    """List the images and labels of one split of PASCAL VOC 2007.

    Parameters
    ----------
    path : str or path
        The ``VOC2007`` folder.
    split : str
        ``"train"``, ``"val"``, ``"trainval"`` or ``"test"``.

    Returns
    -------
    paths : list of str
        The images.
    labels : array of int of shape (n_images, n_classes)
        1 where a class is present, -1 where it is absent, and 0 where it is "difficult".
    classes : list of str
        The class of each column.

    See Also
    --------
    skl2emg.MultiLabelClassifier : Learns from these labels.
    """
    ids, labels, classes = read_voc_lists(Path(path, "ImageSets", "Main"), split)
    return [str(Path(path, "JPEGImages", f"{name}.jpg")) for name in ids], labels, classes


def tile_image(
    image: Any, size: int, step: int | None = None, *, channel_axis: int | None = None
) -> tuple[list[Array], tuple[int, int]]:
    """Cut an image into square tiles, for a sliding window or to make many samples of one.

    Parameters
    ----------
    image : array, path, PIL image or MaskedImage
        One image.
    size : int
        The side of a tile, in pixels. A strip at the edge that is too narrow for a tile is left
        out.
    step : int, optional
        The distance between neighbouring tiles, in pixels. By default it is ``size``.
    channel_axis : int, optional
        The axis of an array that holds its bands. The tiles always have their bands last.

    Returns
    -------
    tiles : list of arrays
        The tiles, row by row. They are views of the image, and not copies.
    grid : (int, int)
        The number of rows and of columns of tiles. Reshape one result for each tile to it, to get a
        map.

    See Also
    --------
    skl2emg.plotting.plot_map : Draws such a map over the image.

    Examples
    --------
    >>> import numpy as np
    >>> from skl2emg.datasets import tile_image
    >>> tiles, grid = tile_image(np.zeros((64, 100)), 32)
    >>> tiles[0].shape, grid
    ((32, 32), (2, 3))
    """
    step = size if step is None else step
    [source] = as_sources([image], channel_axis=channel_axis)
    shape = source.header.shape
    if not 0 < size <= min(shape) or step < 1:
        raise ValueError(
            f"size must be from 1 to {min(shape)} for an image of shape {shape}, and step must be "
            f"at least 1; got size={size} and step={step}."
        )
    values, valid = source.read()
    if valid is not None:
        missing = np.repeat(~valid[..., None], source.header.n_bands, axis=2)
        values = np.ma.masked_array(values, missing)
    if source.header.n_bands == 1:
        values = values[..., 0]
    tops = range(0, shape[0] - size + 1, step)
    lefts = range(0, shape[1] - size + 1, step)
    tiles = [values[top : top + size, left : left + size] for top in tops for left in lefts]
    return tiles, (len(tops), len(lefts))


def load_textures(size: int = 64) -> tuple[list[Array], Array]:
    """Return tiles of the photographs of brick, grass and gravel that scikit-image ships.

    No two tiles overlap. This needs scikit-image, which the ``examples`` extra installs.

    Parameters
    ----------
    size : int, default=64
        The side of a tile, in pixels. The photographs are grey, and 512x512.

    Returns
    -------
    tiles : list of uint8 arrays of shape (size, size)
        The tiles of brick, then those of grass, then those of gravel.
    labels : array of str of shape (n_tiles,)
        The material of each tile.

    See Also
    --------
    load_image_folder : Lists your own images.

    Examples
    --------
    >>> from skl2emg.datasets import load_textures
    >>> tiles, labels = load_textures(256)
    >>> len(tiles), labels[::4].tolist()
    (12, ['brick', 'grass', 'gravel'])
    """
    from skimage import data

    names = ["brick", "grass", "gravel"]
    tiles = [tile for name in names for tile in tile_image(getattr(data, name)(), size)[0]]
    return tiles, np.repeat(names, len(tiles) // len(names))
