"""Classify a folder that has one subfolder of images for each class.

This cross-validates a preset beside the two pipelines, and then fits the preset on all the images.
It saves a confusion matrix, the labels that are likeliest to be wrong, and the fitted model.
Without a folder, it uses tiles of the brick, grass and gravel photographs that scikit-image ships.
"""

import argparse
import itertools
import math
import sys
import time
from pathlib import Path

import joblib
import matplotlib.pyplot as plt
import numpy as np
import xlsxwriter
from sklearn.base import clone
from sklearn.metrics import ConfusionMatrixDisplay, confusion_matrix
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC, LinearSVC

import skl2emg as s

PRESETS = {"textures": s.SREMDClassifier, "scenes": s.L2EMGClassifier}
# The largest patch of any of the models.
LEAST_SIDE = 22
THUMBNAIL_SIDE = 256
N_DOUBTS_DRAWN = 12
N_DOUBTS_PRINTED = 3
# With more classes, the confusion matrix has no room for its numbers and names.
MAX_CLASSES_NAMED = 40
MAX_CAPTION_LETTERS = 30


def parse_options(arguments):
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("folder", nargs="?", type=Path)
    add("--output", type=Path, help="a new or empty folder; default: results, results-2 and so on")
    add("--preset", choices=PRESETS, default="textures", help="scenes also suits objects")
    add("--network", help="a pretrained network for the preset, such as facebook/dinov2-small")
    add("--folds", type=int, default=3, help="default: 3")
    add("--max-side", type=int, default=512, help="shrink larger images; default: 512")
    add("--pattern", help='use only the files that match, such as "*.tif"')
    add("--skip-unusable", action="store_true", help="leave out broken and tiny images")
    options = parser.parse_args(arguments)
    if options.folds < 2:
        parser.error("--folds must be at least 2.")
    if options.max_side < LEAST_SIDE:
        parser.error(f"--max-side must be at least {LEAST_SIDE}.")
    return options


def make_models(options):
    """Return the preset and then the two pipelines, by name."""
    preset = PRESETS[options.preset](network=options.network, max_side=options.max_side)
    describe = (
        s.RawFeatureBank(max_side=options.max_side, min_side=LEAST_SIDE),
        s.LocalGaussianExtractor(),
        s.LogEuclideanEmbedder(),
    )
    # The score counts every class equally, so the SVMs must not favour the large classes.
    fisher = make_pipeline(
        *describe,
        s.FisherVectorEncoder(),
        s.SpatialPyramidPooler(),
        LinearSVC(class_weight="balanced", random_state=0),
    )
    matching = make_pipeline(
        *describe,
        s.MixtureExtractor(),
        s.SREMDKernel(),
        SVC(kernel="precomputed", class_weight="balanced"),
    )
    return {type(preset).__name__: preset, "Fisher pipeline": fisher, "SR-EMD pipeline": matching}


def is_unused(path):
    return not path.exists() or (path.is_dir() and not any(path.iterdir()))


def choose_output(output, image_folder):
    """Return a folder for the results, in which nothing can be overwritten."""
    if output is None:
        numbered = (Path(f"results-{number}") for number in itertools.count(2))
        output = next(filter(is_unused, itertools.chain([Path("results")], numbered)))
    elif not is_unused(output):
        raise ValueError(f"{output} is in use. Give --output a new or empty folder.")
    if image_folder is not None and output.resolve().is_relative_to(image_folder.resolve()):
        raise ValueError(
            f"{output} is inside {image_folder}, where its pictures would become a class. "
            "Give --output a folder elsewhere."
        )
    return output


def thumbnail(image):
    """Return a small copy of an image, with the shape (height, width, bands)."""
    bank = s.RawFeatureBank("bands", max_side=THUMBNAIL_SIDE, min_side=LEAST_SIDE)
    return np.asarray(bank.fit_transform([image])[0])


def fault_of(path):
    """Return why a file cannot be used, or None if it can."""
    try:
        height, width, _ = thumbnail(path).shape
    except (OSError, ValueError) as error:
        return str(error).replace(f"Image 0 ({path})", path)
    if min(height, width) < LEAST_SIDE:
        return f"{path} is less than {LEAST_SIDE} pixels high or wide."
    return None


