"""Finding a scan among a folder of DICOM files, and reading it."""

from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import pydicom
from pydicom import Dataset, uid

from proxyseg.lib.errors import InputError
from proxyseg.lib.imaging.files.checks import (
    check_size,
    check_voxel_count,
    colour_image,
    flat_image,
    rescale,
    truncated,
)
from proxyseg.lib.imaging.files.dicom_stack import (
    POSITION_TOLERANCE_MM,
    Frame,
    stack_grid,
    stored_pixels,
)
from proxyseg.lib.imaging.volume import Volume

NOT_SCANS = ("SEG", "RTDOSE", "RTIMAGE", "RTSTRUCT")


def read_header(path: Path) -> Dataset | None:
    """Everything but the pixels, or None if this is no DICOM file."""
    with path.open("rb") as stream:
        opening = stream.read(132)
    # Old archives store the bare data set, which opens with group 2 or 8.
    if opening[128:] != b"DICM" and opening[:2] not in (b"\x02\x00", b"\x08\x00"):
        if path.suffix.lower() == ".dcm" and (len(opening) < 132 and not any(opening)):
            raise InputError(f"{path.name}: {truncated()}")
        return None
    try:
        header = pydicom.dcmread(str(path), defer_size=1 << 12, force=True)
        if header.file_meta.get("TransferSyntaxUID") == uid.DeflatedExplicitVRLittleEndian:
            # pydicom puts the inflated bytes where the file's name was, so nothing can be deferred.
            header = pydicom.dcmread(str(path), force=True)
            header.filename = str(path)
            if "PixelData" in header:
                header.PixelData = b""
        return header
    except Exception as error:  # pydicom lets almost any exception out of a damaged file
        raise InputError(f"{path.name}: {truncated()}") from error


def read(path: Path, series: str | None = None) -> Volume:
    """A folder's scan, or the one that a file is part of."""
    headers = _headers_for(path)
    stacks = find_stacks(headers)
    if not stacks:
        images = [header for header in headers if "PixelData" in header]
        if not images:
            raise InputError("There is no DICOM image here.")
        raise colour_image() if images[0].get("SamplesPerPixel", 1) != 1 else flat_image()
    frames = _choose(stacks, series)
    first = frames[0]
    files = tuple({Path(frame.header.filename) for frame in frames})
    check_size((*first.shape[::-1], len(frames)), colour=first.header.get("SamplesPerPixel", 1) != 1)
    frames = _in_order(frames)
    grid = stack_grid(frames)
    return Volume(_read_voxels(frames), grid, first.header.get("Modality") or None, files, tuple(frames))


def _headers_for(path: Path) -> list[Dataset]:
    if path.is_dir() or path.name.upper() == "DICOMDIR":
        folder = path if path.is_dir() else path.parent
        return _headers(folder.rglob("*"), folder)
    header = read_header(path)
    if header is None:
        raise InputError("This is not a NIfTI, NRRD, MetaImage or DICOM file.")
    if header.get("Modality") in NOT_SCANS:
        raise InputError(f"This is a DICOM {header.Modality} file, not a scan.")
    if len(header.get("PerFrameFunctionalGroupsSequence", ())) <= 1:
        return _series_beside(path, header)
    # A whole scan in one file must not be refused for a damaged neighbour.
    with suppress(InputError):
        if _is_continued(series := _series_beside(path, header)):
            return series
    return [header]


def _series_beside(path: Path, header: Dataset) -> list[Dataset]:
    siblings = _headers(path.parent.iterdir(), path.parent)
    return [each for each in siblings if each.get("SeriesInstanceUID") == header.get("SeriesInstanceUID")]


def _is_continued(files: list[Dataset]) -> bool:
    """Multi-frame files may be the parts of one scan, or else each a phase or a view of its own."""
    if len(files) < 2 or len(stacks := find_stacks(files)) != 1:
        return False
    heights = np.sort([frame.origin @ stacks[0][0].normal for frame in stacks[0]])
    return bool(np.diff(heights).min() > POSITION_TOLERANCE_MM)


def _headers(paths: Iterable[Path], folder: Path) -> list[Dataset]:
    visible = (p for p in paths if not any(part[0] == "." for part in p.relative_to(folder).parts))
    files = [path for path in sorted(visible) if path.is_file() and path.name.upper() != "DICOMDIR"]
    return [header for header in map(read_header, files) if header is not None]


