"""What the estimators share: checks of parameters, and scikit-learn's conventions for lists."""

import os
import warnings
from collections.abc import Callable, Sequence
from copy import copy
from numbers import Integral, Real
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags

from skl2emg._compute import Array, get_device
from skl2emg._engine._executor import Executor
from skl2emg.geometry import EMBEDDINGS


class Rule(NamedTuple):
    """The values that a parameter may take. Rules combine with ``|``."""

    holds: Callable[[Any], Any]
    text: str

    def __or__(self, other: "Rule") -> "Rule":
        return Rule(lambda x: self.holds(x) or other.holds(x), f"{self.text} or {other.text}")


def _is_number(value: Any, kind: type = Real) -> bool:
    return isinstance(value, kind) and not isinstance(value, bool)


def integer(least: int) -> Rule:
    """Allow integers from ``least`` up."""
    return Rule(lambda x: _is_number(x, Integral) and x >= least, f"an integer >= {least}")


def between(low: float, high: float) -> Rule:
    """Allow finite numbers in a closed interval."""
    text = f"a number from {low} to {high}" if high < np.inf else f"a number >= {low}"
    return Rule(lambda x: _is_number(x) and low <= x <= high and np.isfinite(x), text)


def one_of(*options: str | None) -> Rule:
    """Allow a few strings, or None."""
    return Rule(
        lambda x: isinstance(x, str | None) and x in options, " or ".join(map(repr, options))
    )


def several(rule: Rule, length: int | None = None) -> Rule:
    """Allow a sequence, not empty, whose entries obey a rule."""

    def holds(x: Any) -> bool:
        sized = isinstance(x, tuple | list | range | np.ndarray) and len(x) == (length or len(x))
        return sized and len(x) > 0 and all(map(rule.holds, x))

    return Rule(holds, f"a {'pair' if length else 'sequence'} of ({rule.text})")


def as_tuple(value: Any) -> tuple[Any, ...]:
    """Return a value that may be one number or several as a tuple of Python numbers."""
    return tuple(np.atleast_1d(value).tolist())


NONE = one_of(None)
POSITIVE = Rule(lambda x: _is_number(x) and 0 < x < np.inf, "a positive number")
FLAG = Rule(lambda x: isinstance(x, bool | np.bool_), "True or False")
_MEMORY = Rule(
    lambda x: isinstance(x, str | os.PathLike) or hasattr(x, "store_backend"), "a folder"
)
_GENERATOR = Rule(lambda x: isinstance(x, np.random.RandomState), "a RandomState")
_RANGE = several(Rule(lambda x: _is_number(x) and np.isfinite(x), "a number"), 2)

# A name means the same in every estimator that has it.
_RULES = {
    "C": POSITIVE,
    "channel_order": one_of("rgb", "bgr"),
    "covariance_type": one_of("full", "diag"),
    "device": one_of("cpu", "cuda"),
    "embedding": one_of("auto", *EMBEDDINGS),
    "gamma": POSITIVE,
    "ground": one_of("spd", "product", None),
    "intensity_range": Rule(lambda x: _RANGE.holds(x) and x[0] < x[1], "(low, high)") | NONE,
    "lam": POSITIVE,
    "max_descriptors": integer(1),
    "max_iter": integer(1),
    "max_side": integer(1) | NONE,
    "memory": _MEMORY | NONE,
    "min_side": integer(1) | NONE,
    "mirror": FLAG,
    "n_components": integer(1),
    "n_jobs": Rule(lambda x: _is_number(x, Integral) and x != 0, "a non-zero integer") | NONE,
    "n_neighbors": integer(1),
    "n_words": integer(1),
    "normalize": FLAG,
    "patch_size": integer(2) | several(integer(2)),
    "pca_components": integer(1) | NONE,
    "psd": FLAG,
    "random_state": integer(0) | _GENERATOR | NONE,
    "reg_covar": POSITIVE,
    "scales": POSITIVE | several(POSITIVE),
    "step": integer(1),
    "theta": between(0, 1) | NONE,
    "tol": between(0, np.inf),
    "verbose": integer(0) | FLAG,
    "whiten": FLAG,
}
_RUN_SETTINGS = ("n_jobs", "memory", "verbose", "device")


def configured(step: Any, settings: dict[str, Any]) -> Any:
    """Give a step those of the settings that it has a parameter for."""
    return step.set_params(**{name: settings[name] for name in settings.keys() & step.get_params()})


class Estimator(BaseEstimator):
    """An estimator whose input is a list with one entry for each image."""

    _rules: ClassVar[dict[str, Rule]] = {}

    def _validate(self) -> None:
        for name, value in self.get_params(deep=False).items():
            rule = self._rules.get(name, _RULES.get(name))
            if rule is not None and not rule.holds(value):
                raise ValueError(
                    f"{name} of {type(self).__name__} must be {rule.text}; got {value!r}."
                )

    def _run_settings(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _RUN_SETTINGS if hasattr(self, name)}

    def _executor(self) -> Executor:
        return Executor(**self._run_settings(), label=type(self).__name__)

    def _fit_key(self) -> tuple[str, dict[str, Any]]:
        """Return what decides the result of a fit, apart from its data and its seed."""
        ignored = ("n_jobs", "memory", "verbose", "random_state")
        settings = self.get_params(deep=False).items()
        return type(self).__name__, {name: value for name, value in settings if name not in ignored}

    def _running(self, pipeline: Pipeline) -> Pipeline:
        """Return a fitted pipeline of this estimator's, with its current settings for running."""
        settings = self._run_settings()
        steps = [(name, configured(copy(step), settings)) for name, step in pipeline.steps]
        return Pipeline(steps)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if state.get("device") == "cuda" and any(name.endswith("_") for name in state):
            try:
                get_device("cuda")
            except RuntimeError:
                message = (
                    'This model was fitted with device="cuda". Without a GPU, it now uses "cpu".'
                )
                warnings.warn(message, stacklevel=2)
                self.set_params(device="cpu")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        tags.input_tags.allow_nan = True
        return tags


class ListStep(TransformerMixin, Estimator):
    """A transformer that returns one item for each image."""

    def __init_subclass__(cls, **options: Any) -> None:
        # scikit-learn would otherwise wrap the list in a DataFrame.
        super().__init_subclass__(**{**options, "auto_wrap_output_keys": None})

    def set_output(self, *, transform: str | None = None) -> Self:
        """Do nothing: the output is a list of items, whatever a Pipeline's last step returns."""
        return self

    def get_feature_names_out(self, input_features: Sequence[str] | None = None) -> Array:
        """Return the name of the one column of items."""
        return np.array([type(self).__name__.lower()], object)


class StatelessStep(ListStep):
    """A step that learns nothing."""

    def fit(self, X: Any, y: Any = None) -> Self:
        """Check the parameters. There is nothing to learn."""
        self._validate()
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        return tags


class ArrayStep(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """A transformer that returns one row for each image. ``fit`` sets ``_n_features_out``."""