def load(options):
    """Return the images, their labels and their names. Bad files are reported before any work."""
    if options.folder is None:
        images, labels = s.datasets.load_textures()
        return images, labels, [f"tile {number}" for number in range(len(images))]

    paths, labels = s.datasets.load_image_folder(options.folder, pattern=options.pattern)
    faults = [fault_of(path) for path in paths]
    if any(faults):
        listing = "\n".join(f"  {fault}" for fault in faults if fault)
        if not options.skip_unusable:
            raise ValueError(f"Remove these files, or pass --skip-unusable:\n{listing}")
        print(f"Left out:\n{listing}")
    usable = [index for index, fault in enumerate(faults) if not fault]
    paths = [paths[index] for index in usable]
    return paths, labels[usable], [str(Path(path).relative_to(options.folder)) for path in paths]


def deal_folds(labels, n_folds):
    """Return the fold that tests each image, or -1 for the only image of a class.

    Each class is dealt out like cards, so every fold is trained on every class.
    """
    _, class_numbers, counts = np.unique(labels, return_inverse=True, return_counts=True)
    if np.sum(counts > 1) < 2:
        raise ValueError("Cross-validation needs at least two classes, with two images in each.")
    testable = np.flatnonzero(counts[class_numbers] > 1)
    shuffled = np.random.default_rng(0).permutation(testable)
    class_by_class = shuffled[np.argsort(labels[shuffled], kind="stable")]
    folds = np.full(len(labels), -1)
    folds[class_by_class] = np.arange(len(testable)) % n_folds
    return folds


def cross_validate(model, images, labels, folds):
    """Return the confusion matrix of all the folds together."""
    classes = np.unique(labels)
    counts = 0
    for fold in range(folds.max() + 1):
        is_test = folds == fold
        fitted = clone(model).fit(list(itertools.compress(images, ~is_test)), labels[~is_test])
        predicted = fitted.predict(list(itertools.compress(images, is_test)))
        counts += confusion_matrix(labels[is_test], predicted, labels=classes)
    return counts


def mean_accuracy(counts):
    """Return the accuracy in percent, averaged over the classes that were tested."""
    totals = counts.sum(axis=1)
    return 100 * np.mean(counts.diagonal()[totals > 0] / totals[totals > 0])


def rank_doubts(model, labels, is_tested):
    """Return (index, probability of its label, likeliest class) for images, most doubtful first.

    Each image is judged by the others, which cannot vouch for the only image of a class.
    """
    probabilities = model.held_out_proba_
    of_own_label = probabilities[np.arange(len(labels)), np.searchsorted(model.classes_, labels)]
    likeliest = model.classes_[probabilities.argmax(axis=1)]
    order = np.argsort(of_own_label, kind="stable")
    return [(index, of_own_label[index], likeliest[index]) for index in order if is_tested[index]]


def readable(name):
    """Return a name that can be written as UTF-8, which a file's name need not be."""
    return name.encode(errors="replace").decode()


def caption(name):
    """Return the end of a name, as text that Matplotlib will not take for a formula."""
    if len(name) > MAX_CAPTION_LETTERS:
        name = "..." + name[3 - MAX_CAPTION_LETTERS :]
    return readable(name).replace("$", r"\$")


def draw_confusion(file, counts, classes, title):
    is_roomy = len(classes) <= MAX_CLASSES_NAMED
    inches = 4 + 0.3 * min(len(classes), MAX_CLASSES_NAMED)
    figure, ax = plt.subplots(figsize=(inches, inches), layout="constrained")
    display = ConfusionMatrixDisplay(counts, display_labels=[caption(name) for name in classes])
    display.plot(
        ax=ax, cmap="Blues", colorbar=False, include_values=is_roomy, xticks_rotation="vertical"
    )
    ax.set(title=title, xlabel="Predicted class", ylabel="Label")
    if not is_roomy:
        ax.set(xticks=[], yticks=[])
    figure.savefig(file)
    plt.close(figure)