def find_stacks(headers: list[Dataset]) -> list[list[Frame]]:
    """Groups of parallel frames of one series. Scouts, reports and screenshots form none."""
    by_series: dict[str, list[list[Frame]]] = defaultdict(list)
    for header in headers:
        kind = header.file_meta.get("MediaStorageSOPClassUID") or header.get("SOPClassUID")
        if "PixelData" not in header and (not kind or "Image Storage" in kind.name):
            raise InputError(f"{Path(header.filename).name}: {truncated()}")
        scout = "LOCALIZER" in (header.get("ImageType") or ())
        if "PixelData" not in header or scout or header.get("Modality") in NOT_SCANS:
            continue
        check_voxel_count((header.Columns, header.Rows, int(header.get("NumberOfFrames") or 1)))
        stacks = by_series[header.get("SeriesInstanceUID", "")]
        for frame in (frame for frame in Frame.all_of(header) if frame.steps.size):
            stack = next((stack for stack in stacks if _parallel(stack[0], frame)), None)
            if stack is None:
                stacks.append(stack := [])
            stack.append(frame)
            check_voxel_count((*frame.shape[::-1], len(stack)))
    found = [stack for stacks in by_series.values() for stack in stacks]
    depth = [len({frame.origin.tobytes() for frame in stack}) for stack in found]
    # A pair of images beside a real scan is a scout that does not say so.
    least = 3 if max(depth, default=0) > 2 else 2
    return [stack for stack, slices in zip(found, depth, strict=True) if slices >= least]


def _parallel(first: Frame, second: Frame) -> bool:
    return first.shape == second.shape and np.abs(first.steps - second.steps).max() < 2e-3


def _choose(stacks: list[list[Frame]], series: str | None) -> list[Frame]:
    rows = [
        [
            str(stack[0].header.get(key, ""))
            for key in ("SeriesNumber", "SeriesDescription", "SeriesInstanceUID")
        ]
        + [f"#{place}"]
        for place, stack in enumerate(stacks, 1)
    ]
    chosen = [
        stack
        for stack, row in zip(stacks, rows, strict=True)
        if series is None or str(series).casefold() in map(str.casefold, row)
    ]
    if len(chosen) == 1:
        return chosen[0]
    listing = "".join(
        f"\n  {place}: number {number}, {description!r}, {len(stack)} slices, {series_uid}"
        for stack, (number, description, series_uid, place) in zip(stacks, rows, strict=True)
    )
    problem = "There are several series" if chosen else f"There is no series {series!r}"
    raise InputError(f"{problem}. Pick one with --series, by any of its names here:{listing}")


def _in_order(frames: list[Frame]) -> list[Frame]:
    """Along the normal, without copies."""
    normal = frames[0].normal
    ordered: list[Frame] = []
    for frame in sorted(frames, key=lambda frame: frame.origin @ normal):
        if not ordered or (frame.origin - ordered[-1].origin) @ normal > POSITION_TOLERANCE_MM:
            ordered.append(frame)
        elif not np.array_equal(_read_voxels([frame]), _read_voxels(ordered[-1:])):
            raise InputError(
                "The series has different images at one position, so it has a time axis (phases or "
                "echoes). Put the volume to use in a folder of its own."
            )
    return ordered


def _read_voxels(frames: list[Frame]) -> np.ndarray:
    by_file: dict[int, list[int]] = defaultdict(list)
    for k, frame in enumerate(frames):
        by_file[id(frame.header)].append(k)

    def planes(slices: list[int]) -> list[np.ndarray]:
        stored = stored_pixels(frames[slices[0]].header)
        return [rescale(stored[frames[k].number], *frames[k].rescale) for k in slices]

    voxels = np.empty((len(frames), *frames[0].shape), np.int16)
    with ThreadPoolExecutor(2) as pool:
        for slices, values in zip(by_file.values(), pool.map(planes, by_file.values()), strict=True):
            for k, plane in zip(slices, values, strict=True):
                if plane.dtype.kind == "f" or (plane.dtype != np.int16 and abs(plane).max() >= 2**15):
                    voxels = voxels.astype(np.float32, copy=False)
                voxels[k] = plane
    return voxels
