"""The L2EMG paper's experiments, on Scene-15."""

import tempfile
from functools import reduce

import numpy as np
from common import gram_svm, kernel_accuracy, l2emg, load, main, splits, summary
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.metrics import balanced_accuracy_score
from sklearn.metrics.pairwise import additive_chi2_kernel
from sklearn.pipeline import make_pipeline
from tables import add_row, percent

import skl2emg as s

FULL = "L2EMG (Full)"
DIAGONAL = "L2EMG (Diag.)"
FUSION = "Full + Diag."
PATCH_SIZES = (12, 16, 20, 24)
# The paper takes its SIFT from VLFeat, whose MATLAB functions return descriptors of this length.
VLFEAT_SIFT_LENGTH = 512
# The paper does not give its regulariser. This one is about the square of 1% of that length.
SIFT_REG_COVAR = 30
# Three splits have about 200 training images in common, which is enough for a vocabulary.
SPLITS_PER_VOCABULARY = 3
IMAGES_AT_A_TIME = 200

# The paper's figures. Table 6b is accuracy on Scene-15, and the others are mAP on VOC 2007.
TABLE_3 = (47.9, 51.1, 51.8, 50.4, 52.3, 51.3, 53.7, 54.1, 53.9, 54.3, 54.3, 52.0, 52.3, 50.0)
TABLE_4A = {8: 53.9, 12: 54.2, 16: 54.1, 20: 53.4, 24: 52.8}
TABLE_4B = {2: 54.1, 3: 53.5, 4: 53.0, 6: 51.6}
TABLE_6B = {"SIFT": 88.1, "L2ECM": 85.6, FULL: 88.1, DIAGONAL: 89.5, FUSION: 90.2}


def _descriptors(step):
    """Return the steps of each descriptor in Table 6b, and its PCA dimension from Fig. 4."""
    diagonal = [
        s.RawFeatureBank("sift"),
        s.DescriptorPCA(64, scale=VLFEAT_SIFT_LENGTH),
        s.LocalGaussianExtractor(step=step, covariance_type="diag", reg_covar=SIFT_REG_COVAR),
        s.LogEuclideanEmbedder(normalize=True),
    ]
    return {
        "SIFT": ([s.DenseDescriptorExtractor(patch_size=(16, 24, 32, 40), step=step)], 80),
        "L2ECM": (l2emg("l2ecm", PATCH_SIZES, step, "covariance", normalize=True), 56),
        FULL: (l2emg("l2emg", PATCH_SIZES, step, "ie-left", normalize=True), 96),
        DIAGONAL: (diagonal, 80),
    }


def _fisher_gram(steps, n_axes, X, for_vocabulary):
    """Return the inner products of all the images' Fisher vectors."""
    encoder = s.FisherVectorEncoder(256, n_axes, softness=0)
    pipeline = make_pipeline(*steps, encoder, s.SpatialPyramidPooler((1, 3)))
    pipeline.fit(X[for_vocabulary])
    # The vectors take up to 9 GB, so they go to a file.
    with tempfile.TemporaryFile() as file:
        vectors = np.memmap(file, np.float32, shape=(len(X), pipeline[-1].n_features_out_))
        for first in range(0, len(X), IMAGES_AT_A_TIME):
            some = slice(first, first + IMAGES_AT_A_TIME)
            vectors[some] = pipeline.transform(X[some])
        return np.asarray(vectors @ vectors.T)


class _GramRows(TransformerMixin, BaseEstimator):
    """Turn a column of images' numbers into their inner products with the training images."""

    def __init__(self, gram):
        self.gram = gram

    def fit(self, X, y=None):
        self.train_ = X[:, 0]
        return self

    def transform(self, X):
        return self.gram[np.ix_(X[:, 0], self.train_)]


def _models(names, X, folds, step):
    """Return classifiers of images' numbers, whose vocabularies saw no fold's test images."""
    always_in_training = reduce(np.intersect1d, [train for train, _ in folds])
    models = {}
    for name in names:
        steps, n_axes = _descriptors(step)[name]
        print(f"Coding with {name}", flush=True)
        gram = _fisher_gram(steps, n_axes, X, always_in_training)
        models[name] = make_pipeline(_GramRows(gram), gram_svm())
    if FULL in models and DIAGONAL in models:
        parts = [(name, models[name]) for name in (FULL, DIAGONAL)]
        models[FUSION] = s.ScoreFusionClassifier(parts)
    return models


