"""What a user would try instead of the presets. The network needs torch and timm."""

import time

import cv2
import numpy as np
from common import accuracy, kernel_accuracy, load, main, report, splits
from skimage.feature import fisher_vector, local_binary_pattern
from sklearn.decomposition import PCA
from sklearn.mixture import GaussianMixture
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, StandardScaler
from sklearn.svm import SVC

import skl2emg as s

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


def network(options):
    """A linear probe on ResNet-18, and the same with a Gaussian of its second stage's map."""
    import timm
    import torch

    model = timm.create_model(
        "resnet18.a1_in1k", pretrained=True, features_only=True, out_indices=(2, 4)
    ).eval()
    mean, deviation = model.pretrained_cfg["mean"], model.pretrained_cfg["std"]
    pooled = []

    @torch.no_grad()
    def maps(image):
        image = (cv2.resize(np.dstack([image] * 3), (224, 224)) - mean) / deviation
        middle, last = model(torch.from_numpy(image).float().permute(2, 0, 1)[None])
        pooled.append(last[0].mean(dim=(1, 2)).numpy())
        return middle[0].permute(1, 2, 0).numpy()

    def describe(paths):
        pooled.clear()
        gaussian = (
            s.RawFeatureBank(maps),
            s.MixtureExtractor(1, pca_components=None, reg_covar=1e-2, n_jobs=1),
        )
        mixtures = make_pipeline(*gaussian).fit_transform([_grey(path) for path in paths])
        vectors = np.array([s.geometry.embed(m.means[0], m.covariances[0]) for m in mixtures], "f4")
        return np.c_[pooled[-len(paths) :], vectors]

    for name, n_train, n_splits in PROTOCOLS:
        (paths, y), start = load(options, name), time.process_time()
        features, seconds = describe(paths), time.process_time() - start
        kernels = {"probe": [], "Gaussian": [], "probe + Gaussian": []}
        for fold in splits(options, y, n_train, n_splits):
            parts = [
                Normalizer().transform(x - x[fold[0]].mean(axis=0))
                for x in np.split(features, [512], axis=1)
            ]
            grams = [x @ x.T for x in parts]
            for label, gram in zip(kernels, [*grams, sum(grams) / 2]):
                kernels[label] += kernel_accuracy(gram, y, [fold])
        for label, scores in kernels.items():
            report(f"{name}, {label}", scores, seconds)


if __name__ == "__main__":
    main([lbp, vlfeat, network], __doc__)
