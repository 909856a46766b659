"""The pipelines that many tests share."""

import numpy as np
from sklearn.pipeline import make_pipeline

import skl2emg as s


def descriptor_steps(features="l2emg", step=4, **bank):
    return [
        s.RawFeatureBank(features, **bank),
        s.LocalGaussianExtractor(step=step),
        s.LogEuclideanEmbedder(),
    ]


def describe(image, features="l2emg", **bank):
    return np.asarray(make_pipeline(*descriptor_steps(features, **bank)).fit_transform([image])[0])


def fisher(*last, **running):
    encoder = s.FisherVectorEncoder(4, 12, **running)
    return make_pipeline(*descriptor_steps(), encoder, s.SpatialPyramidPooler(**running), *last)


def matching(*last, **running):
    steps = s.MixtureExtractor(2, **running), s.SREMDKernel(**running)
    return make_pipeline(*descriptor_steps(), *steps, *last)


def both(images, **running):
    return np.c_[
        fisher(**running).fit_transform(images),
        matching(**running).fit_transform(images),
    ]
