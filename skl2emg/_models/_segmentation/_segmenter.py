"""The estimator."""

from collections import Counter
from collections.abc import Sequence
from copy import copy
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from skl2emg._compute import Array, FloatArray, IntArray
from skl2emg._engine import (
    IMAGE_RULES,
    NONE,
    POSITIVE,
    RUN_RULES,
    SEED,
    Chain,
    Estimator,
    Item,
    Join,
    Rule,
    Stage,
    between,
    configured,
    draw_seed,
    one_of,
    single_threaded,
    with_shared_parameters,
)
from skl2emg._features import NETWORK, Grey, RawFeatureBank
from skl2emg._io import Source, as_sources
from skl2emg._models._outputs import prepare_outputs
from skl2emg._models._segmentation._bands import Standardise, check_bands, learn_band_units
from skl2emg._models._segmentation._labels import draw_marks, read_label_maps
from skl2emg._models._segmentation._network import (
    features_of_examples,
    network_step,
    scoring_stages,
)
from skl2emg._models._segmentation._panel import Panel
from skl2emg._models._segmentation._stages import (
    Cut,
    Logits,
    Probabilities,
    Winner,
    gather,
    region_side,
    stages_of,
)
from skl2emg._models._segmentation._training import Examples, fit_panel

_LABEL = Rule(lambda value: isinstance(value, int | np.integer), "a whole number")
# Wider smoothing would need margins as large as the regions themselves.
_MAX_SMOOTHING = 64


