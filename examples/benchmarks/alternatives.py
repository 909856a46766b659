"""What a user would try instead of the presets. networks.py has the linear probes."""

import time

import cv2
import numpy as np
from common import accuracy, kernel_accuracy, load, main, report, splits
from skimage.feature import fisher_vector, local_binary_pattern
from sklearn.decomposition import PCA
from sklearn.mixture import GaussianMixture
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

PROTOCOLS = [("kth-tips", 10, 20), ("scene-15", 100, 5)]


def _grey(path):
    return cv2.imread(path, cv2.IMREAD_GRAYSCALE)


def lbp(options):
    """scikit-image's LBP histograms at three radii, in an RBF SVM."""

    def histograms(path):
        patterns = [(local_binary_pattern(_grey(path), 8, r, "nri_uniform"), 59) for r in (1, 2, 3)]
        return np.sqrt(
            np.concatenate(
                [np.bincount(p.astype(int).ravel(), minlength=n) / p.size for p, n in patterns]
            )
        )

    for name, n_train, n_splits in PROTOCOLS:
        (paths, y), start = load(options, name), time.process_time()
        features, seconds = np.array([*map(histograms, paths)]), time.process_time() - start
        model = make_pipeline(StandardScaler(), SVC(C=100))
        scores, more = accuracy(model, features, y, splits(options, y, n_train, n_splits))
        report(f"{name}, LBP", scores, seconds + more)


def vlfeat(options):
    """VLFeat's SIFT (two sizes, step 4), a PCA, and scikit-image's Fisher vector with K=64."""
    from vlfeat import dense_sift

    def sift(path):
        return np.concatenate([dense_sift(_grey(path) / 255, 4, size) for size in (4, 8)])

    for name, n_train, n_splits in PROTOCOLS:
        (paths, y), scores, start = load(options, name), [], time.process_time()
        rng = np.random.default_rng(0)
        for fold in (folds := splits(options, y, n_train, n_splits)):
            sample = np.concatenate(
                [rng.permutation(sift(p))[:320] for p in rng.permutation(paths[fold[0]])[:200]]
            )
            pca = PCA(80).fit(sample)
            mixture = GaussianMixture(
                64, covariance_type="diag", random_state=0, max_iter=30, tol=0.05
            ).fit(pca.transform(sample))
            features = np.array(
                [fisher_vector(pca.transform(sift(p)), mixture, improved=True) for p in paths], "f4"
            )
            scores += kernel_accuracy(features @ features.T, y, [fold])
        report(
            f"{name}, SIFT and Fisher vectors", scores, (time.process_time() - start) / len(folds)
        )


if __name__ == "__main__":
    main([lbp, vlfeat], __doc__)
