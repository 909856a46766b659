"""A label for every pixel, from a few scribbles."""

from skl2emg._models._segmentation._segmenter import TextureSegmenter

__all__ = ["TextureSegmenter"]
