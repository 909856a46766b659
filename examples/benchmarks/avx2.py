"""The main timings again, as on a processor that has AVX2 but not AVX-512."""

import os

# Each library reads its setting when it is imported.
os.environ.update(
    NUMBA_CPU_NAME="haswell",
    NUMBA_CPU_FEATURES="",
    OPENBLAS_CORETYPE="Haswell",
    NPY_DISABLE_CPU_FEATURES="X86_V4 AVX512_ICL AVX512_SPR",
    OPENCV_CPU_DISABLE="AVX512-SKX,AVX512-CLX",
)

from common import main
from timing import one_thread
from timings import coding, describing, transport


@one_thread()
def speed(options):
    """Descriptors, Fisher vectors of small images, and the SR-EMD kernel, on one thread."""
    describing.descriptors(options)
    coding.thumbnails(options)
    transport.bins(options)


if __name__ == "__main__":
    main([speed], __doc__, needs_data=False)
