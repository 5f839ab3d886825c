"""NRRD and MetaImage, through SimpleITK."""

import re
from pathlib import Path

import numpy as np
import SimpleITK

from proxyseg.lib.errors import InputError
from proxyseg.lib.imaging.files.checks import check_size, check_span, check_voxel_count, truncated
from proxyseg.lib.imaging.files.naming import Raster, Segment, names_note, read_note
from proxyseg.lib.imaging.files.nrrd import MADE_BY_KEY
from proxyseg.lib.imaging.geometry import Grid
from proxyseg.lib.imaging.labels import Algorithm, Labels

NOTE_KEY = "ProxySegNames"
HEADER_LIMIT = 1 << 20
MM_PER_UNIT = {b"m": 1000, b"cm": 10, b"um": 0.001}


def read(path: Path) -> Raster:
    is_nrrd = path.suffix.lower() in (".nrrd", ".nhdr")
    text = _header_text(path, is_nrrd)
    reader = SimpleITK.ImageFileReader()
    reader.SetImageIO("NrrdImageIO" if is_nrrd else "MetaImageIO")
    reader.SetFileName(str(path))
    try:
        reader.ReadImageInformation()
        fields = {key: reader.GetMetaData(key) for key in reader.GetMetaDataKeys()}
        noted, made_by = read_note(fields.get(NOTE_KEY, ""))
        segments = _slicer_segments(fields) or noted
        layers = reader.GetNumberOfComponents()
        shape = check_size(reader.GetSize(), colour=layers > 1 and not segments)
        check_voxel_count((layers, *shape))
        unit = re.search(rb'^space units: *"(\w+)"', text, re.MULTILINE)
        grid = check_span(_grid(reader, shape, MM_PER_UNIT.get(unit[1], 1) if unit else 1))
        voxels = SimpleITK.GetArrayFromImage(reader.Execute())
    except RuntimeError as error:
        raise truncated() from error
    return Raster(
        np.moveaxis(voxels.reshape(*shape, layers), -1, 0), grid, segments, fields.get(MADE_BY_KEY, made_by)
    )


def _header_text(path: Path, is_nrrd: bool) -> bytes:
    """The header, once it is known not to point elsewhere: an upload must not name our files."""
    with path.open("rb") as stream:
        opening = stream.read(HEADER_LIMIT)
    if path.suffix.lower() in (".nhdr", ".mhd"):
        return opening
    end = rb"\n\r?\n" if is_nrrd else rb"(?m)^ElementDataFile *= *(LOCAL|Local|local) *\r?\n"
    text, *rest = re.split(end, opening, maxsplit=1)
    if re.search(rb"(?i)(^|[\r\n])\s*(element)?data ?file", text):
        raise InputError("The header keeps its voxels in another file. Save the image as one file.")
    if not rest:
        raise truncated()
    return text


def _grid(reader: SimpleITK.ImageFileReader, shape: tuple[int, ...], mm_per_unit: float) -> Grid:
    directions = np.reshape(reader.GetDirection(), (reader.GetDimension(), -1))
    steps = (directions * reader.GetSpacing())[:3, :3].T
    return Grid.from_axes(shape, steps * mm_per_unit, np.array(reader.GetOrigin()[:3]) * mm_per_unit)


def _slicer_segments(fields: dict[str, str]) -> tuple[Segment, ...]:
    numbers = sorted(int(hit[1]) for key in fields if (hit := re.fullmatch(r"Segment(\d+)_Name", key)))
    segments = []
    for number in numbers:
        # Before Slicer 4.11 each segment had a layer to itself.
        name, value, layer, tags = (
            fields.get(f"Segment{number}_{key}", default)
            for key, default in (
                ("Name", ""),
                ("LabelValue", "1"),
                ("Layer", str(number)),
                ("Tags", ""),
            )
        )
        if not (value.isdecimal() and layer.isdecimal()):
            raise truncated()
        algorithm = next((how for how in Algorithm if f"AlgorithmType:{how.value}|" in tags), None)
        segments.append(Segment(name, int(value), int(layer), algorithm))
    return tuple(segments)


def write_metaimage(labels: Labels, path: Path) -> None:
    image, steps = SimpleITK.GetImageFromArray(labels.flatten()), labels.grid.steps
    spacing = np.linalg.norm(steps, axis=1)
    image.SetSpacing(spacing.tolist())
    image.SetDirection((steps.T / spacing).ravel().tolist())
    image.SetOrigin(labels.grid.affine[:3, 3].tolist())
    image.SetMetaData(NOTE_KEY, names_note(labels))
    SimpleITK.WriteImage(image, str(path), useCompression=True, imageIO="MetaImageIO")
