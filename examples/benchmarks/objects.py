"""L2EMGClassifier on photographs of objects, beside VLFeat's recipe for recognition."""

import cv2
import numpy as np
from common import accuracy, kernel_accuracy, load, main, report, splits
from sklearn.decomposition import PCA
from vlfeat import dense_sift

import skl2emg as s

N_TRAIN = 20
N_SPLITS = 3
# The settings of "fv-aug" in VLFeat's recognition application. The scales start with enlargements.
SCALES = 2.0 ** np.arange(1, -3.5, -0.5)
STEP = 4
BIN_SIZE = 8
N_AXES = 80
N_COMPONENTS = 256
SAMPLES_PER_COMPONENT = 1000
# From the centre of SIFT's first bin to that of its last, both included.
SPAN = 3 * BIN_SIZE + 1


def _centres(side):
    """Return where the descriptors lie along one side, from -0.5 to 0.5."""
    return (np.arange(0, side - SPAN + 1, STEP) + SPAN / 2) / side - 0.5


def _sift(path):
    """Return SIFT at all scales, with the position in two last columns."""
    image = cv2.imread(path, cv2.IMREAD_GRAYSCALE).astype(np.float32) / 255
    levels = []
    for scale in SCALES:
        interpolation = cv2.INTER_CUBIC if scale > 1 else cv2.INTER_AREA
        resized = cv2.resize(image, None, fx=scale, fy=scale, interpolation=interpolation)
        if min(resized.shape) < SPAN:
            break
        centres = [_centres(side) for side in resized.shape]
        positions = np.stack(np.meshgrid(*centres, indexing="ij"), axis=-1).reshape(-1, 2)
        levels.append(np.hstack([dense_sift(resized, STEP, BIN_SIZE), positions], dtype=np.float32))
    return np.concatenate(levels)


def _fit_coding(samples):
    """Return a function from an image's SIFT to its Fisher vector."""
    pca = PCA(N_AXES).fit(np.concatenate(samples)[:, :-2])

    def reduced(sift):
        return np.hstack([pca.transform(sift[:, :-2]), sift[:, -2:]])

    encoder = s.FisherVectorEncoder(N_COMPONENTS, pca_components=None, softness=0)
    encoder.fit([reduced(sample) for sample in samples])
    return lambda sift: np.asarray(encoder.transform([reduced(sift)]))[0]


def _vlfeat_accuracy(paths, y, folds):
    """Each split has its own vocabulary, but one pass over the images serves them all."""
    rng = np.random.default_rng(0)
    per_image = SAMPLES_PER_COMPONENT * N_COMPONENTS // len(folds[0][0])
    samples = [rng.choice(_sift(path), per_image, replace=False) for path in paths]
    codings = [_fit_coding([samples[index] for index in train]) for train, _ in folds]
    # Of shape (n_images, n_splits, length).
    vectors = np.array([[code(sift) for code in codings] for sift in map(_sift, paths)])
    scores = []
    for own, fold in zip(vectors.swapaxes(0, 1), folds):
        scores += kernel_accuracy(own @ own.T, y, [fold])
    return scores


def caltech(options):
    """Twenty classes of Caltech-101, with 20 training images a class."""
    paths, y = load(options, "caltech-20")
    folds = splits(options, y, N_TRAIN, N_SPLITS)
    report("VLFeat's recipe", _vlfeat_accuracy(paths, y, folds))
    scores, _ = accuracy(s.L2EMGClassifier(), paths, y, folds)
    report("``L2EMGClassifier``", scores)


if __name__ == "__main__":
    main([caltech], __doc__)