def _compare_with_table_6b(names, options):
    X, y = load(options, "scene-15")
    numbers = np.arange(len(y))[:, None]
    all_folds = splits(options, y, 100, 3)
    scores = {}
    # Coding takes nearly all the time, so several splits share it.
    for first in range(0, len(all_folds), SPLITS_PER_VOCABULARY):
        folds = all_folds[first : first + SPLITS_PER_VOCABULARY]
        for name, model in _models(names, X, folds, options.step).items():
            for train, test in folds:
                predicted = model.fit(numbers[train], y[train]).predict(numbers[test])
                scores.setdefault(name, []).append(balanced_accuracy_score(y[test], predicted))
    for name, found in scores.items():
        add_row({"Descriptor": name, **summary(found), "Paper": TABLE_6B[name]})


def table_6b(options):
    """SIFT, both kinds of L2EMG and their fusion, as Fisher vectors with the paper's settings."""
    _compare_with_table_6b(["SIFT", FULL, DIAGONAL], options)


def l2ecm(options):
    """L2ECM's entry in Table 6b."""
    _compare_with_table_6b(["L2ECM"], options)


def _scorer(options):
    """Return a function that scores steps on 60 images a class, of which 40 are for training."""
    X, y = load(options, "scene-15")
    # The vocabularies come from other images, so that one coding serves all splits.
    part, others = next(s.PerClassSplit(60, n_test=20).split(y, y))
    folds = splits(options, y[part], 40, 5)

    def score(steps, encoder):
        pipeline = make_pipeline(*steps, encoder, s.SpatialPyramidPooler((1, 2)))
        features = pipeline.fit(X[others]).transform(X[part])
        if isinstance(encoder, s.VQEncoder):
            kernel = 1 + additive_chi2_kernel(features) / 2
        else:
            kernel = features @ features.T
        return percent(np.mean(kernel_accuracy(kernel, y[part], folds)))

    return score


def _one_size(features="l2emg", patch_size=16, step=4, embedding="ie-left"):
    return l2emg(features, patch_size, step, embedding, normalize=True)


def causes(options):
    """What sets L2ECM apart from L2EMG (Full), on 60 images a class, with step 8."""
    score = _scorer(options)
    variants = {
        FULL: ("l2emg", "ie-left", True),
        f"{FULL} without the mean": ("l2emg", "covariance", True),
        f"{FULL} without the power step": ("l2emg", "ie-left", False),
        f"{FULL} with the position": (["l2emg", "location"], "ie-left", True),
        "L2ECM": ("l2ecm", "covariance", True),
        "L2ECM without the position": (["intensity", "orientations"], "covariance", True),
    }
    for name, (features, embedding, normalize) in variants.items():
        steps = l2emg(features, step=8, embedding=embedding, normalize=normalize)
        add_row({"Descriptor": name, "Accuracy": score(steps, s.FisherVectorEncoder(softness=0))})


def trends(options):
    """Tables 3 and 4 and Fig. 3, on 60 images a class (40 to train), with 512 words and step 4."""
    score = _scorer(options)

    def ours(**settings):
        return {"Ours": score(_one_size(**settings), s.VQEncoder(512))}

    for row, theirs in enumerate(TABLE_3, start=1):
        add_row({"Row": row, **ours(features=f"table3-{row}"), "Paper": theirs}, part="table-3")
    for embedding in s.geometry.EMBEDDINGS:
        add_row({"Embedding": embedding, **ours(embedding=embedding)}, part="fig-3")
    for size, theirs in TABLE_4A.items():
        add_row({"Patch size": size, **ours(patch_size=size), "Paper": theirs}, part="table-4a")
    for step, theirs in TABLE_4B.items():
        add_row({"Step": step, **ours(step=step), "Paper": theirs}, part="table-4b")


def table_5(options):
    """Five descriptors under three codings, on the same images."""
    score = _scorer(options)
    descriptors = {
        "LBP": [s.DenseDescriptorExtractor("lbp", step=4)],
        "HOG": [s.DenseDescriptorExtractor("hog", step=4)],
        "SIFT": [s.DenseDescriptorExtractor("sift", step=4)],
        "L2ECM": _one_size("l2ecm", embedding="covariance"),
        FULL: _one_size(),
    }
    encoders = {"VQ": s.VQEncoder(512), "LLC": s.LLCEncoder(512), "Fisher": s.FisherVectorEncoder()}
    for name, steps in descriptors.items():
        cells = {coding: score(steps, encoder) for coding, encoder in encoders.items()}
        add_row({"Descriptor": name, **cells})


if __name__ == "__main__":
    main([table_6b, l2ecm, causes, trends, table_5], __doc__)
