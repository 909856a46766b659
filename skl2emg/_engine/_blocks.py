"""Running stages on a stack of images, with shared beginnings computed once.

The chains of stages that are opened on one stack form a tree. Its root yields the stored pixels,
and each other `Node` yields one stage's output. A `Block` is a region of a node, and computes
nothing until it is asked.
"""

import threading
import weakref
from collections.abc import Iterator, Sequence

import numpy as np

from skl2emg._compute import Array, BoolArray, Device, IntArray, get_device
from skl2emg._engine._grids import Grid
from skl2emg._engine._pieces import Pieces, reads_in_pieces
from skl2emg._engine._readable import Readable
from skl2emg._engine._stages import (
    Chain,
    Description,
    Join,
    Levels,
    Stage,
    TooSmallError,
    batches_of,
    naming,
)
from skl2emg._io import Pixels, Region, both

# An output that several stages read is kept if it has at most this many numbers. A larger one is
# computed again for each, so that memory stays flat.
_MAX_SHARED_NUMBERS = 2**23


class Block:
    """A region of one node, for a stack of images.

    Only images whose pixels all hold data are stacked, so `valid` serves the whole stack.
    """

    def __init__(self, node: "Node", region: Region) -> None:
        self.node = node
        self.region = region
        self._values: Array | None = None
        self._valid: BoolArray | None = None
        self._valid_is_known = False

    @property
    def description(self) -> Description:
        """The description of the whole node."""
        return self.node.description

    @property
    def device(self) -> Device:
        """The device that values are on."""
        return get_device(self.node.root.device)

    @property
    def sources(self) -> Sequence[Readable]:
        """The images."""
        return self.node.root.sources

    @property
    def values(self) -> Array:
        """The finite values, of shape (n_features, n_images, *shape). They must not be changed."""
        if self._values is None:
            self._values = self.node.values(self.region)
        return self._values

    @property
    def valid(self) -> BoolArray | None:
        """Which cells hold data, as a NumPy array of the region's shape; or None if all do."""
        if self.node.may_lack_data and not self._valid_is_known:
            valid = self.node.valid(self.region)
            self._valid = None if valid is None or valid.all() else valid
            self._valid_is_known = True
        return self._valid

    def batches(self, picks: IntArray | None = None) -> Iterator[Array]:
        """Yield the picked cells in order, as (n_features, n_images, n_cells) batches."""
        return self.node.batches(self.region, picks)

    def part(self, region: Region) -> "Block":
        """Return another region of the same node."""
        return Block(self.node, region)

    def after(self, stages: Chain, region: Region) -> "Block":
        """Return a region of what further stages make of this node."""
        return Block(self.node.through(stages), region)


class Node:
    """The output of one chain of stages, for one stack. Threads may share it."""

    root: "Root"
    description: Description
    chain: Chain
    may_lack_data: bool
    cost: int
    """What the widest node since the last held one computes for an image."""

    def __init__(self) -> None:
        self.n_readers = 0
        """The stages and reductions that read this node."""
        # A node holds its parent. Strong references both ways would keep the decoded pixels until
        # the garbage collector came by.
        self._children: dict[Stage, weakref.ref[Node]] = {}
        self.lock = threading.RLock()

    def values(self, region: Region) -> Array:
        """Return a region's values."""
        raise NotImplementedError

    def valid(self, region: Region) -> BoolArray | None:
        """Return which of a region's cells hold data, or None if all do."""
        raise NotImplementedError

    def batches(self, region: Region, picks: IntArray | None) -> Iterator[Array]:
        """Yield a region's picked cells."""
        return batches_of(self.values(region), picks)

    def whole(self) -> Block:
        """Return the block of all cells."""
        return Block(self, self.description.grid.whole)

    def through(self, stages: Chain) -> "Node":
        """Return the node that further stages lead to, and add it to the tree if it is new."""
        node = self
        for stage in stages:
            known = node._children.get(stage)
            node = (known and known()) or node._add_child(stage)
        return node

    def _add_child(self, stage: Stage) -> "Node":
        child = _HeldNode(self, stage) if stage.held else _StageNode(self, stage)
        self._children[stage] = weakref.ref(child)
        self.root.most_numbers = max(self.root.most_numbers, child.cost)
        if isinstance(stage, Join):
            # Open the branches now, so that what they share is known before any work starts.
            child.branch_ends = [self.through(branch) for branch in stage.branches]
            for end in child.branch_ends:
                end.n_readers += 1
        else:
            self.n_readers += 1
        return child


