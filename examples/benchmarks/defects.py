"""DefectDetector beside nearest-patch search on DINOv2-small, in accuracy, time and memory."""

import csv
import tempfile
import time
import tracemalloc
from pathlib import Path

import cv2
import numpy as np
from common import main
from PIL import Image
from scipy.ndimage import binary_dilation, gaussian_filter
from sklearn.metrics import roc_auc_score
from sklearn.utils import Bunch
from threadpoolctl import threadpool_limits

import skl2emg as s

NETWORK = "facebook/dinov2-small"
PEER_SIDE = 448
# Each training image adds 1,024 patches to what the peer searches, so more would only slow it.
PEER_IMAGES = 24
SCAN_SHAPE = (2048, 49_152)


class Peer:
    """The distance from each patch of DINOv2's last layer to the nearest good one, in PyTorch."""

    def __init__(self):
        import torch
        from transformers import AutoModel

        torch.set_grad_enabled(False)
        self.torch = torch
        self.model = AutoModel.from_pretrained(NETWORK).eval()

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


def real_sets(options):
    """Yield each set's name, and its images as load_mvtec gives them."""
    for name in ("bottle", "magnetic-tile"):
        data = s.datasets.load_mvtec(options.data / name)
        data.update(train=read(data.train), test=read(data.test))
        yield name, data
        if name == "bottle":
            yield "bottle, 4 images", Bunch(**{**data, "train": data.train[:4]})
    folder = options.data / "solar-cells"
    with (folder / "labels.csv").open() as file:
        cells = list(csv.DictReader(file))
    good, bad = (
        read(folder / cell["file"] for cell in cells if float(cell["defect_probability"]) == value)
        for value in (0, 1)
    )
    # Every third good cell trains, and the next is tested beside every other bad one.
    labels = np.repeat([1, -1], [len(good[1::3]), len(bad[::2])])
    yield (
        "solar-cells",
        Bunch(train=good[::3], test=good[1::3] + bad[::2], labels=labels, masks=None),
    )


