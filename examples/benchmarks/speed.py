"""Speed on one thread, through the public interface, beside the fastest peer or a floor.

The last column is the peer's time over ours. The SIFT peer needs Debian's libvlfeat1.
"""

import copy
import itertools
import warnings
from functools import partial

import cv2
import numpy as np
import ot
from common import l2emg, main
from scipy.linalg import logm
from skimage.feature import fisher_vector, hog, local_binary_pattern
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.metrics import pairwise_distances_argmin_min
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.mixture import GaussianMixture
from sklearn.pipeline import make_pipeline
from timing import compare, numpy_descriptors, one_thread, photographs, row, seconds
from vlfeat import dense_sift

import skl2emg as s

[IMAGE] = photographs(1)


def evaluate(steps, images):
    """Return a call that takes images all the way to arrays."""
    pipeline = make_pipeline(*steps).fit(images)
    return lambda: [np.asarray(item) for item in pipeline.transform(images)]


def sample(count, n_images=10):
    everything = np.concatenate(evaluate(l2emg(), photographs(n_images))())
    return everything[np.random.default_rng(0).permutation(len(everything))[:count]]


def numpy_peer(images, features="l2emg", step=2):
    cues = evaluate([s.RawFeatureBank(features)], images)
    return lambda: [numpy_descriptors(planes, 16, step) for planes in cues()]


def descriptors(_):
    """From a 500x375 image to descriptors, patch 16, step 2."""
    ours, grey = evaluate(l2emg(), [IMAGE]), IMAGE / np.float32(255)
    keypoints = [
        cv2.KeyPoint(c + 7.5, r + 7.5, 16 / 6, 0)
        for r in range(0, 360, 2)
        for c in range(0, 485, 2)
    ]
    peers = {
        "NumPy, eigh": numpy_peer([IMAGE]),
        "OpenCV SIFT": partial(cv2.SIFT_create().compute, IMAGE, keypoints),
    }
    vlfeat = {"VLFeat SIFT": partial(dense_sift, grey)}
    compare("L2EMG (Full)", ours, **peers, **vlfeat)
    for embedding in s.geometry.EMBEDDINGS[1:]:
        compare(
            f"embedding {embedding}",
            evaluate(l2emg(embedding=embedding), [IMAGE]),
            **{"ie-left": ours},
        )
    compare("dense SIFT", sift := evaluate([s.DenseDescriptorExtractor()], [IMAGE]), **vlfeat)
    print(f"  mean cosine to VLFeat's: {np.vecdot(sift()[0], dense_sift(grey)).mean():.4f}")
    blocks = {"scikit-image": partial(hog, grey, cells_per_block=(2, 2))}
    compare("HOG, step 8", evaluate([s.DenseDescriptorExtractor("hog", step=8)], [IMAGE]), **blocks)
    codes = {"scikit-image, codes alone": partial(local_binary_pattern, IMAGE, 8, 1, "nri_uniform")}
    compare("LBP, step 8", evaluate([s.DenseDescriptorExtractor("lbp", step=8)], [IMAGE]), **codes)
    found, extractor = cv2.SIFT_create().detect(IMAGE), s.KeypointDescriptorExtractor()
    peer = {"OpenCV SIFT": partial(cv2.SIFT_create().compute, IMAGE, found)}
    compare(f"{len(found)} keypoints", partial(extractor.compute, IMAGE, found), **peer)


def shapes(_):
    """Descriptors for other sizes, steps and numbers of cues."""
    for count, height, width in [(1, 32, 32), (5000, 32, 32), (100, 128, 128), (1, 3000, 4000)]:
        images = photographs(count, height, width)
        peer = {
            "VLFeat SIFT": lambda images=images: [dense_sift(x / np.float32(255)) for x in images]
        }
        compare(f"{count} of {width}x{height}", evaluate(l2emg(), images), **peer)
    for step in (1, 3, 5, 8):
        peer = {"VLFeat SIFT": partial(dense_sift, IMAGE / np.float32(255), step)}
        compare(f"step {step}", evaluate(l2emg(step=step), [IMAGE]), **peer)
    for n, side in [(5, 256), (25, 128), (64, 64), (200, 24)]:
        planes = np.dstack(photographs(n, side, side)) / np.float32(255)
        peer = {"NumPy, eigh": partial(numpy_descriptors, planes)}
        compare(f"{n} cues, {side}x{side}", evaluate(l2emg()[1:], [planes]), **peer)


