"""The estimators for whole jobs. Their own scripts time them beside peers, on real data."""

import tempfile
from functools import partial

import cv2
import numpy as np
from sklearn.pipeline import make_pipeline
from tables import add_row, rounded
from timing import compare, evaluate, in_colour, photographs, saved, seconds

import skl2emg as s


def list_jobs(images):
    """Return each estimator, its targets for some images of one size, and its main method."""
    classes = np.arange(len(images)) % 4
    scribbles = np.zeros(images[0].shape[:2], int)
    scribbles[[50, 300], 100:200] = [[1], [2]]
    return [
        (s.L2EMGClassifier(), classes, "predict"),
        (s.SREMDClassifier(), classes, "predict"),
        (s.SREMDRegressor(), classes / 4, "predict"),
        (s.ImageVectorizer(4), None, "transform"),
        (s.ImageRetriever(n_neighbors=5), None, "kneighbors"),
        (s.TextureSegmenter(unlabeled=0), [scribbles] * len(images), "predict"),
        (s.DefectDetector(), None, "anomaly_maps"),
    ]


def jobs(_):
    """Fitting 12 grey images of 500x375, and then one more image."""
    *train, image = photographs(13)
    for model, targets, method in list_jobs(train):
        fit = partial(model.fit, train, targets)
        use = partial(getattr(model, method), [image])
        fit()
        use()  # Both are compiled now.
        fitting, using = seconds(fit, use)
        cells = {
            "Fit, s": rounded(fitting),
            "Method": method,
            "One image, ms": rounded(1e3 * using),
        }
        add_row({"Model": type(model).__name__, **cells})


def large_files(_):
    """One large file, for the models that shrink it, beside decoding it."""
    kinds = {
        "a colour JPEG of 4000x3000": (in_colour(photographs(4, 3000, 4000)), ".jpg"),
        "a 16-bit TIFF of 2048x2048": (np.uint16(photographs(4, 2048, 2048)) * 16, ".tif"),
    }
    models = [
        (s.SREMDClassifier(), "predict"),
        (s.L2EMGClassifier(), "predict"),
        (s.ImageRetriever(n_neighbors=2), "kneighbors"),
    ]
    for kind, (images, suffix) in kinds.items():
        with tempfile.TemporaryDirectory() as folder:
            *train, path = saved(folder, images, suffix)
            floor = {"floor: cv2.imread": partial(cv2.imread, path, cv2.IMREAD_UNCHANGED)}
            for model, method in models:
                use = partial(getattr(model.fit(train, [0, 1, 1]), method), [path])
                compare(f"{type(model).__name__}, {kind}", use, **floor)


def network(_):
    """DINOv2-small's feature maps, and their Gaussians. This needs the networks extra."""
    images = photographs(8)
    maps = evaluate([s.NetworkFeatures()], images)
    gaussians = make_pipeline(s.NetworkFeatures(), s.GaussianPooler()).fit(images)
    compare("8 Gaussians", partial(gaussians.transform, images), **{"the maps alone": maps})
