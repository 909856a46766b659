"""The estimator that learns good parts, and flags and locates what is unlike them."""

import os
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import OutlierMixin
from sklearn.utils.validation import check_is_fitted

from skl2emg._compute import BoolArray, FloatArray, IntArray
from skl2emg._engine import (
    FLAG,
    IMAGE_RULES,
    NONE,
    POSITIVE,
    RUN_RULES,
    SEED,
    Estimator,
    Item,
    Rule,
    as_tuple,
    configured,
    draw_seed,
    one_of,
    partly_held,
    several,
    with_shared_parameters,
)
from skl2emg._features import NETWORK, NetworkFeatures, RawFeatureBank, load_network
from skl2emg._io import Source, as_sources
from skl2emg._models._defects._aspects import choose_factors, list_aspects
from skl2emg._models._defects._inspection import (
    Distances,
    Part,
    anomalies,
    batches,
    check_size,
    measure,
)
from skl2emg._models._defects._learning import Knowledge, Learner
from skl2emg._models._defects._maps import CellMap, Paint
from skl2emg._models._defects._thresholds import Thresholds
from skl2emg._models._outputs import prepare_outputs

_RATE = Rule(lambda value: POSITIVE.holds(value) and value < 1, "a number between 0 and 1")
_SCALE = Rule(
    lambda value: POSITIVE.holds(value) and value <= 1 and np.isclose(1 / value, round(1 / value)),
    "1, 1/2, 1/3 or another such fraction",
)
# As a share of a network's depth. Earlier layers know less, and later ones less of where.
_NETWORK_DEPTH = 0.75
# Seams between tiles look like defects, so tiles are as large as transformers are trained on.
_NETWORK_TILE = 518


class _Fitted(NamedTuple):
    """A detector's fitted state. One call replaces it whole, so no reader sees it half done."""

    bands: RawFeatureBank
    network: NetworkFeatures | None
    knowledge: Knowledge
    group_numbers: dict[Any, int]


