"""What a retriever knows of its images, and which index compares which pair of them.

A grey image lacks what the extractors of colour measure, and would be far from every colour image.
So there are two sections. The general one holds every image. The colour one holds the images that
have colour or several bands, and compares a pair whenever both have it.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from skl2emg._compute import FloatArray, IntArray
from skl2emg._engine import Executor
from skl2emg._matching import NEAR_SHARE, FusedIndex, Neighbours, Queries

Description = dict[str, Any]
"""One image's mixtures, by the names of their extractors."""


class Section(NamedTuple):
    """An index of some of the images, by some of the extractors."""

    extractor_names: tuple[str, ...]
    members: IntArray
    """The place of each of its images in the catalogue."""
    fused: FusedIndex

    def covers(self, description: Description) -> bool:
        """Tell whether an image has all the mixtures that this section compares."""
        return all(name in description for name in self.extractor_names)


def by_extractor(descriptions: list[Description], names: tuple[str, ...]) -> list[list[Any]]:
    """Return each named extractor's mixtures of the images."""
    return [[description[name] for description in descriptions] for name in names]


class _Search(NamedTuple):
    """Some of the queries, and the images of one section that it compares them with."""

    rows: IntArray
    queries: Queries
    candidates: IntArray
    """Their places in the section."""
    columns: IntArray
    """Their places in the catalogue."""


@dataclass(frozen=True)
class Catalogue:
    """The fitted state of a retriever. It never changes: adding images makes a new one."""

    extractors: dict[str, Any]
    paths: list[str | None]
    magnifications: FloatArray | None
    """The factor that each image was shrunk by. None where the extractors see images as given."""
    general: Section
    colour: Section | None = None

    @property
    def size(self) -> int:
        """The number of images."""
        return len(self.paths)

    @property
    def all_in_colour(self) -> bool:
        """Whether colour queries need only the colour section."""
        return self.colour is not None and len(self.colour.members) == self.size

    @property
    def colour_in_use(self) -> Section | None:
        """The colour section, unless it is too small for its scales to agree with the other's."""
        if self.colour is not None and len(self.colour.members) > NEAR_SHARE:
            return self.colour
        return self.colour if self.all_in_colour else None

    @property
    def main(self) -> Section:
        """The most informative section that holds every image."""
        return self.colour if self.colour is not None and self.all_in_colour else self.general

    def needs(self, in_colour: bool) -> tuple[str, ...]:
        """Return the extractors that a query needs."""
        if not in_colour or self.colour_in_use is None:
            return self.general.extractor_names
        both = self.main.extractor_names + self.colour_in_use.extractor_names
        return tuple(dict.fromkeys(both))

    def _searches(self, queries: list[Description] | None, executor: Executor) -> list[_Search]:
        """Share out all pairs of a query and an image. Without queries, the images are those."""
        colour = self.colour_in_use
        everything = np.arange(self.size)
        rows = everything if queries is None else np.arange(len(queries))

        def search(section: Section, rows: IntArray, columns: IntArray) -> list[_Search]:
            if not len(rows) or not len(columns):
                return []
            if queries is None:
                own = np.searchsorted(section.members, rows)
                prepared = section.fused.own_queries(own, executor)
            else:
                extracted = by_extractor([queries[row] for row in rows], section.extractor_names)
                prepared = section.fused.queries(extracted, executor)
            is_whole = len(section.members) == self.size  # Then a place is the image's own number.
            candidates = columns if is_whole else np.searchsorted(section.members, columns)
            return [_Search(rows, prepared, candidates, columns)]

        if colour is None:
            return search(self.general, rows, everything)
        if queries is None:
            colour_rows = colour.members
        else:
            colour_rows = np.flatnonzero([colour.covers(query) for query in queries])
        return [
            *search(self.general, np.setdiff1d(rows, colour_rows), everything),
            *search(colour, colour_rows, colour.members),
            *search(self.general, colour_rows, np.setdiff1d(everything, colour.members)),
        ]

    def distances(self, queries: list[Description] | None, executor: Executor) -> FloatArray:
        """Return the (n_queries, n_images) distances."""
        searches = self._searches(queries, executor)
        if len(searches) == 1:
            return searches[0].queries.distances()
        blocks = [search.queries.distances()[:, search.candidates] for search in searches]
        out = np.empty((self.size if queries is None else len(queries), self.size))
        for search, block in zip(searches, blocks):
            out[np.ix_(search.rows, search.columns)] = block
        return out

    def nearest(
        self, queries: list[Description] | None, count: int, executor: Executor
    ) -> Neighbours:
        """Return each query's nearest images."""
        searches = self._searches(queries, executor)
        # Each search gets its own places for what it finds, and the best of all are kept.
        shape = (self.size if queries is None else len(queries), len(searches) * count)
        found = Neighbours(np.full(shape, np.inf), np.zeros(shape, int))
        for number, search in enumerate(searches):
            n_found = min(count, len(search.candidates))
            part = search.queries.nearest(n_found, search.candidates)
            places = slice(number * count, number * count + n_found)
            found.distances[search.rows, places] = part.distances
            found.indices[search.rows, places] = search.columns[part.indices]
        return found.nearest(count)

    def to_plain(self) -> dict[str, Any]:
        """Return the fields as values that name only public classes, for saving."""
        fields = dict(vars(self))
        for name in ("general", "colour"):
            if fields[name] is not None:
                extractor_names, members, fused = fields[name]
                fields[name] = (extractor_names, members, fused.to_plain())
        return fields

    @classmethod
    def from_plain(cls, saved: dict[str, Any]) -> "Catalogue":
        """Undo `to_plain`."""
        fields = dict(saved)
        for name in ("general", "colour"):
            if fields[name] is not None:
                extractor_names, members, fused = fields[name]
                fields[name] = Section(extractor_names, members, FusedIndex.from_plain(fused))
        return cls(**fields)
