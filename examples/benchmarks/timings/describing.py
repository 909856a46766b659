"""From images to descriptors."""

from functools import partial

import cv2
import numpy as np
from common import l2emg
from skimage.feature import hog, local_binary_pattern
from sklearn.pipeline import make_pipeline
from timing import compare, evaluate, measure, numpy_descriptors, numpy_moments, photographs
from vlfeat import dense_sift

import skl2emg as s

[IMAGE] = photographs(1)


def numpy_peer(images, features="l2emg", step=2):
    cues = evaluate([s.RawFeatureBank(features)], images)
    return lambda: [numpy_descriptors(planes, 16, step) for planes in cues()]


def sift_of_each(images):
    return [dense_sift(image / np.float32(255)) for image in images]


def descriptors(_):
    """From a 500x375 image to descriptors, patch 16, step 2."""
    ours, grey = evaluate(l2emg(), [IMAGE]), IMAGE / np.float32(255)
    keypoints = [
        cv2.KeyPoint(c + 7.5, r + 7.5, 16 / 6, 0)
        for r in range(0, 360, 2)
        for c in range(0, 485, 2)
    ]
    peers = {
        "NumPy, eigh": numpy_peer([IMAGE]),
        "OpenCV SIFT": partial(cv2.SIFT_create().compute, IMAGE, keypoints),
    }
    vlfeat = {"VLFeat SIFT": partial(dense_sift, grey)}
    compare("L2EMG (Full)", ours, **peers, **vlfeat)
    for embedding in s.geometry.EMBEDDINGS[1:]:
        compare(
            f"embedding {embedding}",
            evaluate(l2emg(embedding=embedding), [IMAGE]),
            **{"ie-left": ours},
        )
    compare("dense SIFT", sift := evaluate([s.DenseDescriptorExtractor()], [IMAGE]), **vlfeat)
    cosine = np.vecdot(sift()[0], dense_sift(grey)).mean()
    measure("dense SIFT, mean cosine to VLFeat's", f"{cosine:.4f}")
    blocks = {"scikit-image": partial(hog, grey, cells_per_block=(2, 2))}
    compare("HOG, step 8", evaluate([s.DenseDescriptorExtractor("hog", step=8)], [IMAGE]), **blocks)
    codes = {"scikit-image, codes alone": partial(local_binary_pattern, IMAGE, 8, 1, "nri_uniform")}
    compare("LBP, step 8", evaluate([s.DenseDescriptorExtractor("lbp", step=8)], [IMAGE]), **codes)
    found, extractor = cv2.SIFT_create().detect(IMAGE), s.KeypointDescriptorExtractor()
    peer = {"OpenCV SIFT": partial(cv2.SIFT_create().compute, IMAGE, found)}
    compare(f"{len(found)} keypoints", partial(extractor.compute, IMAGE, found), **peer)


def shapes(_):
    """Descriptors for other sizes, steps and numbers of cues."""
    for count, height, width in [(1, 32, 32), (2000, 32, 32), (100, 128, 128), (1, 3000, 4000)]:
        images = photographs(count, height, width)
        peer = {"VLFeat SIFT": partial(sift_of_each, images)}
        compare(f"{count:,} of {width}x{height}", evaluate(l2emg(), images), **peer)
        if count == 2000:
            # With one component and no PCA, this pools each image's mean and variance.
            pooling = s.FisherVectorEncoder(1, None), s.SpatialPyramidPooler([1])
            pipeline = make_pipeline(*l2emg(), *pooling).fit(images[:20])
            compare("2,000 of 32x32, pooled", partial(pipeline.transform, images), **peer)
    for step in (1, 3, 4, 5, 6, 8):
        peer = {"VLFeat SIFT": partial(dense_sift, IMAGE / np.float32(255), step)}
        compare(f"step {step}", evaluate(l2emg(step=step), [IMAGE]), **peer)
    for n, side in [(5, 256), (25, 128), (64, 64), (200, 24)]:
        planes = np.dstack(photographs(n, side, side)) / np.float32(255)
        peer = {"NumPy, eigh": partial(numpy_descriptors, planes)}
        compare(f"{n} cues, {side}x{side}", evaluate(l2emg()[1:], [planes]), **peer)


def steps(_):
    """Each step on its own, from the arrays that it takes to those that it gives."""
    grey = IMAGE / np.float32(255)
    masks = np.random.default_rng(0).normal(size=(16, 3, 3))
    floor = {"16 OpenCV filters": lambda: np.dstack([cv2.filter2D(grey, -1, m) for m in masks])}
    for features in ("l2emg", "l2ecm", "color", "rotation-invariant"):
        compare(
            f"RawFeatureBank, {features}", evaluate([s.RawFeatureBank(features)], [IMAGE]), **floor
        )
    mask = np.add.outer(np.arange(375), np.arange(500)) < 650
    masked = evaluate(l2emg(), [s.MaskedImage(IMAGE, mask)])
    compare("L2EMG of a MaskedImage", masked, **{"without the mask": evaluate(l2emg(), [IMAGE])})
    [cues] = evaluate([s.RawFeatureBank()], [IMAGE])()
    [gaussians] = s.LocalGaussianExtractor().transform([cues])
    peer = {"NumPy, integral images": partial(numpy_moments, cues)}
    compare("LocalGaussianExtractor, covariances", lambda: gaussians.covariances, **peer)
    peer = {"NumPy, eigh": partial(numpy_descriptors, cues)}
    embedder = s.LogEuclideanEmbedder()
    compare("LogEuclideanEmbedder", lambda: np.asarray(embedder.transform([gaussians])[0]), **peer)
