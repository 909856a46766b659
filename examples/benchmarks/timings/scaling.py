"""Threads, memory, searches and start-up."""

import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import joblib
import numpy as np
from common import l2emg
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC, LinearSVC
from timing import compare, mixtures, one_thread, photographs, row, saved, seconds

import skl2emg as s


def fisher(**running):
    return make_pipeline(*l2emg(), s.FisherVectorEncoder(**running), s.SpatialPyramidPooler())


def matching(**running):
    return make_pipeline(*l2emg(), s.MixtureExtractor(**running), s.SREMDKernel(**running))


def python(script, *arguments, **environment):
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.run(
        command, env=os.environ | environment, check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def _two_against_one(work, run):
    """Threads suffer most from other loads on the machine, so they get more turns."""
    run(2)
    two, one = seconds(partial(run, 2), partial(run, 1), patience=12)
    row(work, two, "one thread", one)


def _independent_products(n_jobs):
    matrices = [np.ones((1000, 1000))] * 8
    with one_thread(), ThreadPoolExecutor(n_jobs) as pool:
        list(pool.map(np.matmul, matrices, matrices))


def _transform(models, X, n_jobs):
    return models[n_jobs].transform(X)


def threads(_):
    """Two threads against one."""
    _two_against_one("the machine's limit: independent products", _independent_products)
    sets = {"100 images": photographs(100), "one 3000x2000": photographs(1, 2000, 3000)}
    for build in (fisher, matching):
        models = {n: build(n_jobs=n).fit(sets["100 images"][:24]) for n in (1, 2)}
        for name, images in sets.items():
            _two_against_one(f"{build.__name__}, {name}", partial(_transform, models, images))
    kernels = {n: s.SREMDKernel(psd=False, n_jobs=n).fit(mixtures(700, 5)) for n in (1, 2)}
    _two_against_one("kernel of 600 x 700 mixtures", partial(_transform, kernels, mixtures(600, 5)))


# The kernel's high-water mark survives exec, so the child watches its own resident size.
_PEAK = """
import sys, threading, time, joblib, psutil
pipeline, images = joblib.load(sys.argv[1])
pipeline.transform([images[0][:200, :200]] if len(images) == 1 else images[:2])
process = psutil.Process()
peak = before = process.memory_info().rss
worker, start = threading.Thread(target=pipeline.transform, args=[images]), time.perf_counter()
worker.start()
while worker.is_alive():
    peak = max(peak, process.memory_info().rss)
    time.sleep(0.005)
print(f"{(peak - before) / 1e6:.0f} MB more at the peak, {time.perf_counter() - start:.1f} s")
"""


def memory(_):
    """Peak memory of a transform, on all cores."""
    with tempfile.TemporaryDirectory() as folder:
        paths, job = saved(folder, photographs(400)), Path(folder, "job")
        sets = {
            "40 files": paths[:40],
            "400 files": paths,
            "100 megapixels": photographs(1, 10_000, 10_000),
        }
        for build in (fisher, matching):
            pipeline = build().fit(paths[:10])
            width = pipeline.transform(paths[:1]).nbytes / 1e6
            for name, images in sets.items():
                joblib.dump((pipeline, images), job)
                print(
                    f"{build.__name__}, {name}, output {width * len(images):.0f} MB:",
                    python(_PEAK, job),
                    end="",
                )


def search(_):
    """Twelve gamma x C candidates against one, with memory=, on 200 files and 3 folds."""
    with tempfile.TemporaryDirectory() as folder:
        paths, y = saved(folder, photographs(200)), np.arange(200) % 5
        matching().fit(paths[:9])

        def run(gammas, Cs):
            pipeline = make_pipeline(
                *matching(memory=tempfile.mkdtemp(dir=folder)), SVC(kernel="precomputed")
            )
            GridSearchCV(pipeline, {"sremdkernel__gamma": gammas, "svc__C": Cs}, cv=3).fit(paths, y)

        twelve, one = seconds(partial(run, [0.5, 1, 2, 4], [1, 10, 100]), partial(run, [1], [1]))
        row("one candidate", one, "twelve candidates", twelve)


def startup(_):
    """A new process: import, load a model and predict one image; and the first run ever."""
    with tempfile.TemporaryDirectory() as folder:
        paths, job = saved(folder, photographs(10)), Path(folder, "job")
        for build, last in [(fisher, LinearSVC()), (matching, SVC(kernel="precomputed"))]:
            joblib.dump((make_pipeline(*build(), last).fit(paths, np.arange(10) % 5), paths), job)
            load = "import sys, joblib; model, paths = joblib.load(sys.argv[1]); "
            predict = partial(python, load + "model.predict(paths[:1])", job)
            compare(
                f"{build.__name__}, one prediction",
                predict,
                **{"importing SVC and cv2": partial(python, "import sklearn.svm, cv2")},
            )
            times, fit = [], load + "model.fit(paths, [0, 1] * 5).predict(paths)"
            for _ in range(2):
                start = time.perf_counter()
                python(fit, job, NUMBA_CACHE_DIR=str(Path(folder, build.__name__)))
                times.append(time.perf_counter() - start)
            print(f"  compiling: {times[0] - times[1]:.1f} s")


def presets(_):
    """Fitting 500 colour images of 512x384 and predicting or querying 500, on all cores."""
    script = """
import resource, sys, time, numpy as np, skl2emg
paths, start = sys.argv[2:], time.perf_counter()
model = getattr(skl2emg, sys.argv[1])().fit(paths[:500], np.arange(500) % 10)
(getattr(model, "predict", None) or model.kneighbors)(paths[500:])
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
print(f"{time.perf_counter() - start:.0f} s, {peak / 1e6:.1f} GB")
"""
    with tempfile.TemporaryDirectory() as folder:
        paths = saved(
            folder, [np.dstack([x, x[::-1], x // 2]) for x in photographs(1000, 384, 512)]
        )
        for name in ("L2EMGClassifier", "SREMDClassifier", "ImageRetriever"):
            print(name, python(script, name, *paths), end="", flush=True)
