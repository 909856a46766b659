"""Mixtures, their distances, and retrieval."""

import copy
import itertools
from functools import partial

import cv2
import numpy as np
import ot
from common import l2emg
from sklearn.decomposition import PCA
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.mixture import GaussianMixture
from sklearn.svm import SVC
from timing import compare, evaluate, mixtures, photographs, row, seconds

import skl2emg as s

[IMAGE] = photographs(1)
LAM = 0.02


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


def _mm_to_within(share, a, b, costs):
    """Return POT's MM solver, with enough iterations to come this close to the optimum."""
    optimum = s.sr_emd(a, b, costs, LAM)
    for n_iterations in 1000 * 2 ** np.arange(10):
        options = {"div": "l2", "numItermax": n_iterations}
        solve = partial(ot.unbalanced.mm_unbalanced, a, b, costs, 1 / LAM, **options)
        flows = solve()
        missed = np.r_[a - flows.sum(axis=1), b - flows.sum(axis=0)]
        excess = (np.vdot(flows, costs) + missed @ missed / (2 * LAM)) / optimum - 1
        print(f"  MM is {excess:.1e} above the optimum after {n_iterations:,} iterations")
        if excess < share:
            break
    return solve


def objective(_):
    """The time for one pair of a distance matrix, beside POT's solvers of the same objective."""
    for n_components, count in [(5, 100), (30, 40), (120, 20)]:
        a, b, *_ = some = mixtures(count, n_components)
        costs = s.geometry.spd_distance((a.means, a.covariances), (b.means, b.covariances))
        problem = a.weights, b.weights, costs / costs.mean()
        peers = {
            "POT L-BFGS-B": partial(
                ot.unbalanced.lbfgsb_unbalanced, *problem, 0, 1 / LAM, regm_div="l2"
            ),
            "POT MM, 1,000 iterations": partial(
                ot.unbalanced.mm_unbalanced, *problem, 1 / LAM, div="l2"
            ),
            "POT MM, to within 1e-4": _mm_to_within(1e-4, *problem),
        }
        whole, *others = seconds(partial(s.MixtureDistance().fit_transform, some), *peers.values())
        for peer, theirs in zip(peers, others):
            row(f"{n_components} components", whole / (count * (count - 1) / 2), peer, theirs)
        single = {"ot.emd2": partial(ot.emd2, *problem)}
        compare("  one call of sr_emd", partial(s.sr_emd, *problem, LAM), **single)
        plan = {"ot.emd": partial(ot.emd, *problem)}
        compare("  one call of sr_emd_plan", partial(s.sr_emd_plan, *problem, LAM), **plan)


def matching(_):
    """One image's mixture, the baselines, learning, and the kernels."""
    x = PCA(17).fit_transform(evaluate(l2emg(), [IMAGE])()[0])
    theirs = GaussianMixture(5, random_state=0)
    for size in ("auto", None):
        extractor = s.MixtureExtractor(5, shrinkage=0, max_descriptors=size)
        compare(
            f"mixture, max_descriptors={size}",
            partial(extractor.fit_transform, [x]),
            **{"scikit-learn": partial(theirs.fit, x)},
        )
        [found], ours = extractor.transform([x]), copy.copy(theirs)
        ours.weights_, ours.means_ = found.weights, found.means
        ours.precisions_cholesky_ = np.linalg.inv(np.linalg.cholesky(found.covariances)).mT
        print(f"  log-likelihood: {ours.score(x):.3f} and {theirs.score(x):.3f}")
    some, y = mixtures(100, 5), np.arange(100) % 5
    loop = {"cv2.EMD of all pairs": partial(peer_matrix, some, opencv_emd)}
    for step in [
        *map(s.MixtureDistance, ("emd", "emd-kl", "match-kl", "gqfd")),
        s.SREMDNystroem(50),
    ]:
        compare(f"100 mixtures, {step}", partial(step.fit_transform, some), **loop)
    compare(
        "100 mixtures, learning M",
        partial(s.SREMDMetricLearner().fit, some, y),
        **loop,
    )
    kernel = {"its matrix": partial(s.SREMDKernel(psd=False).fit_transform, some)}
    compare(
        "100 mixtures, SVC(kernel=SREMDKernel())",
        partial(SVC(kernel=s.SREMDKernel()).fit, some, y),
        **kernel,
    )
    distances = s.MixtureDistance().fit_transform(mixtures(1000, 5))
    floor = {"its eigenvectors alone": partial(np.linalg.eigh, np.exp(-distances))}
    compare(
        "ExponentialKernel of 1,000",
        partial(s.ExponentialKernel().fit_transform, distances),
        **floor,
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
