"""The two classifiers that need no settings."""

from typing import ClassVar

from skl2emg._compute import FloatArray
from skl2emg._engine import one_of, with_shared_parameters
from skl2emg._models._classifier import PresetClassifier
from skl2emg._models._feature_sets import FISHER_PLAN, GAUSSIAN_PLAN


@with_shared_parameters
class L2EMGClassifier(PresetClassifier):
    """Classify photographs of scenes and objects, with no settings to tune.

    The model describes small patches of each image in several ways, and summarises each kind of
    descriptor as a Fisher vector. Each kind gives a kernel, which is a measure of how similar two
    images are. Ridge regression on a weighted sum of the kernels, called a blend, gives a score for
    each class.

    Every image is treated as a view of one whole thing. It is cropped to the pixels that hold data,
    and shrunk if it is larger than every training image. For textures and materials, use
    `SREMDClassifier`.

    Parameters
    ----------
    alpha : float, default=0.01
        The strength of the regularisation, on a scale where the similarity of an image to itself is
        1. A larger value fits the training images less closely.
    network : str or path, optional
        A pretrained network, such as ``"facebook/dinov2-small"``, whose features are used beside
        the built-in ones. ``blend`` then applies only to the built-in features. It needs the
        ``networks`` extra; see :ref:`networks`.
    blend : str, default="auto"
        How to weigh the kinds of descriptor. ``"auto"`` averages the blends below, each by how well
        it predicts held-out training images. If no image can be held out, it takes the first.

        - ``"balanced"`` uses all the descriptors, and where in the image they lie.
        - ``"shape"`` relies mostly on coarse SIFT and its layout.
        - ``"texture"`` ignores the layout, and gives more weight to the texture.
        - ``"invariant"`` uses only the rotation-invariant texture.
        - ``"colourless"`` is ``"balanced"`` without colour.
        - ``"spectral"`` relies mostly on the colours or bands.
    class_weight : "balanced", dict or None, default="balanced"
        How likely each class is before an image is seen. With ``"balanced"`` all classes are
        equally likely, however many training images they have. With None they are as frequent as in
        the training set. A dict from labels to factors multiplies those frequencies.
    max_side : int or None, default=512
        Shrink a larger image until its longest side has this many pixels. None sets no such limit.
    channel_order, channel_axis, intensity_range
        See :doc:`/guide/inputs`.
    random_state : int, RandomState or None, default=0
        Seeds the random samples of images and of patches.
    n_jobs, memory, verbose, device
        See :ref:`running`.

    Attributes
    ----------
    classes_ : array of shape (n_classes,)
        The labels, in the order of the columns of `predict_proba`.
    held_out_proba_ : array of shape (n_training, n_classes)
        The probabilities of each training image, from a regression that left out that image or its
        group. Use them to find wrong labels.
    blend_ : str
        The name of the blend with the largest share. If it needs colour, grey images get another.
    weights_ : dict of float
        The weight of each kernel, by name.
    pipelines_ : dict of Pipeline
        The fitted steps that compute the features of each kernel, by name.
    n_bands_ : int
        The number of bands of the training images.
    coefs_ : dict of arrays of shape (n_classes, n_features)
        The coefficients of the linear model, for each of ``pipelines_`` that ends in Fisher
        vectors.
    zoom_ : float
        The factor by which every image is enlarged. It is 1 unless the median training image is
        under 96 pixels on its shorter side.

    See Also
    --------
    SREMDClassifier : The classifier for textures and materials.
    class_evidence : Shows where in an image the score of a class comes from.

    Notes
    -----
    The Fisher vectors are of L2EMG on edge features, of L2EMG with diagonal covariances, of
    RootSIFT and, for colour or multi-band images, of L2EMG on the bands. One Gaussian of
    rotation-invariant L2EMG descriptors adds the texture of the whole image.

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


@with_shared_parameters
class SREMDClassifier(PresetClassifier):
    """Classify textures and materials from a few labelled images, with no settings to tune.

    The model describes small patches of each image in several ways, and summarises each kind of
    descriptor by one Gaussian. Distances between those Gaussians give kernels, which measure how
    similar two images are. Ridge regression on a weighted sum of the kernels, called a blend, gives
    a score for each class.

    Every image is treated as a sample of a material, at one magnification. Its field may be wider
    or narrower than in training, and may be masked to any part. For scenes and objects, use
    `L2EMGClassifier`.

    Parameters
    ----------
    alpha : float, default=0.01
        The strength of the regularisation, on a scale where the similarity of an image to itself is
        1. A larger value fits the training images less closely.
    network : str or path, optional
        A pretrained network, such as ``"facebook/dinov2-small"``, whose features are used beside
        the built-in ones. ``blend`` then applies only to the built-in features. It needs the
        ``networks`` extra; see :ref:`networks`.
    blend : str, default="auto"
        How to weigh the kinds of descriptor. ``"auto"`` averages the blends below, each by how well
        it predicts held-out training images. If no image can be held out, it takes ``"texture"``,
        or ``"fixed-scale"`` if rescaled images look like other classes.

        - ``"texture"`` uses rotation-invariant texture most, with SIFT and colour.
        - ``"invariant"`` uses only the rotation-invariant texture.
        - ``"colourless"`` is ``"texture"`` without colour.
        - ``"scene"`` relies more on colour, and on edges and their positions.
        - ``"spectral"`` relies mostly on the colours or bands.
        - ``"fixed-scale"`` is ``"texture"`` without rescaled views, for classes that differ in the
          size of their grain.
        - ``"aligned"`` relies mostly on edges and their positions, without rescaled views, for
          parts that are always photographed in one position.
    class_weight : "balanced", dict or None, default="balanced"
        How likely each class is before an image is seen. With ``"balanced"`` all classes are
        equally likely, however many training images they have. With None they are as frequent as in
        the training set. A dict from labels to factors multiplies those frequencies.
    max_side : int or None, default=512
        Limits the cost of large images. All images are shrunk by one common factor, which brings
        the longest side of the median training image within this many pixels. An image that still
        has more than four times the area of such a square is sampled by nine windows. None uses
        every image whole, at its own size.
    channel_order, channel_axis, intensity_range
        See :doc:`/guide/inputs`.
    random_state : int, RandomState or None, default=0
        Seeds the random samples of images and of patches.
    n_jobs, memory, verbose, device
        See :ref:`running`.

    Attributes
    ----------
    classes_ : array of shape (n_classes,)
        The labels, in the order of the columns of `predict_proba`.
    held_out_proba_ : array of shape (n_training, n_classes)
        The probabilities of each training image, from a regression that left out that image or its
        group. Use them to find wrong labels.
    blend_ : str
        The name of the blend with the largest share. If it needs colour, grey images get another.
    weights_ : dict of float
        The weight of each kernel, by name.
    pipelines_ : dict of Pipeline
        The fitted steps that compute the features of each kernel, by name.
    n_bands_ : int
        The number of bands of the training images.
    zoom_ : float
        The factor by which every image is shrunk, because of ``max_side``.
    scales_ : tuple of float
        The scales at which the training images were seen, relative to ``zoom_``. A prediction
        averages the first three.
    dual_coef_ : array of shape (n_views * n_landmarks, n_classes)
        The coefficients of the regression. The landmarks are the training images that new images
        are compared with, which is all of them up to 4,096.

    See Also
    --------
    L2EMGClassifier : The classifier for scenes and objects.
    SREMDRegressor : Predicts numbers from the same features.
    ImageVectorizer : Turns the same features into vectors, without labels.
    class_evidence : Shows where in an image the score of a class comes from.

    Notes
    -----
    Each training image is seen at up to five scales, and each such view is a training sample. Where
    classes differ by the size of their grain, the model keeps to the images' own scale.

    Each view gets one Gaussian of its rotation-invariant L2EMG descriptors, and one of its RootSIFT
    descriptors. A colour or multi-band view gets a third, of L2EMG on the bands. The image also
    gets one Gaussian of its edges and their positions. Between single Gaussians, SR-EMD comes down
    to its ground distance, `~skl2emg.geometry.spd_distance`.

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
