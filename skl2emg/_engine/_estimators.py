"""The bases of the estimators: scikit-learn's conventions, for lists of images."""

import inspect
import warnings
from collections.abc import Callable, Sequence
from copy import copy
from functools import cache
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags

from skl2emg._compute import Array, get_device
from skl2emg._engine._checking import steps_are_checked
from skl2emg._engine._executor import Executor, Plan
from skl2emg._engine._items import Item
from skl2emg._engine._rules import (
    RUN_RULES,
    Rule,
)
from skl2emg._engine._values import as_items
from skl2emg._io import listed


@cache
def _parameter_names(constructor: Callable[..., None]) -> list[str]:
    """List a constructor's parameters. ``get_params`` takes as long as a small image does."""
    return list(inspect.signature(constructor).parameters)[1:]


def configured(step: Any, settings: dict[str, Any]) -> Any:
    """Give a step those of the settings that it has a parameter for."""
    for name in settings.keys() & _parameter_names(type(step).__init__):
        setattr(step, name, settings[name])
    return step


class Estimator(BaseEstimator):
    """An estimator whose input is a list with one entry for each image."""

    _rules: ClassVar[dict[str, Rule]] = {}
    """What each parameter may be. The rules of base classes count too."""

    _defaults_of_older_releases: ClassVar[dict[str, Any]] = {}
    """Attributes that older releases did not save, with the values that behave as they did."""

    @classmethod
    def _inherited(cls, name: str) -> dict[str, Any]:
        """Merge a dictionary that this class and its bases each declare."""
        merged: dict[str, Any] = {}
        for base in reversed(cls.__mro__):
            merged.update(vars(base).get(name, {}))
        return merged

    def _validate(self) -> None:
        if not steps_are_checked():
            return
        rules = self._inherited("_rules")
        for name in _parameter_names(type(self).__init__):
            rule = rules.get(name)
            value = getattr(self, name, None)
            if rule is not None and not rule.holds(value):
                raise ValueError(
                    f"{name} of {type(self).__name__} must be {rule.text}; got {value!r}."
                )

    def _run_settings(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in RUN_RULES if hasattr(self, name)}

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

    def __copy__(self) -> Self:
        # By default a copy is saved and restored, with the checks of loading an older release.
        twin = object.__new__(type(self))
        twin.__dict__.update(vars(self))
        return twin

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(self._inherited("_defaults_of_older_releases") | state)
        is_fitted = any(name.endswith("_") for name in state)
        if is_fitted and state.get("device") == "cuda":
            try:
                get_device(self._executor().local_device())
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
        """Accept scikit-learn's output setting, and ignore it.

        This step always returns a list with one entry for each image. The method exists so that
        ``Pipeline.set_output`` works, and reaches the later steps that return arrays.

        Parameters
        ----------
        transform : str, optional
            Ignored.

        Returns
        -------
        self
            The step.
        """
        return self

    def get_feature_names_out(self, input_features: Sequence[str] | None = None) -> Array:
        """Return one name for the output, which has one entry for each image.

        Parameters
        ----------
        input_features : list of str, optional
            Ignored.

        Returns
        -------
        array of shape (1,)
            The step's name, in lower case.
        """
        return np.array([type(self).__name__.lower()], object)


class StatelessStep(ListStep):
    """A step that learns nothing."""

    def fit(self, X: Any, y: Any = None) -> Self:
        """Check the parameters. This step has nothing to learn.

        Parameters
        ----------
        X : list
            Ignored.
        y : None
            Ignored. It is accepted so that this works in a Pipeline.

        Returns
        -------
        self
            The step.
        """
        self._validate()
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        return tags


class ArrayStep(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """A transformer that returns one row for each image. ``fit`` sets ``_n_features_out``."""


class DescriptorLearner(ListStep):
    """A step that learns from a sample of descriptors. A subclass plans the fit."""

    def _plan_fit(self, items: list[Item]) -> Plan:
        """Return the plan whose result is a dictionary of the fitted attributes."""
        raise NotImplementedError

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn from a random sample of the descriptors of all the images.

        Parameters
        ----------
        X : list of Descriptors, FeatureMap or arrays
            One entry for each image, usually the output of the step before. An array has the shape
            (n_descriptors, n_features) or (height, width, n_features).
        y : None
            Ignored. It is accepted so that this works in a Pipeline.

        Returns
        -------
        self
            The fitted step.
        """
        fit_together([self], [X])
        return self


def fit_together(steps: Sequence[DescriptorLearner], inputs: Sequence[Any]) -> None:
    """Fit each step on its own input, in one pass over the images, with the first's settings."""
    plans = []
    for step, X in zip(steps, inputs):
        step._validate()
        plans.append(step._plan_fit(as_items(X, step)))
    for step, attributes in zip(steps, steps[0]._executor().carry_out(plans)):
        step.__dict__.update(attributes)


class ReducingStep(Estimator):
    """A step whose ``transform`` does the work of the lazy steps before it."""

    def _plan_transform(self, X: Any) -> Plan:
        """Return the plan whose result is the output."""
        raise NotImplementedError

    def _executor_for(self, X: Any) -> Executor:
        """Return the executor for an input."""
        return self._executor()

    def _reduce(self, X: Any) -> Any:
        """Return the output."""
        entries = listed(X, "item")
        plan = self._plan_transform(entries)
        return self._executor_for(entries).carry_out([plan])[0]
