"""How the package compiles its loops: serial, without the GIL, and cached on disk.

Python calls a function marked `jit`, and that calls *helpers*. A helper stays a plain Python
function, so tests can call it, and a GPU's compiler can take the same source.

Compiled code never allocates and counts no references, which would make threads contend. Its
caller allocates its arrays.
"""

import hashlib
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numba
import numpy as np
from numba.extending import register_jitable

from skl2emg._compute._arrays import FloatArray

Function = TypeVar("Function", bound=Callable[..., Any])

COMPILING = not numba.config.DISABLE_JIT
"""False under ``NUMBA_DISABLE_JIT=1``, when every loop runs as plain Python."""

# Reordered sums let LLVM vectorise reductions. The other fastmath flags would drop NaN checks.
_FAST_MATH = {"contract", "reassoc", "nsz"}
# Dividing by zero gives inf or NaN, as in NumPy, and needs no check.
_OPTIONS = {"error_model": "numpy", "fastmath": _FAST_MATH}

_PACKAGE = Path(__file__).parents[1]
_SIGNS_OF_COMPILED_CODE = re.compile(rb"@\w*(jit|helper)\b|\b(jit|helper)\(|\bnumba\b")


@cache
def _compiled_code_digest() -> str:
    """Digest the source files that hold compiled code. Its constants must lie in such files too."""
    digest = hashlib.sha256()
    for path in sorted(_PACKAGE.rglob("*.py")):
        source = path.read_bytes()
        if path.parent.name == "_compute" or _SIGNS_OF_COMPILED_CODE.search(source):
            digest.update(source)
    return digest.hexdigest()[:12]


def jit(function: Function) -> Function:
    """Compile, on first use, a loop that Python calls."""
    if not COMPILING:
        return function
    # Numba names cache files after the function and checks only the defining file, so the
    # digest in the name is what retires code whose helpers have changed.
    function.__qualname__ += f"_{_compiled_code_digest()}"
    compiled = numba.njit(function, nogil=True, _nrt=False, **_OPTIONS)
    with suppress(RuntimeError):  # No folder is writable, so every process compiles for itself.
        compiled.enable_caching()
    return compiled


def helper(function: Function) -> Function:
    """Mark a helper of compiled loops that compiles for any device."""
    return register_jitable(**_OPTIONS)(function)


def outer_helper(function: Function) -> Function:
    """Mark a CPU helper that mostly calls large ones. It is compiled as a part of its caller.

    Any other helper is compiled alone, with all that it calls, and again within each caller.
    """
    return numba.njit(function, inline="always")


def pixel_kernel(function: Function) -> Function:
    """Mark a kernel for `Device.sweep`. It does so little that a call would cost as much again."""
    return register_jitable(forceinline=True, **_OPTIONS)(function)


def loop_helper(function: Function) -> Function:
    """Mark a CPU helper that takes arrays, so that calling it counts no references."""
    return register_jitable(_nrt=False, **_OPTIONS)(function)


def finite_helper(function: Function) -> Function:
    """Mark a CPU helper whose input is known to be finite, so its minima and maxima vectorise."""
    options = _OPTIONS | {"fastmath": _FAST_MATH | {"nnan"}}
    return register_jitable(_nrt=False, forceinline=True, **options)(function)


@register_jitable(_nrt=True)
def product(a: FloatArray, b: FloatArray, out: FloatArray) -> None:
    """Write ``a @ b`` from a compiled loop. Numba's calls to BLAS need reference counting."""
    np.dot(a, b, out)
