"""The documentation of the parameters that many estimators share, written once."""

import re
import textwrap
from typing import TypeVar

_SHARED_PARAMETERS = {
    "n_jobs": """
        n_jobs : int, optional
            The number of threads, or of workers under another joblib backend. By default it
            follows an enclosing ``joblib.parallel_config``, or else uses as many threads as BLAS
            may, which is usually every core. Results do not depend on it. See :ref:`running`.
        """,
    "memory": """
        memory : str, path or joblib.Memory, optional
            A folder in which to cache results, so that a grid search or a second fit does not
            repeat the work on the same images. By default nothing is cached.
        """,
    "verbose": """
        verbose : int, default=0
            Set it to 1 to show a progress bar.
        """,
    "device": """
        device : {"cpu", "cuda"}, default="cpu"
            Where to compute features. ``"cuda"`` needs an NVIDIA GPU and the ``cuda`` extra.
        """,
    "channel_order": """
        channel_order : {"rgb", "bgr"}, default="rgb"
            The order of the colours in arrays. Use ``"bgr"`` for arrays from ``cv2.imread``.
        """,
    "channel_axis": """
        channel_axis : int, optional
            The axis of one image that holds its bands, such as 0 for (n_bands, height, width). By
            default it is the last axis. An array that seems to have its bands first then raises
            an error.
        """,
    "intensity_range": """
        intensity_range : (float, float), optional
            The stored pixel values that stand for black and for white, such as ``(0, 4095)`` for
            a 12-bit camera. By default `fit` learns them from the training images.
        """,
    "scales": """
        scales : float or tuple of float, default=1.0
            Factors by which to resize each image. With several, the image is measured at each
            size, and each size is one level of the result.
        """,
    "max_side": """
        max_side : int, optional
            Shrink a larger image until its longest side has this many pixels, before ``scales``
            is applied. By default no image is shrunk.
        """,
    "min_side": """
        min_side : int, optional
            Never shrink the shorter side of an image below this many pixels, whatever ``scales``
            and ``max_side`` ask for.
        """,
    "mirror": """
        mirror : bool, default=False
            Also measure each image flipped left to right. The flipped copies are further levels
            of the result, with their own positions.
        """,
    "ground": """
        ground : {"spd", "product"}, optional
            The ground distance, which is the cost of moving weight from one Gaussian to another:
            `~skl2emg.geometry.spd_distance` or `~skl2emg.geometry.product_distance`. By default
            it is the one that an earlier `SREMDMetricLearner` learned. Without such a step it is
            ``"product"`` if ``theta`` is given, and ``"spd"`` otherwise.
        """,
    "theta": """
        theta : float, optional
            For ``ground="product"``, how much the covariances count against the means: from 0 for
            the means alone to 1 for the covariances alone. By default it is 0.4.
        """,
    "lam": """
        lam : float, default=0.02
            How readily SR-EMD leaves weight unmatched when it is costly to move; see `sr_emd`.
            Near 0 it gives the ordinary Earth Mover's Distance. It applies to costs that are
            divided by their mean over the training mixtures, so it has no unit.
        """,
}

# A line of names without a type, and below it one line that says where to read about them.
_POINTER = re.compile(r"^(?P<indent> *)(?P<names>\w+(, \w+)*)\n +See .*\n", re.MULTILINE)

_Class = TypeVar("_Class", bound=type)


def _entries(pointer: re.Match[str]) -> str:
    """Return the full entries of the parameters that a pointer names."""
    names = pointer["names"].split(", ")
    entries = [textwrap.dedent(_SHARED_PARAMETERS[name]).lstrip() for name in names]
    return textwrap.indent("".join(entries), pointer["indent"])


def with_shared_parameters(cls: _Class) -> _Class:
    """Write out the shared parameters in a class's docstring, for ``help`` and for the manual.

    An entry such as this one is replaced by the full entry of each parameter that it names::

        n_jobs, memory, verbose
            See :ref:`running`.
    """
    if cls.__doc__ is not None:  # ``python -OO`` removes docstrings.
        cls.__doc__ = _POINTER.sub(_entries, cls.__doc__)
    return cls
