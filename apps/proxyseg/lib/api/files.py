"""Reading and writing, for callers who hold paths or objects."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path

from proxyseg.lib.imaging.files import reader, writer
from proxyseg.lib.imaging.files.naming import Naming
from proxyseg.lib.imaging.labels import Labels
from proxyseg.lib.imaging.volume import Volume

StrPath = str | PathLike[str]
Names = Mapping | str | Path | None


def read_scan(image: StrPath | Volume, *, series: str | None = None, modality: str | None = None) -> Volume:
    """A NIfTI, NRRD or MetaImage file, or a DICOM folder, of which `series` picks one scan."""
    scan = image if isinstance(image, Volume) else reader.read_scan(Path(image), series)
    return scan.as_modality(modality)


def read_labels(
    labels: StrPath | Labels, image: StrPath | Volume | None = None, *, names: Names = None
) -> Labels:
    """Labels in any format, on the image's grid if one is given.

    `names` maps values to names for a file that holds none, or a file's own names to others.
    """
    scan = None if image is None else read_scan(image)
    if isinstance(labels, Labels):
        return labels.onto(scan.grid) if scan else labels
    found = reader.read_labels(Path(labels), scan, Naming.parse(names))
    reader.announce_guess(found)
    return found


def write_labels(
    labels: Labels,
    output: StrPath,
    image: StrPath | Volume | None = None,
    *,
    format: str | None = None,
) -> None:
    """Write in the named format, or else the extension's. SEG and RTSTRUCT need the DICOM image."""
    writer.write_labels(labels, Path(output), None if image is None else read_scan(image), format)


def convert(
    image: StrPath | Volume,
    labels: StrPath | Labels,
    output: StrPath,
    *,
    names: Names = None,
    format: str | None = None,
    series: str | None = None,
) -> Labels:
    """Put labels on an image's grid and write them in another format."""
    scan = read_scan(image, series=series)
    result = read_labels(labels, scan, names=names)
    write_labels(result, output, scan, format=format)
    return result
