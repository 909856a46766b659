"""Every public estimator and function, timed beside its fastest peer or a floor.

Up to kmeans-large the experiments run on one thread, and from threads on they use the machine.
The last column is the peer's time over ours. The SIFT peer needs Debian's libvlfeat1.
"""

import warnings

from common import main
from timing import one_thread
from timings import coding, describing, geometry, helpers, models, scaling, transport

SERIAL = [
    *(describing.descriptors, describing.shapes, describing.steps),
    *(coding.fisher, coding.thumbnails, coding.words),
    *(transport.bins, transport.objective, transport.matching, transport.retrieval),
    *(geometry.geometry, helpers.models, helpers.data_sets, helpers.plots),
    *(models.jobs, models.network),
    *(coding.kmeans, coding.kmeans_large),
]
THREADED = [scaling.threads, scaling.memory, scaling.search, scaling.startup, scaling.presets]

if __name__ == "__main__":
    warnings.simplefilter("ignore")  # The peers warn of their own convergence.
    main([*(one_thread()(one) for one in SERIAL), *THREADED], __doc__, needs_data=False)
