from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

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


def test_every_readable_format_is_listed_and_any_other_is_named(tmp_path):
    touch(tmp_path, "a/1.JPG", "a/2.avif", "b/1.jp2", "b/2.npy", "b/3.tif", "b/3.tif.msk")
    assert len(datasets.load_image_folder(tmp_path)[0]) == 5
    for name in ("b/4.HEIC", "b/4.dcm", "b/4.nii.gz", "c/4.cr2"):
        touch(tmp_path, name)
        with pytest.raises(ValueError, match=rf"{name[2:]} .*pattern="):
            datasets.load_image_folder(tmp_path)
        chosen = datasets.load_image_folder(tmp_path, pattern="*.jpg")
        assert listing(tmp_path, chosen) == [("a/1.JPG", "a")]
        (tmp_path / name).unlink()


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (["train/a/1.png", "train/b/1.png", "test/a/1.png"], "split into test, train"),
        (["Training/a/1.png", "Validation/2.png", "extra/3.png"], "split"),
        (["seg_train/a/1.png", "seg_test/a/1.png"], "split"),
        (["train/a/1.png", "train/b/1.png"], "split"),
        (["unpacked/a/1.png", "unpacked/b/1.png"], "subfolders of unpacked"),
        (["a/1.png", "a/1_mask.png", "b/2.png"], "1_mask.png seems to be the mask"),
        (["a/img_1.png", "a/GT_1.png", "b/2.png"], "mask"),
        (["a/images/1.jpg", "a/masks/1.png", "b/images/1.jpg"], "mask"),
        (["image/a/1.jpg", "mask/a/1.jpg"], "mask"),
        (["a/1.jpg", "a/1.png", "b/2.jpg", "b/2.png"], "mask or a copy"),
    ],
)
def test_a_folder_that_would_be_mislabelled_is_refused(tmp_path, names, cause):
    touch(tmp_path, *names)
    with pytest.raises(ValueError, match=cause):
        datasets.load_image_folder(tmp_path)


def test_classes_may_have_such_names_and_a_pattern_chooses_files(tmp_path):
    classes = ["car", "face", "face_mask", "mask", "test_tube", "train"]
    touch(tmp_path, *(f"{name}/1.png" for name in classes))
    assert datasets.load_image_folder(tmp_path)[1].tolist() == classes
    touch(tmp_path, "car/1_mask.png")
    assert datasets.load_image_folder(tmp_path, pattern="*[0-9].png")[1].tolist() == classes
    assert len(datasets.load_image_folder(tmp_path, pattern="*")[1]) == 7


def test_links_are_followed_but_each_file_is_listed_once(tmp_path):
    touch(tmp_path, "set/a/1.png", "set/b/2.png", "elsewhere/3.png")
    links = {"a/up": "..", "a/top": "../..", "a/aside": "../b", "b/0.png": "../a/1.png"}
    for name, target in {**links, "self": ".", "c": "../elsewhere"}.items():
        (tmp_path / "set" / name).symlink_to(target)
    found = listing(tmp_path / "set", datasets.load_image_folder(tmp_path / "set"))
    assert found == [("a/1.png", "a"), ("b/2.png", "b"), ("c/3.png", "c")]


@pytest.mark.parametrize(
    "content",
    [b"", b"\r\n", *("é 1".encode(name) for name in ("cp1252", "utf-16")), b"1\0 \x001\0"],
)
def test_a_list_that_cannot_be_read_is_named(tmp_path, content):
    (tmp_path / "cat_test.txt").write_text("é -1", "utf-8")
    (tmp_path / "dog_Test.TXT").write_text("é 1", "utf-8")
    assert datasets.read_voc_lists(tmp_path, "test")[2] == ["cat", "dog"]
    (tmp_path / "dog_Test.TXT").write_bytes(content)
    with pytest.raises(ValueError, match=r"dog_Test\.TXT"):
        datasets.read_voc_lists(tmp_path, "test")
    with pytest.raises(ValueError, match=r"dog_Test\.TXT"):
        datasets.load_sun397(tmp_path, tmp_path / "dog_Test.TXT")


def test_the_mvtec_layout(tmp_path):
    defect = np.eye(4, 6, dtype=bool)
    names = ["train/good/0.png", "test/good/0.png", "test/crack/0.jpg", "test/crack/1.png"]
    masks = {"ground_truth/crack/0_mask.png": defect, "ground_truth/crack/1.png": ~defect}
    touch(tmp_path, *names, *masks)
    for name in names:
        Image.new("L", (6, 4)).save(tmp_path / name)
    for name, mask in masks.items():
        Image.fromarray(mask).save(tmp_path / name)
    found = datasets.load_mvtec(tmp_path)
    assert found.train == [str(tmp_path / names[0])]
    assert listing(tmp_path, (found.test, found.kinds)) == [
        ("test/crack/0.jpg", "crack"),
        ("test/crack/1.png", "crack"),
        ("test/good/0.png", "good"),
    ]
    assert found.labels.tolist() == [-1, -1, 1]
    assert_array_equal(found.masks, [defect, ~defect, np.zeros((4, 6))])
    (tmp_path / "ground_truth/crack/1.png").unlink()
    with pytest.raises(ValueError, match=r"1\.png has no mask"):
        datasets.load_mvtec(tmp_path)
    with pytest.raises(ValueError, match="train/good/"):
        datasets.load_mvtec(tmp_path / "test")


def test_a_folder_without_classes_says_how_to_list_it(tmp_path):
    touch(tmp_path, "a.png", "b.png")
    with pytest.raises(ValueError, match=r"no classes.*glob\.glob"):
        datasets.load_image_folder(tmp_path)


def test_a_folder_may_start_at_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))
    touch(tmp_path, "parts/good/a.png")
    assert listing(tmp_path, datasets.load_image_folder("~/parts")) == [
        ("parts/good/a.png", "good")
    ]
