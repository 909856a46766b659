"""Run the device path on Numba's CUDA simulator, with a strict NumPy in CuPy's place.

The stand-in's arrays refuse, as CuPy's do, to mix with NumPy's, so a missing upload or download
fails here too. `test_cuda.py` runs this in its own process, because the simulator is chosen at
import.
"""

import os
import sys
import types

os.environ["NUMBA_ENABLE_CUDASIM"] = "1"

import numpy as np
from numba import cuda
from scipy import ndimage


def nested(function, value):
    if isinstance(value, list | tuple):
        return type(value)(nested(function, entry) for entry in value)
    return (
        {k: nested(function, v) for k, v in value.items()}
        if isinstance(value, dict)
        else function(value)
    )


def unwrap(value):
    if isinstance(value, np.ndarray) and value.ndim:
        raise TypeError("A NumPy array was mixed with device arrays.")
    return value.data if isinstance(value, DeviceArray) else value


def wrap(value):
    return DeviceArray(value) if isinstance(value, np.ndarray) else value


def on_device(function):
    return lambda *args, **kwargs: nested(
        wrap, function(*nested(unwrap, args), **nested(unwrap, kwargs))
    )


class DeviceArray(np.lib.mixins.NDArrayOperatorsMixin):
    def __init__(self, data):
        self.data = data

    def __array__(self, dtype=None, copy=None):
        raise TypeError("A device array was used on the host without a download.")

    def __array_ufunc__(self, ufunc, method, *args, **kwargs):
        return on_device(getattr(ufunc, method))(*args, **kwargs)

    def __getattr__(self, name):
        if name.startswith("_") or name == "mT":
            raise AttributeError(name)
        value = getattr(self.data, name)
        return on_device(value) if callable(value) else wrap(value)

    def __len__(self):
        return len(self.data)

    def __getitem__(self, index):
        return wrap(self.data[nested(unwrap, index)])

    def __setitem__(self, index, value):
        self.data[nested(unwrap, index)] = unwrap(value)


def module(name, source, **members):
    def lookup(attribute):
        value = getattr(source, attribute)
        return on_device(value) if callable(value) and not isinstance(value, type) else value

    sys.modules[name] = made = types.ModuleType(name)
    vars(made).update(members, __getattr__=lookup)
    return made


def install():
    module(
        "cupy",
        np,
        ndarray=DeviceArray,
        linalg=module("cupy.linalg", np.linalg),
        asarray=lambda x, dtype=None: DeviceArray(
            np.array(x.data if isinstance(x, DeviceArray) else x, dtype)
        ),
        asnumpy=lambda x: np.array(x.data),
    )
    module(
        "cupyx",
        object,
        scipy=module("cupyx.scipy", object, ndimage=module("cupyx.scipy.ndimage", ndimage)),
    )
    cuda.as_cuda_array = lambda array: array.data


if __name__ == "__main__":
    import joblib
    import parity

    install()
    joblib.dump(parity.check(side=10, patch_size=4), sys.argv[1])
