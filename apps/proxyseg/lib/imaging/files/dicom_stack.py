"""DICOM frames: their place in the patient, their pixels, and the grid that they form."""

from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pydicom
from pydicom import DataElement, Dataset, uid
from pydicom.encaps import encapsulate, generate_pixel_data_frame
from pydicom.tag import Tag
from scipy import ndimage

from proxyseg.lib.errors import InputError
from proxyseg.lib.imaging.files.checks import DAMAGE, check_span, check_voxel_count, truncated
from proxyseg.lib.imaging.geometry import Grid

_PLAIN_SYNTAXES = (uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian)
_PIXEL_KEYWORDS = (
    "Rows", "Columns", "NumberOfFrames", "SamplesPerPixel", "BitsAllocated", "BitsStored",
    "HighBit", "PixelRepresentation", "PixelData",
)  # fmt: skip
# Positions are rounded in headers; less than this is no difference.
POSITION_TOLERANCE_MM = 0.05


@dataclass(frozen=True, eq=False)
class Frame:
    """One 2D image: a classic file, or one `number` (from 0) of a multi-frame file."""

    header: Dataset
    number: int = 0

    @classmethod
    def all_of(cls, header: Dataset) -> list["Frame"]:
        count = len(header.get("PerFrameFunctionalGroupsSequence", [None]))
        return [cls(header, number) for number in range(count)]

    def value(self, group: str, keyword: str, default: Any = None) -> Any:
        """An attribute from this frame's functional group, the shared one, or the file itself."""
        own = self.header.get("PerFrameFunctionalGroupsSequence")
        groups = [own[self.number], *self.header.get("SharedFunctionalGroupsSequence", [])] if own else []
        holders = [*(item for each in groups for item in each.get(group, [])), self.header]
        values = (holder.get(keyword) for holder in holders)
        return next((value for value in values if value not in (None, "")), default)

    @cached_property
    def origin(self) -> np.ndarray:
        return np.array(self.value("PlanePositionSequence", "ImagePositionPatient", ()), float)

    @cached_property
    def steps(self) -> np.ndarray:
        """One pixel's move along a row, then down a column; empty if the frame has no place."""
        cosines = self.value("PlaneOrientationSequence", "ImageOrientationPatient", ())
        spacing = self.value("PixelMeasuresSequence", "PixelSpacing", ())
        if (len(cosines), len(spacing), len(self.origin)) != (6, 2, 3):
            return np.empty(0)
        return np.array(cosines, float).reshape(2, 3) * np.array(spacing, float)[::-1, None]

    @property
    def normal(self) -> np.ndarray:
        normal = np.cross(*self.steps)
        return normal / np.linalg.norm(normal)

    @property
    def shape(self) -> tuple[int, int]:
        return self.header.Rows, self.header.Columns

    @property
    def rescale(self) -> tuple[float, float]:
        group = "PixelValueTransformationSequence"
        return float(self.value(group, "RescaleSlope", 1)), float(self.value(group, "RescaleIntercept", 0))


