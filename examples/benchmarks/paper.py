"""The L2EMG paper's experiments, on Scene-15."""

import numpy as np
from common import gram_svm, kernel_accuracy, l2emg, load, main, report, splits
from sklearn.metrics import balanced_accuracy_score
from sklearn.metrics.pairwise import additive_chi2_kernel
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import skl2emg as s

FOUR_SIZES = (12, 16, 20, 24)


def _descriptors(step):
    """The steps of each descriptor in Table 6b, and its PCA dimension from Fig. 4."""
    diagonal = (
        s.LocalGaussianExtractor(step=step, covariance_type="diag"),
        s.LogEuclideanEmbedder(normalize=True),
    )
    return {
        "SIFT": ([s.DenseDescriptorExtractor(patch_size=(16, 24, 32, 40), step=step)], 80),
        "L2ECM": (l2emg("l2ecm", FOUR_SIZES, step, "covariance", True), 56),
        "L2EMG (Full)": (l2emg("l2emg", FOUR_SIZES, step, "ie-left", True), 96),
        "L2EMG (Diag.)": ([s.RawFeatureBank("sift"), s.DescriptorPCA(64), *diagonal], 80),
    }


def _gram(pipeline, X, train):
    """Return every image's inner products with the training images, a few images at a time."""
    basis = pipeline.fit_transform(X[train])
    gram, rest = np.empty((len(X), len(train))), np.setdiff1d(np.arange(len(X)), train)
    gram[train] = basis @ basis.T
    for some in np.array_split(rest, len(rest) // 200):
        gram[some] = pipeline.transform(X[some]) @ basis.T
    return gram


class _OnGram(FunctionTransformer):
    """Look up rows of a Gram matrix, against whichever training rows it was fitted on."""

    def __init__(self, gram=None, train=None):
        super().__init__()
        self.gram, self.train = gram, train

    def fit(self, X, y=None):
        self.columns_ = np.searchsorted(self.train, X[:, 0])
        return self

    def transform(self, X):
        return self.gram[np.ix_(X[:, 0], self.columns_)]


def table_6b(options):
    """Fisher vectors with 256 components on 1x1 and 3x3 regions, and the fusion."""
    (X, y), scores = load(options, "scene-15"), {}
    rows = np.arange(len(y))[:, None]
    for train, test in splits(options, y, 100, 5):
        models = {}
        for name, (steps, n) in _descriptors(options.step).items():
            coding = s.FisherVectorEncoder(256, n, softness=0), s.SpatialPyramidPooler((1, 3))
            gram = _gram(make_pipeline(*steps, *coding), X, train)
            models[name] = make_pipeline(_OnGram(gram, train), gram_svm())
        models["Full + Diag."] = s.ScoreFusionClassifier(list(models.items())[2:])
        for name, model in models.items():
            predicted = model.fit(rows[train], y[train]).predict(rows[test])
            scores.setdefault(name, []).append(balanced_accuracy_score(y[test], predicted))
            report(name, scores[name])  # A split is slow, so every one shows the means so far.


def _on_a_part(options):
    """Return a function that scores steps on 60 images a class, of which 40 are for training."""
    X, y = load(options, "scene-15")
    # The vocabularies come from other images, so that one coding serves all splits.
    part, others = next(s.PerClassSplit(60, n_test=20).split(y, y))
    folds = splits(options, y[part], 40, 10)

    def run(label, steps, encoder=None):
        encoder = encoder or s.VQEncoder(512)
        pipeline = make_pipeline(*steps, encoder, s.SpatialPyramidPooler((1, 2)))
        features = pipeline.fit(X[others]).transform(X[part])
        is_vq = isinstance(encoder, s.VQEncoder)
        kernel = 1 + additive_chi2_kernel(features) / 2 if is_vq else features @ features.T
        report(label, kernel_accuracy(kernel, y[part], folds))

    return run


def paper(features="l2emg", patch_size=16, step=4, embedding="ie-left"):
    return l2emg(features, patch_size, step, embedding, normalize=True)


def trends(options):
    """Tables 3 and 4 and Fig. 3, on 60 images a class (40 to train), with 512 words and step 4."""
    run = _on_a_part(options)
    for row in range(1, 15):
        run(f"Table 3, row {row}", paper(f"table3-{row}"))
    for embedding in s.geometry.EMBEDDINGS:
        run(f"Fig. 3, {embedding}", paper(embedding=embedding))
    for size in (8, 12, 20, 24):
        run(f"Table 4a, patch {size}", paper(patch_size=size))
    for step in (2, 3, 6):
        run(f"Table 4b, step {step}", paper(step=step))


def table_5(options):
    """Five descriptors under three codings, on the same images."""
    run = _on_a_part(options)
    descriptors = {
        name: [s.DenseDescriptorExtractor(name, step=4)] for name in ("lbp", "hog", "sift")
    }
    descriptors |= {"L2ECM": paper("l2ecm", embedding="covariance"), "L2EMG": paper()}
    for name, steps in descriptors.items():
        for encoder in (s.VQEncoder(512), s.LLCEncoder(512), s.FisherVectorEncoder()):
            run(f"Table 5, {name}, {type(encoder).__name__}", steps, encoder)


if __name__ == "__main__":
    main([table_6b, trends, table_5], __doc__)
