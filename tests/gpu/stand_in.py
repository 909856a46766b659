"""A strict NumPy in CuPy's place, on Numba's CUDA simulator, which counts what it is asked to do.

Its arrays refuse, as CuPy's do, to mix with NumPy's, so a missing upload or download fails here
too. Import it before Numba, because the simulator is chosen at import.

A *call* is any use of CuPy: a function, a method, an operator or an index, also one that only
makes a view or allocates, and a launch of a kernel. A *synchronisation* is a call that makes the
host wait: a copy to the host, a read of one value, or a result whose size depends on values.
"""

import os
import sys
import threading
import types
from collections import Counter

os.environ["NUMBA_ENABLE_CUDASIM"] = "1"

import numpy as np
from numba import cuda
from numba.cuda.simulator.kernel import BlockThread, FakeCUDAKernel
from scipy import ndimage

STREAM = 7
_UFUNC_KEYWORDS = {"casting", "dtype", "out"}
_WAITING = {"argwhere", "bincount", "flatnonzero", "nonzero", "unique"}

calls = Counter()
synchronisations = Counter()
_counting = threading.Lock()


def count(name, waits=False):
    with _counting:
        calls[name] += 1
        synchronisations[name] += waits or name in _WAITING


class Arithmetic:
    """Computes on NumPy arrays. `hollow.py` has a version that gives only shapes."""

    def call(self, name, function, args, kwargs):
        return function(*args, **kwargs)

    def upload(self, array, dtype):
        return np.array(array, dtype)

    def download(self, data):
        return np.array(data, order="C")

    def launch(self, run, args):
        run(*args)


arithmetic = Arithmetic()


def nested(function, value):
    if isinstance(value, list | tuple):
        return type(value)(nested(function, entry) for entry in value)
    if isinstance(value, dict):
        return {key: nested(function, entry) for key, entry in value.items()}
    return function(value)


def unwrap(value):
    if isinstance(value, np.ndarray):
        raise TypeError("A NumPy array was mixed with device arrays.")
    return value.data if isinstance(value, DeviceArray) else value


def wrap(value):
    # Where NumPy gives a number, CuPy gives an array without axes.
    return DeviceArray(np.asarray(value)) if isinstance(value, np.ndarray | np.generic) else value


def run(name, function, *args, **kwargs):
    if isinstance(function, np.ufunc) and kwargs.keys() - _UFUNC_KEYWORDS:
        raise TypeError(f"CuPy's {name} takes only {_UFUNC_KEYWORDS}.")
    count(name)
    result = arithmetic.call(name, function, nested(unwrap, args), nested(unwrap, kwargs))
    return nested(wrap, result)


def on_device(name, function):
    return lambda *args, **kwargs: run(name, function, *args, **kwargs)


def _count_masks(index):
    for entry in index if isinstance(index, tuple) else [index]:
        if isinstance(entry, DeviceArray) and entry.dtype == bool:
            count("mask", waits=True)


class DeviceArray(np.lib.mixins.NDArrayOperatorsMixin):
    def __init__(self, data):
        self.data = data

    def __array__(self, dtype=None, copy=None):
        raise TypeError("A device array was used on the host without a download.")

    def __array_ufunc__(self, ufunc, method, *args, **kwargs):
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        return run(ufunc.__name__, function, *args, **kwargs)

    def __getattr__(self, name):
        if name in ("dtype", "flags", "itemsize", "nbytes", "ndim", "shape", "size", "strides"):
            return getattr(self.data, name)
        if name == "T":
            return self.transpose()
        if name in ("item", "tolist"):
            return getattr(self.get(), name)
        if name.startswith("_") or not callable(getattr(np.ndarray, name, None)):
            raise AttributeError(name)
        return lambda *args, **kwargs: run(name, getattr(np.ndarray, name), self, *args, **kwargs)

    def __len__(self):
        return len(self.data)

    def __getitem__(self, index):
        _count_masks(index)
        return run("getitem", np.ndarray.__getitem__, self, index)

    def __setitem__(self, index, value):
        _count_masks(index)
        run("setitem", np.ndarray.__setitem__, self, index, value)

    def get(self):
        count("download", waits=True)
        return arithmetic.download(self.data)

    def __bool__(self):
        return bool(self.get())

    def __float__(self):
        return float(self.get())

    def __int__(self):
        return int(self.get())


def _asarray(value, dtype=None):
    if isinstance(value, DeviceArray):
        return value.astype(dtype or value.dtype, copy=False)
    count("upload")
    return DeviceArray(arithmetic.upload(value, dtype))


def _current_stream():
    count("get_current_stream")
    return types.SimpleNamespace(ptr=STREAM)


def _as_cuda_array(array, sync=True):
    if sync:
        count("as_cuda_array", waits=True)
    return array.data


def _module(name, source, **members):
    def lookup(attribute):
        value = getattr(source, attribute)
        is_function = callable(value) and not isinstance(value, type)
        return on_device(attribute, value) if is_function else value

    module = types.ModuleType(name)
    vars(module).update(members, __getattr__=lookup)
    sys.modules[name] = module
    return module


def _configured(kernel, configuration, configure=FakeCUDAKernel.__getitem__):
    assert configuration[2] == STREAM, "A kernel must go onto CuPy's current stream."

    def launch(*args):
        count("launch")
        arithmetic.launch(configure(kernel, configuration), args)

    return launch


def _run_to_the_end(thread):
    # No kernel makes its threads wait for each other, and polling them would double the time.
    threading.Thread.start(thread)
    thread.join()


def install(memory=80 * 10**9):
    """Stand in for a card with so many free bytes."""
    namespace = types.SimpleNamespace
    _module(
        "cupy",
        np,
        ndarray=DeviceArray,
        asarray=_asarray,
        asnumpy=DeviceArray.get,
        linalg=_module("cupy.linalg", np.linalg),
        cuda=namespace(
            get_current_stream=_current_stream,
            runtime=namespace(memGetInfo=lambda: (memory, memory)),
        ),
        get_default_memory_pool=lambda: namespace(get_limit=lambda: 0),
    )
    filters = _module("cupyx.scipy.ndimage", ndimage)
    _module("cupyx", object, scipy=_module("cupyx.scipy", object, ndimage=filters))
    cuda.as_cuda_array = _as_cuda_array
    cuda.external_stream = int
    BlockThread.start = _run_to_the_end
    FakeCUDAKernel.__getitem__ = _configured