@with_shared_parameters
class TextureSegmenter(Estimator):
    """Give every pixel a class, after learning from scribbles, clicks or whole label maps.

    Use it to map the phases of a micrograph, or any other regions that differ in texture or colour.
    A few strokes on each class in one image are enough to start.

    Parameters
    ----------
    unlabeled : int, None or "auto", default="auto"
        The value that marks a pixel without a label. Use 0 for scribbles from napari or ilastik.
        With None every value is a class, as in a mask whose background is 0. ``"auto"`` acts as
        None, but raises an error if a map holds 0 or -1, because those could mean either. Masked,
        transparent and NaN pixels never have a label.
    network : str or path, optional
        A pretrained network, such as ``"facebook/dinov2-small"``, whose features are used beside
        the built-in ones. It may be anything that `NetworkFeatures` takes as ``model``, and needs
        the ``networks`` extra.
    smoothing : float, default=16
        The standard deviation, in pixels, over which the texture scores of small patches are
        smoothed. It may be from 0 to 64. Raise it for large regions of coarse texture. The other
        scores are never smoothed.
    alpha : float, default=1.0
        A factor on the strength of the regularisation. Raise it if many labels are wrong.
    channel_order, channel_axis, intensity_range
        See :doc:`/guide/inputs`.
    random_state : int, RandomState or None, default=0
        Seeds the sample of labelled pixels to learn from.
    n_jobs, memory, verbose, device
        See :ref:`running`.

    Attributes
    ----------
    classes_ : array of shape (n_classes,)
        The labels, in ascending order.
    nodata_label_ : int
        The label that `predict` gives to pixels without data. It is ``unlabeled`` if that is a
        number. Otherwise it is 0, unless 0 is a class. In that case it is -1, or the largest unused
        value if the labels have an unsigned type.
    n_bands_ : int
        The number of bands of the training images.

    See Also
    --------
    DefectDetector : Maps what is unusual in an image, without any labels.
    skl2emg.plotting.plot_segmentation : Draws a result over its image.

    Notes
    -----
    Three ridge regressions score each pixel. The first sees only the bands of the pixel itself. The
    second sees the local Gaussians of small patches, and its scores are smoothed. The third sees
    raw features and local Gaussians up to 80 pixels across. With ``network``, two middle layers of
    the network give a fourth score. Held-out labels decide how much each score counts.

    How common each class is does not depend on how much of it you labelled. It is estimated from
    the training images, by the method of the reference.

    References
    ----------
    M. Saerens, P. Latinne and C. Decaestecker, "Adjusting the outputs of a classifier to new a
    priori probabilities: a simple procedure", Neural Computation 14(1), 2002.

    Examples
    --------
    The two halves of this image are equally bright, but one is rougher. Each gets one stroke.

    >>> import numpy as np
    >>> from skl2emg import TextureSegmenter
    >>> truth = np.ones((96, 128), np.uint8)
    >>> truth[:, 64:] = 2
    >>> image = np.random.default_rng(0).normal(0.5, np.where(truth == 1, 0.03, 0.1))
    >>> scribbles = np.zeros_like(truth)
    >>> scribbles[10:86, 30] = 1
    >>> scribbles[10:86, 100] = 2
    >>> model = TextureSegmenter(unlabeled=0).fit([image], [scribbles])
    >>> model.predict([image])[0].shape
    (96, 128)
    >>> model.score([image], [truth]) > 0.9
    True
    """

    _rules: ClassVar = {
        "unlabeled": _LABEL | one_of(None, "auto"),
        "network": NETWORK | NONE,
        "smoothing": between(0, _MAX_SMOOTHING),
        "alpha": POSITIVE,
        "random_state": SEED,
        **IMAGE_RULES,
        **RUN_RULES,
    }

    def __init__(
        self,
        unlabeled: int | str | None = "auto",
        *,
        network: Any = None,
        smoothing: float = 16,
        alpha: float = 1.0,
        channel_order: str = "rgb",
        channel_axis: int | None = None,
        intensity_range: tuple[float, float] | None = None,
        random_state: Any = 0,
        n_jobs: int | None = None,
        memory: Any = None,
        verbose: int = 0,
        device: str = "cpu",
    ) -> None:
        self.unlabeled = unlabeled
        self.network = network
        self.smoothing = smoothing
        self.alpha = alpha
        self.channel_order = channel_order
        self.channel_axis = channel_axis
        self.intensity_range = intensity_range
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.memory = memory
        self.verbose = verbose
        self.device = device

    def fit(self, X: Any, y: Any) -> Self:
        """Learn the classes from labelled pixels.

        Parameters
        ----------
        X : list of images
            Arrays, file paths, PIL images or `MaskedImage` objects, of any sizes. An array has the
            shape (height, width) or (height, width, n_bands).
        y : list of label maps
            For each image, an array or an image file of the same height and width, with a whole
            number for each pixel. The number is the class of the pixel, or the value of
            ``unlabeled``. Some of the maps may have no labelled pixel.

        Returns
        -------
        self
            The fitted model.
        """
        sources = self._sources(X)
        bands = RawFeatureBank("bands", intensity_range=self.intensity_range).fit(sources)
        check_bands(sources, bands.n_bands_)
        seed = draw_seed(self.random_state)
        side = region_side(bands.n_bands_)
        label_maps = read_label_maps(y, sources, self.unlabeled)
        classes, marks = draw_marks(label_maps, side, np.random.default_rng(seed))
        marked = [sources[image] for image in marks]
        items = bands.transform(marked)
        executor = self._executor()
        band_units = learn_band_units(executor, items, marks.values())
        network = None
        maps = None
        if self.network is not None:
            settings = {"intensity_range": self.intensity_range, "device": self.device}
            network = network_step(self.network, **settings).fit(sources)
            maps = network.transform(marked)

        def learn(kind: str, maps: Sequence[Item] | None) -> dict[str, Any]:
            stages = (*_view(kind, band_units), Cut(side))
            by_image = gather(executor, items, stages, marks.values(), self.smoothing)
            _check_classes_have_data(by_image, classes)
            features = None
            if maps is not None:
                features = features_of_examples(executor, maps, by_image, side)
            rng = np.random.default_rng(seed)
            with single_threaded:
                panel = fit_panel(by_image, features, self.alpha, float(self.smoothing), rng)
            return panel.to_state()

        # A model of colour images gets a second panel, for images that turn out to be grey.
        if bands.n_bands_ != 3:
            panels = {"bands": learn("bands", maps)}
        elif all(source.is_grey() for source in marked):
            panels = {"grey": learn("grey", maps)}
        else:
            panels = {"bands": learn("bands", maps), "grey": learn("grey", None)}

        self.nodata_label_ = _nodata_label(classes, self.unlabeled)
        self.classes_ = classes
        self.n_bands_ = bands.n_bands_
        self._bands = bands
        self._band_units = band_units
        # A network that did not help is neither run nor saved.
        self._network = network if any(panel["network"] for panel in panels.values()) else None
        self._panels = panels
        return self

    def predict(self, X: Any, out: Any = None) -> list[Array]:
        """Predict the class of every pixel.

        Parameters
        ----------
        X : list of images
            Arrays, file paths, PIL images or `MaskedImage` objects, of any sizes. An array has the
            shape (height, width) or (height, width, n_bands).
        out : list of arrays, optional
            For each image, an array of its height and width to write the labels into, one region at
            a time. It may be a memory map, a Zarr array, or anything else that has a ``shape`` and
            takes slices. By default, new arrays are made.

        Returns
        -------
        list of arrays of shape (height, width)
            One label map for each image. It holds values of ``classes_``, and ``nodata_label_``
            where the image has no data.
        """
        check_is_fitted(self)
        dtype = self.classes_.dtype
        if not np.iinfo(dtype).min <= self.nodata_label_ <= np.iinfo(dtype).max:
            dtype = np.result_type(dtype, np.min_scalar_type(self.nodata_label_))
        labels = np.array([*self.classes_, self.nodata_label_], dtype)
        sources = self._sources(X)
        outs = prepare_outputs(out, sources, (), labels)
        items = self._items(sources, Winner(labels[:-1]))
        self._executor().map_into(items, outs, self.nodata_label_)
        return outs

    def predict_proba(self, X: Any, out: Any = None) -> list[FloatArray]:
        """Estimate the probability of each class at every pixel.

        Parameters
        ----------
        X : list of images
            Arrays, file paths, PIL images or `MaskedImage` objects, of any sizes. An array has the
            shape (height, width) or (height, width, n_bands).
        out : list of arrays, optional
            Arrays to write the probabilities into, as in `predict`, with one more axis for the
            classes.

        Returns
        -------
        list of float32 arrays of shape (height, width, n_classes)
            One array for each image, in the order of ``classes_``. Pixels without data are NaN.
        """
        check_is_fitted(self)
        sources = self._sources(X)
        examples = np.array([0.5, np.nan], np.float32)
        outs = prepare_outputs(out, sources, (len(self.classes_),), examples)
        self._executor().map_into(self._items(sources, Probabilities()), outs)
        return outs

    def score(self, X: Any, y: Any) -> float:
        """Compute the intersection over union (IoU) of each class, and return the mean.

        The pixels of all the images are counted together, if they have both data and a label. A
        class is left out of the mean if it is neither true nor predicted at any of those pixels.

        Parameters
        ----------
        X : list of images
            Arrays, file paths, PIL images or `MaskedImage` objects, of any sizes. An array has the
            shape (height, width) or (height, width, n_bands).
        y : list of label maps
            The true labels of each image, in the form that `fit` takes.

        Returns
        -------
        float
            The mean IoU, from 0 to 1. Higher is better.
        """
        check_is_fitted(self)
        sources = self._sources(X)
        intersections: Counter[int] = Counter()
        areas: Counter[int] = Counter()
        label_maps = read_label_maps(y, sources, self.unlabeled)
        for truth, predicted in zip(label_maps, self.predict(sources)):
            counted = truth.labelled & (predicted != self.nodata_label_)
            areas += _count(truth.values[counted]) + _count(predicted[counted])
            intersections += _count(predicted[counted & (predicted == truth.values)])
        if not areas:
            raise ValueError("No pixel has both data and a label, so there is nothing to score.")
        return float(np.mean([intersections[k] / (areas[k] - intersections[k]) for k in areas]))

    def _sources(self, X: Any) -> list[Source]:
        self._validate()
        return as_sources(X, self.channel_order, self.channel_axis)

    def _items(self, sources: Sequence[Source], last: Stage) -> list[Item]:
        """Return items that end with a stage on each pixel's logits."""
        sources = [source.for_bands(self.n_bands_) for source in sources]
        check_bands(sources, self.n_bands_)
        cut = Cut(region_side(max(self.n_bands_, len(self.classes_))))
        panels = {kind: Panel.from_state(state) for kind, state in self._panels.items()}
        items = []
        for source, item in zip(sources, self._bands.transform(sources)):
            as_grey = "bands" not in panels or ("grey" in panels and source.is_grey())
            kind = "grey" if as_grey else "bands"
            panel = panels[kind]
            view = _view(kind, self._band_units)
            stages: Chain = (*stages_of(item), *view, cut, Logits(panel))
            if panel.network is not None:
                network = configured(copy(self._network), self._run_settings())
                branch = scoring_stages(network.transform([source])[0], panel.network)
                stages = (Join((stages, branch), add=True),)
            items.append(Item(item.source, (*stages, last)))
        return items

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags


