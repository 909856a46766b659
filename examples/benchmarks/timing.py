"""Timing beside a peer, and the peers that several benchmarks use."""

import time
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
from skimage import data
from sklearn.pipeline import make_pipeline
from tables import add_row, rounded
from threadpoolctl import threadpool_limits

import skl2emg as s

MAX_TURNS = 25


@contextmanager
def one_thread():
    before = cv2.getNumThreads()
    cv2.setNumThreads(1)
    with threadpool_limits(1):
        yield
    cv2.setNumThreads(before)


def seconds(*functions, patience=0.4):
    """Return each function's best time. They take turns, so that they meet the same conditions.

    Each is repeated until it has used ``patience`` seconds. A first run may be slowed by cold
    caches, so only a function that takes several times as long goes without a second.
    """
    best = np.full(len(functions), np.inf)
    spent = np.zeros(len(functions))
    for turn in range(MAX_TURNS):
        allowed = 4 * patience if turn == 1 else patience
        for k in np.flatnonzero(spent < allowed):
            start = time.perf_counter()
            functions[k]()
            elapsed = time.perf_counter() - start
            best[k] = min(best[k], elapsed)
            spent[k] += elapsed
    return best


def measure(what, ours, peer="", theirs="", ratio=""):
    """Add a row of figures that are already text, such as a likelihood beside the peer's."""
    add_row({"Work": what, "Ours": ours, "Peer or floor": peer, "Theirs": theirs, "Ratio": ratio})


def row(work, ours, peer, theirs):
    """Add a row for our seconds and the peer's."""
    ratio = rounded(theirs / ours)
    measure(work, f"{rounded(1e3 * ours)} ms", peer, f"{rounded(1e3 * theirs)} ms", ratio)


def compare(work, ours, **peers):
    ours()  # Compile.
    mine, *others = seconds(ours, *peers.values())
    for name, theirs in zip(peers, others):
        row(work, mine, name, theirs)


def photographs(count, height=375, width=500):
    """Return different grey crops of the photographs that scikit-image ships."""
    sources = [
        data.camera(),
        data.astronaut()[..., 1],
        data.coffee()[..., 1],
        data.brick(),
        data.chelsea()[..., 1],
    ]
    rng, images = np.random.default_rng(0), []
    for k in range(count):
        canvas = np.pad(sources[k % len(sources)], [(0, height), (0, width)], "reflect")
        top, left = rng.integers(0, 256, 2) * (k > 0)
        images.append(canvas[top : top + height, left : left + width].copy())
    return images


def in_colour(images):
    return [np.dstack([image, image[::-1], image // 2]) for image in images]


def numpy_moments(features, size=16, step=2):
    """Each patch's second moments of [features, 1], by integral images."""
    planes = [*features.transpose(2, 0, 1).astype(float, order="C"), np.ones(features.shape[:2])]
    i, j = np.triu_indices(n := len(planes))

    def window_means(plane):
        sums = cv2.integral(plane)
        sums = sums[size::step] - sums[:-size:step]
        return (sums[:, size::step] - sums[:, :-size:step]).ravel() / size**2

    means = np.array([window_means(planes[a] * planes[b]) for a, b in zip(i, j)]).T.copy()
    places = np.empty((n, n), int)
    places[i, j] = places[j, i] = np.arange(len(i))
    return means.take(places, axis=1)


def numpy_descriptors(features, size=16, step=2):
    """IE-LogE by a batched eigh."""
    matrices = numpy_moments(features, size, step)
    i, j = np.triu_indices(n := matrices.shape[-1])
    values, vectors = np.linalg.eigh(matrices + 1e-6 * np.eye(n))
    logs = (vectors * np.log(values)[:, None]) @ vectors.mT
    return logs.reshape(len(logs), -1).take(i * n + j, axis=1) * np.where(i == j, 0.5, 0.5**0.5)


def evaluate(steps, images):
    """Return a call that takes images all the way to arrays."""
    pipeline = make_pipeline(*steps).fit(images)
    return lambda: [np.asarray(item) for item in pipeline.transform(images)]


def mixtures(count, n_components):
    """Mixtures of the 17 cues of real image crops."""
    side = 64 if n_components <= 10 else 128
    extractor = s.MixtureExtractor(n_components, max_descriptors=200 * n_components)
    images = photographs(count, side, side)
    return make_pipeline(s.RawFeatureBank(), extractor).fit_transform(images)


def saved(folder, images, suffix=".png"):
    paths = [str(Path(folder, f"{k}{suffix}")) for k in range(len(images))]
    for path, image in zip(paths, images):
        cv2.imwrite(path, image)
    return paths
