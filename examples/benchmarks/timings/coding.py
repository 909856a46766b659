"""From descriptors to codes."""

from functools import partial

import numpy as np
from common import l2emg
from skimage.feature import fisher_vector
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.metrics import pairwise_distances_argmin_min
from sklearn.mixture import GaussianMixture
from sklearn.pipeline import make_pipeline
from timing import compare, evaluate, measure, photographs, row, seconds
from vlfeat import dense_sift

import skl2emg as s

[IMAGE] = photographs(1)


def sample(count, n_images=10):
    everything = np.concatenate(evaluate(l2emg(), photographs(n_images))())
    return everything[np.random.default_rng(0).permutation(len(everything))[:count]]


def sift_sample():
    return np.concatenate([dense_sift(image / 255, 6) for image in photographs(10)])


def as_sklearn(encoder):
    model = GaussianMixture(len(encoder.weights_), covariance_type="diag")
    model.weights_ = encoder.weights_
    model.means_ = encoder.means_
    model.covariances_ = encoder.variances_
    model.precisions_cholesky_ = encoder.variances_**-0.5
    for name in ("weights_", "means_", "covariances_", "precisions_cholesky_"):
        setattr(model, name, getattr(model, name).astype(np.float32))  # The peer's fastest type.
    return model


def _plain_array(name, encoder, points):
    compare(
        f"Fisher vector of {len(points):,} {name} descriptors",
        lambda: np.asarray(encoder.transform([points])),
        **{"scikit-image": partial(fisher_vector, points, as_sklearn(encoder), improved=True)},
    )


def _whole_pipeline(label, images, n_components, n_dimensions, levels):
    sift = sift_sample()
    pca = PCA(n_dimensions).fit(sift)
    encoder = s.FisherVectorEncoder(n_components, None, softness=0)
    model = as_sklearn(encoder.fit([pca.transform(sift)]))
    coding = s.FisherVectorEncoder(n_components, n_dimensions), s.SpatialPyramidPooler(levels)
    pipeline = make_pipeline(*l2emg(), *coding).fit(photographs(10))

    def mix():
        return [
            fisher_vector(pca.transform(dense_sift(x / 255)), model, improved=True) for x in images
        ]

    compare(label, partial(pipeline.transform, images), **{"VLFeat, PCA, scikit-image": mix})


def fisher(_):
    """Fisher vectors with D=96 and K=256, and their vocabulary."""
    pca = PCA(96).fit(points := sample(100_000))
    train, held_out = np.split(pca.transform(points), [80_000])
    encoder = s.FisherVectorEncoder(256, None, softness=0)
    # On standardised axes, the peer's one floor for all variances is the same as ours.
    theirs = GaussianMixture(256, covariance_type="diag", reg_covar=1e-3, random_state=0)
    units = train.std(axis=0)
    encoder.fit([train])
    ours, peer = seconds(partial(encoder.fit, [train]), partial(theirs.fit, train / units))
    row("vocabulary from 80,000 descriptors", ours, "scikit-learn", peer)
    our_score = as_sklearn(encoder).score(held_out)
    their_score = theirs.score(held_out / units) - np.log(units).sum()
    measure("its held-out log-likelihood", f"{our_score:.2f}", "scikit-learn", f"{their_score:.2f}")
    _plain_array("L2EMG", encoder, pca.transform(evaluate(l2emg(), [IMAGE])()[0]))
    sift_pca = PCA(96).fit(sift := sift_sample())
    encoder.fit([sift_pca.transform(sift)])
    _plain_array("SIFT", encoder, sift_pca.transform(dense_sift(IMAGE / 255)))

    _whole_pipeline("image to Fisher vector", [IMAGE], 256, 96, (1, 2))
    step = s.DescriptorPCA(96).fit([points])
    peer = {"scikit-learn": partial(pca.transform, points)}
    compare("DescriptorPCA of 100,000", lambda: np.asarray(step.transform([points])[0]), **peer)


def thumbnails(_):
    """From small images to Fisher vectors of the default size, with no pyramid, as the peer."""
    for count, side in [(2000, 32), (500, 64), (100, 128)]:
        _whole_pipeline(f"{count:,} of {side}x{side}", photographs(count, side, side), 64, 80, [1])


def words(_):
    """VQ and LLC with 4,000 words."""
    [x] = evaluate(l2emg(), [IMAGE])()
    for encoder in (s.VQEncoder(4000, max_iter=1), s.LLCEncoder(4000, max_iter=1)):
        centres, out = encoder.fit([sample(20_000)]).words_, np.empty((1024, 4000), np.float32)

        def product(centres=centres, out=out):
            for first in range(0, len(x), 1024):
                np.matmul(x[first : first + 1024], centres.T, out=out[: len(x) - first])

        compare(
            type(encoder).__name__,
            lambda e=encoder: np.asarray(e.transform([x])),
            **{"the product alone": product},
        )


def _kmeans(n_words):
    points = sample(100 * n_words, 20)
    encoder, theirs = s.VQEncoder(n_words), KMeans(n_words, random_state=0)
    ours, peer = seconds(partial(encoder.fit, [points]), partial(theirs.fit, points))
    row(f"{n_words:,} words", ours, "scikit-learn", peer)
    inertia = (pairwise_distances_argmin_min(points, encoder.words_)[1].astype(float) ** 2).sum()
    measure("their inertia", f"{inertia:,.0f}", "scikit-learn", f"{theirs.inertia_:,.0f}")


def kmeans(_):
    """Fitting 1,000 words to 100,000 descriptors."""
    _kmeans(1000)


def kmeans_large(_):
    """Fitting 4,000 words to 400,000 descriptors. The peer takes many minutes."""
    _kmeans(4000)
