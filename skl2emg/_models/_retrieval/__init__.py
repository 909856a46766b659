"""Finding the images that are most like a query."""

from skl2emg._models._retrieval._retriever import ImageRetriever

__all__ = ["ImageRetriever"]
