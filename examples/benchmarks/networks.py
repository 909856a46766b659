"""Gaussians of a pretrained network's features, beside a linear probe. Needs the networks extra."""

import tempfile

import numpy as np
from alternatives import probe_inputs, ridge_probe, square
from common import DINO, accuracy, load, main, splits, timed
from sklearn.linear_model import LogisticRegressionCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from tables import add_row, percent, rounded

import skl2emg as s

RESNET = "microsoft/resnet-50"
SETS = ["kth-tips", "neu-steel", "eurosat", "dtd-10", "caltech-20", "scene-15", "corel-1000"]
N_PER_CLASS = 40
PYTORCH_BATCH = 8
# Both networks' normalisation.
MEANS = np.array([0.485, 0.456, 0.406], np.float32)
DEVIATIONS = np.array([0.229, 0.224, 0.225], np.float32)


def subset(options, name, n_per_class=N_PER_CLASS):
    paths, y = load(options, name)
    rng = np.random.default_rng(0)
    chosen = [rng.permutation(np.flatnonzero(y == label))[:n_per_class] for label in np.unique(y)]
    chosen = np.concatenate(chosen)
    return paths[chosen], y[chosen]


def logistic_probe():
    logistic = LogisticRegressionCV(
        Cs=np.logspace(-3, 1, 5),
        cv=3,
        l1_ratios=(0,),
        scoring="neg_log_loss",
        tol=1e-3,
        use_legacy_attributes=False,
    )
    return make_pipeline(StandardScaler(), logistic)


def error(model, X, y, folds):
    scores, _ = accuracy(model, X, y, folds)
    return 1 - np.mean(scores)


def classification(options):
    """Errors of the better probe, and of SREMDClassifier without and with the network."""
    headings = ["Probe", "SREMDClassifier", "with the network"]
    table = []
    for name in SETS:
        paths, y = subset(options, name)
        features = probe_inputs().fit_transform(paths)
        # The cache keeps the network's maps, which are the same in every split.
        with tempfile.TemporaryDirectory() as memory:
            for n_train in (5, 20):
                folds = splits(options, y, n_train, 5)
                probes = (ridge_probe(), logistic_probe())
                errors = [
                    min(error(probe, features, y, folds) for probe in probes),
                    error(s.SREMDClassifier(), paths, y, folds),
                    error(s.SREMDClassifier(network=DINO, memory=memory), paths, y, folds),
                ]
                table.append(errors)
                cells = dict(zip(headings, map(percent, errors)))
                add_row({"Set": name, "Labels a class": n_train, **cells})
    means = dict(zip(headings, map(percent, np.mean(table, axis=0))))
    add_row({"Set": "Mean", "Labels a class": "", **means})


def retrieval(options):
    """ImageRetriever with the network on Corel."""
    paths, y = load(options, "corel-1000")
    with tempfile.TemporaryDirectory() as memory:
        for label, scaling in [("Default", "auto"), ("``local_scaling=False``", False)]:
            retriever = s.ImageRetriever(network=DINO, local_scaling=scaling, memory=memory)
            score = s.metrics.mean_average_precision(retriever.fit(paths).pairwise_distances(), y)
            add_row({"Settings": label, "Mean average precision": percent(score)})


def precision(options):
    """A ridge probe's error in float32 and in integers: the mean of three sets at 5 and 20."""
    sets = [subset(options, name, 30) for name in ("kth-tips", "eurosat", "dtd-10")]
    for model in (DINO, RESNET):
        row = {"Network": model}
        for heading, kind in [("float32", "float32"), ("8-bit integers", "auto")]:
            errors = []
            for paths, y in sets:
                features = probe_inputs(model, kind).fit_transform(paths)
                for n_train in (5, 20):
                    folds = splits(options, y, n_train, 50)
                    errors.append(error(ridge_probe(), features, y, folds))
            row[heading] = f"{100 * np.mean(errors):.2f}"
        add_row(row)


def _pytorch_seconds(model, paths):
    """Time stock PyTorch in float32 on one thread."""
    import torch
    import transformers

    torch.set_num_threads(1)
    network = transformers.AutoModel.from_pretrained(model).eval()

    @torch.inference_mode()
    def describe(paths):
        for first in range(0, len(paths), PYTORCH_BATCH):
            batch = paths[first : first + PYTORCH_BATCH]
            images = np.array([square(path) for path in batch], np.float32)
            normalised = (images / 255 - MEANS) / DEVIATIONS
            network(torch.from_numpy(normalised.transpose(0, 3, 1, 2).copy()))

    describe(paths[:2])
    return timed(describe, paths)[1]


def map_speed(options):
    """CPU milliseconds for the last layer of one image, on one thread."""
    paths = subset(options, "kth-tips", 2)[0][:16]
    for model in (DINO, RESNET):
        items = s.NetworkFeatures(model, n_jobs=1).fit_transform(paths)
        np.asarray(items[0])  # This loads the network.
        _, ours = timed(list, map(np.asarray, items))
        stock = _pytorch_seconds(model, paths)
        add_row(
            {
                "Network": model,
                "PyTorch, ms": rounded(1000 * stock / len(paths), 2),
                "NetworkFeatures, ms": rounded(1000 * ours / len(paths), 2),
                "Ratio": rounded(stock / ours, 2),
            }
        )


def preset_speed(options):
    """CPU milliseconds an image to fit on some of a set and predict the rest, on one thread."""
    for name, n_train in [("kth-tips", 5), ("dtd-10", 20)]:
        paths, y = subset(options, name)
        model = s.SREMDClassifier(network=DINO, n_jobs=1)
        model.fit(paths[::100], y[::100]).predict(paths[:2])  # This compiles, and loads.
        _, seconds = accuracy(model, paths, y, splits(options, y, n_train, 1))
        milliseconds = rounded(1000 * seconds / len(y), 2)
        add_row({"Set": name, "Labels a class": n_train, "Milliseconds": milliseconds})


if __name__ == "__main__":
    main([classification, retrieval, precision, map_speed, preset_speed], __doc__)
