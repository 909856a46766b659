"""A pretrained network's layers as raw features."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, ClassVar, Self

from skl2emg._compute import FloatArray
from skl2emg._engine import (
    FLAG,
    NONE,
    POSITIVE,
    RUN_RULES,
    Block,
    Chain,
    Description,
    FeatureMap,
    ItemList,
    Levels,
    Rule,
    Stage,
    as_tuple,
    integer,
    one_of,
    several,
    with_shared_parameters,
)
from skl2emg._features._images import ImageStep
from skl2emg._features._networks._loading import load_network
from skl2emg._features._networks._maps import HeldNetworkMap, NetworkMap
from skl2emg._features._networks._network import USUAL_SIZE, Network
from skl2emg._features._preparing import Grey, Resize
from skl2emg._io import Region

NETWORK = Rule(
    lambda value: isinstance(value, str | os.PathLike) and os.fspath(value) != "",
    "a Hugging Face name, a folder or an ONNX file",
)
_LAYER = Rule(lambda value: isinstance(value, Integral) and value is not True, "an integer")
# A map of at most so many numbers is computed once and kept while its image is open.
_MAX_HELD_NUMBERS = 2**23


@dataclass(frozen=True)
class _BandMeans(Stage):
    """One band for each group of the input's bands: their mean."""

    groups: tuple[tuple[int, ...], ...]

    def describe(self, source: Description) -> Description:
        return source.on(source.grid, len(self.groups), source.n_features)

    def compute(self, source: Block, region: Region) -> FloatArray:
        means = [source.values[list(group)].mean(axis=0) for group in self.groups]
        return source.device.xp.stack(means)