def as_sklearn(encoder):
    model = GaussianMixture(len(encoder.weights_), covariance_type="diag")
    model.weights_ = encoder.weights_
    model.means_ = encoder.means_
    model.covariances_ = encoder.variances_
    model.precisions_cholesky_ = encoder.variances_**-0.5
    for name in ("weights_", "means_", "covariances_", "precisions_cholesky_"):
        setattr(model, name, getattr(model, name).astype(np.float32))  # The peer's fastest type.
    return model


def fisher(_):
    """Fisher vectors with D=96 and K=256, and their vocabulary."""
    pca = PCA(96).fit(points := sample(100_000))
    train, held_out = np.split(pca.transform(points), [80_000])
    encoder, floor = s.FisherVectorEncoder(256, None, softness=0), 1e-4 * train.var(axis=0).max()
    theirs = GaussianMixture(256, covariance_type="diag", reg_covar=floor, random_state=0)
    encoder.fit([train])
    ours, peer = seconds(partial(encoder.fit, [train]), partial(theirs.fit, train))
    row("vocabulary from 80,000 descriptors", ours, "scikit-learn", peer)
    scores = as_sklearn(encoder).score(held_out), theirs.score(held_out)
    print("  held-out log-likelihood: {:.2f} and {:.2f}".format(*scores))
    x, model = pca.transform(evaluate(l2emg(), [IMAGE])()[0]), as_sklearn(encoder)
    peer = {"scikit-image": partial(fisher_vector, x, model, improved=True)}
    compare(
        "Fisher vector of 44,000 descriptors", lambda: np.asarray(encoder.transform([x])), **peer
    )

    sift = np.concatenate([dense_sift(image / 255, 6) for image in photographs(10)])
    sift_pca = PCA(96).fit(sift)
    sift_model = as_sklearn(
        s.FisherVectorEncoder(256, None, softness=0).fit([sift_pca.transform(sift)])
    )
    coding = s.FisherVectorEncoder(256, 96), s.SpatialPyramidPooler()
    pipeline = make_pipeline(*l2emg(), *coding).fit(photographs(10))

    def mix():
        return fisher_vector(sift_pca.transform(dense_sift(IMAGE / 255)), sift_model, improved=True)

    compare(
        "image to Fisher vector",
        partial(pipeline.transform, [IMAGE]),
        **{"VLFeat, PCA, scikit-image": mix},
    )
    step = s.DescriptorPCA(96).fit([points])
    peer = {"scikit-learn": partial(pca.transform, points)}
    compare("DescriptorPCA of 100,000", lambda: np.asarray(step.transform([points])[0]), **peer)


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
    print(f"  inertia: {inertia / theirs.inertia_:.4f} of the peer's")


def kmeans(_):
    """Fitting 1,000 words to 100,000 descriptors."""
    _kmeans(1000)


def kmeans_large(_):
    """Fitting 4,000 words to 400,000 descriptors. The peer takes many minutes."""
    _kmeans(4000)


def mixtures(count, n_components):
    """Mixtures of the 17 cues of real image crops."""
    side = 64 if n_components <= 10 else 128
    extractor = s.MixtureExtractor(n_components, max_descriptors=200 * n_components)
    return make_pipeline(s.RawFeatureBank(), extractor).fit_transform(
        photographs(count, side, side)
    )


def peer_matrix(some, solve):
    """Embed each component once, take all costs from one product, and loop over the pairs."""
    means, covariances = (
        np.concatenate([getattr(m, name) for m in some]) for name in ("means", "covariances")
    )
    costs = euclidean_distances(s.geometry.embed(means, covariances, "lovric-loge"))
    costs, starts = costs / costs.mean(), np.cumsum([0, *(len(m.weights) for m in some)])
    weights = [m.weights for m in some]
    if solve is opencv_emd:
        costs, weights = costs.astype(np.float32), [w.astype(np.float32)[:, None] for w in weights]
    return [
        solve(
            weights[p],
            weights[q],
            costs[starts[p] : starts[p + 1], starts[q] : starts[q + 1]].copy(),
        )
        for p, q in itertools.combinations(range(len(some)), 2)
    ]


def opencv_emd(a, b, costs):
    return cv2.EMD(a, b, cv2.DIST_USER, costs)[0]


def bins(_):
    """The SR-EMD kernel matrix among mixtures of 17 dimensions, from mixtures to matrix."""
    for n_components, count in [(1, 400), (5, 400), (10, 300), (30, 100), (60, 60), (120, 50)]:
        some = mixtures(count, n_components)
        peers = {
            "cv2.EMD": partial(peer_matrix, some, opencv_emd),
            "ot.emd2": partial(peer_matrix, some, ot.emd2),
        }
        compare(
            f"{count} mixtures of {n_components}",
            partial(s.SREMDKernel().fit_transform, some),
            **peers,
        )


