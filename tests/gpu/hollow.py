"""Arithmetic for the stand-in that gives only shapes, so that work of full size can be counted.

A hollow array has real strides and no memory, so NumPy can make views of it but must never read
it. Kernels do nothing, every condition holds, and a download gives arbitrary positive numbers.
The allocations that CuPy would make are added up.
"""

import math
import threading
import weakref

import numpy as np
import stand_in
from numpy.lib.stride_tricks import as_strided

_VIEWS = {"broadcast_to", "split", "swapaxes", "transpose"}
_REDUCTIONS = {"all", "any", "max", "mean", "min", "sum"}
_NUMBERS = 1 + np.random.default_rng(0).random(10_007)


def _is_array(value):
    return isinstance(value, np.ndarray)


def _filled(value, shape=None):
    """Return a real array in place of a hollow one."""
    if not _is_array(value):
        return value
    return np.broadcast_to(np.zeros((), value.dtype), value.shape if shape is None else shape)


def _one_entry(value):
    return _filled(value, (1,) * np.ndim(value)) if _is_array(value) else value


class Hollow(stand_in.Arithmetic):
    def __init__(self):
        self.n_bytes = 0
        self.peak_bytes = 0
        self._lock = threading.RLock()

    def _add(self, n_bytes):
        with self._lock:
            self.n_bytes += n_bytes
            self.peak_bytes = max(self.peak_bytes, self.n_bytes)

    def empty(self, shape, dtype=float):
        shape = tuple(np.atleast_1d(shape).astype(int).tolist())
        itemsize = np.dtype(dtype).itemsize
        strides = [itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        array = as_strided(np.empty(1, dtype), shape, strides)
        self._add(array.nbytes)
        weakref.finalize(array, self._add, -array.nbytes)
        return array

    def upload(self, array, dtype):
        return self.empty(np.shape(array), dtype or np.asarray(array).dtype)

    def download(self, data):
        return np.resize(_NUMBERS.astype(data.dtype), data.shape)

    def launch(self, run, args):
        pass

    def call(self, name, function, args, kwargs):
        if name in _VIEWS:
            return function(*args, **kwargs)
        if name in _REDUCTIONS:
            return self._reduction(function, *args, **kwargs)
        if hasattr(self, name):
            return getattr(self, name)(*args, **kwargs)
        if isinstance(function, np.ufunc) or name in ("clip", "where"):
            return self._elementwise(function, *args, **kwargs)
        # Whatever has no rule here is really computed, on zeros.
        result = function(*stand_in.nested(_filled, args), **stand_in.nested(_filled, kwargs))
        return stand_in.nested(lambda array: self.empty(array.shape, array.dtype), result)

    def _result(self, out, shape, dtype):
        out = out[0] if isinstance(out, tuple) else out
        assert out is None or out.shape == np.broadcast_shapes(out.shape, shape)
        return self.empty(shape, dtype) if out is None else out

    def _elementwise(self, function, *args, out=None, **kwargs):
        with np.errstate(all="ignore"):
            dtype = function(*map(_one_entry, args), **kwargs).dtype
        return self._result(out, np.broadcast_shapes(*map(np.shape, args)), dtype)

    def _reduction(self, function, array, axis=None, keepdims=False, **kwargs):
        dtype = function(_one_entry(array), **kwargs).dtype
        axes = np.arange(array.ndim)[slice(None) if axis is None else np.atleast_1d(axis)]
        shape = [1 if k in axes else length for k, length in enumerate(array.shape)]
        return self.empty(shape if keepdims else np.delete(shape, axes), dtype)

    def matmul(self, left, right, out=None):
        assert left.shape[-1] == right.shape[-2]
        stack = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
        # CuPy copies whichever of the three arrays is not contiguous.
        left, right = self.ascontiguousarray(left), self.ascontiguousarray(right)
        if out is not None and out.flags.c_contiguous:
            return out
        product = self.empty((*stack, left.shape[-2], right.shape[-1]), np.result_type(left, right))
        return product if out is None else out

    def astype(self, array, dtype, order="K", copy=True):
        fits = array.dtype == dtype and (order == "K" or array.flags.c_contiguous)
        return array if fits and not copy else self.empty(array.shape, dtype)

    def copy(self, array):
        return self.empty(array.shape, array.dtype)

    def ascontiguousarray(self, array):
        return array if array.flags.c_contiguous else self.copy(array)

    def ravel(self, array):
        return self.ascontiguousarray(array).ravel()

    def reshape(self, array, *shape):
        try:
            return array.reshape(*shape, copy=False)
        except ValueError:
            return self.copy(array).reshape(*shape)

    def concatenate(self, arrays, axis=0):
        shape = list(arrays[0].shape)
        shape[axis] = sum(array.shape[axis] for array in arrays)
        return self.empty(shape, np.result_type(*arrays))

    def correlate(self, planes, weights, output=None, *, mode):
        return self._result(output, planes.shape, planes.dtype)

    def getitem(self, array, index):
        entries = index if isinstance(index, tuple) else (index,)
        if not any(map(_is_array, entries)):
            # With an ellipsis, even one number comes as a view.
            return array[entries if Ellipsis in entries else (*entries, ...)]
        # Entries of no bytes give the shape without any copying.
        shape = np.empty(array.shape, [])[tuple(map(_filled, entries))].shape
        return self.empty(shape, array.dtype)

    def setitem(self, array, index, value):
        pass
