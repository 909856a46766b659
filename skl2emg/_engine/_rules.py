"""Rules for parameters. Each estimator lists its own in ``_rules``, beside its constructor."""

import math
import os
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np


class Rule(NamedTuple):
    """The values that a parameter may take. Rules combine with ``|``."""

    holds: Callable[[Any], Any]
    text: str
    """The end of the sentence "It must be ..."."""

    def __or__(self, other: "Rule") -> "Rule":
        def either_holds(value: Any) -> bool:
            return self.holds(value) or other.holds(value)

        return Rule(either_holds, f"{self.text} or {other.text}")


def _is_integer(value: Any) -> bool:
    # Python counts True and False among the integers.
    return isinstance(value, Integral) and not isinstance(value, bool)


def _is_finite(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def integer(least: int) -> Rule:
    """Allow integers from ``least`` up."""
    return Rule(lambda value: _is_integer(value) and value >= least, f"an integer >= {least}")


def between(low: float, high: float) -> Rule:
    """Allow finite numbers in a closed interval."""
    text = f"a number from {low} to {high}" if high < np.inf else f"a number >= {low}"
    return Rule(lambda value: _is_finite(value) and low <= value <= high, text)


def one_of(*options: str | None) -> Rule:
    """Allow a few strings, or None."""
    text = " or ".join(map(repr, options))
    return Rule(lambda value: isinstance(value, str | None) and value in options, text)


def several(rule: Rule, length: int | None = None) -> Rule:
    """Allow a sequence, not empty, whose entries obey a rule."""

    def holds(values: Any) -> bool:
        if not isinstance(values, tuple | list | range | np.ndarray) or len(values) == 0:
            return False
        return length in (None, len(values)) and all(map(rule.holds, values))

    kind = "pair" if length == 2 else "sequence"
    return Rule(holds, f"a {kind} of ({rule.text})")


def as_tuple(value: Any) -> tuple[Any, ...]:
    """Return a value that may be one number or several as a tuple of Python numbers."""
    return tuple(np.atleast_1d(value).tolist())


def _is_range(value: Any) -> bool:
    return several(Rule(_is_finite, "a number"), 2).holds(value) and value[0] < value[1]


def _is_memory(value: Any) -> bool:
    return isinstance(value, str | os.PathLike) or hasattr(value, "store_backend")


NONE = one_of(None)
POSITIVE = Rule(lambda value: _is_finite(value) and value > 0, "a positive number")
FLAG = Rule(lambda value: isinstance(value, bool | np.bool_), "True or False")
SEED = (
    integer(0)
    | Rule(lambda value: isinstance(value, np.random.RandomState), "a RandomState")
    | NONE
)

RUN_RULES = {
    "n_jobs": Rule(lambda value: _is_integer(value) and value != 0, "a non-zero integer") | NONE,
    "memory": Rule(_is_memory, "a folder") | NONE,
    "verbose": integer(0) | FLAG,
    "device": one_of("cpu", "cuda"),
}
"""For the settings of every estimator that evaluates."""

IMAGE_RULES = {
    "channel_order": one_of("rgb", "bgr"),
    "channel_axis": Rule(lambda value: _is_integer(value) and -3 <= value <= 2, "an axis") | NONE,
    "intensity_range": Rule(_is_range, "(low, high)") | NONE,
    "max_side": integer(1) | NONE,
}
"""For the settings of every estimator that takes images."""
