"""Accuracy with default settings."""

import tempfile
import time

import cv2
import numpy as np
from common import accuracy, l2emg, load, main, report, splits
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC, LinearSVC

import skl2emg as s


def fisher():
    return make_pipeline(*l2emg(), s.FisherVectorEncoder(), s.SpatialPyramidPooler(), LinearSVC())


def matching():
    return make_pipeline(*l2emg(), s.MixtureExtractor(), s.SREMDKernel(), SVC(kernel="precomputed"))


def pipelines_kth(options):
    """Both plain pipelines on KTH-TIPS, 40 training images a class."""
    X, y = load(options, "kth-tips")
    for build in (fisher, matching):
        report(build.__name__, *accuracy(build(), X, y, splits(options, y, 40, 20)))


def pipelines_scenes(options):
    """The plain Fisher pipeline on Scene-15."""
    X, y = load(options, "scene-15")
    report("fisher", *accuracy(fisher(), X, y, splits(options, y, 100, 5)))


def adapted_scenes(options):
    """The same five steps, with the settings that the guide gives for scenes."""
    X, y = load(options, "scene-15")
    model = fisher().set_params(
        rawfeaturebank__scales=(1, 0.7, 0.5),
        rawfeaturebank__mirror=True,
        localgaussianextractor__step=4,
        spatialpyramidpooler__levels=(1, (3, 1)),
        linearsvc__C=10,
    )
    report("fisher, adapted", *accuracy(model, X, y, splits(options, y, 100, 5)))


def preset_kth(options):
    """SREMDClassifier on KTH-TIPS."""
    X, y = load(options, "kth-tips")
    with tempfile.TemporaryDirectory() as memory:
        for n in (1, 5, 10, 40):
            scores, _ = accuracy(s.SREMDClassifier(memory=memory), X, y, splits(options, y, n, 20))
            report(f"SREMDClassifier, {n} a class", scores)
    report(
        "the same at 10, without memory",
        *accuracy(s.SREMDClassifier(), X, y, splits(options, y, 10, 1)),
    )


def preset_scenes(options):
    """L2EMGClassifier on Scene-15."""
    X, y = load(options, "scene-15")
    report("L2EMGClassifier", *accuracy(s.L2EMGClassifier(), X, y, splits(options, y, 100, 5)))


def retrieval(options):
    """ImageRetriever on Corel, without labels."""
    X, y = load(options, "corel-1000")
    for scaling in ("auto", False):
        start = time.process_time()
        distances = s.ImageRetriever(local_scaling=scaling).fit(X).pairwise_distances()
        score = 100 * s.metrics.mean_average_precision(distances, y)
        print(f"local_scaling={scaling}: mAP {score:.1f}, {time.process_time() - start:.0f} CPU s")


def _vary(image, kind, rng):
    """Return the central 128x128 pixels, after a random change of one kind."""
    angle = rng.uniform(0, 360) if kind == "rotated" else 0
    zoom = 2 ** rng.uniform(-0.5, 0.5) if kind == "rescaled" else 1
    centre = (np.array(image.shape[::-1]) - 1) / 2
    warp = cv2.getRotationMatrix2D(centre, angle, zoom)
    warp[:, 2] += 63.5 - centre
    image = cv2.warpAffine(image, warp, (128, 128), None, cv2.INTER_CUBIC, cv2.BORDER_REFLECT)
    if kind == "relit":
        shade = rng.uniform(0.5, 1.1) * (1 + rng.uniform(-0.3, 0.3) * np.linspace(-1, 1, 128))
        image = np.uint8(255 * np.clip(shade * (image / 255) ** 2 ** rng.uniform(-0.5, 0.5), 0, 1))
    return image


def _grains(rng):
    """Return two-phase random fields, in four classes whose grain sizes are a quarter apart."""
    y = np.arange(160) % 4
    sigmas = 1.5 * 1.25**y * rng.uniform(0.96, 1.04, len(y))
    fields = np.array([cv2.GaussianBlur(rng.normal(size=(128, 128)), (0, 0), w) for w in sigmas])
    phases = np.tanh(2 * fields / fields.std(axis=(1, 2), keepdims=True))
    return 0.5 + 0.15 * phases + rng.normal(0, 0.01, fields.shape), y


def variants(options):
    """The presets and the plain pipelines on other kinds of images, 10 training images a class."""
    paths, y = load(options, "kth-tips")
    images = [cv2.imread(path, cv2.IMREAD_GRAYSCALE) for path in paths]
    rng = np.random.default_rng(0)
    sets = {
        f"KTH-TIPS {kind}": (np.array([_vary(image, kind, rng) for image in images]), y)
        for kind in ("unchanged", "rotated", "rescaled", "relit")
    }
    sets |= {"grain sizes": _grains(rng), "Corel": load(options, "corel-1000")}
    models = {"Fisher pipeline": fisher(), "SR-EMD pipeline": matching()}
    models |= {preset.__name__: preset() for preset in (s.L2EMGClassifier, s.SREMDClassifier)}
    for name, (X, y) in sets.items():
        folds = list(s.PerClassSplit(10, options.splits or 3, n_test=30).split(y, y))
        for label, model in models.items():
            report(f"{name}, {label}", *accuracy(model, X, y, folds))


if __name__ == "__main__":
    plain = [pipelines_kth, pipelines_scenes, adapted_scenes]
    main([*plain, preset_kth, preset_scenes, retrieval, variants], __doc__)
