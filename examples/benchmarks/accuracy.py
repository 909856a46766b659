"""The accuracy of the plain pipelines, the classifiers and the retriever, with default settings."""

import cv2
import numpy as np
from common import accuracy, l2emg, load, main, report, splits, summary
from poster import POSTER_KTH
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC, LinearSVC
from tables import add_row, percent

import skl2emg as s

# The L2EMG paper's best on Scene-15, from Table 6b.
PAPER_SCENES = 90.2
CROP_SIDE = 128
# With more labels a class, the splits differ less, so fewer give as sure a mean.
KTH_SPLITS = {1: 20, 5: 20, 10: 10, 40: 5}


def fisher():
    return make_pipeline(*l2emg(), s.FisherVectorEncoder(), s.SpatialPyramidPooler(), LinearSVC())


def matching():
    return make_pipeline(*l2emg(), s.MixtureExtractor(), s.SREMDKernel(), SVC(kernel="precomputed"))


def pipelines_kth(options):
    """Both plain pipelines on KTH-TIPS, 40 training images a class."""
    X, y = load(options, "kth-tips")
    folds = splits(options, y, 40, KTH_SPLITS[40])
    report("Fisher pipeline", *accuracy(fisher(), X, y, folds))
    report("SR-EMD pipeline", *accuracy(matching(), X, y, folds))


def pipelines_scenes(options):
    """The Fisher pipeline on Scene-15, plain and with the guide's settings for scenes."""
    X, y = load(options, "scene-15")
    folds = splits(options, y, 100, 5)
    adapted = fisher().set_params(
        rawfeaturebank__scales=(1, 0.7, 0.5),
        rawfeaturebank__mirror=True,
        localgaussianextractor__step=4,
        spatialpyramidpooler__levels=(1, (3, 1)),
        linearsvc__C=10,
    )
    report("Fisher pipeline", *accuracy(fisher(), X, y, folds))
    report("with the settings for scenes", *accuracy(adapted, X, y, folds))


def preset_kth(options):
    """SREMDClassifier on KTH-TIPS."""
    X, y = load(options, "kth-tips")
    for n_train, published in POSTER_KTH["d(M)"].items():
        folds = splits(options, y, n_train, KTH_SPLITS[n_train])
        scores, seconds = accuracy(s.SREMDClassifier(), X, y, folds)
        cells = summary(scores, seconds)
        add_row({"Labels a class": n_train, **cells, "The poster's best": published})


def preset_scenes(options):
    """L2EMGClassifier on Scene-15."""
    X, y = load(options, "scene-15")
    scores, seconds = accuracy(s.L2EMGClassifier(), X, y, splits(options, y, 100, 5))
    add_row({"Labels a class": 100, **summary(scores, seconds), "The paper's best": PAPER_SCENES})


def retrieval(options):
    """ImageRetriever on Corel, without labels."""
    X, y = load(options, "corel-1000")
    for label, scaling in [("Default", "auto"), ("``local_scaling=False``", False)]:
        distances = s.ImageRetriever(local_scaling=scaling).fit(X).pairwise_distances()
        score = s.metrics.mean_average_precision(distances, y)
        add_row({"Settings": label, "Mean average precision": percent(score)})


def _vary(image, kind, rng):
    """Return the central pixels, after a random change of one kind."""
    angle = rng.uniform(0, 360) if kind == "Rotated" else 0
    zoom = 2 ** rng.uniform(-0.5, 0.5) if kind == "Rescaled" else 1
    centre = (np.array(image.shape[::-1]) - 1) / 2
    warp = cv2.getRotationMatrix2D(centre, angle, zoom)
    warp[:, 2] += (CROP_SIDE - 1) / 2 - centre
    size = (CROP_SIDE, CROP_SIDE)
    image = cv2.warpAffine(image, warp, size, None, cv2.INTER_CUBIC, cv2.BORDER_REFLECT)
    if kind != "Relit":
        return image
    brightness = rng.uniform(0.5, 1.1)
    slope = 1 + rng.uniform(-0.3, 0.3) * np.linspace(-1, 1, CROP_SIDE)
    gamma = 2 ** rng.uniform(-0.5, 0.5)
    return np.uint8(255 * np.clip(brightness * slope * (image / 255) ** gamma, 0, 1))


def _grains(rng):
    """Return two-phase random fields, in four classes whose grain sizes are a quarter apart."""
    y = np.arange(160) % 4
    sigmas = 1.5 * 1.25**y * rng.uniform(0.96, 1.04, len(y))
    size = (CROP_SIDE, CROP_SIDE)
    fields = np.array([cv2.GaussianBlur(rng.normal(size=size), (0, 0), one) for one in sigmas])
    phases = np.tanh(2 * fields / fields.std(axis=(1, 2), keepdims=True))
    return 0.5 + 0.15 * phases + rng.normal(0, 0.01, fields.shape), y


def variants(options):
    """The presets and the plain pipelines on changed images, 10 training images a class."""
    paths, labels = load(options, "kth-tips")
    images = [cv2.imread(path, cv2.IMREAD_GRAYSCALE) for path in paths]
    rng = np.random.default_rng(0)
    sets = {
        kind: (np.array([_vary(image, kind, rng) for image in images]), labels)
        for kind in ("Unchanged", "Rotated", "Rescaled", "Relit")
    }
    sets["Grain sizes"] = _grains(rng)
    sets["Corel (colour)"] = load(options, "corel-1000")
    splitter = s.PerClassSplit(10, options.splits or 3, n_test=30)
    for label, model in [
        ("Fisher pipeline", fisher()),
        ("SR-EMD pipeline", matching()),
        ("L2EMGClassifier", s.L2EMGClassifier()),
        ("SREMDClassifier", s.SREMDClassifier()),
    ]:
        row = {"Model": label}
        for name, (X, y) in sets.items():
            scores, _ = accuracy(model, X, y, list(splitter.split(y, y)))
            row[name] = percent(np.mean(scores))
        add_row(row)


if __name__ == "__main__":
    main([pipelines_kth, pipelines_scenes, preset_kth, preset_scenes, retrieval, variants], __doc__)