def noise(rng, shape, sigma):
    """Return smooth noise of unit variance. Wide noise is made small and then enlarged."""
    shrink = max(int(np.min(sigma)) // 2, 1)
    small = rng.standard_normal([side // shrink for side in shape], np.float32)
    field = cv2.resize(gaussian_filter(small, np.divide(sigma, shrink)), shape[::-1])
    return field / field.std()


def wandering_line(rng, shape, length):
    """Return a line one pixel wide, from 0 to 1."""
    angles = rng.uniform(0, 2 * np.pi) + rng.normal(0, 0.25, length // 4).cumsum()
    steps = 4 * np.column_stack([np.cos(angles), np.sin(angles)])
    points = rng.uniform(0.2, 0.8, 2) * shape[::-1] + steps.cumsum(axis=0)
    line = np.zeros(shape, np.uint8)
    cv2.polylines(line, [(16 * points).astype(np.int32)], False, 255, 1, cv2.LINE_AA, shift=4)
    return line / np.float32(255)


def plain_surface(rng, is_bad, shape=(384, 320)):
    """Brushed metal with harmless specks, and perhaps a faint crack."""
    image = 120 + 8 * noise(rng, shape, 60) + 3 * noise(rng, shape, 0.5) + 2 * noise(rng, shape, 5)
    image += rng.uniform(3, 5) * noise(rng, shape, (0.6, 2.5))
    specks = (rng.random(shape) < 6e-5) * rng.uniform(-250, 250, shape)
    image += gaussian_filter(specks, 1.3)
    crack = is_bad * wandering_line(rng, shape, rng.integers(40, 120))
    image -= rng.uniform(12, 30) * crack
    return image * rng.uniform(0.85, 1.15), binary_dilation(crack > 0.3)


def weave(rng, is_bad, shape=(320, 320)):
    """A slightly skewed cloth, perhaps with a missing thread, a snag, a stain or a loose fibre."""
    rows, columns = np.indices(shape)
    skew = rng.normal(0, 0.03)
    across = columns + skew * rows + rng.uniform(0, 18) + 0.8 * noise(rng, shape, 20)
    down = rows - skew * columns + rng.uniform(0, 18) + 0.8 * noise(rng, shape, 20)
    row, column = rng.integers(30, 290, 2)
    spot = np.exp(-((rows - row) ** 2 + (columns - column) ** 2) / 250)
    thread = (abs(columns - column) < 4) & (abs(rows - row) < 25)
    flaws = np.array([thread, spot, spot, wandering_line(rng, shape, 50)])
    flaws *= is_bad * (np.arange(4) == rng.integers(4))[:, None, None]
    across += 5 * flaws[1]
    on_top = 0.7 * np.sin(across * np.pi / 9) * np.sin(down * np.pi / 9)
    image = 120 + 6 * noise(rng, shape, 0.7) + 4 * noise(rng, shape, 50)
    image += 25 * np.cos(across * 2 * np.pi / 9) * (1 + on_top) * (1 - 0.8 * flaws[0])
    image += 25 * np.cos(down * 2 * np.pi / 9) * (1 - on_top) - 22 * flaws[2] + 45 * flaws[3]
    return image * rng.uniform(0.93, 1.07), binary_dilation(flaws.sum(axis=0) > 0.3)


def to_bytes(image):
    return np.clip(image, 0, 255).round().astype(np.uint8)


def generated_sets():
    rng = np.random.default_rng(1)
    labels = np.repeat([1, -1], [40, 24])
    for make in (plain_surface, weave):
        train = [to_bytes(make(rng, False)[0]) for _ in range(40)]
        images, masks = zip(*(make(rng, label < 0) for label in labels))
        data = Bunch(train=train, test=list(map(to_bytes, images)), labels=labels, masks=masks)
        yield make.__name__.replace("_", " "), data


def judge(name, data, scores, maps, flagged=None):
    """Print the image AUROC, the pixel AUROC, the per-region overlap and the verdicts."""
    is_bad = data.labels < 0
    line = f"{name:28}{100 * roc_auc_score(is_bad, scores):6.1f}"
    if data.masks is not None:
        line += f" /{100 * s.metrics.pixel_auroc(data.masks, maps):5.1f}"
        line += f" /{100 * s.metrics.per_region_overlap(data.masks, maps):5.1f}"
    if flagged is not None:
        line += f"   good flagged {flagged[~is_bad].sum()} of {np.sum(~is_bad)}"
        line += f", bad {flagged[is_bad].sum()} of {is_bad.sum()}"
    print(line, flush=True)


def evaluate(sets, **settings):
    for name, data in sets:
        detector = s.DefectDetector(**settings).fit(data.train)
        # With a cache, the second call does not measure the images again.
        with tempfile.TemporaryDirectory() as folder:
            margins = detector.set_params(memory=folder).decision_function(data.test)
            maps = data.masks and detector.anomaly_maps(data.test)
        judge(name, data, -margins, maps, margins < 0)


def accuracy(options):
    """Image AUROC / pixel AUROC / per-region overlap, and verdicts, without a network."""
    evaluate([*real_sets(options), *generated_sets()])


def network(options):
    """The same with a network."""
    evaluate([*real_sets(options), *generated_sets()], network=NETWORK)


def peer(options):
    """The same for the peer, whose images score the mean of their highest 1% of pixels."""
    model = Peer()
    for name, data in real_sets(options):
        maps = model.fit(data.train).anomaly_maps(data.test)
        scores = [one[one >= np.quantile(one, 0.99)].mean() for one in maps]
        judge(name, data, scores, maps)


def contamination(options):
    """Bottles, with six defective ones among 60 training images."""
    _, data = next(real_sets(options))
    moved = np.flatnonzero(data.labels < 0)[::11]
    rest = np.setdiff1d(range(len(data.test)), moved)
    train = data.train[:54] + [data.test[k] for k in moved]
    test = Bunch(test=[data.test[k] for k in rest], labels=data.labels[rest], masks=None)
    evaluate([("the 54 good ones", Bunch(train=train[:54], **test))])
    evaluate([("all 60", Bunch(train=train, **test))])
    evaluate([("drop_outliers=False", Bunch(train=train, **test))], drop_outliers=False)


def speed(options):
    """The median time for the map of one 448x448 bottle, on one thread."""
    _, data = next(real_sets(options))
    models = {
        "DefectDetector": s.DefectDetector(n_jobs=1),
        "with a network": s.DefectDetector(network=NETWORK, n_jobs=1),
        "peer": Peer(),
    }
    models["peer"].torch.set_num_threads(1)
    with threadpool_limits(1):
        for label, model in models.items():
            # The detector searches as many patches as ever, and the peer is at its fastest.
            model.fit(data.train[:4])
            seconds = []
            for image in data.test[:7]:
                start = time.perf_counter()
                model.anomaly_maps([image])
                seconds.append(time.perf_counter() - start)
            print(f"{label:16}{1000 * np.median(seconds):6.0f} ms", flush=True)


def scan(options):
    """A line scan of 100 megapixels in a file, without and with a crack of 60 pixels."""
    rng = np.random.default_rng(2)
    detector = s.DefectDetector(n_jobs=1)
    detector.fit([to_bytes(plain_surface(rng, False)[0]) for _ in range(40)])
    height, width = SCAN_SHAPE
    # The light and the grain differ from piece to piece, so the pieces are blended into each other.
    ramp = np.linspace(0, np.pi / 2, 256)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "scan.npy"
        image = np.lib.format.open_memmap(path, "w+", np.uint8, SCAN_SHAPE)
        tail = None
        for left in range(0, width, 2048):
            piece, _ = plain_surface(rng, False, (height, 2048 + 256))
            level = piece.mean()
            piece += 120 - level
            if tail is not None:
                piece[:, :256] = 120 + np.cos(ramp) * tail + np.sin(ramp) * (piece[:, :256] - 120)
            tail = piece[:, 2048:] - 120
            image[:, left : left + 2048] = to_bytes(piece[:, :2048])
        image.flush()
        print(f"decision_function of the good scan: {detector.decision_function([path])[0]:+.1f}")

        window = np.s_[900:1100, 30_000:30_200]
        crack = wandering_line(rng, (200, 200), 60)
        image[window] = to_bytes(image[window] - 30 * crack)
        image.flush()
        mask = np.lib.format.open_memmap(Path(folder) / "mask.npy", "w+", bool, SCAN_SHAPE)
        tracemalloc.start()
        start = time.process_time()
        detector.defect_masks([path], out=[mask])
        seconds = time.process_time() - start
        _, peak = tracemalloc.get_traced_memory()
        near = mask[window].sum()
        print(f"Marked: {near} pixels at the crack, and {mask.sum() - near} elsewhere")
        print(f"{seconds:.0f} CPU s, and {peak / 1e6:.0f} MB of arrays")


if __name__ == "__main__":
    main([accuracy, network, peer, contamination, speed, scan], __doc__)
