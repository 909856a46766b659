"""What the benchmarks share: a command line, timing, and a linear SVM through its Gram matrix."""

import argparse
import time
from pathlib import Path

import numpy as np
from sklearn.metrics import balanced_accuracy_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.svm import SVC

import skl2emg as s


def main(experiments, description, needs_data=True):
    """Run the experiments that the command line names, or all of them."""
    by_name = {function.__name__.replace("_", "-"): function for function in experiments}
    listing = "\n".join(f"  {name:16}{function.__doc__}" for name, function in by_name.items())
    parser = argparse.ArgumentParser(
        description=f"{description}\n{listing}", formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("experiments", nargs="*", help="by default, all")
    parser.add_argument(
        "--data", type=Path, required=needs_data, help="holds kth-tips, scene-15 and corel-1000"
    )
    parser.add_argument("--splits", type=int, help="in place of each protocol's number")
    parser.add_argument("--step", type=int, default=2, help="for table-6b; the paper has 2")
    options = parser.parse_args()
    if unknown := set(options.experiments) - set(by_name):
        parser.error(f"unknown experiments: {sorted(unknown)}")
    for name in options.experiments or by_name:
        print(f"\n# {name}: {by_name[name].__doc__}", flush=True)
        by_name[name](options)


def load(options, name):
    paths, labels = s.datasets.load_image_folder(options.data / name)
    return np.array(paths, object), labels


def splits(options, y, n_train, n_splits):
    """The reported splits have seed 0. Defaults were chosen on other seeds."""
    return list(s.PerClassSplit(n_train, options.splits or n_splits).split(y, y))


def accuracy(model, X, y, folds):
    """Return the mean per-class accuracy of each split, and the CPU seconds for one."""
    start = time.process_time()
    scores = [balanced_accuracy_score(y[b], model.fit(X[a], y[a]).predict(X[b])) for a, b in folds]
    return scores, (time.process_time() - start) / len(folds)


def report(label, scores, seconds=None):
    cost = "" if seconds is None else f"  {seconds:7.1f} CPU s a split"
    mean, spread = 100 * np.mean(scores), 100 * np.std(scores)
    print(f"{label:48}{mean:5.1f} +- {spread:3.1f}  ({len(scores)} splits){cost}", flush=True)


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
