"""Pictures of what the steps compute, and of what the models find.

Each function draws on the Matplotlib axes that you give it, or else on a new figure, and returns
the axes. Call ``matplotlib.pyplot.show`` or ``savefig`` afterwards. This module needs Matplotlib,
which the ``plot`` extra installs.
"""

from skl2emg.plotting._defects import plot_defects
from skl2emg.plotting._results import plot_evidence, plot_map, plot_neighbors
from skl2emg.plotting._segmentation import plot_segmentation
from skl2emg.plotting._steps import plot_components, plot_cues, plot_descriptors, plot_flow

__all__ = [
    "plot_components",
    "plot_cues",
    "plot_defects",
    "plot_descriptors",
    "plot_evidence",
    "plot_flow",
    "plot_map",
    "plot_neighbors",
    "plot_segmentation",
]
