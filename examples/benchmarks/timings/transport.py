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
from timing import compare, evaluate, measure, mixtures, photographs, row, seconds

import skl2emg as s

[IMAGE] = photographs(1)
LAM = 0.02
MM_ITERATIONS = 1000  # POT's default.


def _components(some):
    return [np.concatenate([getattr(m, name) for m in some]) for name in ("means", "covariances")]


def _spd_costs(means, covariances):
    return euclidean_distances(s.geometry.embed(means, covariances, "lovric-loge"))


def _symmetric_kl(means, covariances):
    precisions = np.linalg.inv(covariances)
    moments = covariances + means[:, :, None] * means[:, None]
    pulls = np.vecdot(precisions, means[:, None])
    one_way = moments.reshape(len(means), -1) @ precisions.reshape(len(means), -1).T
    one_way += np.vecdot(pulls, means) - 2 * means @ pulls.T - means.shape[1]
    return np.maximum(one_way + one_way.T, 0) / 2


def _numpy_gqfd(some):
    """Factor the pooled covariances of each pair of mixtures once, a row of pairs at a time."""
    means, covariances = _components(some)
    weights = np.concatenate([m.weights for m in some])
    starts = np.cumsum([0, *(len(m.weights) for m in some)])
    centre = np.average(means, axis=0, weights=weights)
    variances = covariances.trace(axis1=1, axis2=2) + ((means - centre) ** 2).sum(axis=1)
    gamma = 1 / np.average(variances, weights=weights)
    halves = 2 * gamma * covariances + np.eye(len(centre)) / 2
    products = np.zeros((len(some), len(some)))
    for p, (start, stop) in enumerate(itertools.pairwise(starts)):
        gaps = means[start:stop, None] - means[start:]
        # The last row of a bordered matrix's factor is the whitened gap.
        bordered = np.full((*gaps.shape[:2], len(centre) + 1, len(centre) + 1), 1e30)
        bordered[..., :-1, :-1] = halves[start:stop, None] + halves[start:]
        bordered[..., -1, :-1] = gaps
        factors = np.linalg.cholesky(bordered)
        volumes = factors.diagonal(axis1=2, axis2=3)[..., :-1].prod(axis=2)
        similarities = np.exp(-gamma * (factors[..., -1, :-1] ** 2).sum(axis=2)) / volumes
        terms = weights[start:stop] @ similarities * weights[start:]
        products[p, p:] = products[p:, p] = np.add.reduceat(terms, starts[p:-1] - start)
    return np.sqrt(np.maximum(products.diagonal()[:, None] + products.diagonal() - 2 * products, 0))


def peer_matrix(some, solve, ground=_spd_costs):
    """Prepare each component once, take all costs from one product, and loop over the pairs."""
    costs = ground(*_components(some))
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


def random_mixtures(count, n_components):
    """Mixtures of 17 dimensions with normal means, Wishart covariances and Dirichlet weights."""
    rng = np.random.default_rng(0)
    weights = rng.dirichlet(np.ones(n_components), count)
    means = rng.normal(size=(count, n_components, 17))
    samples = (rng.normal(size=(n_components, 17, 34)) for _ in range(count))
    covariances = (sample @ sample.mT / 34 for sample in samples)
    return [s.Mixture(*parts) for parts in zip(weights, means, covariances)]


def bins(_):
    """The SR-EMD kernel matrix among mixtures of 17 dimensions, from mixtures to matrix."""
    sizes = [(1, 400), (5, 400), (10, 300), (20, 150), (30, 100), (60, 60), (120, 50)]
    for (n_components, count), kind in itertools.product(sizes, ["real", "random"]):
        if n_components == 1 and kind == "random":
            continue
        some = (mixtures if kind == "real" else random_mixtures)(count, n_components)
        # The two solvers are equally fast at a little over 30 components.
        peers = {}
        if n_components <= 30:
            peers["cv2.EMD"] = partial(peer_matrix, some, opencv_emd)
        if n_components >= 30:
            peers["ot.emd2"] = partial(peer_matrix, some, ot.emd2)
        work = f"{count} {kind} mixtures of {n_components}"
        compare(work, partial(s.SREMDKernel().fit_transform, some), **peers)


