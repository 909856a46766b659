"""How retrieval and the kernels hold up under awkward batches, queries and labels."""

import numpy as np
from common import l2emg, load, main
from PIL import Image
from sklearn.metrics import balanced_accuracy_score
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC, OneClassSVM
from tables import add_row, percent

import skl2emg as s
from skl2emg.metrics import mean_average_precision


def _part(labels, start, stop):
    """Return the same stretch of every class."""
    return np.concatenate([np.flatnonzero(labels == k)[start:stop] for k in np.unique(labels)])


def _grey(paths):
    return [Image.open(path).convert("L") for path in paths]


def batches(options):
    """ImageRetriever on 20 Corel images a class, indexed in several ways."""
    paths, labels = load(options, "corel-1000")
    chosen = _part(labels, 0, 20)
    plans = {
        "At once": ([], len(chosen)),
        "One class in each batch": ([], 20),
        "One grey image, then 7 at a time": (_grey(paths[-1:]), 7),
        "One blank image, then one at a time": ([np.full((100, 100), 128, np.uint8)], 1),
    }
    for name, (first, size) in plans.items():
        retriever = s.ImageRetriever().fit(first) if first else s.ImageRetriever()
        for start in range(0, len(chosen), size):
            retriever.partial_fit(paths[chosen[start : start + size]])
        distances = retriever.pairwise_distances()[len(first) :, len(first) :]
        score = mean_average_precision(distances, labels[chosen])
        add_row({"Indexed": name, "Mean average precision": percent(score)})


def queries(options):
    """Five other images a class as queries: as they are, enlarged, and in grey."""
    paths, labels = load(options, "corel-1000")
    indexed = _part(labels, 0, 20)
    asked = _part(labels, -5, None)
    in_colour = s.ImageRetriever().fit(paths[indexed])
    in_grey = s.ImageRetriever().fit(_grey(paths[indexed]))
    images = [Image.open(path) for path in paths[asked]]
    enlarged = [image.resize((4 * image.width, 4 * image.height)) for image in images]
    for name, retriever, X in [
        ("In colour", in_colour, images),
        ("In colour, enlarged four times", in_colour, enlarged),
        ("In grey", in_colour, _grey(paths[asked])),
        ("In grey, with the index in grey too", in_grey, _grey(paths[asked])),
    ]:
        distances = retriever.pairwise_distances(X)
        score = mean_average_precision(distances, labels[indexed], labels[asked])
        add_row({"Queries": name, "Mean average precision": percent(score)})


def gamma(options):
    """One-class and unbalanced SVMs on NEU steel, with gamma=2 and with the default."""
    paths, labels = load(options, "neu-steel")
    extractor = make_pipeline(*l2emg(step=4), s.MixtureExtractor())
    mixtures = np.asarray(extractor.fit_transform(paths), object)
    order = np.random.default_rng(0).permutation(len(labels))
    mixtures = mixtures[order]
    labels = labels[order]
    train = _part(labels, 0, 40)
    test = _part(labels, 40, None)
    # Every other class keeps only 4 of its 40 training images.
    common = train[np.isin(labels[train], np.unique(labels)[::2])]
    uneven = np.union1d(common, _part(labels, 0, 4))

    for value in (2, "auto"):
        good = []
        other = []
        for label in np.unique(labels):
            model = make_pipeline(s.SREMDKernel(value), OneClassSVM(kernel="precomputed", nu=0.1))
            flagged = model.fit(mixtures[train[labels[train] == label]]).predict(mixtures[test]) < 0
            good.append(flagged[labels[test] == label].mean())
            other.append(flagged[labels[test] != label].mean())
        model = make_pipeline(s.SREMDKernel(value), SVC(kernel="precomputed"))
        predicted = model.fit(mixtures[uneven], labels[uneven]).predict(mixtures[test])
        add_row(
            {
                "gamma": value,
                "OneClassSVM flags of its class": percent(np.mean(good)),
                "OneClassSVM flags of the others": percent(np.mean(other)),
                "Accuracy of SVC": percent(balanced_accuracy_score(labels[test], predicted)),
            }
        )


if __name__ == "__main__":
    main([batches, queries, gamma], __doc__)
