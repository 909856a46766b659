"""Timing beside a peer, and the peers that several benchmarks use."""

import time

import cv2
import numpy as np
from skimage import data
from threadpoolctl import threadpool_limits

PATIENCE = 1.5


def one_thread():
    threadpool_limits(1)
    cv2.setNumThreads(1)


def seconds(*functions):
    """Return each function's best time. They take turns, so that they meet the same conditions."""
    best, spent = np.full(len(functions), np.inf), np.zeros(len(functions))
    for turn in range(25):
        for k, function in enumerate(functions):
            if spent[k] < PATIENCE or (turn == 1 and spent[k] < 4 * PATIENCE):
                start = time.perf_counter()
                function()
                elapsed = time.perf_counter() - start
                best[k], spent[k] = min(best[k], elapsed), spent[k] + elapsed
    return best


def row(work, ours, peer, theirs):
    print(
        f"{work:50}{1e3 * ours:10.3f} ms  {peer:32}{1e3 * theirs:10.3f} ms {theirs / ours:8.2f}x",
        flush=True,
    )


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


def numpy_descriptors(features, size=16, step=2):
    """IE-LogE by integral images and a batched eigh."""
    planes = np.dstack([features, np.ones(features.shape[:2])])
    i, j = np.triu_indices(n := planes.shape[2])
    sums = np.pad(
        (planes[..., i] * planes[..., j]).cumsum(axis=0).cumsum(axis=1), [(1, 0), (1, 0), (0, 0)]
    )
    sums = sums[size::step] - sums[:-size:step]
    sums = (sums[:, size::step] - sums[:, :-size:step]).reshape(-1, len(i))
    matrices = np.empty((len(sums), n, n))
    matrices[:, i, j] = matrices[:, j, i] = sums / size**2
    values, vectors = np.linalg.eigh(matrices + 1e-6 * np.eye(n))
    return ((vectors * np.log(values)[:, None]) @ vectors.mT)[:, i, j] * np.where(
        i == j, 0.5, 0.5**0.5
    )