class StoredPixels:
    """A file's values before any rescale. Reading it a frame at a time costs one pass in all."""

    def __init__(self, header: Dataset) -> None:
        self.header, self.count = header, int(header.get("NumberOfFrames") or 1)
        self.syntax = header.file_meta.get("TransferSyntaxUID", uid.ImplicitVRLittleEndian)

    def read(self, number: int | None = None) -> np.ndarray:
        """As (frames, rows, columns): all the frames, or the one with this number (from 0)."""
        header = self.header
        shape = (self.count if number is None else 1, header.Rows, header.Columns)
        check_voxel_count(shape[1:] if header.BitsAllocated == 1 else shape)
        try:
            # Read past the header, which is kept and so must not come to hold the pixels.
            element: Any = dict(header.items())[Tag("PixelData")]
            if self.syntax in _PLAIN_SYNTAXES and element.value is None and header.BitsAllocated > 1:
                kind = np.dtype(f"<{'i' if header.PixelRepresentation else 'u'}{header.BitsAllocated // 8}")
                skipped = (number or 0) * header.Rows * header.Columns * kind.itemsize
                pixels = np.fromfile(
                    header.filename, kind, np.prod(shape), offset=element.value_tell + skipped
                )
            elif number is None or self.count == 1:
                whole = self._file()
                pixels = _decompress(whole) if self.syntax.is_compressed else whole.pixel_array
            else:
                frame = self._frames[number]
                pixels = _decompress(frame) if self.syntax.is_compressed else frame
            pixels = pixels.reshape(shape).astype(pixels.dtype.newbyteorder("="), copy=False)
        except (RuntimeError, *DAMAGE) as error:
            raise InputError(f"{Path(header.filename).name}: {truncated()}") from error
        # Unused high bits may hold anything, and signed values need theirs filled.
        spare = header.BitsAllocated - header.BitsStored
        return pixels << spare >> spare if spare else pixels

    def _file(self) -> Dataset:
        whole = pydicom.dcmread(self.header.filename, force=True)
        whole.file_meta.TransferSyntaxUID = self.syntax
        return whole

    @cached_property
    def _frames(self) -> list:
        """Arrays, or compressed data sets of one frame each."""
        whole = self._file()
        if not self.syntax.is_compressed:
            return list(whole.pixel_array)
        frames = []
        for data in generate_pixel_data_frame(whole.PixelData, self.count):
            frame = Dataset({whole[key].tag: whole[key] for key in _PIXEL_KEYWORDS if key in whole})
            frame.add_new("NumberOfFrames", "IS", 1)
            frame.add(DataElement("PixelData", "OB", encapsulate([data]), is_undefined_length=True))
            # Saving changes the file meta, and frames are decoded on several threads.
            frame.SOPInstanceUID, frame.file_meta = whole.SOPInstanceUID, deepcopy(whole.file_meta)
            frames.append(frame)
        return frames


def stored_pixels(header: Dataset) -> np.ndarray:
    return StoredPixels(header).read()


def _decompress(whole: Dataset) -> np.ndarray:
    """Through SimpleITK's codecs, given the pixels alone so that it rescales nothing."""
    import SimpleITK

    bare = Dataset({whole[key].tag: whole[key] for key in _PIXEL_KEYWORDS if key in whole})
    bare.PhotometricInterpretation = "MONOCHROME2"
    bare.SOPClassUID = uid.MultiFrameGrayscaleWordSecondaryCaptureImageStorage
    bare.SOPInstanceUID = whole.SOPInstanceUID
    bare.file_meta = whole.file_meta
    bare.is_little_endian, bare.is_implicit_VR = True, False
    with TemporaryDirectory() as folder:
        path = f"{folder}/pixels.dcm"
        bare.save_as(path, write_like_original=False)
        return SimpleITK.GetArrayFromImage(SimpleITK.ReadImage(path, imageIO="GDCMImageIO"))


def stack_grid(frames: list[Frame]) -> Grid:
    """The grid of frames in order along their normal. A tilted gantry makes it sheared."""
    first, origins = frames[0], np.array([frame.origin for frame in frames])
    heights = (origins - first.origin) @ first.normal
    _check_no_gap(np.diff(heights), origins)
    step = (origins[-1] - origins[0]) / (len(frames) - 1)
    positions = heights / (step @ first.normal)
    if np.abs(first.origin + positions[:, None] * step - origins).max() > 0.5:
        raise InputError("The slices are not stacked along a straight line. Export the series again.")
    drift = np.abs(positions - np.arange(len(frames))).max()
    even = drift < 0.02 or drift * np.linalg.norm(step) < POSITION_TOLERANCE_MM
    shape, steps = (len(frames), *first.shape), np.vstack([first.steps, step])
    return check_span(Grid.from_axes(shape, steps, first.origin, None if even else positions))


def _check_no_gap(steps: np.ndarray, origins: np.ndarray) -> None:
    """A change of protocol lasts for a run of slices; a step unlike those around it is a hole."""
    around = ndimage.median_filter(steps, 7, mode="mirror") if len(steps) > 3 else steps.min()
    usual = np.broadcast_to(around, steps.shape)
    for at in np.flatnonzero(steps > 1.75 * usual)[:1]:
        raise InputError(
            f"Slices are missing: there is a gap of {steps[at]:.4g} mm after the slice at "
            f"{origins[at].round(1).tolist()}, where the step is {usual[at]:.4g} mm. "
            "Export the whole series again."
        )
    if steps.min() < steps.mean() / 10:
        raise InputError(
            f"Two slices lie {steps.min():.2g} mm apart where the mean step is {steps.mean():.2g} mm, "
            "so the series mixes acquisitions. Put the one to use in a folder of its own."
        )
