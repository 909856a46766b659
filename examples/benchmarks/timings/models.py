"""The estimators for whole jobs. Their own scripts time them beside peers, on real data."""

from functools import partial

import numpy as np
from sklearn.pipeline import make_pipeline
from tables import add_row, rounded
from timing import compare, evaluate, photographs, seconds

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


def network(_):
    """DINOv2-small's feature maps, and their Gaussians. This needs the networks extra."""
    images = photographs(8)
    maps = evaluate([s.NetworkFeatures()], images)
    gaussians = make_pipeline(s.NetworkFeatures(), s.GaussianPooler()).fit(images)
    compare("8 Gaussians", partial(gaussians.transform, images), **{"the maps alone": maps})
