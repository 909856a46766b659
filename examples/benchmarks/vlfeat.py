"""VLFeat's dense SIFT through ctypes. Debian's package is libvlfeat1."""

import ctypes
from ctypes import c_int, c_void_p

import numpy as np

_library = ctypes.CDLL("libvl.so.1")
_library.vl_dsift_new_basic.restype = c_void_p


class _Filter(ctypes.Structure):
    """The start of VlDsiftFilter, whose accessors are inline and so not in the library."""

    _fields_ = (
        ("size_steps_bounds_geometry", c_int * 13),
        ("flat_window", c_int),
        ("window_size", ctypes.c_double),
        ("n_frames", c_int),
        ("length", c_int),
        ("frames", c_void_p),
        ("descriptors", ctypes.POINTER(ctypes.c_float)),
    )


def dense_sift(image, step=2, bin_size=4):
    """Return the flat-window descriptors of a grey image, row by row."""
    image = np.ascontiguousarray(image, np.float32)
    handle = c_void_p(_library.vl_dsift_new_basic(image.shape[1], image.shape[0], step, bin_size))
    state = _Filter.from_address(handle.value)
    state.flat_window = 1
    _library.vl_dsift_process(handle, c_void_p(image.ctypes.data))
    descriptors = np.ctypeslib.as_array(state.descriptors, (state.n_frames, state.length)).copy()
    _library.vl_dsift_delete(handle)
    return descriptors
