"""The classifiers beside those of an older release, which runs in a process of its own."""

import os
import pickle
import subprocess
import sys
from contextlib import contextmanager
from functools import partial

import cv2
import numpy as np
from common import load
from tables import add_row, rounded
from timing import seconds

import skl2emg as s

N_CLASSES = 5
N_TEST_IMAGES = 20
# The data set, the size that its images get as arrays (or None for its files), and labels a class.
CASES = {
    "64x64 colour files": ("eurosat", None, 20),
    "200x200 grey files": ("kth-tips", None, 1),
    "300x250 grey arrays": ("scene-15", (300, 250), 5),
    "512x384 colour arrays": ("corel-1000", (512, 384), 2),
}

# It takes a model's name and its data, and then the name of each call to make. It answers with the
# blend of descriptors that the model has chosen.
_SERVER = """
import pickle, sys, skl2emg
while request := pickle.load(sys.stdin.buffer):
    if isinstance(request, tuple):
        name, calls = request
        model = getattr(skl2emg, name)(n_jobs=1)
    else:
        method, arguments = calls[request]
        getattr(model, method)(*arguments)
    print(getattr(model, "blend_", ""), flush=True)
"""


@contextmanager
def _serving(folder):
    """Yield a function that has the release in a folder carry out a request."""
    if not (folder / "skl2emg").is_dir():
        sys.exit(f"{folder} holds no skl2emg package.")
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    command = [sys.executable, "-c", _SERVER]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    # With -c, Python looks for packages in the working directory first.
    with subprocess.Popen(command, cwd=folder, env=environment, **pipes) as server:

        def ask(request):
            pickle.dump(request, server.stdin)
            server.stdin.flush()
            answer = server.stdout.readline()
            if not answer and request is not None:
                sys.exit("The older release failed.")
            return answer.decode().strip()

        yield ask
        ask(None)


def _calls(options, data_set, size, n_labels):
    """Return, for each kind of work, the method to call and its arguments."""
    paths, names = load(options, data_set)
    by_class = [paths[names == name] for name in np.unique(names)[:N_CLASSES]]
    # The classes take turns.
    images = [os.path.abspath(path) for turn in zip(*by_class) for path in turn]
    n_train = n_labels * N_CLASSES
    images = images[: n_train + N_TEST_IMAGES]
    if size is not None:
        images = [cv2.resize(cv2.imread(path, cv2.IMREAD_ANYCOLOR), size) for path in images]
    return {
        "Fit": ("fit", (images[:n_train], np.arange(n_train) % N_CLASSES)),
        f"Predict {N_TEST_IMAGES}": ("predict", (images[n_train:],)),
        "Predict one": ("predict", (images[-1:],)),
    }


def _compare(name, calls, ask):
    """Return each kind of work's time, and how many times as long the older release takes."""
    model = getattr(s, name)(n_jobs=1)
    ask((name, calls))
    cells = {}
    for work, (method, arguments) in calls.items():
        ours, theirs = seconds(partial(getattr(model, method), *arguments), partial(ask, work))
        cells[f"{work}, ms"] = rounded(1e3 * ours)
        cells[f"{work}, ratio"] = rounded(theirs / ours, 2)
    return cells | {"Its blend": ask("Predict one")}


def release(options):
    """Five classes, beside the release in --release. This needs --data."""
    if options.release is None or options.data is None:
        sys.exit("This needs --data, and --release with a checkout of the older release.")
    with _serving(options.release) as ask:
        for name in ("L2EMGClassifier", "SREMDClassifier"):
            _compare(name, _calls(options, "corel-1000", (200, 200), 2), ask)  # Both compile.
            for images, (data_set, size, n_labels) in CASES.items():
                cells = _compare(name, _calls(options, data_set, size, n_labels), ask)
                add_row({"Model": name, "Images": images, "Labels a class": n_labels, **cells})