def draw_doubts(file, doubts, images, labels, names):
    n_columns = 4
    n_rows = math.ceil(len(doubts) / n_columns)
    figure, axes = plt.subplots(n_rows, n_columns, figsize=(11, 3.2 * n_rows), layout="constrained")
    for ax in axes.flat:
        ax.set_axis_off()
    for ax, (index, probability, likeliest) in zip(axes.flat, doubts):
        pixels = thumbnail(images[index])
        if pixels.shape[2] == 3:
            ax.imshow(pixels.clip(0, 1))
        else:
            ax.imshow(pixels.mean(axis=2), cmap="gray")
        title = f"{caption(names[index])}\n{probability:.0%} {caption(labels[index])}"
        if likeliest == labels[index]:
            ax.set_title(title, fontsize="medium")
        else:
            title += f"\nlooks like {caption(likeliest)}"
            ax.set_title(title, fontsize="medium", color="tab:red")
    figure.savefig(file)
    plt.close(figure)


def write_workbook(file, tables):
    """Write each table as a sheet, with every name as text.

    From a CSV file, a spreadsheet would read the class 007 as a number, 1-2 as a date, and =A1 as
    a formula.
    """
    with xlsxwriter.Workbook(file) as workbook:
        as_text = workbook.add_format({"num_format": "@"})
        for title, rows in tables.items():
            sheet = workbook.add_worksheet(title)
            for row, cells in enumerate(rows):
                for column, cell in enumerate(cells):
                    if isinstance(cell, str):
                        sheet.write_string(row, column, readable(cell), as_text)
                    else:
                        sheet.write_number(row, column, round(float(cell), 4))
            sheet.autofit()


def compare(models, images, labels, folds):
    """Cross-validate each model. Return their confusion matrices by name, and rows of scores."""
    confusions = {}
    scores = []
    print("Accuracy, as the mean over the classes (the first run also compiles, for a while):")
    for name, model in models.items():
        start = time.perf_counter()
        confusions[name] = cross_validate(model, images, labels, folds)
        seconds = time.perf_counter() - start
        accuracy = mean_accuracy(confusions[name])
        scores.append([name, accuracy, seconds])
        print(f"  {name:16} {accuracy:5.1f}%  in {seconds:.1f} s", flush=True)
    return confusions, scores


def run(options):
    output = choose_output(options.output, options.folder)
    images, labels, names = load(options)
    folds = deal_folds(labels, options.folds)
    # Before the work, so that a folder that cannot be written costs no waiting.
    output.mkdir(parents=True, exist_ok=True)
    classes = np.unique(labels)
    print(f"{len(images)} images, {len(classes)} classes, {folds.max() + 1} folds")
    for label in labels[folds < 0]:
        print(f"The class {label} has one image, so it is learned but not tested.")

    models = make_models(options)
    confusions, scores = compare(models, images, labels, folds)
    print("If several images show one specimen, expect less on new specimens.")

    preset_name, preset = next(iter(models.items()))
    preset.fit(images, labels)
    doubts = rank_doubts(preset, labels, is_tested=folds >= 0)
    print("The labels with the least probability:")
    for index, probability, likeliest in doubts[:N_DOUBTS_PRINTED]:
        print(f"  {probability:4.0%}  {names[index]} (likeliest class: {likeliest})")

    counts = confusions[preset_name]
    joblib.dump(preset, output / "model.joblib")
    draw_confusion(output / "confusion_matrix.png", counts, classes, preset_name)
    draw_doubts(output / "doubtful_labels.png", doubts[:N_DOUBTS_DRAWN], images, labels, names)
    tables = {
        "Doubtful labels": [
            ["Image", "Label", "Probability of the label", "Likeliest class"],
            *([names[index], labels[index], *verdict] for index, *verdict in doubts),
        ],
        "Confusion matrix": [
            ["Label (rows) and predicted class (columns)", *classes],
            *([label, *row] for label, row in zip(classes, counts)),
        ],
        "Accuracy": [["Model", "Mean accuracy over the classes, in %", "Seconds"], *scores],
    }
    write_workbook(output / "report.xlsx", tables)
    print(f"Saved in {output}: {', '.join(sorted(file.name for file in output.iterdir()))}")
    print(f"To use the model: joblib.load({str(output / 'model.joblib')!r}).predict(paths)")


def main(arguments=None):
    # A file's name may have letters that the terminal lacks.
    sys.stdout.reconfigure(errors="replace")
    try:
        run(parse_options(arguments))
    except (OSError, ValueError, MemoryError, ImportError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
