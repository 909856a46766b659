"""Finding the image files in a folder: each one once, and nothing that would be mislabelled."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePath
from typing import Any, NamedTuple

_HIDDEN = (".", "__MACOSX", "@eaDir")
_IMAGE_SUFFIXES = (
    *(".jfif", ".jpe", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".btf", ".bmp", ".gif", ".webp"),
    *(".avif", ".jp2", ".j2k", ".j2c", ".jpf", ".jpx"),
    *(".pbm", ".pgm", ".ppm", ".pnm", ".pfm", ".npy"),
)
# Images that cannot be read. Skipping them like other files would silently thin out a class.
_OTHER_IMAGE_SUFFIXES = (
    *(".heic", ".heif", ".hif", ".jxl", ".jxr", ".exr", ".hdr", ".psd", ".xcf", ".svg", ".eps"),
    *(".tga", ".pcx", ".ico", ".dds", ".qoi", ".sgi", ".ras", ".pam", ".xbm", ".xpm"),
    *(".arw", ".cr2", ".cr3", ".crw", ".dng", ".nef", ".orf", ".pef", ".raf", ".raw", ".rw2"),
    *(".dcm", ".dicom", ".ima", ".nii", ".nii.gz", ".nrrd", ".mha", ".mhd", ".fit", ".fits"),
    *(".czi", ".nd2", ".lif", ".lsm", ".oib", ".svs", ".ndpi", ".dm3", ".dm4", ".mrc", ".emd"),
)
_NUMBER = re.compile(r"([0-9]+)")
_SPLIT = re.compile(r"(train(ing)?|test(ing)?|val(id(ation)?)?|eval|dev|holdout)(set)?")
_MASK = re.compile(r"(mask|label|annotation|seg|segmentation|gt|groundtruth|ground|truth)s?")
_IMAGE = re.compile(r"(image|img|photo|raw)s?")
_PATTERN_ADVICE = (
    'Choose the images with pattern=, as in "*.jpg", "*[0-9].png" or "images/*"; '
    'pattern="*" takes them all.'
)


class File(NamedTuple):
    """A file under a folder. It is made of strings, because a Path for each of many is slow."""

    path: str
    parts: tuple[str, ...]  # The names of the subfolders that lead to it, and then its own.
    real_path: str
    linked: bool  # Whether a link lies on the way to it.

    @property
    def stem(self) -> str:
        return os.path.splitext(self.parts[-1])[0]

    @property
    def suffix(self) -> str:
        return os.path.splitext(self.parts[-1])[1]


def _natural(entry: os.DirEntry[str]) -> tuple[list[int | str], str]:
    """Order 2 before 10, and the same way on every system."""
    # Text and numbers alternate, beginning with text.
    parts: list[Any] = _NUMBER.split(entry.name.lower())
    parts[1::2] = map(int, parts[1::2])
    return parts, entry.name


def visible_entries(folder: str | Path) -> list[os.DirEntry[str]]:
    """Return what a folder holds, in natural order, without hidden and system files."""
    with os.scandir(folder) as entries:
        visible = [entry for entry in entries if not entry.name.startswith(_HIDDEN)]
    return sorted(visible, key=_natural)


def _walk(folder: File, trail: Sequence[str] = ()) -> Iterator[File]:
    """Yield the files under a folder. ``trail`` has the real path of each folder above it."""
    trail = [*trail, folder.real_path]
    prefix = os.path.join(folder.real_path, "")
    for entry in visible_entries(folder.path):
        is_link = entry.is_symlink()
        real_path = os.path.realpath(entry.path) if is_link else prefix + entry.name
        file = File(entry.path, (*folder.parts, entry.name), real_path, folder.linked or is_link)
        # A link to itself makes is_dir raise.
        is_folder = os.path.isdir(entry.path) if is_link else entry.is_dir()
        if not is_folder:
            yield file
        elif not any(PurePath(passed).is_relative_to(real_path) for passed in trail):  # No loop.
            yield from _walk(file, trail)


def find_images(folder: Path, pattern: str | None = None, skip_loose: bool = False) -> list[File]:
    """Return the images under a folder in natural order, each once.

    ``pattern`` is matched against the ends of the paths, whatever their case. ``skip_loose``
    leaves out files that lie in no subfolder.
    """
    files = list(_walk(File(str(folder), (), os.path.realpath(folder), linked=False)))
    if skip_loose:
        files = [file for file in files if len(file.parts) > 1]
    if pattern is not None:
        # PurePath.match takes ** for exactly one folder, where people mean any number.
        ending = pattern.lower().removeprefix("**/")
        files = [file for file in files if PurePath(file.path.lower()).match(ending)]
    images = []
    for file in files:
        name = file.parts[-1].lower()
        if name.endswith(_IMAGE_SUFFIXES):
            images.append(file)
        elif name.endswith(_OTHER_IMAGE_SUFFIXES):
            raise ValueError(
                f"{file.path} is an image in a format that cannot be read "
                f"({file.suffix[1:].upper()}). Convert such files to PNG or TIFF, or leave "
                'them out with load_image_folder\'s pattern=, as in pattern="*.jpg".'
            )
    # Of several ways to one file, the one without links says where it belongs.
    chosen: dict[str, File] = {}
    for file in sorted(images, key=lambda file: file.linked):
        chosen.setdefault(file.real_path, file)
    return [file for file in images if chosen[file.real_path] is file]


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+|\d+", name.lower())


def inner_folders(images: Sequence[File]) -> dict[str, set[str]]:
    """Return, for each first folder of the images' paths, the names of the second ones."""
    found: dict[str, set[str]] = {}
    for first, *others in dict.fromkeys(image.parts[:-1] for image in images):
        found.setdefault(first, set()).update(others[:1])
    return found


def check_not_split(folder: Path, images: Sequence[File]) -> None:
    """Refuse a folder whose subfolders are not classes."""
    subfolders = inner_folders(images)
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


def _check_no_named_masks(images: Sequence[File]) -> None:
    """Refuse two images with the same path, apart from words such as "mask" and "image"."""
    names = {name for image in images for name in image.parts}
    if not _MASK.search(" ".join(names).lower()):
        return
    pictures: dict[tuple[str, ...], File] = {}
    masks: dict[tuple[str, ...], File] = {}
    for image in images:
        label, *inner = image.parts[:-1]
        words = _words(" ".join([*inner, image.stem]))
        # The class counts as a whole, because "face" and "face mask" may both be classes.
        words.append("".join(_words(label)))
        key = tuple(word for word in words if not _MASK.fullmatch(word))
        kind = pictures if len(key) == len(words) else masks
        kind[tuple(word for word in key if not _IMAGE.fullmatch(word))] = image
    for key, mask in masks.items():
        if key in pictures:
            picture = os.path.join(*pictures[key].parts)
            raise ValueError(f"{mask.path} seems to be the mask of {picture}. {_PATTERN_ADVICE}")


def check_no_masks(folder: Path, images: Sequence[File]) -> None:
    """Refuse masks or copies that lie beside the images."""
    _check_no_named_masks(images)
    # A few names may repeat by chance, as 1.jpg and 1.png do in a collection from the web.
    stems = [image.path.rpartition(".")[0] for image in images]
    counts = Counter(stems)
    twins = [image for image, stem in zip(images, stems) if counts[stem] > 1]
    if 2 * len(twins) > len(images):
        first, second = (os.path.join(*twin.parts) for twin in twins[:2])
        raise ValueError(
            f"Most images in {folder} have a mask or a copy of the same name, as {first} and "
            f"{second} do. {_PATTERN_ADVICE}"
        )
