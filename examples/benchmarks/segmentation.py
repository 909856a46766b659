"""TextureSegmenter beside scikit-image's trainable segmentation, in accuracy, time and memory."""

import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import tifffile
import zarr
from common import DINO, in_new_process, main, timed
from PIL import Image
from skimage.feature import multiscale_basic_features
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import jaccard_score
from tables import add_row, percent, rounded

import skl2emg as s

SETS = ("superalloy", "em-membranes", "mosaics")
PIXELS_PER_CLASS = 100
N_DRAWS = 3
TIFF_SIDES = (5_000, 10_000, 20_000)
# The side of the images of superalloy, which become the TIFFs' tiles.
TILE_SIDE = 512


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


def mean_iou(model, images, marks, test_images, test_truths):
    predicted = model.fit(images, marks).predict(test_images)
    pixels = partial(np.concatenate, axis=None)
    return jaccard_score(pixels(test_truths), pixels(predicted), average="macro")


def accuracy(options):
    """Mean IoU from 100 random pixels a class and image, and from whole maps. Needs networks."""
    for name in SETS:
        images, truths = load(options, name, "train")
        test = load(options, name, "test")
        generators = map(np.random.default_rng, range(options.splits or N_DRAWS))
        draws = [[sparse(truth, rng) for truth in truths] for rng in generators]
        for label, model, labels, trials in [
            ("scikit-image", Peer(), "100 pixels", draws),
            ("TextureSegmenter", s.TextureSegmenter(0), "100 pixels", draws),
            ("with a network", s.TextureSegmenter(0, network=DINO), "100 pixels", draws),
            ("TextureSegmenter", s.TextureSegmenter(), "whole maps", [truths]),
        ]:
            scores = [mean_iou(model, images, marks, *test) for marks in trials]
            add_row(
                {
                    "Set": name,
                    "Model": label,
                    "Labels": labels,
                    "Mean IoU": percent(np.mean(scores)),
                    "Deviation": percent(np.std(scores)) if len(scores) > 1 else "",
                }
            )


def best_milliseconds(function, *arguments):
    return rounded(1000 * min(timed(function, *arguments)[1] for _ in range(3)), 2)


def speed(options):
    """CPU time to fit on one 512x512 image and to predict it, on one thread."""
    models = {"scikit-image": Peer(), "TextureSegmenter": s.TextureSegmenter(0, n_jobs=1)}
    for name in SETS:
        images, truths = load(options, name, "train")
        # The mosaics are less tall, so stack two.
        image = np.vstack(images[:2])[:512]
        marks = sparse(np.vstack(truths[:2])[:512], np.random.default_rng(0))
        for label, model in models.items():
            add_row(
                {
                    "Set": name,
                    "Classes": marks.max(),
                    "Model": label,
                    "Fit, ms": best_milliseconds(model.fit, [image], [marks]),
                    "Predict, ms": best_milliseconds(model.predict, [image]),
                }
            )


def segment_file(model, image, path, shape):
    """Segment a TIFF into a Zarr array beside it, and return the seconds by the clock."""
    model.predict([image])  # This loads the compiled code.
    chunks = (TILE_SIDE, TILE_SIDE)
    out = zarr.create_array(path.with_suffix(".zarr"), shape=shape, dtype="uint8", chunks=chunks)
    start = time.perf_counter()
    model.predict([path], out=[out])
    return time.perf_counter() - start


def huge(options):
    """Tiled TIFFs of up to 20,000 x 20,000 pixels on all cores, each in a new process."""
    images, truths = load(options, "superalloy", "train")
    marks = sparse(truths[0], np.random.default_rng(0))
    model = s.TextureSegmenter(0).fit(images[:1], [marks])
    for side in TIFF_SIDES:
        shape = (side, side)
        n_tiles = (side // TILE_SIDE + 1) ** 2
        tiles = (images[k % len(images)] for k in range(n_tiles))
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "image.tif")
            tifffile.imwrite(path, tiles, shape=shape, dtype="uint8", tile=(TILE_SIDE, TILE_SIDE))
            seconds, megabytes = in_new_process(segment_file, model, images[0], path, shape)
        add_row(
            {
                "Megapixels": side**2 // 10**6,
                "Seconds": rounded(seconds, 2),
                "Peak memory, MB": megabytes,
            }
        )


if __name__ == "__main__":
    main([accuracy, speed, huge], __doc__)
