"""Refusing work that cannot fit in memory."""

import psutil

# Asking the system costs as much as describing a small image.
_ALWAYS_FITS = 2**26


def check_fits(n_bytes: float, what: str, remedy: str) -> None:
    """Refuse, before any work is done, a result that is larger than the free memory."""
    if n_bytes > _ALWAYS_FITS and n_bytes > (available := psutil.virtual_memory().available):
        raise MemoryError(
            f"{what} would take {n_bytes / 1e9:,.1f} GB, but {available / 1e9:,.1f} GB is "
            f"available. {remedy}"
        )
