"""Lane algebra, moments, PCA, k-means and EM: arrays in, arrays out."""

from skl2emg._numerics._em import Parameters, Workspace, converge, maximise, score, workspace
from skl2emg._numerics._gaussians import (
    Gaussians,
    check_gaussians,
    embed_diagonal,
    full_covariances,
)
from skl2emg._numerics._gram_log import fast_gram_log, gram_log
from skl2emg._numerics._kmeans import Mapper, kmeans, row_chunks
from skl2emg._numerics._lane_algebra import cholesky, clear_entries, copy_entries, trace_of
from skl2emg._numerics._matrices import (
    diagonal_of,
    exponential,
    lower_factor,
    outer,
    side_of,
    spectral,
    triangle,
    triangular_log,
    unvectorize,
    upper_factor,
    vectorize,
)
from skl2emg._numerics._merging import merge_closest
from skl2emg._numerics._moments import local_gaussians
from skl2emg._numerics._nearest import Words
from skl2emg._numerics._one_gaussian import one_gaussian
from skl2emg._numerics._packing import mean_start, pack, pack_matrices, packed_places, row, unpack
from skl2emg._numerics._pairwise import Prepared, euclidean, pooled_mahalanobis
from skl2emg._numerics._patch_sums import Patches
from skl2emg._numerics._pca import leading_axes, principal_axes
from skl2emg._numerics._rational import logarithm_rule, scratch_size
from skl2emg._numerics._screening import (
    Screen,
    ScreenWork,
    bound_scores,
    make_screen,
    rows_to_columns,
    screen_work,
    whole_lanes,
)
from skl2emg._numerics._symmetric_log import symmetric_log
from skl2emg._numerics._triangular_log import lower_triangular_log
from skl2emg._numerics._vectors import Projection, signed_root, unit_rows

__all__ = [
    "Gaussians",
    "Mapper",
    "Parameters",
    "Patches",
    "Prepared",
    "Projection",
    "Screen",
    "ScreenWork",
    "Words",
    "Workspace",
    "bound_scores",
    "check_gaussians",
    "cholesky",
    "clear_entries",
    "converge",
    "copy_entries",
    "diagonal_of",
    "embed_diagonal",
    "euclidean",
    "exponential",
    "fast_gram_log",
    "full_covariances",
    "gram_log",
    "kmeans",
    "leading_axes",
    "local_gaussians",
    "logarithm_rule",
    "lower_factor",
    "lower_triangular_log",
    "make_screen",
    "maximise",
    "mean_start",
    "merge_closest",
    "one_gaussian",
    "outer",
    "pack",
    "pack_matrices",
    "packed_places",
    "pooled_mahalanobis",
    "principal_axes",
    "row",
    "row_chunks",
    "rows_to_columns",
    "score",
    "scratch_size",
    "screen_work",
    "side_of",
    "signed_root",
    "spectral",
    "symmetric_log",
    "trace_of",
    "triangle",
    "triangular_log",
    "unit_rows",
    "unpack",
    "unvectorize",
    "upper_factor",
    "vectorize",
    "whole_lanes",
    "workspace",
]