def _count(labels: IntArray) -> Counter[int]:
    values, counts = np.unique(labels, return_counts=True)
    return Counter(dict(zip(values.tolist(), counts.tolist())))


def _view(kind: str, band_units: dict[str, Any] | None) -> Chain:
    """Return the stages from an image's intensities to the bands that a kind of panel sees."""
    if kind == "grey":
        return (Grey(),)
    return () if band_units is None else (Standardise(**band_units),)


def _check_classes_have_data(by_image: Sequence[Sequence[Examples]], classes: IntArray) -> None:
    seen = [k for image in by_image for examples in image for k in np.unique(examples.classes)]
    lost = np.setdiff1d(np.arange(len(classes)), seen)
    if len(lost):
        raise ValueError(
            f"The labels {classes[lost].tolist()} lie only on pixels without data. Label other "
            "pixels with them or, if they stand for no data, set them to the value of unlabeled."
        )


def _nodata_label(classes: IntArray, unlabeled: int | str | None) -> int:
    """Return a value that is no class, and that the labels' type holds if it can."""
    if not isinstance(unlabeled, str | None):
        return int(unlabeled)
    if 0 not in classes:
        return 0
    label = -1 if classes.dtype.kind == "i" else np.iinfo(classes.dtype).max
    while label in classes:
        label -= 1
    return label