class _StageNode(Node):
    """The output of one stage."""

    def __init__(self, parent: Node, stage: Stage) -> None:
        super().__init__()
        self.root = parent.root
        self.chain = (*parent.chain, stage)
        self._parent = parent
        self._stage = stage
        self.branch_ends: list[Node] = []
        self._kept: Array | None = None
        if stage.opaque and self.root.evaluating:
            self._kept = stage.compute(parent.whole(), ())
        self.description = stage.describe(parent.description)
        self.may_lack_data = parent.may_lack_data or not self.description.finite
        n_numbers = self.description.grid.size * self.description.footprint
        self.cost = n_numbers if stage.held else max(n_numbers, parent.cost)

    def _source(self, region: Region) -> Block:
        return Block(self._parent, self._stage.needs(region, self._parent.description))

    def _is_kept(self) -> bool:
        n_numbers = self.description.grid.size * self.description.n_features
        return self.n_readers > 1 and n_numbers <= _MAX_SHARED_NUMBERS

    def _keep(self) -> Array:
        """Compute the whole grid, once."""
        with self.lock:
            if self._kept is None:
                whole = self.description.grid.whole
                self._kept = self._stage.compute(self._source(whole), whole)
            return self._kept

    def values(self, region: Region) -> Array:
        if self._is_kept():
            return self._keep()[:, :, *region]
        return self._stage.compute(self._source(region), region)

    def batches(self, region: Region, picks: IntArray | None) -> Iterator[Array]:
        if self._is_kept():
            return super().batches(region, picks)
        return self._stage.stream(self._source(region), region, picks)

    def valid(self, region: Region) -> BoolArray | None:
        return self._stage.valid(self._source(region), region)


class _HeldNode(_StageNode):
    """The output of a stage that only computes whole grids."""

    _whole_valid: BoolArray | None = None
    _valid_is_known = False

    def _is_kept(self) -> bool:
        return True

    def values(self, region: Region) -> Array:
        values = super().values(region)
        if self.description.finite:
            return values
        xp = self.whole().device.xp
        return xp.where(xp.isfinite(values), values, 0)

    def valid(self, region: Region) -> BoolArray | None:
        with self.lock:
            if not self._valid_is_known:
                self._whole_valid = self._find_valid()
                self._valid_is_known = True
        return None if self._whole_valid is None else self._whole_valid[region]

    def _find_valid(self) -> BoolArray | None:
        whole = self.whole()
        valid = super().valid(whole.region)
        if self.description.finite:
            return valid
        finite = np.isfinite(whole.device.download(self._keep())).all(axis=(0, 1))
        return both(valid, np.asarray(finite))


class Root(Node):
    """The stored pixels of a stack of images that have one header.

    Parameters
    ----------
    sources : list of Readable
        The images.
    device : str
        Where stages compute.
    evaluating : bool
        Whether values will be asked for. If not, a user's function sees no image.
    decoded : list of Pixels, optional
        The images' pixels, if they were read already. A stack of several must have them.
    """

    def __init__(
        self,
        sources: Sequence[Readable],
        device: str = "cpu",
        evaluating: bool = True,
        decoded: Sequence[Pixels] | None = None,
    ) -> None:
        super().__init__()
        self.sources = sources
        self.device = device
        self.evaluating = evaluating
        self._decoded = decoded
        self.chain = ()
        self.may_lack_data = len(sources) == 1 and sources[0].header.may_lack_data
        shape = sources[0].header.shape
        n_bands = sources[0].header.n_bands
        self.description = Description(Grid.covering(shape, shape), n_bands, n_bands, shape)
        self.cost = self.description.grid.size * n_bands
        self.most_numbers = self.cost
        """What the widest node of the tree holds for one image."""
        self._pieces = Pieces(sources[0]) if reads_in_pieces(sources[0]) else None

    @property
    def root(self) -> "Root":  # type: ignore[override]
        return self

    def _read(self, region: Region) -> Sequence[Pixels]:
        if self._pieces is not None:
            return [self._pieces.read(region)]
        with self.lock:
            if self._decoded is None:
                self._decoded = [self.sources[0].read()]
        return [pixels.within(region) for pixels in self._decoded]

    def values(self, region: Region) -> Array:
        images = [pixels.values for pixels in self._read(region)]
        stack = images[0][None] if len(images) == 1 else np.array(images)
        return get_device(self.device).xp.asarray(stack.transpose(-1, *range(stack.ndim - 1)))

    def valid(self, region: Region) -> BoolArray | None:
        return self._read(region)[0].valid

    def open(self, stages: Chain) -> list[Node]:
        """Return a node for each level that the stages give."""
        nodes: list[Node] = [self]
        with naming(self.sources[0]):
            for stage in stages:
                nodes = _next_levels(nodes, stage)
        for node in nodes:
            node.n_readers += 1
        return nodes


def _next_levels(nodes: list[Node], stage: Stage) -> list[Node]:
    """Take levels through a stage, and leave out those that are too small for it."""
    if not isinstance(stage, Levels) and len(nodes) == 1:
        return [nodes[0].through((stage,))]
    alternatives = stage if isinstance(stage, Levels) else Levels(((stage,),))
    levels: list[Node] = []
    all_errors: list[TooSmallError] = []
    for chain in alternatives.chains:
        errors = []
        for node in nodes:
            try:
                levels.append(node.through(chain))
            except TooSmallError as error:
                errors.append(error.with_traceback(None))
        if alternatives.each_required and len(errors) == len(nodes):
            raise min(errors, key=lambda error: error.least_side)
        all_errors += errors
    if not levels:
        raise min(all_errors, key=lambda error: error.least_side)
    return levels
