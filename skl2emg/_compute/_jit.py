"""How the package compiles its loops: serial, without the GIL, and cached on disk."""

import hashlib
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numba
import numpy as np
from numba.extending import register_jitable

from skl2emg._compute._arrays import Array

Function = TypeVar("Function", bound=Callable[..., Any])

# Reordered sums let LLVM vectorise reductions. The other fastmath flags would drop NaN checks.
_FLAGS = {"contract", "reassoc", "nsz"}
_COMPILED_FILES = rb"@\w*(jit|helper)\b|\bjit\(|\bnumba\b"


@cache
def source_digest(pattern: bytes = b"") -> str:
    """Digest the package's source files, or only those that contain a pattern."""
    sources = (path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py")))
    return hashlib.sha256(b"".join(filter(re.compile(pattern).search, sources))).hexdigest()[:12]


def jit(function: Function) -> Function:
    """Compile, on first use, a loop that Python calls. Its caller allocates its arrays."""
    # Numba names cache files after the function and checks only the defining file, so the
    # digest in the name is what retires code whose helpers have changed.
    function.__qualname__ += f"_{source_digest(_COMPILED_FILES)}"
    compiled = numba.njit(function, nogil=True, _nrt=False, error_model="numpy", fastmath=_FLAGS)
    try:
        compiled.enable_caching()
    except RuntimeError:  # No folder is writable, so every process compiles for itself.
        return compiled
    return compiled


def helper(function: Function) -> Function:
    """Mark a helper of compiled loops. It stays plain Python, and compiles for any device."""
    return register_jitable(error_model="numpy", fastmath=_FLAGS)(function)


def finite_helper(function: Function) -> Function:
    """Mark a CPU helper whose input is known to be finite, so its minima and maxima vectorise."""
    options = {"error_model": "numpy", "fastmath": _FLAGS | {"nnan"}, "forceinline": True}
    return register_jitable(_nrt=False, **options)(function)


def loop_helper(function: Function) -> Function:
    """Mark a CPU helper that takes arrays, so that calling it counts no references."""
    return register_jitable(_nrt=False, error_model="numpy", fastmath=_FLAGS)(function)


@register_jitable(_nrt=True)
def product(a: Array, b: Array, out: Array) -> None:
    """Write ``a @ b`` from a compiled loop. Numba's calls to BLAS need reference counting."""
    np.dot(a, b, out)