def _mm_to_within(share, a, b, costs):
    """Return POT's MM solver, with enough iterations to come this close to the optimum."""
    optimum = s.sr_emd(a, b, costs, LAM)
    for n_iterations in MM_ITERATIONS * 2 ** np.arange(10):
        options = {"div": "l2", "numItermax": n_iterations}
        solve = partial(ot.unbalanced.mm_unbalanced, a, b, costs, 1 / LAM, **options)
        flows = solve()
        missed = np.r_[a - flows.sum(axis=1), b - flows.sum(axis=0)]
        excess = (np.vdot(flows, costs) + missed @ missed / (2 * LAM)) / optimum - 1
        if n_iterations == MM_ITERATIONS:
            work = f"excess over the optimum, {len(a)} components"
            measure(work, "0", "POT MM, 1,000 iterations", f"{100 * excess:.2f}%")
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
            row(
                f"one pair of a matrix, {n_components} components",
                whole / (count * (count - 1) / 2),
                peer,
                theirs,
            )
        single = {"ot.emd2": partial(ot.emd2, *problem)}
        compare(
            f"one call of sr_emd, {n_components} components",
            partial(s.sr_emd, *problem, LAM),
            **single,
        )
        plan = {"ot.emd": partial(ot.emd, *problem)}
        compare(
            f"one call of sr_emd_plan, {n_components} components",
            partial(s.sr_emd_plan, *problem, LAM),
            **plan,
        )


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
        scores = [f"{model.score(x):.2f}" for model in (ours, theirs)]
        measure(f"its log-likelihood, max_descriptors={size}", scores[0], "scikit-learn", scores[1])
    some, y = mixtures(100, 5), np.arange(100) % 5
    emd = partial(peer_matrix, some, opencv_emd)
    floor = {"floor: one matrix by cv2.EMD": emd}
    for name, peer in {
        "emd": {"cv2.EMD": emd},
        "emd-kl": {"NumPy and cv2.EMD": partial(peer_matrix, some, opencv_emd, _symmetric_kl)},
        "match-kl": floor,
        "gqfd": {"NumPy": partial(_numpy_gqfd, some)},
    }.items():
        step = s.MixtureDistance(name)
        compare(f"100 mixtures, {name}", partial(step.fit_transform, some), **peer)
    nystroem = partial(s.SREMDNystroem(50).fit_transform, some)
    compare("100 mixtures, SREMDNystroem(50)", nystroem, **floor)
    compare("100 mixtures, learning M", partial(s.SREMDMetricLearner().fit, some, y), **floor)
    kernel = {"floor: its matrix": partial(s.SREMDKernel(psd=False).fit_transform, some)}
    compare(
        "100 mixtures, SVC(kernel=SREMDKernel())",
        partial(SVC(kernel=s.SREMDKernel()).fit, some, y),
        **kernel,
    )
    distances = s.MixtureDistance().fit_transform(mixtures(1000, 5))
    floor = {"floor: its eigenvectors": partial(np.linalg.eigh, np.exp(-distances))}
    compare(
        "ExponentialKernel of 1,000",
        partial(s.ExponentialKernel().fit_transform, distances),
        **floor,
    )


def _one_by_one(function, queries):
    for query in queries:
        function([query])


def retrieval(_):
    """The ten nearest among 20,000 mixtures of 5 components, for the mean of 32 queries."""
    for kind, make in {"real": mixtures, "random": random_mixtures}.items():
        some = make(20_032, 5)
        queries, index = some[:32], some[32:]
        search = s.ImageRetriever().fit(index).kneighbors
        exhaustive = s.MixtureDistance().fit(index).transform
        same = np.allclose(search(queries)[0], np.sort(exhaustive(queries))[:, :10])
        measure(f"the same neighbours, {kind} mixtures", "yes" if same else "no")
        for manner, pair in {
            "one at a time": [partial(_one_by_one, f, queries) for f in (search, exhaustive)],
            "all at once": [partial(f, queries) for f in (search, exhaustive)],
        }.items():
            ours, theirs = seconds(*pair) / len(queries)
            row(f"a query, {manner}, {kind} mixtures", ours, "exhaustive search", theirs)
