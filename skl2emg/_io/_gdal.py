"""GDAL's ways of saying which pixels hold no data."""

from collections.abc import Sequence
from xml.etree import ElementTree

NoData = tuple[tuple[int, float], ...]

MASK_SUFFIX = ".msk"
METADATA_SUFFIX = ".aux.xml"


def _number(text: str) -> float:
    """Parse a no-data value. Whole numbers stay exact, which those of 64 bits need."""
    text = text.strip().replace(",", ".")
    if "#" in text:  # Windows writes 1.#QNAN and -1.#INF, which hold no data anyway.
        return float("nan")
    try:
        return int(text) if text.lstrip("+-").isdigit() else float(text)
    except ValueError:
        raise ValueError(f"its no-data value {text!r} is not a number") from None


def _colour_key(documents: Sequence[ElementTree.Element]) -> list[str]:
    """Return the one colour that stands for no data, if the metadata gives one."""
    for document in documents:
        for path in ("Item[@name='NODATA_VALUES']", "Metadata/MDI[@key='NODATA_VALUES']"):
            text = document.findtext(path)
            if text:
                return text.split()
    return []


def no_data_of(
    n_bands: int, rgb: bool, tag: str | None, metadata: str | None, sidecar: str | None
) -> NoData | None:
    """Return the bands and values that mark no data, as in rasterio's ``dataset_mask``.

    ``tag`` and ``metadata`` are a TIFF's GDAL_NODATA and GDAL_METADATA, and ``sidecar`` is the
    path of an ``.aux.xml`` file, which overrides them. None means that nothing is declared.
    """
    documents = []
    if sidecar is not None:
        try:
            documents.append(ElementTree.parse(sidecar).getroot())
        except ElementTree.ParseError as error:
            raise ValueError(f"{sidecar} is damaged: {error}") from None
    if metadata is not None and "NODATA_VALUES" in metadata:
        documents.append(ElementTree.fromstring(metadata))
    key = _colour_key(documents)
    if len(key) == n_bands:
        return tuple(enumerate(map(_number, key)))

    texts = dict.fromkeys(range(n_bands), tag) if tag and tag.strip() else {}
    for document in documents:
        for band in document.iterfind("PAMRasterBand[NoDataValue]"):
            texts[int(band.get("band", 1)) - 1] = band.findtext("NoDataValue", "")
    if not texts:
        return None
    # Of red, green, blue and one more band, only the last decides. Otherwise all must agree.
    deciding = [3] if rgb and n_bands == 4 else range(n_bands)
    if not all(band in texts for band in deciding):
        return ()
    return tuple((band, _number(texts[band])) for band in deciding)
