"""Finding the image files in a folder: each one once, and nothing that would be mislabelled."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePath
from typing import NamedTuple

from skl2emg._io._files import SUFFIXES

_HIDDEN = (".", "__MACOSX", "@eaDir")
# Images that cannot be read. Skipping them like other files would silently thin out a class.
_OTHER_IMAGE_SUFFIXES = (
    *(".heic", ".heif", ".hif", ".jxl", ".jxr", ".exr", ".hdr", ".psd", ".xcf", ".svg", ".eps"),
    *(".tga", ".pcx", ".ico", ".dds", ".qoi", ".sgi", ".ras", ".pam", ".xbm", ".xpm"),
    *(".arw", ".cr2", ".cr3", ".crw", ".dng", ".nef", ".orf", ".pef", ".raf", ".raw", ".rw2"),
    *(".dcm", ".dicom", ".ima", ".nii", ".nii.gz", ".nrrd", ".mha", ".mhd", ".fit", ".fits"),
    *(".czi", ".nd2", ".lif", ".lsm", ".oib", ".svs", ".ndpi", ".dm3", ".dm4", ".mrc", ".emd"),
)
_SPLIT = re.compile(r"(train(ing)?|test(ing)?|val(id(ation)?)?|eval|dev|holdout)(set)?")
_MASK = re.compile(r"(mask|label|annotation|seg|segmentation|gt|groundtruth|ground|truth)s?")
_IMAGE = re.compile(r"(image|img|photo|raw)s?")


class _File(NamedTuple):
    path: Path
    real_path: str
    linked: bool  # Whether a link lies on the way to it.


def _natural(path: Path) -> tuple[list[int | str], str]:
    """Order 2 before 10, and the same way on every system."""
    # Text and numbers alternate, beginning with text.
    parts = re.split(r"([0-9]+)", path.name)
    return [int(part) if k % 2 else part.lower() for k, part in enumerate(parts)], path.name


def visible_entries(folder: Path) -> list[Path]:
    """Return what a folder holds, in natural order, without hidden and system files."""
    entries = [path for path in folder.iterdir() if not path.name.startswith(_HIDDEN)]
    return sorted(entries, key=_natural)


def _walk(folder: Path, trail: Sequence[Path], linked: bool) -> Iterator[_File]:
    """Yield the files under a folder. ``trail`` has the real path of each folder on the way."""
    for path in visible_entries(folder):
        is_link = path.is_symlink()
        real_path = Path(os.path.realpath(path)) if is_link else trail[-1] / path.name
        if not path.is_dir():
            yield _File(path, str(real_path), linked or is_link)
        elif not any(passed.is_relative_to(real_path) for passed in trail):  # It is no loop.
            yield from _walk(path, [*trail, real_path], linked or is_link)


def find_images(folder: Path, pattern: str | None = None, skip_loose: bool = False) -> list[Path]:
    """Return the images under a folder in natural order, each once.

    ``pattern`` is matched against the ends of the paths, whatever their case. ``skip_loose``
    leaves out files that lie in no subfolder.
    """
    files = list(_walk(folder, [folder.resolve()], linked=False))
    if skip_loose:
        files = [file for file in files if file.path.parent != folder]
    if pattern is not None:
        # PurePath.match takes ** for exactly one folder, where people mean any number.
        ending = pattern.lower().removeprefix("**/")
        files = [file for file in files if PurePath(str(file.path).lower()).match(ending)]
    for file in files:
        if file.path.name.lower().endswith(_OTHER_IMAGE_SUFFIXES):
            raise ValueError(
                f"{file.path} is an image in a format that cannot be read "
                f"({file.path.suffix[1:].upper()}). Convert such files to PNG or TIFF, or leave "
                'them out with load_image_folder\'s pattern=, as in pattern="*.jpg".'
            )
    images = [file for file in files if file.path.suffix.lower() in SUFFIXES]
    # Of several ways to one file, the one without links says where it belongs.
    chosen: dict[str, _File] = {}
    for file in sorted(images, key=lambda file: file.linked):
        chosen.setdefault(file.real_path, file)
    return [file.path for file in images if chosen[file.real_path] is file]


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+|\d+", name.lower())


def check_not_split(folder: Path, images: Sequence[PurePath]) -> None:
    """Refuse a folder whose subfolders are not classes. ``images`` are relative to it."""
    subfolders: dict[str, set[str]] = {}
    for image in images:
        subfolders.setdefault(image.parts[0], set()).update(image.parent.parts[1:2])
    # "train" and "test tube" may well be classes, so one such word proves nothing.
    suspects = [name for name in subfolders if any(map(_SPLIT.fullmatch, _words(name)))]
    plain = [name for name in suspects if _SPLIT.fullmatch(name.lower())]
    nested = [name for name in suspects if len(subfolders[name]) > 1]
    if len(suspects) == len(subfolders) or len(plain) > 1 or len(nested) > 1:
        first = min(suspects, key=lambda name: "train" not in name.lower())
        raise ValueError(
            f"{folder} is already split into {', '.join(suspects)}, which are not classes. Load "
            f"each part on its own, as in load_image_folder({str(folder / first)!r})."
        )


def check_no_masks(folder: Path, images: Sequence[PurePath]) -> None:
    """Refuse masks or copies that lie beside the images. ``images`` are relative to the folder."""
    advice = (
        'Choose the images with pattern=, as in "*.jpg", "*[0-9].png" or "images/*"; '
        'pattern="*" takes them all.'
    )
    # A mask and its image have the same path, apart from words such as "mask" and "image".
    pictures: dict[tuple[str, ...], PurePath] = {}
    masks: dict[tuple[str, ...], PurePath] = {}
    for image in images:
        label, *inner = image.with_suffix("").parts
        words = _words(" ".join(inner))
        # The class counts as a whole, because "face" and "face mask" may both be classes.
        words.append("".join(_words(label)))
        key = tuple(word for word in words if not _MASK.fullmatch(word))
        kind = pictures if len(key) == len(words) else masks
        kind[tuple(word for word in key if not _IMAGE.fullmatch(word))] = image
    for key, mask in masks.items():
        if key in pictures:
            raise ValueError(f"{folder / mask} seems to be the mask of {pictures[key]}. {advice}")

    # A few names may repeat by chance, as 1.jpg and 1.png do in a collection from the web.
    counts = Counter(image.with_suffix("") for image in images)
    twins = [image for image in images if counts[image.with_suffix("")] > 1]
    if 2 * len(twins) > len(images):
        raise ValueError(
            f"Most images in {folder} have a mask or a copy of the same name, as {twins[0]} and "
            f"{twins[1]} do. {advice}"
        )
