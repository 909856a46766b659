"""What a user would try instead of this package, as models of image files."""

import cv2
import numpy as np
from common import DINO, accuracy, gram_svm, load, main, splits, summary, timed
from skimage.feature import fisher_vector, local_binary_pattern
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.decomposition import PCA
from sklearn.linear_model import RidgeClassifierCV
from sklearn.mixture import GaussianMixture
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import SVC
from tables import add_row

import skl2emg as s

# Each set, its training images a class, and its number of splits.
PROTOCOLS = [("kth-tips", 10, 10), ("scene-15", 100, 5)]
# Eight neighbours give 58 uniform patterns, and the others share a bin.
N_PATTERNS = 59
PROBE_SIDE = 224


def _grey(path):
    return cv2.imread(path, cv2.IMREAD_GRAYSCALE)


def lbp_histograms(paths):
    """Return the square roots of scikit-image's LBP histograms at three radii."""

    def histograms(grey):
        patterns = [local_binary_pattern(grey, 8, radius, "nri_uniform") for radius in (1, 2, 3)]
        counts = [np.bincount(one.astype(int).ravel(), minlength=N_PATTERNS) for one in patterns]
        return np.sqrt(np.concatenate(counts) / grey.size)

    return np.array([histograms(_grey(path)) for path in paths])


def rbf_svm():
    return make_pipeline(StandardScaler(), SVC(C=100))


class SIFTFisherKernel(TransformerMixin, BaseEstimator):
    """Inner products with the training images' Fisher vectors, from VLFeat and scikit-image."""

    def fit(self, paths, y=None):
        rng = np.random.default_rng(0)
        some = rng.permutation(paths)[:200]
        sample = np.concatenate([rng.permutation(self._sift(path))[:320] for path in some])
        self.pca_ = PCA(80).fit(sample)
        mixture = GaussianMixture(64, covariance_type="diag", max_iter=30, tol=0.05, random_state=0)
        self.mixture_ = mixture.fit(self.pca_.transform(sample))
        self.vectors_ = self._vectors(paths)
        return self

    def fit_transform(self, paths, y=None):
        self.fit(paths)
        return self.vectors_ @ self.vectors_.T

    def transform(self, paths):
        return self._vectors(paths) @ self.vectors_.T

    def _vectors(self, paths):
        reduced = (self.pca_.transform(self._sift(path)) for path in paths)
        return np.array([fisher_vector(x, self.mixture_, improved=True) for x in reduced], "f4")

    @staticmethod
    def _sift(path):
        # Here, so that the other models do without VLFeat.
        from vlfeat import dense_sift

        grey = _grey(path) / 255
        return np.concatenate([dense_sift(grey, step=4, bin_size=size) for size in (4, 8)])


def sift_fisher():
    return make_pipeline(SIFTFisherKernel(), gram_svm())


def square(path):
    """Return an image as a probe sees it: square, and in colour."""
    image = cv2.imread(path, cv2.IMREAD_COLOR_RGB)
    method = cv2.INTER_AREA if min(image.shape[:2]) > PROBE_SIDE else cv2.INTER_CUBIC
    return cv2.resize(image, (PROBE_SIDE, PROBE_SIDE), interpolation=method)


def probe_inputs(model=DINO, precision="float32"):
    """Return a transformer to each image's mean patch and class token, less a constant.

    The constant is fitted, so training and test images must pass through the same transformer.
    """
    return make_pipeline(
        FunctionTransformer(lambda paths: [square(path) for path in paths]),
        s.NetworkFeatures(model, summary=model == DINO, precision=precision),
        s.GaussianPooler(0, max_descriptors=1),
    )


def ridge_probe():
    return RidgeClassifierCV(np.logspace(-1, 5, 13))


def lbp(options):
    """scikit-image's LBP histograms at three radii, in an RBF SVM."""
    for name, n_train, n_splits in PROTOCOLS:
        paths, y = load(options, name)
        features, describing = timed(lbp_histograms, paths)
        scores, fitting = accuracy(rbf_svm(), features, y, splits(options, y, n_train, n_splits))
        add_row({"Set": name, "Labels a class": n_train, **summary(scores, describing + fitting)})


def vlfeat(options):
    """VLFeat's SIFT (two sizes, step 4), a PCA, and scikit-image's Fisher vector with K=64."""
    for name, n_train, n_splits in PROTOCOLS:
        paths, y = load(options, name)
        scores, seconds = accuracy(sift_fisher(), paths, y, splits(options, y, n_train, n_splits))
        add_row({"Set": name, "Labels a class": n_train, **summary(scores, seconds)})


if __name__ == "__main__":
    main([lbp, vlfeat], __doc__)
