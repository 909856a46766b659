"""From images to their mixtures, and from those to a retriever's catalogue."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.base import clone

from skl2emg._compute import IntArray
from skl2emg._engine import held_batches, partly_held, transform_pipelines
from skl2emg._io import MaskedImage, Source, as_sources
from skl2emg._matching import FusedIndex, MixtureDistance, Whitening
from skl2emg._mixtures import Mixture
from skl2emg._models._descriptors import PipelineBuilder
from skl2emg._models._retrieval._catalogue import Catalogue, Description, Section, by_extractor
from skl2emg._models._retrieval._extractors import (
    COLOUR_SHARES,
    GREY_SHARES,
    REG_COVAR,
    Image,
    are_representative,
    at_magnification,
    fit_extractors,
    inspect_image,
    is_uniform,
    magnification,
)

if TYPE_CHECKING:
    from skl2emg._models._retrieval._retriever import ImageRetriever

GIVEN = "given"
"""Stands for the extractor where mixtures are given in place of images."""

# A query is taken at the index's magnification if the distance to its nearest image is then less
# than this many times that of the whole. A scene must gain by it; a texture may lose a little.
_RATIO_FOR_SCENES = 0.95
_RATIO_FOR_TEXTURES = 1.25


def _path(entry: Any) -> str | None:
    """Return the file that an entry names. It need not be one that this package can read."""
    if isinstance(entry, MaskedImage):
        entry = entry.image
    # Bytes are a file's content more often than its name.
    if isinstance(entry, str | os.PathLike) or (isinstance(entry, bytes) and os.path.isfile(entry)):
        return os.fsdecode(entry)
    return None


def _by_image(names: Sequence[str], extracted: Sequence[Any]) -> list[Description]:
    return [dict(zip(names, mixtures)) for mixtures in zip(*extracted)]


class Indexer:
    """Does a retriever's work on images, with its settings. It changes nothing that it is given."""

    def __init__(self, retriever: "ImageRetriever") -> None:
        self._retriever = retriever
        self._executor = retriever._executor()

    def fit(self, entries: list[Any], y: Any) -> Catalogue:
        """Return a catalogue of the images, with newly fitted extractors."""
        own = self._retriever.extractor
        are_mixtures = isinstance(entries[0], Mixture) or hasattr(entries[0], "covariances_")
        if own is None and not are_mixtures:
            return self._with_images(None, entries)

        extractors: dict[str, Any] = {}
        if own is None:
            descriptions = _by_image([GIVEN], [entries])
        else:
            several = [own] if hasattr(own, "fit_transform") else own
            extractors = {str(number): clone(one) for number, one in enumerate(several)}
            extracted = [extractor.fit_transform(entries, y) for extractor in extractors.values()]
            descriptions = _by_image(list(extractors), extracted)
        shares = dict.fromkeys(descriptions[0], 1 / len(descriptions[0]))
        section = self._new_section(shares, descriptions, np.arange(len(entries)), default=False)
        return Catalogue(extractors, list(map(_path, entries)), None, section)

    def add(self, catalogue: Catalogue, entries: list[Any]) -> Catalogue:
        """Return a catalogue with more images."""
        if catalogue.magnifications is not None:
            return self._with_images(catalogue, entries)
        places = catalogue.size + np.arange(len(entries))
        section = self._extended(catalogue.general, self.queries(catalogue, entries), places)
        paths = [*catalogue.paths, *map(_path, entries)]
        return Catalogue(catalogue.extractors, paths, None, section)

    def queries(self, catalogue: Catalogue, entries: list[Any]) -> list[Description]:
        """Return the mixtures that the catalogue needs of each query."""
        if catalogue.magnifications is None:
            names = catalogue.general.extractor_names
            return _by_image(names, [self._as_given(catalogue, name, entries) for name in names])
        factor = float(np.median(catalogue.magnifications))
        sources, n_bands = self._sources(entries, catalogue.extractors)
        descriptions = []
        for batch in held_batches(sources, self._retriever.n_jobs, len(sources)):
            descriptions += self._describe_queries(catalogue, factor, batch, n_bands)
        return descriptions

    def _describe_queries(
        self, catalogue: Catalogue, factor: float, batch: list[Source], n_bands: int
    ) -> list[Description]:
        images = self._inspect(batch, n_bands)
        sources = [image.source for image in images]
        needs = [catalogue.needs(image.in_colour) for image in images]
        descriptions = self._describe(catalogue.extractors, sources, needs)
        return self._at_better_magnification(catalogue, factor, sources, descriptions)

    def _as_given(self, catalogue: Catalogue, name: str, entries: list[Any]) -> Any:
        """Return one extractor's mixtures of entries that it sees untouched."""
        if name == GIVEN:
            return entries
        extractor = catalogue.extractors[name]
        if self._retriever.extractor is None:  # A default one, from an older release.
            extractor = self._retriever._running(extractor)
        return extractor.transform(entries)

    def _sources(
        self, entries: list[Any], extractors: Mapping[str, Any]
    ) -> tuple[list[Source], int]:
        """Return the images, and the number of bands that those in colour must have."""
        sources = as_sources(entries, self._retriever.channel_order, self._retriever.channel_axis)
        if "colours" in extractors:
            n_bands = extractors["colours"][0].n_bands_
        else:
            n_bands = max(source.header.n_bands for source in sources)
        # A last band that only looks like transparency must not decide what is cropped.
        return [source.for_bands(n_bands) for source in sources], n_bands

    def _inspect(self, sources: list[Source], n_bands: int) -> list[Image]:
        images = self._executor.apply(inspect_image, sources)
        for source, in_colour in images:
            if in_colour and source.header.n_bands != n_bands:
                raise ValueError(
                    f"{source.name} has {source.header.n_bands} bands, but other images have "
                    f"{n_bands}. One ImageRetriever takes one number of bands, and grey images."
                )
        return images

    def _describe(
        self,
        extractors: Mapping[str, Any],
        sources: Sequence[Source],
        needs: Sequence[tuple[str, ...]],
        max_sides: Sequence[int] | None = None,
    ) -> list[Description]:
        """Give each image the mixtures that it needs, perhaps at its own longest side."""
        batches = defaultdict(list)
        for row, names in enumerate(needs):
            batches[names, None if max_sides is None else max_sides[row]].append(row)
        descriptions: dict[int, Description] = {}
        for (names, max_side), rows in batches.items():
            pipelines = [self._retriever._running(extractors[name]) for name in names]
            if max_side is not None:
                for pipeline in pipelines:
                    pipeline[0].set_params(max_side=max_side)
            extracted = transform_pipelines(pipelines, [sources[row] for row in rows])
            descriptions.update(zip(rows, _by_image(names, extracted)))
        return [descriptions[row] for row in range(len(sources))]

    def _at_better_magnification(
        self,
        catalogue: Catalogue,
        factor: float,
        sources: list[Source],
        descriptions: list[Description],
    ) -> list[Description]:
        """Describe queries at the index's magnification instead, where that suits them.

        A query of another size is the same view at another resolution, as photographs are, or
        another field at the same magnification, as micrographs are. Its look and its distances
        to the index tell which.
        """
        max_side = self._retriever.max_side
        if max_side is None:
            return descriptions
        fields = [at_magnification(source, factor, max_side) for source in sources]
        rows = [row for row, field in enumerate(fields) if field is not None]
        if not rows:
            return descriptions
        centres, max_sides = zip(*filter(None, fields))
        wholes = [descriptions[row] for row in rows]
        needs = [tuple(description) for description in wholes]
        others = self._describe(catalogue.extractors, centres, needs, max_sides)
        nearest = catalogue.nearest(wholes + others, 1, self._executor).distances
        of_wholes, of_others = nearest.reshape(2, len(rows))

        uniform = self._executor.apply(is_uniform, [sources[row] for row in rows])
        ratios = np.where(uniform, _RATIO_FOR_TEXTURES, _RATIO_FOR_SCENES)
        chosen = list(descriptions)
        for number in np.flatnonzero(of_others < ratios * of_wholes):
            chosen[rows[number]] = others[number]
        return chosen

    def _with_images(self, old: Catalogue | None, entries: list[Any]) -> Catalogue:
        """Index images with the default extractors, after those of an old catalogue if any."""
        extractors = {} if old is None else dict(old.extractors)
        sources, n_bands = self._sources(entries, extractors)
        images = self._inspect(partly_held(sources, self._retriever.n_jobs), n_bands)
        sources = [image.source for image in images]
        all_rows = np.arange(len(images))
        colour_rows = np.flatnonzero([image.in_colour for image in images])
        colour_sources = [sources[row] for row in colour_rows]

        grey_is_white = self._fit_missing(extractors, GREY_SHARES, sources, 1)
        n_bands = max(source.header.n_bands for source in sources)
        colour_is_white = self._fit_missing(extractors, COLOUR_SHARES, colour_sources, n_bands)

        both = tuple(GREY_SHARES | COLOUR_SHARES)
        needs = [both if image.in_colour else tuple(GREY_SHARES) for image in images]
        descriptions = self._describe(extractors, sources, needs)

        def grown(
            section: Section | None, shares: dict[str, float], rows: IntArray, is_white: bool
        ) -> Section:
            added = [descriptions[row] for row in rows]
            places = rows if old is None else old.size + rows
            if section is not None:
                return self._extended(section, added, places)
            return self._new_section(shares, added, places, whiten=not is_white)

        general = grown(None if old is None else old.general, GREY_SHARES, all_rows, grey_is_white)
        colour = None if old is None else old.colour
        if len(colour_rows):
            # The sections share an extractor, which was fitted with the grey ones.
            colour = grown(colour, COLOUR_SHARES, colour_rows, colour_is_white and grey_is_white)

        paths = [source.path for source in sources]
        factors = np.array([magnification(source, self._retriever.max_side) for source in sources])
        if old is not None and old.magnifications is not None:
            paths = old.paths + paths
            factors = np.concatenate([old.magnifications, factors])
        return Catalogue(extractors, paths, factors, general, colour)

    def _fit_missing(
        self,
        extractors: dict[str, Any],
        shares: dict[str, float],
        sources: list[Source],
        n_bands: int,
    ) -> bool:
        """Add the default extractors that are missing. Tell whether they whiten these images."""
        missing = [name for name in shares if name not in extractors]
        if not missing or not sources:
            return False
        representative = are_representative(sources)
        builder = PipelineBuilder(self._retriever)
        extractors.update(fit_extractors(missing, sources, builder, n_bands, representative))
        return representative

    def _new_section(
        self,
        shares: dict[str, float],
        descriptions: list[Description],
        places: IntArray,
        default: bool = True,
        whiten: bool = False,
    ) -> Section:
        settings = self._retriever
        step = MixtureDistance(
            settings.measure,
            ground=settings.ground,
            theta=settings.theta,
            lam=settings.lam,
            n_jobs=settings.n_jobs,
            verbose=settings.verbose,
        )
        names = tuple(shares)
        steps = [clone(step).fit(mixtures) for mixtures in by_extractor(descriptions, names)]
        # Of other extractors' mixtures, it is not known what a map may change.
        whitenings = [
            Whitening.identity(one.mixtures_[0].means.shape[1], REG_COVAR) if default else None
            for one in steps
        ]
        scaling = default if settings.local_scaling == "auto" else bool(settings.local_scaling)
        fused = FusedIndex(steps, np.array(list(shares.values())), scaling, whitenings)
        fused = fused.rebuilt(self._executor) if whiten else fused.calibrated(self._executor)
        return Section(names, places, fused)

    def _extended(
        self, section: Section, descriptions: list[Description], places: IntArray
    ) -> Section:
        extracted = by_extractor(descriptions, section.extractor_names)
        return section._replace(
            members=np.concatenate([section.members, places]),
            fused=section.fused.extended(extracted, self._executor),
        )