@with_shared_parameters
class DefectDetector(OutlierMixin, Estimator):
    """Find and locate defects, after learning from good images only.

    Each patch of an image is compared, at several scales, with the most similar patch of the good
    images. An image is flagged if some part of it is unlike all of them. The thresholds are learned
    by holding out the training images in turn, so no example of a defect is needed. See
    :ref:`defects`.

    Parameters
    ----------
    false_alarm_rate : float, default=0.05
        The share of good images that may be flagged. Guaranteeing it takes
        ``1 / false_alarm_rate - 1`` training images or groups, which is 19 by default. With fewer,
        the threshold is extrapolated.
    network : str or path, optional
        A pretrained network, such as ``"facebook/dinov2-small"``, whose features are compared too.
        It may be anything that `NetworkFeatures` takes as ``model``, and needs the ``networks``
        extra.
    scales : "auto", float or tuple of float, default="auto"
        The scales at which patches of 8 pixels are compared. Each must be 1, 1/2, 1/3 or another
        such fraction. At 1/4, a patch covers 32 pixels of the original image. ``"auto"`` starts at
        1, and halves the scale until a patch spans up to a quarter of a typical training image.
    position : "auto" or bool, default="auto"
        Whether a patch must match a good patch from about the same place in the image. That suits
        parts that are always photographed in one position. ``"auto"`` tests on the training images
        whether it holds, at each scale.
    drop_outliers : bool, default=True
        Leave out training images that are far stranger than the others, because they may have
        defects. Turn this off if all of them are known to be good.
    max_side : int, optional
        First shrink a larger image until its longest side has this many pixels. Maps and masks
        still have the size of the original image.
    channel_order, channel_axis, intensity_range
        See :doc:`/guide/inputs`.
    random_state : int, RandomState or None, default=0
        Seeds the sample of good patches.
    n_jobs, memory, verbose, device
        See :ref:`running`.

    Attributes
    ----------
    offset_ : float
        The threshold for whole images. An image is flagged if its `score_samples` is below this.
        You may change it after fitting.
    pixel_threshold_ : float
        The lowest value of an anomaly map that `defect_masks` counts as part of a defect. You may
        change it after fitting.
    held_out_scores_ : array of shape (n_training,)
        The `score_samples` of each training image, when it or its group is held out.
    outliers_ : array of int
        The indices of the training images that ``drop_outliers`` left out. Look at these images.
        The indices count on through all calls of `partial_fit`.
    scales_ : tuple of float
        The scales in use.
    uses_position_ : bool
        Whether patches are matched by position, at more than half of the scales.

    See Also
    --------
    skl2emg.plotting.plot_defects : Shows images with their anomaly maps and outlined defects.
    skl2emg.metrics.pixel_auroc, skl2emg.metrics.per_region_overlap : Score the anomaly maps.
    TextureSegmenter : Learns from marked examples of the defects instead.

    Examples
    --------
    >>> import numpy as np
    >>> from skl2emg import DefectDetector
    >>> images = np.random.default_rng(0).normal(0.5, 0.05, (22, 64, 96))
    >>> images[-1, 30, 20:50] -= 0.3  # A scratch.
    >>> detector = DefectDetector().fit(images[:20])
    >>> detector.predict(images[20:]).tolist()
    [1, -1]
    >>> [mask] = detector.defect_masks(images[-1:])
    >>> mask.shape, bool(mask[30, 35]), bool(mask[5, 90])
    ((64, 96), True, False)
    """

    _rules: ClassVar = {
        "false_alarm_rate": _RATE,
        "network": NETWORK | NONE,
        "scales": one_of("auto") | _SCALE | several(_SCALE),
        "position": one_of("auto") | FLAG,
        "drop_outliers": FLAG,
        "random_state": SEED,
        **IMAGE_RULES,
        **RUN_RULES,
    }

    def __init__(
        self,
        false_alarm_rate: float = 0.05,
        *,
        network: str | os.PathLike[str] | None = None,
        scales: str | float | Sequence[float] = "auto",
        position: str | bool = "auto",
        drop_outliers: bool = True,
        max_side: int | None = None,
        channel_order: str = "rgb",
        channel_axis: int | None = None,
        intensity_range: tuple[float, float] | None = None,
        random_state: int | np.random.RandomState | None = 0,
        n_jobs: int | None = None,
        memory: Any = None,
        verbose: int = 0,
        device: str = "cpu",
    ) -> None:
        self.false_alarm_rate = false_alarm_rate
        self.network = network
        self.scales = scales
        self.position = position
        self.drop_outliers = drop_outliers
        self.max_side = max_side
        self.channel_order = channel_order
        self.channel_axis = channel_axis
        self.intensity_range = intensity_range
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.memory = memory
        self.verbose = verbose
        self.device = device

    def fit(self, X: Any, y: ArrayLike | None = None, groups: ArrayLike | None = None) -> Self:
        """Learn what good images look like, and how much they vary.

        Parameters
        ----------
        X : list of images
            One or more good images, all at one magnification. They may be arrays, file paths, PIL
            images or `MaskedImage` objects, of any sizes.
        y : None
            Ignored. It is accepted so that this works in a Pipeline.
        groups : array of shape (n_images,), optional
            The specimen, batch or video that each image came from. Images of one group are held out
            together when the thresholds are learned.

        Returns
        -------
        self
            The fitted detector.
        """
        sources = self._sources(X)
        return self._learn(self._start(sources), sources, groups)

    def partial_fit(
        self, X: Any, y: ArrayLike | None = None, groups: ArrayLike | None = None
    ) -> Self:
        """Learn from more good images.

        The first call fixes the range of the pixel values, the scales, and whether colour is used.
        If a call is interrupted, the detector stays as it was.

        Parameters
        ----------
        X : list of images
            More good images, at the same magnification.
        y : None
            Ignored. It is accepted so that this works in a Pipeline.
        groups : array of shape (n_images,), optional
            The group of each image, as in `fit`. A group may continue from an earlier call.

        Returns
        -------
        self
            The fitted detector.
        """
        sources = self._sources(X)
        fitted = self._fitted() if hasattr(self, "offset_") else self._start(sources)
        return self._learn(fitted, sources, groups)

    def score_samples(self, X: Any) -> FloatArray:
        """Measure how ordinary each image is.

        The score is minus the highest value of the image's anomaly map, with an allowance for the
        size of the image.

        Parameters
        ----------
        X : list of images
            The images to inspect, at the magnification of the training images.

        Returns
        -------
        array of shape (n_images,)
            One score for each image. The lower it is, the stranger the image.
        """
        fitted = self._fitted()
        parts = self._parts(fitted, self._sources(X))
        by_batch = self._inspect(fitted, parts, Thresholds.score)
        scores = np.concatenate([of_batch for _, of_batch in by_batch])
        lacks_colour = np.array([part.lacks_colour for part in parts])
        return -fitted.knowledge.common_scores(scores, lacks_colour)

    def decision_function(self, X: Any) -> FloatArray:
        """Measure how far the score of each image lies above the threshold.

        Parameters
        ----------
        X : list of images
            The images to inspect, at the magnification of the training images.

        Returns
        -------
        array of shape (n_images,)
            ``score_samples(X) - offset_``, which is negative for an image with a defect.
        """
        check_is_fitted(self)
        offset = self.offset_
        return self.score_samples(X) - offset

    def predict(self, X: Any) -> IntArray:
        """Flag the images that have a defect.

        Parameters
        ----------
        X : list of images
            The images to inspect, at the magnification of the training images.

        Returns
        -------
        array of int of shape (n_images,)
            1 for a good image, and -1 for one with a defect.
        """
        return np.where(self.decision_function(X) < 0, -1, 1)

    def fit_predict(self, X: Any, y: ArrayLike | None = None, **fit_params: Any) -> IntArray:
        """Fit, and find the images with defects among the training images.

        Each image is judged by its entry in ``held_out_scores_``, so it is not compared with
        itself.

        Parameters
        ----------
        X : list of images
            Images at one magnification, most of which are good.
        y : None
            Ignored. It is accepted so that this works in a Pipeline.
        **fit_params : dict
            Passed on to `fit`, which takes ``groups``.

        Returns
        -------
        array of int of shape (n_images,)
            1 for a good image, and -1 for one with a defect.
        """
        self.fit(X, **fit_params)
        return np.where(self.held_out_scores_ < self.offset_, -1, 1)

    def anomaly_maps(self, X: Any, *, out: Any = None) -> list[FloatArray]:
        """Map how strange each pixel of each image is.

        Parameters
        ----------
        X : list of images
            The images to inspect, at the magnification of the training images.
        out : list of arrays, optional
            For each image, an array of its height and width to write the result into, such as a
            memory map. By default, new arrays are made.

        Returns
        -------
        list of float32 arrays of shape (height, width)
            One map for each image. Ordinary pixels are near 1, and stranger ones are higher. Pixels
            without data are NaN.
        """
        examples = np.array([0.5, np.nan], np.float32)
        return self._paint(X, lambda _, cells: cells, out, examples)

    def defect_masks(self, X: Any, *, out: Any = None) -> list[BoolArray]:
        """Find the pixels that belong to defects.

        A defect is a connected area of the anomaly map that lies above ``pixel_threshold_``, and
        whose peak is high enough to get the image flagged. Its outline is drawn at half the height
        of that peak. An image that `predict` calls good has no defects.

        Parameters
        ----------
        X : list of images
            The images to inspect, at the magnification of the training images.
        out : list of arrays, optional
            For each image, an array of its height and width to write the result into, such as a
            memory map. By default, new arrays are made.

        Returns
        -------
        list of bool arrays of shape (height, width)
            One mask for each image, which is True on its defects.
        """
        return self._paint(X, Thresholds.defects, out, np.array([True, False]))

    def _sources(self, X: Any) -> list[Source]:
        self._validate()
        return partly_held(as_sources(X, self.channel_order, self.channel_axis), self.n_jobs)

    def _start(self, sources: Sequence[Source]) -> _Fitted:
        """Settle how images are read, and which of their aspects are inspected."""
        settings = {name: getattr(self, name) for name in IMAGE_RULES}
        bands = RawFeatureBank("bands", **settings).fit(sources)
        network = None
        if self.network is not None:
            layer = round(_NETWORK_DEPTH * (len(load_network(self.network).layers) - 1))
            network = NetworkFeatures(
                self.network, layers=layer, size=None, tile_size=_NETWORK_TILE, **settings
            )
            network.fit(sources)
        if isinstance(self.scales, str):
            levels = [item.describe()[0] for item in bands.transform(sources)]
            factors = choose_factors([level.description.grid.shape for level in levels])
        else:
            factors = sorted({round(1 / scale) for scale in as_tuple(self.scales)})
        mostly_grey = 2 * sum(self._are_grey(sources)) >= len(sources)
        aspects = list_aspects(factors, 1 if mostly_grey else bands.n_bands_, network is not None)
        return _Fitted(bands, network, Knowledge(aspects), {})

    def _are_grey(self, sources: Sequence[Source]) -> list[bool]:
        return self._executor().apply(lambda source: source.is_grey(), sources)

    def _parts(self, fitted: _Fitted, sources: Sequence[Source]) -> list[Part]:
        aspects = fitted.knowledge.aspects
        lack_colour = [False] * len(sources)
        if any(aspect.kind == "colour" for aspect in aspects):
            lack_colour = self._are_grey(sources)
        network_maps: Sequence[Item | None] = [None] * len(sources)
        if fitted.network is not None:
            network = configured(copy(fitted.network), self._run_settings())
            network_maps = network.transform(sources)
        parts = list(map(Part, sources, fitted.bands.transform(sources), network_maps, lack_colour))
        for part in parts:
            check_size(part, aspects[0])
        return parts

    def _learn(self, fitted: _Fitted, sources: Sequence[Source], groups: ArrayLike | None) -> Self:
        n_before = len(fitted.knowledge.history.groups)
        group_numbers = dict(fitted.group_numbers)
        numbers = _number_groups(groups, range(n_before, n_before + len(sources)), group_numbers)
        learner = Learner(
            self._executor(),
            self.false_alarm_rate,
            self.position,
            self.drop_outliers,
            draw_seed(self.random_state),
        )
        knowledge = learner.learn(fitted.knowledge, self._parts(fitted, sources), numbers)
        factors = {aspect.factor for aspect in knowledge.aspects if aspect.kind != "network"}
        by_position = [references.uses_position for references in knowledge.references]
        # One update, so that an interruption leaves either the old detector or the new one.
        self.__dict__.update(
            _state=(fitted.bands, fitted.network, knowledge.state(), group_numbers),
            offset_=-knowledge.thresholds[0].image,
            pixel_threshold_=knowledge.thresholds[0].pixel,
            held_out_scores_=-knowledge.held_out_scores(),
            outliers_=np.flatnonzero(knowledge.history.left_out),
            scales_=tuple(1 / factor for factor in sorted(factors)),
            uses_position_=2 * sum(by_position) > len(by_position),
        )
        return self

    def _fitted(self) -> _Fitted:
        check_is_fitted(self)
        attributes = vars(self).copy()
        bands, network, state, group_numbers = attributes["_state"]
        knowledge = Knowledge.from_state(state)
        # Users may move the two thresholds. Those for images that lack colour move with them.
        image_shift = -attributes["offset_"] - knowledge.thresholds[0].image
        pixel_shift = attributes["pixel_threshold_"] - knowledge.thresholds[0].pixel
        thresholds = [
            one._replace(image=one.image + image_shift, pixel=one.pixel + pixel_shift)
            for one in knowledge.thresholds
        ]
        return _Fitted(bands, network, knowledge._replace(thresholds=thresholds), group_numbers)

    def _inspect(
        self, fitted: _Fitted, parts: Sequence[Part], judge: Callable[[Thresholds, CellMap], Any]
    ) -> Iterator[tuple[slice, list[Any]]]:
        """Yield runs of the images, each with what ``judge`` makes of their maps."""
        executor = self._executor()
        known = fitted.knowledge

        def verdict(job: tuple[Part, Distances]) -> Any:
            part, distances = job
            cells = anomalies(distances, known.baselines, known.aspects, part.lacks_colour)
            return judge(known.thresholds[part.lacks_colour], cells)

        for run in batches(parts):
            distances = measure(executor, parts[run], known.aspects, known.references)
            yield run, executor.apply(verdict, zip(parts[run], distances))

    def _paint(
        self,
        X: Any,
        judge: Callable[[Thresholds, CellMap], CellMap],
        out: Any,
        examples: FloatArray | BoolArray,
    ) -> list[Any]:
        """Write a map of each image at its own size. The last example stands for no data."""
        fitted = self._fitted()
        parts = self._parts(fitted, self._sources(X))
        outs = prepare_outputs(out, [part.source for part in parts], (), examples)
        # The maps are on the CPU by now.
        executor = replace(self._executor(), device="cpu")
        for run, maps in self._inspect(fitted, parts, judge):
            items = [Item(part.bands.source, (Paint(one),)) for part, one in zip(parts[run], maps)]
            executor.map_into(items, outs[run], fill=examples[-1])
        return outs


def _number_groups(groups: ArrayLike | None, images: range, known: dict[Any, int]) -> IntArray:
    """Number each image's group by its first image. New labels are added to those known."""
    if groups is None:
        return np.array(images)
    labels = np.asarray(groups)
    if labels.shape != (len(images),):
        raise ValueError(
            f"groups must have one label for each of the {len(images)} images; got the shape "
            f"{labels.shape}."
        )
    return np.array([known.setdefault(*pair) for pair in zip(labels.tolist(), images)])
