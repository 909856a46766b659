"""Gaussians of a pretrained network's features, beside a linear probe. Needs the networks extra."""

import tempfile
import time

import cv2
import numpy as np
from common import accuracy, load, main, splits
from sklearn.linear_model import LogisticRegressionCV, RidgeClassifierCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import skl2emg as s

DINO = "facebook/dinov2-small"
RESNET = "microsoft/resnet-50"
SETS = ["kth-tips", "neu-steel", "eurosat", "dtd-10", "caltech-20", "scene-15", "corel-1000"]
N_PER_CLASS = 40
# Both networks' normalisation.
MEANS = np.array([0.485, 0.456, 0.406], np.float32)
DEVIATIONS = np.array([0.229, 0.224, 0.225], np.float32)


def subset(options, name, n_per_class=N_PER_CLASS):
    paths, y = load(options, name)
    rng = np.random.default_rng(0)
    chosen = [rng.permutation(np.flatnonzero(y == label))[:n_per_class] for label in np.unique(y)]
    chosen = np.concatenate(chosen)
    return paths[chosen], y[chosen]


def square(path):
    """Return an image as the probe sees it: 224x224, in colour."""
    image = cv2.imread(path, cv2.IMREAD_COLOR_RGB)
    method = cv2.INTER_AREA if min(image.shape[:2]) > 224 else cv2.INTER_CUBIC
    return cv2.resize(image, (224, 224), interpolation=method)


def probe_features(paths, model=DINO, precision="float32"):
    """Return each image's mean patch and class token. In float32 they are PyTorch's, but sooner."""
    step = s.NetworkFeatures(model, summary=model == DINO, precision=precision)
    return make_pipeline(step, s.GaussianPooler(0, max_descriptors=1)).fit_transform(
        [square(path) for path in paths]
    )


def probes():
    """Return linear models that cross-validate their penalties."""
    ridge = RidgeClassifierCV(np.logspace(-1, 5, 13))
    logistic = LogisticRegressionCV(
        Cs=np.logspace(-3, 1, 5),
        cv=3,
        l1_ratios=(0,),
        scoring="neg_log_loss",
        tol=1e-3,
        use_legacy_attributes=False,
    )
    return [ridge, make_pipeline(StandardScaler(), logistic)]


def error(model, X, y, folds):
    return 100 * (1 - np.mean(accuracy(model, X, y, folds)[0]))


def classification(options):
    """Errors of the better probe, and of SREMDClassifier without and with the network."""
    print(f"{'':24}{'probe':>12}{'no network':>12}{'network':>12}")
    total = np.zeros(3)
    for name in SETS:
        paths, y = subset(options, name)
        features = probe_features(paths)
        with tempfile.TemporaryDirectory() as memory:
            for n_train in (5, 20):
                folds = splits(options, y, n_train, 5)
                errors = [min(error(probe, features, y, folds) for probe in probes())]
                for network in (None, DINO):
                    model = s.SREMDClassifier(network=network, memory=memory)
                    errors.append(error(model, paths, y, folds))
                total += errors
                print(f"{name:20}{n_train:4}", *(f"{one:11.1f}" for one in errors), flush=True)
    print(f"{'sum':24}", *(f"{one:11.1f}" for one in total))


def retrieval(options):
    """ImageRetriever with the network on Corel."""
    paths, y = load(options, "corel-1000")
    with tempfile.TemporaryDirectory() as memory:
        for scaling in ("auto", False):
            retriever = s.ImageRetriever(network=DINO, local_scaling=scaling, memory=memory)
            distances = retriever.fit(paths).pairwise_distances()
            score = 100 * s.metrics.mean_average_precision(distances, y)
            print(f"local_scaling={scaling}: mAP {score:.1f}", flush=True)


def precision(options):
    """A ridge probe's error in float32 and in integers: the mean of three sets at 5 and 20."""
    for model in (DINO, RESNET):
        errors = {"float32": [], "auto": []}
        for name in ("kth-tips", "eurosat", "dtd-10"):
            paths, y = subset(options, name, 30)
            for kind, found in errors.items():
                features = probe_features(paths, model, kind)
                for n_train in (5, 20):
                    found.append(error(probes()[0], features, y, splits(options, y, n_train, 50)))
        print(model, {kind: round(float(np.mean(found)), 2) for kind, found in errors.items()})


def _milliseconds(function, n_images):
    start = time.process_time()
    function()
    return 1000 * (time.process_time() - start) / n_images


def _pytorch_milliseconds(model, paths):
    """Time stock PyTorch in float32 on one thread, in batches of 8."""
    import torch
    import transformers

    torch.set_num_threads(1)
    network = transformers.AutoModel.from_pretrained(model).eval()

    @torch.inference_mode()
    def describe(paths):
        for first in range(0, len(paths), 8):
            images = np.array([square(path) for path in paths[first : first + 8]], np.float32)
            normalised = (images / 255 - MEANS) / DEVIATIONS
            network(torch.from_numpy(normalised.transpose(0, 3, 1, 2).copy()))

    describe(paths[:2])
    return _milliseconds(lambda: describe(paths), len(paths))


def map_speed(options):
    """CPU milliseconds for the last layer of one image, on one thread."""
    paths = subset(options, "kth-tips", 2)[0][:16]
    for model in (DINO, RESNET):
        items = s.NetworkFeatures(model, n_jobs=1).fit_transform(paths)
        np.asarray(items[0])
        ours = _milliseconds(lambda items=items: [np.asarray(item) for item in items], len(items))
        stock = _pytorch_milliseconds(model, paths)
        print(f"{model}: PyTorch {stock:.0f}, ours {ours:.1f}: {stock / ours:.1f}x", flush=True)


def preset_speed(options):
    """CPU milliseconds an image to fit on some of a set and predict the rest, on one thread."""
    for name, n_train in [("kth-tips", 5), ("dtd-10", 20)]:
        paths, y = subset(options, name)
        model = s.SREMDClassifier(network=DINO, n_jobs=1)
        model.fit(paths[::100], y[::100]).predict(paths[:2])
        _, seconds = accuracy(model, paths, y, splits(options, y, n_train, 1)[:1])
        print(f"{name}, {n_train} a class: {1000 * seconds / len(y):.0f}", flush=True)


if __name__ == "__main__":
    main([classification, retrieval, precision, map_speed, preset_speed], __doc__)
