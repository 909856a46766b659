"""Results on disk, in a `joblib.Memory`'s folder, under digests of what they were made from."""

import ast
import hashlib
import os
import pickle
import zlib
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import joblib

from skl2emg._engine._items import Item
from skl2emg._engine._stages import key_of

MISSING = object()
"""What the cache returns for an entry that it lacks. None could be a result."""

_PACKAGE = Path(__file__).parents[1]


def _is_docstring(statement: ast.AST) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)


def code_of(source: bytes) -> str:
    """Return Python source without its docstrings, comments and layout."""
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
            node.body = [statement for statement in node.body if not _is_docstring(statement)]
    return ast.dump(tree)


@cache
def _code_digest() -> str:
    """Digest the code that results come from, so that a change to it retires them."""
    digest = hashlib.sha256()
    for path in sorted(_PACKAGE.glob("*/**/*.py")):
        if "plotting" not in path.relative_to(_PACKAGE).parts:
            digest.update(code_of(path.read_bytes()).encode())
    return digest.hexdigest()


def digest(*parts: str) -> str:
    """Combine keys into the key of an entry."""
    return hashlib.sha256(" ".join([_code_digest(), *parts]).encode()).hexdigest()[:32]


def item_keys(items: Sequence[Item]) -> list[str]:
    """Return a key for each item, from its image's content and its stages."""
    # Many items share one tuple of stages, which may hold large arrays.
    chains = {id(item.stages): item.stages for item in items}
    keys = {identity: joblib.hash(key_of(stages)) for identity, stages in chains.items()}
    return [digest(item.source.key(), keys[id(item.stages)]) for item in items]


class Cache:
    """A folder of entries. joblib writes each whole or not at all, and only warns of a full disk.

    This is the only code that knows joblib's store backend.
    """

    def __init__(self, memory: Any) -> None:
        if isinstance(memory, str | os.PathLike):
            memory = joblib.Memory(os.fspath(memory), verbose=0)
        self._backend: Any = None if memory is None else memory.store_backend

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
