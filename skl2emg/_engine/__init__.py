"""Grids, stages, items and their executor, and the base of the estimators."""

from skl2emg._engine._blocks import Block, Node, Root
from skl2emg._engine._chunks import Chunk, OpenItem, Reduction, no_data_error
from skl2emg._engine._docstrings import with_shared_parameters
from skl2emg._engine._estimators import (
    ArrayStep,
    DescriptorLearner,
    Estimator,
    ListStep,
    ReducingStep,
    StatelessStep,
    configured,
)
from skl2emg._engine._executor import Executor, Plan, Request, plan_reduction
from skl2emg._engine._grids import Grid, aligned_runs, shape_of, within
from skl2emg._engine._holding import held_batches, partly_held
from skl2emg._engine._items import Item, ItemList, check_now, extend
from skl2emg._engine._mapping import MappedCells
from skl2emg._engine._memory import available_memory, check_fits
from skl2emg._engine._pipelines import fit_pipelines, transform_pipelines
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
from skl2emg._engine._sampling import Pick, Sample, draw_seed
from skl2emg._engine._stages import (
    CellStage,
    Chain,
    Description,
    Join,
    Levels,
    PatchStage,
    Stage,
    TooSmallError,
    UnsuitableError,
    batches_of,
    check_width,
    naming,
)
from skl2emg._engine._targets import signed_labels
from skl2emg._engine._threads import single_threaded
from skl2emg._engine._training import plan_axes, plan_sample
from skl2emg._engine._values import Descriptors, FeatureMap, PlacedItem, as_items

__all__ = [
    "FLAG",
    "IMAGE_RULES",
    "NONE",
    "POSITIVE",
    "RUN_RULES",
    "SEED",
    "ArrayStep",
    "Block",
    "CellStage",
    "Chain",
    "Chunk",
    "Description",
    "DescriptorLearner",
    "Descriptors",
    "Estimator",
    "Executor",
    "FeatureMap",
    "Grid",
    "Item",
    "ItemList",
    "Join",
    "Levels",
    "ListStep",
    "MappedCells",
    "Node",
    "OpenItem",
    "PatchStage",
    "Pick",
    "PlacedItem",
    "Plan",
    "ReducingStep",
    "Reduction",
    "Request",
    "Root",
    "Rule",
    "Sample",
    "Stage",
    "StatelessStep",
    "TooSmallError",
    "UnsuitableError",
    "aligned_runs",
    "as_items",
    "as_tuple",
    "available_memory",
    "batches_of",
    "between",
    "check_fits",
    "check_now",
    "check_width",
    "configured",
    "draw_seed",
    "extend",
    "fit_pipelines",
    "held_batches",
    "integer",
    "naming",
    "no_data_error",
    "one_of",
    "partly_held",
    "plan_axes",
    "plan_reduction",
    "plan_sample",
    "several",
    "shape_of",
    "signed_labels",
    "single_threaded",
    "transform_pipelines",
    "with_shared_parameters",
    "within",
]
