"""TextureSegmenter beside scikit-image's trainable segmentation, in accuracy, time and memory."""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import tifffile
import zarr
from common import main
from PIL import Image
from skimage.feature import multiscale_basic_features
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import jaccard_score

import skl2emg as s

SETS = ("superalloy", "em-membranes", "mosaics")
PIXELS_PER_CLASS = 100
NETWORK = "facebook/dinov2-small"
TIFF_SIDES = (5_000, 10_000, 20_000)


class Peer:
    """scikit-image's features and a forest of 50 trees, on one thread."""

    def fit(self, images, label_maps):
        pairs = zip(images, label_maps)
        rows = [multiscale_basic_features(image, workers=1)[marks > 0] for image, marks in pairs]
        labels = np.concatenate([marks[marks > 0] for marks in label_maps])
        self.forest = RandomForestClassifier(50, random_state=0).fit(np.vstack(rows), labels)
        return self

    def predict(self, images):
        maps = (multiscale_basic_features(image, workers=1) for image in images)
        return [
            self.forest.predict(features.reshape(-1, features.shape[2])).reshape(features.shape[:2])
            for features in maps
        ]


def load(options, name, part):
    """Return the images and the label maps of a set's train or test folder."""
    folder = options.data / name / part
    return [
        [np.asarray(Image.open(path)) for path in sorted((folder / kind).iterdir())]
        for kind in ("images", "labels")
    ]


def sparse(truth, rng):
    """Keep the labels of a few random pixels of each class, and make the others 0."""
    marks = np.zeros_like(truth)
    for label in np.unique(truth):
        marks.flat[rng.permutation(np.flatnonzero(truth == label))[:PIXELS_PER_CLASS]] = label
    return marks


def compare(options, models, whole_maps=False):
    """Print each model's mean IoU on each set, over some draws of the labelled pixels."""
    for name in SETS:
        images, truths = load(options, name, "train")
        test_images, test_truths = load(options, name, "test")
        wanted = np.concatenate(test_truths, axis=None)
        scores = {label: [] for label in models}
        for seed in range(1 if whole_maps else options.splits or 3):
            rng = np.random.default_rng(seed)
            marks = truths if whole_maps else [sparse(truth, rng) for truth in truths]
            for label, model in models.items():
                found = np.concatenate(model.fit(images, marks).predict(test_images), axis=None)
                scores[label].append(100 * jaccard_score(wanted, found, average="macro"))
        for label, values in scores.items():
            print(f"{name:14}{label:20}{np.mean(values):5.1f} +- {np.std(values):3.1f}", flush=True)


def accuracy(options):
    """Mean IoU from 100 random pixels a class and image."""
    compare(options, {"scikit-image": Peer(), "TextureSegmenter": s.TextureSegmenter(0)})


def network(options):
    """The same with a network."""
    compare(options, {"with a network": s.TextureSegmenter(0, network=NETWORK)})


def whole_maps(options):
    """Mean IoU from whole label maps."""
    compare(options, {"TextureSegmenter": s.TextureSegmenter()}, whole_maps=True)


def best_time(function, *arguments, repeats=5):
    """Return the least of a few times, in milliseconds."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function(*arguments)
        times.append(time.perf_counter() - start)
    return 1000 * min(times)


def speed(options):
    """Fitting on one 512x512 image and predicting it, on one thread."""
    for name in SETS:
        images, truths = load(options, name, "train")
        # The mosaics are less tall, so stack two.
        image = np.vstack(images[:2])[:512]
        marks = sparse(np.vstack(truths[:2])[:512], np.random.default_rng(0))
        for model in (Peer(), s.TextureSegmenter(0, n_jobs=1)):
            fitting = best_time(model.fit, [image], [marks], repeats=3)
            predicting = best_time(model.predict, [image], repeats=3)
            label = type(model).__name__
            print(f"{name:14}{label:18}fit {fitting:4.0f} ms, predict {predicting:4.0f} ms")


def segment_file(folder):
    """Segment the TIFF in a folder into a Zarr array, and print the time and the peak memory."""
    folder = Path(folder)
    image, marks = np.load(folder / "training.npy")
    model = s.TextureSegmenter(0).fit([image], [marks])
    with tifffile.TiffFile(folder / "image.tif") as file:
        shape = file.pages[0].shape
    out = zarr.create_array(folder / "labels.zarr", shape=shape, dtype="uint8", chunks=(512, 512))
    start = time.perf_counter()
    model.predict([folder / "image.tif"], out=[out])
    seconds = time.perf_counter() - start
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000  # On Linux.
    per_pixel = 1e9 * seconds / np.prod(shape)
    print(f"{shape}: {seconds:.1f} s, {per_pixel:.0f} ns a pixel, {megabytes:.0f} MB", flush=True)


def huge(options):
    """Tiled TIFFs of up to 20,000 x 20,000 pixels on all cores, each in a new process."""
    images, truths = load(options, "superalloy", "train")
    for side in TIFF_SIDES:
        with tempfile.TemporaryDirectory() as folder:
            marks = sparse(truths[0], np.random.default_rng(0))
            np.save(Path(folder, "training.npy"), [images[0], marks])
            tiles = (images[k % len(images)] for k in range((side // 512 + 1) ** 2))
            layout = {"shape": (side, side), "dtype": "uint8", "tile": (512, 512)}
            tifffile.imwrite(Path(folder, "image.tif"), tiles, **layout)
            script = f"import segmentation; segmentation.segment_file({folder!r})"
            subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parent, check=True)


if __name__ == "__main__":
    main([accuracy, network, whole_maps, speed, huge], __doc__)
