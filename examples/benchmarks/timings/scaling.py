"""Threads, memory, searches and start-up."""

import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import joblib
import numpy as np
from common import l2emg
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC, LinearSVC
from tables import add_row, rounded
from timing import in_colour, mixtures, one_thread, photographs, row, saved, seconds

import skl2emg as s
from timings.models import list_jobs


def fisher(**running):
    return make_pipeline(*l2emg(), s.FisherVectorEncoder(**running), s.SpatialPyramidPooler())


def matching(**running):
    return make_pipeline(*l2emg(), s.MixtureExtractor(**running), s.SREMDKernel(**running))


PIPELINES = {"Fisher pipeline": fisher, "SR-EMD pipeline": matching}


def python(script, *arguments, **environment):
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.run(
        command, env=os.environ | environment, check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def _two_against_one(work, function, *arguments):
    """Return the cells for the time on two threads, and for how many times as long one takes."""

    def run(n_jobs):
        with joblib.parallel_config(n_jobs=n_jobs):
            function(*arguments)

    run(2)
    two, one = seconds(partial(run, 2), partial(run, 1), patience=0.6)
    return {f"{work}, ms": rounded(1e3 * two), f"{work}, gain": f"{one / two:.2f}"}


def _independent_products():
    matrices = [np.ones((1000, 1000))] * 8
    with one_thread(), ThreadPoolExecutor(joblib.effective_n_jobs(None)) as pool:
        list(pool.map(np.matmul, matrices, matrices))


def threads(_):
    """Two threads against one. The many images, and the one, are in colour and of 512x384."""
    images = in_colour(photographs(16, 384, 512))
    train = images[:8]
    inputs = {
        "16 images": images,
        "One image": images[-1:],
        "One of 2000x1500": in_colour(photographs(1, 1500, 2000)),
    }
    methods = {name: build().fit(train).transform for name, build in PIPELINES.items()}
    for model, targets, method in list_jobs(train):
        methods[type(model).__name__] = getattr(model.fit(train, targets), method)
    for name, method in methods.items():
        cells = {"Model": name}
        for work, X in inputs.items():
            cells |= _two_against_one(work, method, X)
        add_row(cells)

    kernel = s.SREMDKernel(psd=False).fit(mixtures(400, 5))
    others = {
        "Independent matrix products, the machine's limit": [_independent_products],
        "SR-EMD kernel of 300 x 400 mixtures": [kernel.transform, mixtures(300, 5)],
    }
    for name, call in others.items():
        add_row({"Work": name, **_two_against_one("Two threads", *call)}, part="others")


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
print(peak - before, time.perf_counter() - start)
"""


def memory(_):
    """Peak memory of a transform, on all cores."""
    with tempfile.TemporaryDirectory() as folder:
        paths = saved(folder, photographs(200))
        job = Path(folder, "job")
        inputs = {
            "20 files": paths[:20],
            "200 files": paths,
            "One array of 100 megapixels": photographs(1, 10_000, 10_000),
        }
        for name, build in PIPELINES.items():
            pipeline = build().fit(paths[:10])
            row_bytes = pipeline.transform(paths[:1]).nbytes
            for kind, images in inputs.items():
                joblib.dump((pipeline, images), job)
                peak, elapsed = map(float, python(_PEAK, job).split())
                cells = {
                    "Output, MB": f"{row_bytes * len(images) / 1e6:.0f}",
                    "Peak above the start, MB": f"{peak / 1e6:.0f}",
                    "Seconds": rounded(elapsed, 2),
                }
                add_row({"Pipeline": name, "Input": kind, **cells})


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


# The libraries that any such program would import are not counted.
_STARTUP = """
import sys, time, cv2, joblib, sklearn.svm
start = time.perf_counter()
model, method, paths = joblib.load(sys.argv[1])
getattr(model, method)(paths)
print(time.perf_counter() - start)
"""
_COMPILING = """
import sys, time, joblib
model, targets, method, paths = joblib.load(sys.argv[1])
times = []
for _ in range(2):
    start = time.process_time()
    getattr(model.fit(paths, targets), method)(paths[:1])
    times.append(time.process_time() - start)
print(times[0] - times[1])
"""


def _all_jobs(images):
    """Return `list_jobs` by name, after the two pipelines."""
    classes = np.arange(len(images)) % 2
    last_steps = [LinearSVC(), SVC(kernel="precomputed")]
    pipelines = {
        name: (make_pipeline(*build(), last), classes, "predict")
        for (name, build), last in zip(PIPELINES.items(), last_steps)
    }
    return pipelines | {type(job[0]).__name__: job for job in list_jobs(images)}


def _in_new_process(script, job, **environment):
    """Return the number that a script prints, which gets a saved job."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "job")
        joblib.dump(job, path)
        return float(python(script, path, **environment))


def startup(_):
    """A new process imports the package, loads a model and takes one image of 500x375."""
    images = photographs(8)
    with tempfile.TemporaryDirectory() as folder:
        paths = saved(folder, images)
        for name, (model, targets, method) in _all_jobs(images).items():
            getattr(model.fit(paths, targets), method)(paths[:1])
            # An installed package has its bytecode. The first run writes it, for the others.
            bytecode = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": folder}
            job = (model, method, paths[:1])
            elapsed = min(_in_new_process(_STARTUP, job, **bytecode) for _ in range(2))
            add_row({"Model": name, "Seconds beyond importing SVC and cv2": f"{elapsed:.2f}"})


def compiling(_):
    """The CPU time that compiling adds to the very first fit and prediction."""
    images = photographs(8)
    with tempfile.TemporaryDirectory() as folder:
        paths = saved(folder, images)

        jobs = _all_jobs(images)
        # The regressor and the vectorizer compile what SREMDClassifier does.
        del jobs["SREMDRegressor"], jobs["ImageVectorizer"]
        for name, job in jobs.items():
            empty_cache = str(Path(folder, name))
            elapsed = _in_new_process(_COMPILING, (*job, paths), NUMBA_CACHE_DIR=empty_cache)
            add_row({"Model": name, "CPU seconds": f"{elapsed:.1f}"})


_LARGE_FIT = """
import resource, sys, time, numpy as np, skl2emg
name, *paths = sys.argv[1:]
half = len(paths) // 2
start = time.perf_counter()
model = getattr(skl2emg, name)().fit(paths[:half], np.arange(half) % 10)
(getattr(model, "predict", None) or model.kneighbors)(paths[half:])
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""


def presets(_):
    """Fitting 300 colour files of 512x384 and predicting or querying 300, on all cores."""
    with tempfile.TemporaryDirectory() as folder:
        paths = saved(folder, in_colour(photographs(600, 384, 512)))
        for name in ("L2EMGClassifier", "SREMDClassifier", "ImageRetriever"):
            elapsed, kilobytes = map(float, python(_LARGE_FIT, name, *paths).split())
            cells = {"Seconds": rounded(elapsed, 2), "Peak memory, GB": f"{kilobytes / 1e6:.1f}"}
            add_row({"Model": name, **cells})
