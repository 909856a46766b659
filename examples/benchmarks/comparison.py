"""Accuracy against CPU time, for our models and the alternatives. Needs VLFeat and networks.

With --publish, it also redraws the chart, from all of this script's tables.
"""

import csv

import numpy as np
import tables
from accuracy import fisher, matching
from alternatives import lbp_histograms, probe_inputs, rbf_svm, ridge_probe, sift_fisher
from common import DINO, load, main, timed
from matplotlib.figure import Figure
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from tables import add_row, percent, rounded
from timing import one_thread

import skl2emg as s

N_TRAIN = 5
# Each group's sets, and its test images a class, which come to over 500 in all.
GROUPS = {
    "Surfaces": (["kth-tips", "neu-steel", "eurosat"], 20),
    "Photographs": (["scene-15", "caltech-20", "corel-1000", "dtd-10"], 10),
}
# How the chart draws the models of each experiment.
STYLES = {
    "alternatives": {"color": "0.4", "marker": "s"},
    "pipelines": {"color": "tab:blue", "marker": "^"},
    "presets": {"color": "tab:green", "marker": "o"},
    "sremd-network": {"color": "tab:red", "marker": "D"},
    "l2emg-network": {"color": "tab:red", "marker": "D"},
}
# The line from a model's name to its point.
POINTER = {"arrowstyle": "-", "linestyle": ":", "linewidth": 0.8, "alpha": 0.6, "relpos": (0, 0.5)}


def _measure(model, paths, y, n_test):
    """Return the accuracy, the CPU seconds to fit, and those to predict one image."""
    train, test = next(s.PerClassSplit(N_TRAIN, 1, n_test=n_test).split(y, y))
    _, fitting = timed(model.fit, paths[train], y[train])
    model.predict(paths[test[:1]])  # This compiles what only predictions need.
    predicted, predicting = timed(model.predict, paths[test])
    return np.mean(predicted == y[test]), fitting, predicting / len(test)


def _warm_up(model, paths, y):
    """Fit on a few images, which compiles the code and loads any network."""
    few = np.concatenate([np.flatnonzero(y == label)[:3] for label in np.unique(y)[:2]])
    model.fit(paths[few], y[few])


@one_thread()
def _compare(options, models):
    """Add a row for each model and group of sets, with the means over those sets."""
    for group, (names, n_test) in GROUPS.items():
        sets = [load(options, name) for name in names]
        for label, model in models.items():
            for one in sets:
                _warm_up(model, *one)
            measures = [_measure(model, *one, n_test) for one in sets]
            accuracy, fitting, predicting = np.mean(measures, axis=0)
            add_row(
                {
                    "Model": label,
                    "Images": group,
                    "Accuracy": percent(accuracy),
                    "Fit, s": rounded(fitting, 2),
                    "Predict, ms": rounded(1000 * predicting, 2),
                }
            )


def alternatives(options):
    """LBP, Fisher vectors of VLFeat's SIFT, and a linear probe on DINOv2-small."""
    models = {
        "LBP": make_pipeline(FunctionTransformer(lbp_histograms), rbf_svm()),
        "VLFeat's SIFT, Fisher vectors": sift_fisher(),
        # In 8-bit integers, as in the presets, the probe is at its fastest.
        "DINOv2 probe": make_pipeline(probe_inputs(precision="auto"), ridge_probe()),
    }
    _compare(options, models)


def pipelines(options):
    """The two plain pipelines."""
    _compare(options, {"Fisher pipeline": fisher(), "SR-EMD pipeline": matching()})


def presets(options):
    """Both classifiers, without a network."""
    models = {"SREMDClassifier": s.SREMDClassifier(), "L2EMGClassifier": s.L2EMGClassifier()}
    _compare(options, models)


def sremd_network(options):
    """SREMDClassifier with DINOv2-small."""
    _compare(options, {"SREMDClassifier with DINOv2": s.SREMDClassifier(network=DINO)})


def l2emg_network(options):
    """L2EMGClassifier with DINOv2-small."""
    _compare(options, {"L2EMGClassifier with DINOv2": s.L2EMGClassifier(network=DINO)})


def _published_rows():
    """Yield each row of this script's tables, with its style."""
    for path in sorted(tables.FOLDER.glob("comparison-*.csv")):
        for row in csv.DictReader(path.read_text("utf-8").splitlines()):
            yield row, STYLES[path.stem.removeprefix("comparison-")]


def _plot(axes, rows):
    """Plot some models. Close points would hide each other's names, so these stand aside."""
    ranked = sorted(rows, key=lambda pair: float(pair[0]["Accuracy"]))
    for (row, style), height in zip(ranked, np.linspace(0.04, 0.96, len(ranked))):
        point = (float(row["Predict, ms"]), float(row["Accuracy"]))
        axes.plot(*point, markersize=7, zorder=4, **style)
        line = {**POINTER, "color": style["color"]}
        place = {"xytext": (1.04, height), "textcoords": "axes fraction", "va": "center"}
        axes.annotate(row["Model"], point, color=style["color"], arrowprops=line, **place)
    axes.set(xlabel="CPU milliseconds to predict one image", ylabel="Accuracy, %", xlim=(0, None))
    axes.spines[["top", "right"]].set_visible(False)


def draw_chart():
    rows = list(_published_rows())
    figure = Figure(figsize=(7.5, 7), layout="constrained")
    for axes, group in zip(figure.subplots(len(GROUPS), gridspec_kw={"hspace": 0.08}), GROUPS):
        _plot(axes, [(row, style) for row, style in rows if row["Images"] == group])
        axes.set_title(f"{group}, {N_TRAIN} labels a class")
    figure.savefig(tables.FOLDER / "comparison.png", dpi=120)


if __name__ == "__main__":
    experiments = [alternatives, pipelines, presets, sremd_network, l2emg_network]
    if main(experiments, __doc__).publish:
        draw_chart()