def objective(_):
    """The time for one pair of a distance matrix, beside POT's solvers of the same objective."""
    for n_components, count in [(5, 100), (30, 40), (120, 20)]:
        a, b, *_ = some = mixtures(count, n_components)
        costs = s.geometry.spd_distance((a.means, a.covariances), (b.means, b.covariances))
        problem = a.weights, b.weights, costs / costs.mean()
        whole, lbfgs, mm = seconds(
            partial(s.MixtureDistance().fit_transform, some),
            partial(ot.unbalanced.lbfgsb_unbalanced, *problem, 0, 50, regm_div="l2"),
            partial(ot.unbalanced.mm_unbalanced, *problem, 50, div="l2"),
        )
        for peer, theirs in [("POT L-BFGS-B", lbfgs), ("POT MM", mm)]:
            row(f"{n_components} components", whole / (count * (count - 1) / 2), peer, theirs)
        single = {"ot.emd2": partial(ot.emd2, *problem)}
        compare("  one call of sr_emd", partial(s.sr_emd, *problem, 0.02), **single)


def matching(_):
    """One image's mixture, d(theta), the baselines, learning, and the geometry."""
    x = PCA(17).fit_transform(evaluate(l2emg(), [IMAGE])()[0])
    theirs = GaussianMixture(5, random_state=0)
    for size in ("auto", None):
        extractor = s.MixtureExtractor(5, max_descriptors=size)
        compare(
            f"mixture, max_descriptors={size}",
            partial(extractor.fit_transform, [x]),
            **{"scikit-learn": partial(theirs.fit, x)},
        )
        [found], ours = extractor.transform([x]), copy.copy(theirs)
        ours.weights_, ours.means_ = found.weights, found.means
        ours.precisions_cholesky_ = np.linalg.inv(np.linalg.cholesky(found.covariances)).mT
        print(f"  log-likelihood: {ours.score(x):.3f} and {theirs.score(x):.3f}")
    some = mixtures(100, 5)
    means, covariances = gaussians = [
        np.concatenate([getattr(m, name) for m in some]) for name in ("means", "covariances")
    ]

    def numpy_costs():
        values, vectors = np.linalg.eigh(covariances)
        logs = ((vectors * np.log(values)[:, None]) @ vectors.mT).reshape(len(means), -1)
        gaps = means[:, None] - means
        solved = np.linalg.solve((covariances[:, None] + covariances) / 2, gaps[..., None])[..., 0]
        return 0.6 * np.sqrt(np.vecdot(gaps, solved)) + 0.4 * euclidean_distances(logs)

    compare(
        "500 x 500 d(theta) costs",
        partial(s.geometry.product_distance, gaussians, gaussians),
        NumPy=numpy_costs,
    )
    loop = {"ot.emd2": partial(peer_matrix, some, ot.emd2)}
    for step in [
        *map(s.MixtureDistance, ("emd", "emd-kl", "match-kl", "gqfd")),
        s.SREMDNystroem(50),
    ]:
        compare(f"100 mixtures, {step}", partial(step.fit_transform, some), **loop)
    compare(
        "100 mixtures, learning M",
        partial(s.SREMDMetricLearner().fit, some, np.arange(100) % 5),
        **loop,
    )
    affine = s.geometry.to_affine(*gaussians)
    compare(
        "500 triangular logarithms",
        partial(s.geometry.affine_log, affine),
        SciPy=lambda: [*map(logm, affine)],
    )


def retrieval(_):
    """The ten nearest among 20,000 mixtures of 5 components."""
    some = mixtures(20_064, 5)
    queries, index = some[:64], some[64:]
    retriever, exhaustive = s.ImageRetriever().fit(index), s.MixtureDistance().fit(index)
    same = np.allclose(
        retriever.kneighbors(queries)[0], np.sort(exhaustive.transform(queries))[:, :10]
    )
    for count in (64, 1):
        peer = {"exhaustive search": partial(exhaustive.transform, queries[:count])}
        compare(f"{count} queries at once", partial(retriever.kneighbors, queries[:count]), **peer)
    print(f"  same answer: {same}")


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # The peers warn of their own convergence.
    one_thread()
    experiments = [descriptors, shapes, fisher, words, bins, objective, matching, retrieval]
    experiments += [kmeans, kmeans_large]
    main(experiments, __doc__, needs_data=False)
