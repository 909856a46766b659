"""Cross-validate both pipelines on a folder that has one subfolder of images for each class.

Without a folder, it uses tiles of the brick, grass and gravel photographs that scikit-image ships.
"""

import argparse
import time

import numpy as np
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC, LinearSVC

import skl2emg as s

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", nargs="?")
parser.add_argument("--folds", type=int, default=3, help="default: 3")
parser.add_argument(
    "--max-side", type=int, default=1024, help="shrink larger images; default: 1024"
)
options = parser.parse_args()


def descriptors():
    bank = s.RawFeatureBank(max_side=options.max_side)
    return bank, s.LocalGaussianExtractor(), s.LogEuclideanEmbedder()


# With a handful of images, SVC at its default C never predicts the smallest class.
pipelines = {
    "Fisher vectors": make_pipeline(
        *descriptors(), s.FisherVectorEncoder(verbose=1), s.SpatialPyramidPooler(), LinearSVC()
    ),
    "SR-EMD": make_pipeline(
        *descriptors(),
        s.MixtureExtractor(verbose=1),
        s.SREMDKernel(),
        SVC(C=10, kernel="precomputed"),
    ),
}

try:
    images, labels = (
        s.datasets.load_image_folder(options.folder)
        if options.folder
        else s.datasets.load_textures()
    )
    classes, counts = np.unique(labels, return_counts=True)
    if len(classes) < 2 or counts.min() < 2:
        raise ValueError("Cross-validation needs at least two classes, with two images in each.")
    folds = StratifiedKFold(min(options.folds, counts.min()), shuffle=True, random_state=0)
    print(f"{len(images)} images, {len(classes)} classes, {folds.n_splits} folds")
    print("The first run also compiles, for a few seconds.")
    for name, pipeline in pipelines.items():
        start = time.perf_counter()
        scores = 100 * cross_val_score(pipeline, images, labels, cv=folds, error_score="raise")
        elapsed = time.perf_counter() - start
        print(f"{name:15} accuracy {scores.mean():5.1f}% +- {scores.std():.1f}  in {elapsed:.1f} s")
except (OSError, ValueError, MemoryError) as error:
    parser.exit(1, f"{error}\n")