def _equal_groups(n_bands: int, n_groups: int) -> tuple[tuple[int, ...], ...]:
    """Cut the bands into equal runs. A band that a cut goes through is in both."""
    return tuple(
        tuple(range(n_bands * k // n_groups, math.ceil(n_bands * (k + 1) / n_groups)))
        for k in range(n_groups)
    )


def _of_size(image_shape: tuple[int, ...], size: int, network: Network) -> list[float]:
    """Return the sides that give an image ``size * size`` pixels, or a network's only shape."""
    if network.fixed_shape is not None:
        return list(network.fixed_shape)
    zoom = size / math.sqrt(math.prod(image_shape))
    # A thin image has one row of cells, and no more cells than a square one.
    longest = size**2 / network.stride
    return [min(side * zoom, longest) for side in image_shape]


@with_shared_parameters
class NetworkFeatures(ImageStep):
    """Use the layers of a pretrained neural network as raw features.

    The step takes a list of images, and returns a list of `FeatureMap`. Such a map is coarser than
    the image: with the default network, each cell covers 14 x 14 pixels of the resized image. The
    network is never trained further.

    This step needs the ``networks`` extra. The first `fit` with a network downloads and converts
    it. The fitted step holds the network, so a saved model needs no download. See :ref:`networks`.

    Parameters
    ----------
    model : str or path, default="facebook/dinov2-small"
        A vision transformer or a convolutional network. Give its name on the Hugging Face hub, a
        folder in the format of the transformers library, or an ONNX file.
    layers : int or tuple of int, default=-1
        The layers to take features from. Layer 0 is the stem, which comes before the first block.
        Each block of a transformer, or each stage of a convolutional network, is one more layer.
        The layers of an ONNX file are its outputs. Negative numbers count from the end. Several
        layers cost one pass through the network, and their features are joined on the grid of the
        finest.
    size : int or None, default=224
        Resize each image to about ``size * size`` pixels, keeping its proportions. A network that
        takes only one shape gets that shape. None keeps the magnification of each image, and cuts a
        large image into overlapping tiles.
    scales : float or tuple of float, default=1.0
        Further factors by which to resize the image. Each gives one level of the map.
    min_size : int, optional
        With ``size=None``, enlarge an image that would have fewer than ``min_size * min_size``
        pixels.
    tile_size : int, default=336
        With ``size=None``, the longest side, in pixels, that the network sees at once.
    summary : bool, default=False
        Append to every cell a summary of the whole image or tile, from the last of ``layers``. The
        summary is that layer's class token or, if it has none, the mean of its cells.
    bands : tuple of int or "grey", optional
        The three bands that the network sees as red, green and blue, counted from 0. ``"grey"``
        shows it the grey level of any image. By default it sees grey and colour images as they are.
        The bands of any other image are split into thirds, and it sees the mean of each.
    precision : {"auto", "float32"}, default="auto"
        ``"auto"`` runs the network on 8-bit integers, which is faster, if that hardly changes its
        features. ``"float32"`` never does.
    max_side : int, optional
        With ``size=None``, first shrink a larger image until its longest side has this many pixels.
    channel_order, channel_axis, intensity_range
        See :doc:`/guide/inputs`.
    n_jobs, memory, verbose
        See :ref:`running`.
    device : {"cpu", "cuda"}, default="cpu"
        Where the network runs.

    Attributes
    ----------
    network_ : dict
        The network as an ONNX graph, with its normalisation and its layers.
    layer_sizes_ : tuple of int
        The number of features that each of ``layers`` gives, followed by that of the summary if
        there is one.
    offset_, scale_ : float
        The units that `fit` learned. An intensity is ``(value - offset_) / scale_``, after 8-bit
        and 16-bit integers have been converted to the range 0 to 1. They are 0 and 1 for ordinary
        pictures.
    n_bands_ : int
        The number of bands of the training images.

    See Also
    --------
    GaussianPooler : Turns these maps into one vector for each image.
    RawFeatureBank : Raw features that need no network.

    Notes
    -----
    ``n_jobs``, ``memory`` and ``verbose`` apply when you turn the feature maps into arrays
    yourself. A later step in a Pipeline uses its own settings.

    Examples
    --------
    >>> import numpy as np
    >>> from skl2emg import NetworkFeatures
    >>> image = np.random.default_rng(0).random((300, 300))
    >>> step = NetworkFeatures("facebook/dinov2-small", layers=(8, 12))
    >>> np.asarray(step.fit_transform([image])[0]).shape  # doctest: +SKIP
    (16, 16, 768)
    """

    _item_type = FeatureMap
    _rules: ClassVar = {
        "model": NETWORK,
        "layers": _LAYER | several(_LAYER),
        "size": integer(1) | NONE,
        "scales": POSITIVE | several(POSITIVE),
        "min_size": integer(1) | NONE,
        "tile_size": integer(1),
        "summary": FLAG,
        "bands": several(integer(0)) | one_of("grey", None),
        "precision": one_of("auto", "float32"),
        **RUN_RULES,
    }

    def __init__(
        self,
        model: str | os.PathLike[str] = "facebook/dinov2-small",
        *,
        layers: int | Sequence[int] = -1,
        size: int | None = USUAL_SIZE,
        scales: float | Sequence[float] = 1.0,
        min_size: int | None = None,
        tile_size: int = 336,
        summary: bool = False,
        bands: Sequence[int] | str | None = None,
        precision: str = "auto",
        max_side: int | None = None,
        channel_order: str = "rgb",
        channel_axis: int | None = None,
        intensity_range: tuple[float, float] | None = None,
        n_jobs: int | None = None,
        memory: Any = None,
        verbose: int = 0,
        device: str = "cpu",
    ) -> None:
        self.model = model
        self.layers = layers
        self.size = size
        self.scales = scales
        self.min_size = min_size
        self.tile_size = tile_size
        self.summary = summary
        self.bands = bands
        self.precision = precision
        self.max_side = max_side
        self.channel_order = channel_order
        self.channel_axis = channel_axis
        self.intensity_range = intensity_range
        self.n_jobs = n_jobs
        self.memory = memory
        self.verbose = verbose
        self.device = device

    def fit(self, X: Any, y: Any = None) -> Self:
        """Load the network, and learn the range of the pixel values from a sample of the images.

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
        network = load_network(self.model, integers=self.precision == "auto")
        layer_sizes = self._map(network).sizes
        super().fit(X)
        self.network_ = network.state()
        self.layer_sizes_ = layer_sizes
        return self

    def _map(self, network: Network, kind: type[NetworkMap] = NetworkMap) -> NetworkMap:
        """Return the stage that runs a network."""
        n_layers = len(network.layers)
        layers = as_tuple(self.layers)
        if not all(-n_layers <= index < n_layers for index in layers):
            raise ValueError(
                f"layers must be from {-n_layers} to {n_layers - 1} for this network; got "
                f"{self.layers!r}."
            )
        layers = tuple(index % n_layers for index in layers)
        tile_size = int(self.tile_size) if self.size is None else None
        return kind(network, layers, tile_size, bool(self.summary), self.device)

    def transform(self, X: Any) -> ItemList:
        """Set up the feature map of each image. Only the headers of files are read now.

        Parameters
        ----------
        X : list of images
            Arrays, file paths, PIL images or `MaskedImage` objects, of any sizes. An array has the
            shape (height, width) or (height, width, n_bands).

        Returns
        -------
        list of FeatureMap
            One for each image. Nothing is computed until a later step needs the values, or until
            you call ``np.asarray`` on an entry.
        """
        items = super().transform(X)
        # The stage itself knows where the network runs.
        settings = self._run_settings() | {"device": "cpu"}
        for item in items:
            item.run_settings = settings
        return items

    def _wanted_bands(self) -> int | None:
        return None if isinstance(self.bands, str) else self.n_bands_

    def _shown_bands(self, n_seen: int) -> Chain:
        """Return the stages from the training images' bands to those that the network sees."""
        if isinstance(self.bands, str):
            return ()
        if self.bands is not None:
            if len(self.bands) not in (1, n_seen) or max(self.bands) >= self.n_bands_:
                raise ValueError(
                    f"bands must be {n_seen} of the images' {self.n_bands_} bands, or one of them, "
                    f"counted from 0; got {self.bands!r}."
                )
            return (_BandMeans(tuple((band,) for band in as_tuple(self.bands))),)
        # One band stays one until the network's normalisation repeats it.
        if self.n_bands_ in (1, n_seen):
            return ()
        return (Grey(),) if n_seen == 1 else (_BandMeans(_equal_groups(self.n_bands_, n_seen)),)

    def _resized(self, image_shape: tuple[int, ...], scale: float, network: Network) -> list[int]:
        """Return the shape at which the network sees an image."""
        if self.size is not None:
            sides = [side * scale for side in _of_size(image_shape, self.size, network)]
        else:
            factor = scale * min(1.0, (self.max_side or math.inf) / max(image_shape))
            sides = [side * factor for side in image_shape]
            if self.min_size is not None and math.prod(sides) < self.min_size**2:
                sides = _of_size(image_shape, self.min_size, network)
            elif factor == 1:
                return list(image_shape)
        unit = network.stride
        return [unit * max(round(side / unit), 1) for side in sides]

    def _stages(self, image_shape: tuple[int, ...]) -> Chain:
        network = Network.from_state(self.network_)
        levels: list[Chain] = []
        for scale in as_tuple(self.scales):
            shape = tuple(self._resized(image_shape, scale, network))
            stage = self._map(network)
            n_numbers = math.prod(shape) / stage.stride**2 * sum(stage.sizes)
            if self.size is not None or n_numbers <= _MAX_HELD_NUMBERS:
                stage = self._map(network, HeldNetworkMap)
            levels.append((stage,) if shape == image_shape else (Resize(shape), stage))
        return (*self._shown_bands(network.n_bands), Levels(tuple(levels)))
