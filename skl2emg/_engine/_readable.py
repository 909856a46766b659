"""What the engine needs of an image."""

from collections.abc import Hashable
from typing import Protocol

from skl2emg._io import Header, Pixels, Region


class Readable(Protocol):
    """A `Source`, or anything else that yields pixels on demand."""

    name: str
    header: Header
    reads_regions: bool

    @property
    def identity(self) -> Hashable:
        """A cheap value that is equal for equal pixels. Items that have it in common share work."""

    def key(self) -> str:
        """Return a digest of the content, for the cache."""

    def read(self, region: Region | None = None) -> Pixels:
        """Return the finite pixels, or a region of them."""
