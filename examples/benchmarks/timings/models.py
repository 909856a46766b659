"""The estimators for whole jobs. Their own scripts time them beside peers, on real data."""

from functools import partial

import numpy as np
from common import l2emg
from sklearn.pipeline import make_pipeline
from timing import compare, evaluate, photographs

import skl2emg as s


def jobs(_):
    """Fitting 12 grey images of 500x375, and then one prediction, beside their descriptors."""
    *train, image = photographs(13)
    classes = np.arange(len(train)) % 4
    scribbles = np.zeros(image.shape, int)
    scribbles[[50, 300], 100:200] = [[1], [2]]
    floor = {"L2EMG (Full) of one image": evaluate(l2emg(), [image])}
    for model, targets, method in [
        (s.L2EMGClassifier(), classes, "predict"),
        (s.SREMDClassifier(), classes, "predict"),
        (s.SREMDRegressor(), classes / 4, "predict"),
        (s.ImageVectorizer(4), None, "transform"),
        (s.ImageRetriever(), None, "kneighbors"),
        (s.TextureSegmenter(unlabeled=0), [scribbles] * len(train), "predict"),
        (s.DefectDetector(), None, "anomaly_maps"),
    ]:
        name = type(model).__name__
        compare(f"{name}, fit", partial(model.fit, train, targets), **floor)
        compare(f"{name}, {method}", partial(getattr(model, method), [image]), **floor)


def network(_):
    """DINOv2-small's feature maps, and their Gaussians. This needs the networks extra."""
    images = photographs(8)
    maps = evaluate([s.NetworkFeatures()], images)
    gaussians = make_pipeline(s.NetworkFeatures(), s.GaussianPooler()).fit(images)
    compare("8 Gaussians", partial(gaussians.transform, images), **{"the maps alone": maps})
