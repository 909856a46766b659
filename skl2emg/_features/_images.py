"""The steps that take images. They learn the units, and wrap each image in an item."""

import math
from collections.abc import Hashable, Sequence
from typing import Any, ClassVar, Self

from sklearn.utils.validation import check_is_fitted

from skl2emg._engine import (
    FLAG,
    IMAGE_RULES,
    NONE,
    POSITIVE,
    Chain,
    Item,
    ItemList,
    Levels,
    ListStep,
    Stage,
    as_tuple,
    check_now,
    integer,
    several,
)
from skl2emg._features._preparing import Colour, Grey, Mirror, Resize, from_stored
from skl2emg._io import Header, Pixels, Region, Source, Units, as_sources, learn_units


class CheckedSource:
    """An image whose pixels are checked against the training images' units as they are read."""

    def __init__(self, source: Source, units: Units) -> None:
        self._source = source
        self._units = units
        self.name = source.name
        self.header = source.header
        self.reads_regions = source.reads_regions

    @property
    def identity(self) -> Hashable:
        return self._source.identity, self._units

    def read(self, region: Region | None = None) -> Pixels:
        return self._units.read(self._source, region)

    def key(self) -> str:
        # The units are a field of the first stage, which is in every key too.
        return self._source.key()


def _band_stages(source: CheckedSource, wanted: int | None, advice: str) -> Chain:
    """Return the stages from an image's bands to the wanted ones."""
    found = source.header.n_bands
    if found == (wanted or 1):
        return ()
    if wanted is None or (found, wanted) == (3, 1):
        return (Grey(),)
    if (found, wanted) == (1, 3):
        return (Colour(),)
    raise ValueError(f"{source.name} has {found} bands, but this model needs {wanted}. {advice}")


class ImageStep(ListStep):
    """A step that takes images. It learns their units, and wraps each one in an item.

    A subclass says which bands it needs, and which stages follow.
    """

    channel_order: str
    channel_axis: int | None
    intensity_range: tuple[float, float] | None
    _item_type: ClassVar[type[Item]]
    _advice_on_bands: ClassVar = "Pass images that have those bands."
    _rules: ClassVar = {**IMAGE_RULES}
    _defaults_of_older_releases: ClassVar = {"channel_axis": -1, "_units_seen": {}}

    def _wanted_bands(self) -> int | None:
        """Return the number of bands that the stages need, or None for any image's grey level."""
        raise NotImplementedError

    def _stages(self, image_shape: tuple[int, ...]) -> Chain:
        """Return the stages from the intensities of an image of this shape to the item."""
        raise NotImplementedError

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the range of the pixel values from a sample of the images.

        Parameters
        ----------
        X : list of images
            Arrays, file paths, PIL images or `MaskedImage` objects, of any sizes. An array has the
            shape (height, width) or (height, width, n_bands).
        y : None
            Ignored. It is accepted so that this works in a Pipeline.

        Returns
        -------
        self
            The fitted step.
        """
        self._validate()
        sources = as_sources(X, self.channel_order, self.channel_axis)
        units = learn_units(sources, self.intensity_range)
        self.offset_ = units.offset
        self.scale_ = units.scale
        self.n_bands_ = max(source.header.n_bands for source in sources)
        self._stated_range = units.stated
        self._units_seen = units.seen()
        return self

    def fit_transform(self, X: Any, y: Any = None) -> ItemList:
        """Learn the range of the pixel values, and then transform the same images.

        Parameters
        ----------
        X : list of images
            Arrays, file paths, PIL images or `MaskedImage` objects, of any sizes. An array has the
            shape (height, width) or (height, width, n_bands).
        y : None
            Ignored. It is accepted so that this works in a Pipeline.

        Returns
        -------
        list of FeatureMap or of Descriptors
            One for each image. Nothing is computed until a later step needs the values, or until
            you call ``np.asarray`` on an entry.
        """
        self._validate()
        # A generator or an open file can be gone through only once.
        sources = as_sources(X, self.channel_order, self.channel_axis)
        return self.fit(sources).transform(sources)

    def transform(self, X: Any) -> ItemList:
        """Set up the features of each image. Only the headers of files are read now.

        Parameters
        ----------
        X : list of images
            Arrays, file paths, PIL images or `MaskedImage` objects, of any sizes. An array has the
            shape (height, width) or (height, width, n_bands).

        Returns
        -------
        list of FeatureMap or of Descriptors
            One for each image. Nothing is computed until a later step needs the values, or until
            you call ``np.asarray`` on an entry.
        """
        check_is_fitted(self)
        self._validate()
        units = Units(self.offset_, self.scale_, self._stated_range, **self._units_seen)
        n_bands = self._wanted_bands()
        # Images of one size share one tuple of stages, by which the executor stacks them.
        chains: dict[Header, Chain] = {}
        items = ItemList()
        for image in as_sources(X, self.channel_order, self.channel_axis):
            source = CheckedSource(image.for_bands(n_bands), units)
            header = source.header
            if header not in chains:
                bands = _band_stages(source, n_bands, self._advice_on_bands)
                chains[header] = from_stored(header, units, (*bands, *self._stages(header.shape)))
                check_now(Item(source, chains[header]))
            items.append(self._item_type(source, chains[header]))
        return items


class ScaledImageStep(ImageStep):
    """A step that measures each image at several sizes, and perhaps mirrored too."""

    scales: float | Sequence[float]
    max_side: int | None
    min_side: int | None
    mirror: bool
    _rules: ClassVar = {
        "scales": POSITIVE | several(POSITIVE),
        "min_side": integer(1) | NONE,
        "mirror": FLAG,
    }

    def _levels(self, image_shape: tuple[int, ...], measures: Sequence[Stage]) -> Levels:
        """Return a level for each version of the image, and within that for each measure."""
        shrink = min(1.0, (self.max_side or math.inf) / max(image_shape))
        least = min(1.0, (self.min_side or 0) / min(image_shape))
        versions: list[Chain] = []
        for scale in as_tuple(self.scales):
            factor = max(shrink * scale, least)
            shape = tuple(max(round(side * factor), 1) for side in image_shape)
            versions.append(() if shape == image_shape else (Resize(shape),))
        if self.mirror:
            versions += [(*version, Mirror()) for version in versions]
        return Levels(tuple((*version, measure) for version in versions for measure in measures))
