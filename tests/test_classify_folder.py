import runpy
from pathlib import Path

import joblib
import numpy as np
import openpyxl
import pytest
from PIL import Image

from skl2emg.datasets import load_textures

EXAMPLE = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "classify_folder.py"))
main = EXAMPLE["main"]

# A spreadsheet would take these for a number, a formula and a date. Matplotlib would fail on $^$.
BRICK, GRASS, GRAVEL = "007", "=1+$^$", "1-2"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Two classes of mixed sizes, with grass among the bricks, and a class of one image."""
    monkeypatch.chdir(tmp_path)
    tiles, _ = load_textures(64)
    classes = {BRICK: [*tiles[:6], tiles[100]], GRASS: tiles[64:70], GRAVEL: tiles[128:129]}
    for label, images in classes.items():
        Path("images", label).mkdir(parents=True)
        for number, image in enumerate(images):
            Image.fromarray(image[:, : 48 + 16 * (number % 2)]).save(f"images/{label}/{number}.png")
    return Path("images")


def test_it_reports_on_an_awkward_folder(folder, capsys):
    Path("results").mkdir()
    Path("results/report.xlsx").write_text("mine")
    (folder / BRICK / "broken.png").write_bytes(b"not an image")

    main([str(folder), "--folds", "2", "--skip-unusable"])

    printed = capsys.readouterr().out
    assert "broken.png" in printed
    assert f"The class {GRAVEL} has one image" in printed
    assert Path("results/report.xlsx").read_text() == "mine"
    assert joblib.load("results-2/model.joblib").predict([folder / GRASS / "0.png"]) == [GRASS]
    for picture in ("confusion_matrix.png", "doubtful_labels.png"):
        with Image.open(f"results-2/{picture}") as image:
            image.verify()

    workbook = openpyxl.load_workbook("results-2/report.xlsx")
    assert {cell.data_type for sheet in workbook for row in sheet for cell in row} == {"s", "n"}
    _, *doubts = workbook["Doubtful labels"].values
    name, label, _, likeliest = doubts[0]
    assert (Path(name), label, likeliest) == (Path(BRICK, "6.png"), BRICK, GRASS)
    assert len(doubts) == 13
    _, *confusion = workbook["Confusion matrix"].values
    assert {label: sum(row) for label, *row in confusion} == {BRICK: 7, GRASS: 6, GRAVEL: 0}


def test_it_lists_every_unusable_file_before_any_work(folder):
    whole = (folder / BRICK / "0.png").read_bytes()
    (folder / BRICK / "cut.png").write_bytes(whole[: len(whole) // 2])
    Image.new("L", (500, 8)).save(folder / GRASS / "strip.png")
    with pytest.raises(SystemExit, match=r"(?s)--skip-unusable.*cut\.png.*strip\.png"):
        main([str(folder)])
    assert not Path("results").exists()


@pytest.mark.parametrize(
    ("output", "message"), [("images", "is in use"), ("images/out", "become a class")]
)
def test_it_refuses_an_output_among_the_users_files(folder, output, message):
    with pytest.raises(SystemExit, match=message):
        main([str(folder), "--output", output])


@pytest.mark.parametrize("n_folds", [2, 3, 50])
def test_every_fold_is_trained_on_every_class(n_folds):
    labels = np.array(list("abbcccccdd"))
    folds = EXAMPLE["deal_folds"](labels, n_folds)
    assert labels[folds < 0].tolist() == ["a"]
    assert set(folds[1:]) == set(range(min(n_folds, 9)))
    for fold in set(folds[1:]):
        assert set(labels[folds != fold]) == set(labels)
