"""Grids, stages, items and their executor, and the base of the estimators."""

from skl2emg._engine._estimators import ArrayStep, Estimator, ListStep, StatelessStep, configured
from skl2emg._engine._executor import Executor
from skl2emg._engine._items import (
    Descriptors,
    FeatureMap,
    Item,
    ItemList,
    Recipe,
    Runner,
    _Located,
    as_items,
)
from skl2emg._engine._memory import available_memory, check_fits
from skl2emg._engine._pipelines import fit_pipelines, transform_pipelines
from skl2emg._engine._reader import Level, Reader, Window, _as_block, _level, check_width, once
from skl2emg._engine._reductions import Reduction, labelled
from skl2emg._engine._rules import (
    FLAG,
    IMAGE_RULES,
    NONE,
    POSITIVE,
    RUN_RULES,
    SEED,
    Rule,
    as_tuple,
    between,
    integer,
    one_of,
    several,
)
from skl2emg._engine._sampling import Sample, draw_sample, draw_seed, sample_axes
from skl2emg._engine._threads import single_threaded

__all__ = [
    "FLAG",
    "IMAGE_RULES",
    "NONE",
    "POSITIVE",
    "RUN_RULES",
    "SEED",
    "ArrayStep",
    "Descriptors",
    "Estimator",
    "Executor",
    "FeatureMap",
    "Item",
    "ItemList",
    "Level",
    "ListStep",
    "Reader",
    "Recipe",
    "Reduction",
    "Rule",
    "Runner",
    "Sample",
    "StatelessStep",
    "Window",
    "_Located",
    "_as_block",
    "_level",
    "as_items",
    "as_tuple",
    "available_memory",
    "between",
    "check_fits",
    "check_width",
    "configured",
    "draw_sample",
    "draw_seed",
    "fit_pipelines",
    "integer",
    "labelled",
    "once",
    "one_of",
    "sample_axes",
    "several",
    "single_threaded",
    "transform_pipelines",
]
