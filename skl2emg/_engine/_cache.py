"""Results on disk, in a `joblib.Memory`'s folder, under digests of what they were made from."""

import hashlib
import os
import pickle
import zlib
from collections.abc import Sequence
from typing import Any

import joblib

from skl2emg._compute import source_digest
from skl2emg._engine._items import Item

MISSING = object()


def digest(*parts: str) -> str:
    """Combine keys. Other code could compute other results, so the source is part of each key."""
    return hashlib.sha256(" ".join([source_digest(), *parts]).encode()).hexdigest()[:32]


def item_keys(items: Sequence[Item]) -> list[str]:
    """Return a key for each item, from its image's content and its recipes."""
    chains = [item.chain() for item in items]
    keys = {recipe: recipe.key() for recipe in {r for _, recipes in chains for r in recipes}}
    return [digest(root.key(), *(keys[recipe] for recipe in recipes)) for root, recipes in chains]


class Store:
    """joblib writes each entry whole or not at all, and only warns when the disk is full."""

    def __init__(self, memory: Any) -> None:
        if isinstance(memory, str | os.PathLike):
            memory = joblib.Memory(os.fspath(memory), verbose=0)
        self._backend: Any = getattr(memory, "store_backend", None)

    def __bool__(self) -> bool:
        return self._backend is not None

    def get(self, key: str) -> Any:
        """Return an entry, or MISSING if it is absent or damaged."""
        try:
            checksum, data = self._backend.load_item(["skl2emg", key], verbose=0)
            return pickle.loads(data) if checksum == zlib.crc32(data) else MISSING
        except Exception:  # Unpickling a damaged file can raise anything.
            return MISSING

    def put(self, key: str, value: Any) -> None:
        """Save an entry. As bytes, it loads many times faster than through joblib's unpickler."""
        data = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
        self._backend.dump_item(["skl2emg", key], (zlib.crc32(data), data), verbose=0)
