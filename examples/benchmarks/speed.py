"""Every public estimator and function, timed beside its fastest peer or a floor.

The experiments before threads run on one thread, as do avx2, kmeans-large and release. The last two
run only on request. A ratio is the peer's time over ours. The SIFT peer needs Debian's libvlfeat1.
"""

import subprocess
import sys
import warnings
from pathlib import Path

from common import main
from timing import one_thread
from timings import coding, describing, geometry, helpers, models, release, scaling, transport

SERIAL = [
    *(describing.descriptors, describing.shapes, describing.steps),
    *(coding.fisher, coding.thumbnails, coding.words, coding.kmeans),
    *(transport.bins, transport.objective, transport.matching, transport.retrieval),
    *(geometry.geometry, helpers.models, helpers.data_sets, helpers.plots),
    *(models.jobs, models.large_files, models.network),
]
THREADED = [
    *(scaling.threads, scaling.memory, scaling.search),
    *(scaling.startup, scaling.compiling, scaling.presets),
]


def avx2(options):
    """Run avx2.py, which needs a process of its own."""
    flags = ["--publish"] if options.publish else []
    subprocess.run([sys.executable, Path(__file__).with_name("avx2.py"), *flags], check=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # The peers warn of their own convergence.
    experiments = [*map(one_thread(), SERIAL), *THREADED, avx2]
    on_request = [*map(one_thread(), [coding.kmeans_large, release.release])]
    main(experiments, __doc__, needs_data=False, on_request=on_request)
