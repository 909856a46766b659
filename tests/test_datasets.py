from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from skl2emg import datasets


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def listing(root, loaded):
    return [(Path(path).relative_to(root).as_posix(), label) for path, label in zip(*loaded)]


def test_a_folder_of_classes(tmp_path):
    touch(
        tmp_path,
        "10/a.PNG",
        "2/x10.JpG",
        "2/x9.tiff",
        "2/deep/y.webp",
        "loose.png",
        "empty/notes.m",
    )
    touch(tmp_path, "2/Thumbs.db", "2/.DS_Store", "2/._x9.jpg", ".git/a.png", "__MACOSX/2/a.jpg")
    expected = [("2/deep/y.webp", "2"), ("2/x9.tiff", "2"), ("2/x10.JpG", "2"), ("10/a.PNG", "10")]
    assert listing(tmp_path, datasets.load_image_folder(tmp_path)) == expected
    with pytest.raises(ValueError, match="subfolder"):
        datasets.load_image_folder(tmp_path / "10")


def test_the_papers_layouts(tmp_path):
    touch(
        tmp_path,
        "coil/obj12__5.png",
        "coil/obj3__355.png",
        "coil/convert.pl",
        "corel/99.jpg",
        "corel/100.jpg",
    )
    assert listing(tmp_path, datasets.load_coil100(tmp_path / "coil")) == [
        ("coil/obj3__355.png", 3),
        ("coil/obj12__5.png", 12),
    ]
    assert datasets.load_corel(tmp_path / "corel")[1].tolist() == [0, 1]
    touch(tmp_path, "fmd/image/glass/a.jpg", "fmd/image/glass/x.asv", "fmd/mask/glass/a.jpg")
    [image], labels = datasets.load_fmd(tmp_path / "fmd")
    assert (Path(image.mask), *labels) == (tmp_path / "fmd/mask/glass/a.jpg", "glass")
    (tmp_path / "list.txt").write_bytes(b"\xef\xbb\xbf/a/abbey/1.jpg\r\n/b/bar/in/2.jpg\r\n\r\n")
    assert listing(tmp_path, datasets.load_sun397(tmp_path, tmp_path / "list.txt")) == [
        ("a/abbey/1.jpg", "abbey"),
        ("b/bar/in/2.jpg", "bar/in"),
    ]


def test_voc_lists(tmp_path):
    (main := tmp_path / "ImageSets/Main").mkdir(parents=True)
    (main / "cat_val.txt").write_bytes(b"000005 -1\r\n000007  0\r\n")
    (main / "bus_val.txt").write_bytes(b"000007 -1\n000005  1\n")
    touch(main, "val.txt", "cat_trainval.txt")
    paths, labels, classes = datasets.load_voc2007(tmp_path, "val")
    assert ([Path(p).name for p in paths], labels.tolist(), classes) == (
        ["000007.jpg", "000005.jpg"],
        [[-1, 0], [1, -1]],
        ["bus", "cat"],
    )
    (main / "dog_val.txt").write_text("000005 yes\n")
    with pytest.raises(ValueError, match=r"dog_val.txt has '000005 yes'"):
        datasets.read_voc_lists(main, "val")


def test_tiles_keep_their_mask():
    image = np.where(np.eye(6, 9), np.nan, np.arange(54.0).reshape(6, 9))
    tiles, grid = datasets.tile_image(image, 4, 2)
    assert grid == (2, 3)
    assert_array_equal(tiles[4].filled(np.nan), image[2:, 2:6])
