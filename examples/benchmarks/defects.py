"""DefectDetector beside nearest-patch search on DINOv2-small, in accuracy, time and memory."""

import tempfile
import tracemalloc
from pathlib import Path

import cv2
import numpy as np
from common import DINO, load_solar_cells, main, timed
from PIL import Image
from scipy.ndimage import gaussian_filter
from sklearn.metrics import roc_auc_score
from sklearn.utils import Bunch
from surfaces import plain_surface, to_bytes, wandering_line, weave
from tables import add_row, percent, rounded
from threadpoolctl import threadpool_limits

import skl2emg as s

PEER_SIDE = 448
# Each training image adds 1,024 patches to what the peer searches, so more would only slow it.
PEER_IMAGES = 24
SCAN_SHAPE = (2048, 49_152)
# The scan is generated in pieces of this width, which overlap by a seam.
PIECE_WIDTH = 2048
SEAM_WIDTH = 256


class Peer:
    """The distance from each patch of DINOv2's last layer to the nearest good one, in PyTorch."""

    def __init__(self):
        import torch
        from transformers import AutoModel

        torch.set_grad_enabled(False)
        self.torch = torch
        self.model = AutoModel.from_pretrained(DINO).eval()

    def patches(self, image):
        resized = Image.fromarray(image).convert("RGB").resize((PEER_SIDE, PEER_SIDE))
        pixels = (np.asarray(resized) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
        batch = self.torch.tensor(pixels, dtype=self.torch.float32).permute(2, 0, 1)[None]
        return self.torch.nn.functional.normalize(self.model(batch).last_hidden_state[0, 1:], dim=1)

    def fit(self, images):
        self.good = self.torch.cat([self.patches(image) for image in images[:PEER_IMAGES]])
        return self

    def anomaly_maps(self, images):
        maps = []
        for image in images:
            distances = 1 - (self.patches(image) @ self.good.T).amax(dim=1).numpy()
            blurred = gaussian_filter(distances.reshape(PEER_SIDE // 14, -1), 0.6)
            maps.append(cv2.resize(blurred, image.shape[1::-1]))
        return maps


def read(paths):
    return [np.asarray(Image.open(path)) for path in paths]


def load_parts(options, name):
    """Return what load_mvtec does, with images in place of files."""
    data = s.datasets.load_mvtec(options.data / name)
    data.update(train=read(data.train), test=read(data.test))
    return data


def real_sets(options):
    """Yield each set's name, and its images."""
    bottles = load_parts(options, "bottle")
    yield "bottle", bottles
    yield "bottle, 4 images", Bunch(**{**bottles, "train": bottles.train[:4]})
    yield "magnetic-tile", load_parts(options, "magnetic-tile")

    paths, probabilities = load_solar_cells(options)
    good = read(paths[probabilities == 0])
    bad = read(paths[probabilities == 1])
    # Every third good cell trains, and the next is tested beside every other bad one.
    labels = np.repeat([1, -1], [len(good[1::3]), len(bad[::2])])
    cells = Bunch(train=good[::3], test=good[1::3] + bad[::2], labels=labels, masks=None)
    yield "solar-cells", cells


def generated_sets():
    rng = np.random.default_rng(1)
    labels = np.repeat([1, -1], [40, 24])
    for make in (plain_surface, weave):
        train = [to_bytes(make(rng, False)[0]) for _ in range(40)]
        images, masks = zip(*(make(rng, label < 0) for label in labels))
        data = Bunch(train=train, test=list(map(to_bytes, images)), labels=labels, masks=masks)
        yield make.__name__.replace("_", " "), data


def quality(data, scores, maps):
    """Return the cells for the scores of the test images, and for their maps if there are masks."""
    cells = {"Image AUROC": percent(roc_auc_score(data.labels < 0, scores))}
    if data.masks is not None:
        cells["Pixel AUROC"] = percent(s.metrics.pixel_auroc(data.masks, maps))
        cells["Per-region overlap"] = percent(s.metrics.per_region_overlap(data.masks, maps))
    return cells


def evaluate(data, **settings):
    """Return the cells for a detector's quality, and for the images that it flags."""
    detector = s.DefectDetector(**settings).fit(data.train)
    # With a cache, the second call does not measure the images again.
    with tempfile.TemporaryDirectory() as folder:
        margins = detector.set_params(memory=folder).decision_function(data.test)
        maps = None if data.masks is None else detector.anomaly_maps(data.test)
    cells = quality(data, -margins, maps)
    for heading, label in [("Good flagged", 1), ("Defective flagged", -1)]:
        flagged = margins[data.labels == label] < 0
        cells[heading] = f"{flagged.sum()} of {len(flagged)}"
    return cells


def accuracy(options):
    """The quality of scores and maps, and the verdicts, without a network."""
    for name, data in [*real_sets(options), *generated_sets()]:
        add_row({"Set": name, **evaluate(data)})


def network(options):
    """The same with a network."""
    for name, data in [*real_sets(options), *generated_sets()]:
        add_row({"Set": name, **evaluate(data, network=DINO)})


def peer(options):
    """The same for the peer, whose images score the mean of their highest 1% of pixels."""
    model = Peer()
    for name, data in real_sets(options):
        maps = model.fit(data.train).anomaly_maps(data.test)
        scores = [one[one >= np.quantile(one, 0.99)].mean() for one in maps]
        add_row({"Set": name, **quality(data, scores, maps)})


def contamination(options):
    """Bottles, with six defective ones among 60 training images."""
    data = load_parts(options, "bottle")
    moved = np.flatnonzero(data.labels < 0)[::11]
    rest = np.setdiff1d(range(len(data.test)), moved)
    good = data.train[:54]
    mixed = good + [data.test[k] for k in moved]
    test = Bunch(test=[data.test[k] for k in rest], labels=data.labels[rest], masks=None)
    for name, train, settings in [
        ("The 54 good ones", good, {}),
        ("All 60", mixed, {}),
        ("All 60, with ``drop_outliers=False``", mixed, {"drop_outliers": False}),
    ]:
        add_row({"Training images": name, **evaluate(Bunch(train=train, **test), **settings)})


def speed(options):
    """The median CPU time for the map of one 448x448 bottle, on one thread."""
    data = load_parts(options, "bottle")
    models = {
        "DefectDetector": s.DefectDetector(n_jobs=1),
        "with a network": s.DefectDetector(network=DINO, n_jobs=1),
        "The peer": Peer(),
    }
    models["The peer"].torch.set_num_threads(1)
    with threadpool_limits(1):
        for label, model in models.items():
            # The detector searches as many patches as ever, and the peer is at its fastest.
            model.fit(data.train[:4])
            seconds = [timed(model.anomaly_maps, [image])[1] for image in data.test[:7]]
            add_row({"Model": label, "Milliseconds": rounded(1000 * np.median(seconds), 2)})


def fill_with_surface(scan, rng):
    """Fill a long array with a plain surface, whose pieces fade into each other."""
    height, width = scan.shape
    ramp = np.linspace(0, np.pi / 2, SEAM_WIDTH)
    tail = None
    for left in range(0, width, PIECE_WIDTH):
        piece, _ = plain_surface(rng, False, (height, PIECE_WIDTH + SEAM_WIDTH))
        piece -= piece.mean()
        if tail is not None:
            # The squares of these weights sum to 1, which keeps the grain's contrast.
            piece[:, :SEAM_WIDTH] = np.cos(ramp) * tail + np.sin(ramp) * piece[:, :SEAM_WIDTH]
        tail = piece[:, PIECE_WIDTH:]
        scan[:, left : left + PIECE_WIDTH] = to_bytes(120 + piece[:, :PIECE_WIDTH])


def scan(options):
    """A line scan of 100 megapixels in a file, without and with a crack of 60 pixels."""
    rng = np.random.default_rng(2)
    detector = s.DefectDetector(n_jobs=1)
    detector.fit([to_bytes(plain_surface(rng, False)[0]) for _ in range(40)])
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "scan.npy")
        image = np.lib.format.open_memmap(path, "w+", np.uint8, SCAN_SHAPE)
        fill_with_surface(image, rng)
        image.flush()
        [verdict] = detector.predict([path])

        window = np.s_[900:1100, 30_000:30_200]
        crack = wandering_line(rng, (200, 200), 60)
        image[window] = to_bytes(image[window] - 30 * crack)
        image.flush()
        mask = np.lib.format.open_memmap(Path(folder, "mask.npy"), "w+", bool, SCAN_SHAPE)
        tracemalloc.start()
        _, seconds = timed(detector.defect_masks, [path], out=[mask])
        _, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        at_the_crack = mask[window].sum()
        add_row(
            {
                "Without the crack": "passes" if verdict > 0 else "is flagged",
                "The crack": "is marked" if at_the_crack else "is missed",
                "Pixels marked elsewhere": mask.sum() - at_the_crack,
                "CPU s": rounded(seconds, 2),
                "Arrays, MB": round(peak_bytes / 1e6),
            }
        )


if __name__ == "__main__":
    main([accuracy, network, peer, contamination, speed, scan], __doc__)
