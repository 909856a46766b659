"""The two classifiers that need no settings."""

from typing import ClassVar

from skl2emg._compute import FloatArray
from skl2emg._engine import one_of
from skl2emg._models._classifier import PresetClassifier
from skl2emg._models._feature_sets import FISHER_PLAN, GAUSSIAN_PLAN


class L2EMGClassifier(PresetClassifier):
    """Classify images by Fisher vectors of several descriptors. Best for scenes and objects.

    It codes L2EMG on edges, L2EMG (Diag.), RootSIFT and, for colour or multi-band images, L2EMG on
    the bands. One Gaussian of rotation-invariant L2EMG adds the image's texture. Ridge regression
    on a blend of their kernels gives the scores.

    It takes every image for a view of one whole thing. An image is cropped to its valid pixels, and
    shrunk if it is larger than every training image.

    Parameters
    ----------
    alpha : float, default=0.01
        The ridge, for a kernel with a unit diagonal.
    network : str or path, optional
        A pretrained network, such as ``"facebook/dinov2-small"``, whose Gaussians join the blend.
        ``blend`` then names only the hand-made part. See :ref:`networks`.
    blend : str, default="auto"
        ``"balanced"``, ``"shape"``, ``"texture"``, ``"invariant"``, ``"colourless"`` or
        ``"spectral"``. ``"auto"`` averages them, each by how well it predicts held-out training
        images. If none can be held out, it takes the first.
    class_weight : "balanced", dict or None, default="balanced"
        How likely each class is before an image is seen. With ``"balanced"`` they are all equal,
        however many labels they have. With None they are as frequent as in the training set, and a
        dict multiplies those frequencies.
    max_side : int or None, default=512
        Larger images are shrunk to this longest side.
    channel_order, channel_axis, intensity_range
        As in `RawFeatureBank`.
    random_state : int, RandomState or None, default=0
        Seeds the samples.
    n_jobs, memory, verbose, device
        See :ref:`running`.

    Attributes
    ----------
    classes_ : array
        The labels.
    held_out_proba_ : array of shape (n_training, n_classes)
        Each training image's probabilities, from a regression without it or its group.
    blend_ : str
        The blend with the largest share. Grey images get another, if this one needs colour.
    weights_ : dict
        The weight of each kernel.
    pipelines_ : dict of Pipeline
        The fitted pipelines of those kernels.
    coefs_ : dict of arrays of shape (n_classes, n_features)
        The linear model on each of those that end in pooled Fisher vectors.
    zoom_ : float
        The factor that enlarges images. It is 1 unless the training images are under 96 pixels.
    n_bands_ : int
        The number of bands of the training images.

    See Also
    --------
    SREMDClassifier : For textures and materials.
    class_evidence : Where in an image a class's score comes from.

    References
    ----------
    P. Li, Q. Wang, H. Zeng and L. Zhang, "Local Log-Euclidean Multivariate Gaussian Descriptor and
    Its Application to Image Classification", IEEE TPAMI.

    Examples
    --------
    >>> from skl2emg import L2EMGClassifier
    >>> from skl2emg.datasets import load_textures
    >>> tiles, labels = load_textures(128)
    >>> L2EMGClassifier().fit(tiles[::8], labels[::8]).predict(tiles[-1:]).tolist()
    ['gravel']
    """

    _plan = FISHER_PLAN
    _rules: ClassVar = {"blend": one_of("auto", *FISHER_PLAN.blends)}

    @property
    def coefs_(self) -> dict[str, FloatArray]:
        coefs = self._heads[0].coefs
        return {name: coefs[name][0] for name in coefs if self._sets[name].landmarks is None}


class SREMDClassifier(PresetClassifier):
    """Classify images by their Gaussians. Best for textures and materials, with few labels.

    Each training image is seen at up to five scales. Each view gets one Gaussian of its
    rotation-invariant L2EMG descriptors, one of its RootSIFT descriptors and, for colour or
    multi-band images, one of L2EMG on the bands. The image also gets one of its edges and their
    positions. Between single Gaussians, SR-EMD comes down to its ground distance d(M). Ridge
    regression on a blend of kernels of that distance, with every view as a training sample, gives
    the scores. Where classes differ by the size of their grain, it keeps to the images' own scale.

    It takes every image for a sample of a material, at one magnification. The field may be wider
    or narrower than in training, and masked to any part.

    Parameters
    ----------
    alpha : float, default=0.01
        The ridge, for a kernel with a unit diagonal.
    network : str or path, optional
        A pretrained network, such as ``"facebook/dinov2-small"``, whose Gaussians join the blend.
        ``blend`` then names only the hand-made part. See :ref:`networks`.
    blend : str, default="auto"
        ``"texture"``, ``"invariant"``, ``"colourless"``, ``"scene"``, ``"spectral"``,
        ``"fixed-scale"`` or ``"aligned"``. ``"auto"`` averages them, each by how well it predicts
        held-out training images. If none can be held out, it takes ``"texture"``, or
        ``"fixed-scale"`` if rescaled images look like other classes.
    class_weight : "balanced", dict or None, default="balanced"
        How likely each class is before an image is seen. With ``"balanced"`` they are all equal,
        however many labels they have. With None they are as frequent as in the training set, and a
        dict multiplies those frequencies.
    max_side : int or None, default=512
        Every image is shrunk by the one factor that brings the median training image within this
        longest side. A field of more than four such squares is sampled by nine windows.
    channel_order, channel_axis, intensity_range
        As in `RawFeatureBank`.
    random_state : int, RandomState or None, default=0
        Seeds the samples.
    n_jobs, memory, verbose, device
        See :ref:`running`.

    Attributes
    ----------
    classes_ : array
        The labels.
    held_out_proba_ : array of shape (n_training, n_classes)
        Each training image's probabilities, from a regression without it or its group.
    blend_ : str
        The blend with the largest share. Grey images get another, if this one needs colour.
    weights_ : dict
        The weight of each kernel.
    pipelines_ : dict of Pipeline
        The fitted steps from images to the Gaussians of those kernels.
    zoom_ : float
        The factor that shrinks every image.
    scales_ : tuple of float
        The views of the training images, relative to that. A prediction averages the first three.
    dual_coef_ : array of shape (n_views * n_landmarks, n_classes)
        The regression's coefficients. Up to 4,096 training images are all landmarks.
    n_bands_ : int
        The number of bands of the training images.

    See Also
    --------
    L2EMGClassifier : For scenes and objects.
    SREMDRegressor, ImageVectorizer : The same view of an image, for numbers or without labels.
    class_evidence : Where in an image a class's score comes from.

    References
    ----------
    P. Li, Q. Wang and L. Zhang, "A Novel Earth Mover's Distance Methodology for Image Matching
    with Gaussian Mixture Models", ICCV 2013.

    Examples
    --------
    >>> from skl2emg import SREMDClassifier
    >>> from skl2emg.datasets import load_textures
    >>> tiles, labels = load_textures(128)
    >>> SREMDClassifier().fit(tiles[::16], labels[::16]).predict(tiles[-1:]).tolist()
    ['gravel']
    """

    _plan = GAUSSIAN_PLAN
    _rules: ClassVar = {"blend": one_of("auto", *GAUSSIAN_PLAN.blends)}

    @property
    def dual_coef_(self) -> FloatArray:
        dual = self._heads[0].dual
        return dual.reshape(-1, dual.shape[2])
