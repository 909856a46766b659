"""What surrounds the pipelines: meta-estimators, metrics, loaders and plots."""

import os
import tempfile
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from common import l2emg
from matplotlib import pyplot as plt
from skimage import data
from skimage.util import view_as_windows
from sklearn import metrics
from sklearn.ensemble import StackingClassifier
from sklearn.model_selection import StratifiedShuffleSplit
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC
from timing import compare, photographs

import skl2emg as s
from skl2emg import datasets, plotting


def _fisher(images):
    steps = *l2emg(), s.FisherVectorEncoder(), s.SpatialPyramidPooler(), LinearSVC()
    return make_pipeline(*steps).fit(images, np.arange(len(images)) % 5)


def models(_):
    """Meta-estimators, splits, metrics and evidence."""
    rng, y = np.random.default_rng(0), np.arange(1000) % 10
    X, Y = rng.normal(y[:, None] == np.arange(50)), np.eye(10, dtype=int)[y]
    parts = [("weak", LinearSVC(C=0.01)), ("strong", LinearSVC())]
    distances, scores = metrics.pairwise_distances(X), X[:, :10]
    for name, ours, theirs in [
        (
            "ScoreFusionClassifier",
            partial(s.ScoreFusionClassifier(parts).fit, X, y),
            partial(StackingClassifier(parts, cv=3).fit, X, y),
        ),
        (
            "MultiLabelClassifier",
            partial(s.MultiLabelClassifier(LinearSVC()).fit, X, Y),
            partial(OneVsRestClassifier(LinearSVC()).fit, X, Y),
        ),
        (
            "PerClassSplit",
            lambda: list(s.PerClassSplit(10, 20).split(X, y)),
            lambda: list(StratifiedShuffleSplit(20, train_size=100).split(X, y)),
        ),
        (
            "mean_average_precision",
            partial(s.metrics.mean_average_precision, distances, y),
            partial(metrics.label_ranking_average_precision_score, y[:, None] == y, -distances),
        ),
        (
            "voc_mean_average_precision",
            partial(s.metrics.voc_mean_average_precision, Y, scores),
            partial(metrics.average_precision_score, Y, scores),
        ),
    ]:
        compare(name, ours, **{"scikit-learn's nearest": theirs})
    maps = list(rng.random((8, 448, 448), np.float32))
    masks = [scores > 0.999 for scores in maps]
    peer = {"scikit-learn's AUROC": partial(metrics.roc_auc_score, np.ravel(masks), np.ravel(maps))}
    for metric in (s.metrics.pixel_auroc, s.metrics.per_region_overlap):
        compare(metric.__name__, partial(metric, masks, maps), **peer)
    model = _fisher(images := photographs(10))
    floor = {"one prediction": partial(model.predict, images[:1])}
    compare("class_evidence", partial(s.class_evidence, model, images[0]), **floor)


def data_sets(_):
    """Loaders, on 5,000 files."""
    with tempfile.TemporaryDirectory() as folder:
        names = [f"image/{k % 10}/{k}.jpg" for k in range(4999)] + ["image/0/obj1__0.png"]
        for path in (Path(folder, name) for name in names):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()
        (lists := Path(folder, "ImageSets", "Main")).mkdir(parents=True)
        (lists / "cat_test.txt").write_text("".join(f"{k} -1\n" for k in range(5000)))
        (listing := Path(folder, "list.txt")).write_text("\n".join(f"/i/{name}" for name in names))
        for name in (f"{part}/good/{k}.png" for part in ("train", "test") for k in range(100)):
            (path := Path(folder, "parts", name)).parent.mkdir(parents=True, exist_ok=True)
            cv2.imwrite(str(path), np.zeros((8, 8), np.uint8))
        walk, read = {"os.walk": lambda: list(os.walk(folder))}, partial(np.loadtxt, listing, str)
        for function, arguments, floor in [
            (datasets.load_image_folder, [Path(folder, "image")], walk),
            (datasets.load_fmd, [folder], walk),
            (datasets.load_corel, [folder], walk),
            (datasets.load_coil100, [folder], walk),
            (datasets.load_mvtec, [Path(folder, "parts")], walk),
            (datasets.load_sun397, [folder, listing], {"np.loadtxt": read}),
            (datasets.read_voc_lists, [lists, "test"], {"np.loadtxt": read}),
            (datasets.load_voc2007, [folder, "test"], {"np.loadtxt": read}),
        ]:
            compare(function.__name__, partial(function, *arguments), **floor)
    [large] = photographs(1, 3000, 4000)
    peer = {"scikit-image": lambda: [*view_as_windows(large, 64, 64).reshape(-1, 64, 64)]}
    compare("tile_image", partial(datasets.tile_image, large, 64), **peer)
    floor = {"decoding them": lambda: (data.brick(), data.grass(), data.gravel())}
    compare("load_textures", datasets.load_textures, **floor)


def _drawn(plot, *arguments):
    plot(*arguments)
    plt.gcf().canvas.draw()
    plt.close("all")


def plots(_):
    """Plots of a 500x375 image, drawn."""
    plt.switch_backend("agg")
    model, extractor = _fisher(images := photographs(10)), s.MixtureExtractor(4)
    descriptors, image = model[:3].transform(images), images[0]
    distance = s.MixtureDistance().fit(extractor.fit_transform(descriptors))
    for plot, *arguments in [
        (plotting.plot_cues, model[0].transform([image])[0]),
        (plotting.plot_descriptors, descriptors[0]),
        (plotting.plot_components, extractor, descriptors[0]),
        (plotting.plot_flow, extractor, distance, *descriptors[:2]),
        (plotting.plot_neighbors, s.ImageRetriever().fit(images), image, images),
        (plotting.plot_map, image, image[::16, ::16] / 255),
        (plotting.plot_evidence, model, image),
        (plotting.plot_segmentation, image, image // 64),
        (plotting.plot_defects, s.DefectDetector().fit(images[1:4]), [image]),
    ]:
        floor = {"imshow alone": partial(_drawn, plt.imshow, image)}
        compare(plot.__name__, partial(_drawn, plot, *arguments), **floor)
