"""What the benchmarks share: a command line, data, splits, and measures of time and memory."""

import argparse
import csv
import multiprocessing
import os
import re
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import tables
from sklearn.metrics import balanced_accuracy_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.svm import SVC

import skl2emg as s

# The L2EMG paper's distance between patches, in pixels.
PAPER_STEP = 2
DINO = "facebook/dinov2-small"


def main(experiments, description, needs_data=True, on_request=()):
    """Run the experiments that the command line names, and return its options.

    If it names none, all are run but those on request.
    """
    by_name = {_name(function): function for function in [*experiments, *on_request]}
    options = _parse(by_name, description, needs_data)
    for name in options.experiments or map(_name, experiments):
        print(f"\n# {name}: {by_name[name].__doc__}", flush=True)
        start = _cpu_seconds()
        by_name[name](options)
        print(f"That took {_cpu_seconds() - start:.0f} CPU seconds.", flush=True)
        parts = tables.take()
        if options.publish:
            tables.write(f"{Path(sys.argv[0]).stem}-{name}", parts)
    return options


def _name(experiment):
    return experiment.__name__.replace("_", "-")


def _cpu_seconds():
    """Return the time that this process and its finished children have used."""
    return sum(os.times()[:4])


def _parse(by_name, description, needs_data):
    listing = "\n".join(f"  {name:18}{function.__doc__}" for name, function in by_name.items())
    parser = argparse.ArgumentParser(
        description=f"{description}\n{listing}", formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("experiments", nargs="*", help="by default, all but those on request")
    parser.add_argument(
        "--data", type=Path, required=needs_data, help="the folder that holds the data sets"
    )
    parser.add_argument("--release", type=Path, help="a checkout of an older release, to compare")
    parser.add_argument("--publish", action="store_true", help="replace the manual's tables")
    trial = parser.add_argument_group("for trials, which cannot be published")
    trial.add_argument("--splits", type=int, help="in place of each protocol's number")
    trial.add_argument("--step", type=int, default=PAPER_STEP, help="for table-6b")
    options = parser.parse_args()
    if unknown := set(options.experiments) - set(by_name):
        parser.error(f"unknown experiments: {sorted(unknown)}")
    if options.publish and (options.splits or options.step != PAPER_STEP):
        parser.error("--publish needs the whole protocol, so leave out --splits and --step")
    return options


def load(options, name):
    paths, labels = s.datasets.load_image_folder(options.data / name)
    return np.array(paths, object), labels


def load_solar_cells(options):
    """Return the cells' files, and the probability that each is defective."""
    folder = options.data / "solar-cells"
    with (folder / "labels.csv").open() as file:
        cells = list(csv.DictReader(file))
    paths = np.array([str(folder / cell["file"]) for cell in cells], object)
    return paths, np.array([float(cell["defect_probability"]) for cell in cells])


def timed(function, *arguments, **settings):
    """Return the result of a call, and its CPU seconds."""
    start = time.process_time()
    result = function(*arguments, **settings)
    return result, time.process_time() - start


def in_new_process(function, *arguments):
    """Return the result of a call, and the peak memory in MB of a process that did nothing else."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result(), pool.submit(_peak_megabytes).result()


def _peak_megabytes():
    # getrusage would include the peak of the parent. This needs Linux.
    kibibytes = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]
    return round(int(kibibytes) * 1024 / 1e6)


def splits(options, y, n_train, n_splits):
    """The reported splits have seed 0. Defaults were chosen on other seeds."""
    return list(s.PerClassSplit(n_train, options.splits or n_splits).split(y, y))


def accuracy(model, X, y, folds):
    """Return the mean per-class accuracy of each split, and the CPU seconds for one."""
    start = time.process_time()
    scores = [balanced_accuracy_score(y[b], model.fit(X[a], y[a]).predict(X[b])) for a, b in folds]
    return scores, (time.process_time() - start) / len(folds)


def summary(scores, seconds=None):
    """Return the cells for the accuracies of some splits, and for the CPU seconds of one."""
    cells = {
        "Splits": len(scores),
        "Accuracy": tables.percent(np.mean(scores)),
        "Deviation": tables.percent(np.std(scores)),
    }
    if seconds is not None:
        cells["CPU s"] = tables.rounded(seconds, 2)
    return cells


def report(label, scores, seconds=None):
    tables.add_row({"Model": label, **summary(scores, seconds)})


def gram_svm(C=10):
    """One-vs-rest linear SVMs as in the paper, without LinearSVC's copy of the features."""
    return OneVsRestClassifier(SVC(C=C, kernel="precomputed"))


def kernel_accuracy(kernel, y, folds, model=None):
    model = model or gram_svm()
    return [
        balanced_accuracy_score(
            y[b], model.fit(kernel[np.ix_(a, a)], y[a]).predict(kernel[np.ix_(b, a)])
        )
        for a, b in folds
    ]


def l2emg(features="l2emg", patch_size=16, step=2, embedding="auto", normalize=False):
    return [
        s.RawFeatureBank(features),
        s.LocalGaussianExtractor(patch_size, step),
        s.LogEuclideanEmbedder(embedding, normalize=normalize),
    ]
