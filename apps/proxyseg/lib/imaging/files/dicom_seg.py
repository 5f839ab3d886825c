"""DICOM Segmentation objects."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import highdicom
import numpy as np
from pydicom import Dataset
from pydicom.sr.coding import Code
from pydicom.uid import generate_uid
from skimage.color import rgb2lab

from proxyseg import __version__
from proxyseg.lib.errors import InputError
from proxyseg.lib.imaging.files import dicom_common as common
from proxyseg.lib.imaging.files.checks import check_voxel_count, truncated
from proxyseg.lib.imaging.files.dicom_stack import POSITION_TOLERANCE_MM, Frame, stored_pixels
from proxyseg.lib.imaging.geometry import Grid
from proxyseg.lib.imaging.labels import Labels, split_labelmap
from proxyseg.lib.imaging.organs import ORGANS, colour_of, standard_name
from proxyseg.lib.imaging.region import Region
from proxyseg.lib.imaging.volume import Volume

ANATOMICAL_STRUCTURE = Code("91723000", "SCT", "Anatomical Structure")
ARTIFICIAL_INTELLIGENCE = Code("123110", "DCM", "Artificial Intelligence")
# highdicom refuses what anonymisers leave in these, such as the sex "U", so they are copied past it.
PARSED_BY_HIGHDICOM = ("PatientSex", "PatientBirthDate", "StudyDate", "StudyTime")
# A lossy scan need not state these, but highdicom asks for them.
LOSSY_DETAILS = ("LossyImageCompressionRatio", "LossyImageCompressionMethod")


def read(header: Dataset, scan: Volume | None) -> Labels:
    common.check_frame_of_reference(header.get("FrameOfReferenceUID"), scan)
    if "PixelData" not in header:
        raise truncated()
    frames = Frame.all_of(header)
    if not all(frame.steps.size for frame in frames):
        raise InputError("The SEG does not say where its frames lie in the patient.")
    grid = (scan and _grid_on_slices(frames, scan.grid)) or _own_grid(frames)
    corners = np.rint(grid.to_indices(np.array([frame.origin for frame in frames]))).astype(int)
    planes: dict[int, list[Region]] = defaultdict(list)
    for segments, corner in zip(_segments_by_frame(header, frames), corners, strict=True):
        for number, plane in segments.items():
            planes[number].append(Region(tuple((corner + plane.start).tolist()), plane.mask))
    parts = (
        (
            _name(segment),
            Region.union(planes[segment.SegmentNumber]),
            common.algorithm_from(segment.get("SegmentAlgorithmType")),
        )
        for segment in header.SegmentSequence
        if segment.SegmentNumber
    )
    return Labels.gather(grid, parts)


def _name(segment: Dataset) -> str:
    """Labels need not differ: both kidneys may be "Kidney", with their sides in codes."""
    label = str(segment.get("SegmentLabel") or f"label_{segment.SegmentNumber}")
    sided = (
        f"{label} {modifier.get('CodeMeaning')}"
        for kind in segment.get("SegmentedPropertyTypeCodeSequence", [])
        for modifier in kind.get("SegmentedPropertyTypeModifierCodeSequence", [])
    )
    return next((name for name in sided if standard_name(name) in ORGANS), label)


def _segments_by_frame(header: Dataset, frames: list[Frame]) -> Iterator[dict[int, Region]]:
    pixels = stored_pixels(header)
    for frame in frames:
        plane = pixels[frame.number][None]
        if header.SegmentationType == "LABELMAP":
            yield split_labelmap(plane)
        else:
            number = frame.value("SegmentIdentificationSequence", "ReferencedSegmentNumber")
            yield {number: Region.of(plane > header.get("MaximumFractionalValue", 1) // 2)}


def _declared_step(frame: Frame) -> float:
    return abs(float(frame.value("PixelMeasuresSequence", "SpacingBetweenSlices", 0)))


def _grid_on_slices(frames: list[Frame], scan: Grid) -> Grid | None:
    """Frames that lie on the scan's slices take its steps, however tilted or uneven."""
    first = frames[0]
    points = [*(frame.origin for frame in frames), *(first.origin + 100 * first.steps)]
    k = scan.to_indices(np.array(points))[:, 0]
    corners = scan.to_world(np.outer(np.arange(scan.shape[0]), (1, 0, 0)))
    on_slices = np.abs(k - np.rint(k)).max() < 0.05 and np.ptp(k[[0, -2, -1]]) < 0.05
    coarser = _declared_step(first) > 1.5 * np.linalg.norm(np.diff(corners, axis=0), axis=1).max(initial=0)
    if coarser or not on_slices:
        return None
    slice_origin = scan.to_world(np.array([np.rint(k[0]), 0, 0]))
    origin = first.origin - slice_origin + corners[0]
    steps = np.vstack([first.steps, scan.steps[2]])
    return Grid.from_axes((scan.shape[0], *first.shape), steps, origin, scan.slice_positions)


def _own_grid(frames: list[Frame]) -> Grid:
    """The frames' own stack, in which empty slices may have been left out."""
    first, origins = frames[0], np.array([frame.origin for frame in frames])
    heights = np.sort((origins - first.origin) @ first.normal)
    gaps = np.diff(heights)[np.diff(heights) > POSITION_TOLERANCE_MM]
    thickness = float(first.value("PixelMeasuresSequence", "SliceThickness", 1))
    candidates = [_declared_step(first), gaps.min() if gaps.size else thickness]
    fits = (s for s in candidates if s and np.abs(gaps / s - np.rint(gaps / s)).max(initial=0) < 0.05)
    step = next(fits, None)
    if step is None:
        raise InputError("The SEG's frames are unevenly spaced, so it can be read only with its own scan.")
    if gaps.size:
        step = gaps.sum() / np.rint(gaps / step).sum()
    steps = np.vstack([first.steps, first.normal * step])
    corners = np.rint((origins - first.origin) @ np.linalg.inv(steps))
    shape = tuple((np.ptp(corners, axis=0)[::-1] + (1, *first.shape)).astype(int).tolist())
    check_voxel_count(shape)
    return Grid.from_axes(shape, steps, first.origin + corners.min(0) @ steps)


def write(labels: Labels, path: Path, scan: Volume | None) -> None:
    headers = common.source_headers(scan)
    sources = [_as_source(header) for header in headers]
    frames = scan.frames if scan else ()
    # A multi-frame source keeps its own frame order, and single frames are given in ours.
    multiframe = "PerFrameFunctionalGroupsSequence" in sources[0]
    if multiframe and len(sources) > 1:
        raise InputError("A SEG cannot be written for a scan split over multi-frame files. Write RTSTRUCT.")
    if multiframe:
        sources[0].add_new("SharedFunctionalGroupsSequence", "SQ", [_shared_geometry(frames[0])])
    planes = np.array([frame.number if multiframe else k for k, frame in enumerate(frames)])
    count = int(sources[0].NumberOfFrames) if multiframe else len(frames)
    if not multiframe:
        # highdicom's checks pass over every voxel given, so leave out slices without labels.
        used = Region.union(labels.present.values()).box[0]
        sources, count, planes = sources[used], used.stop - used.start, planes - used.start
    masks = np.zeros((len(labels.present), count, *labels.grid.shape[1:]), bool)
    for mask, region in zip(masks, labels.present.values(), strict=True):
        mask[planes[region.box[0]], region.box[1], region.box[2]] = region.mask

    segmentation = highdicom.seg.Segmentation(
        sources,
        np.moveaxis(masks, 0, -1),
        "BINARY",
        [_describe(number, name, labels) for number, name in enumerate(labels.present, 1)],
        series_instance_uid=generate_uid(None),
        series_number=900,
        sop_instance_uid=generate_uid(None),
        instance_number=1,
        manufacturer=common.MANUFACTURER,
        manufacturer_model_name=common.MANUFACTURER,
        software_versions=__version__,
        device_serial_number="0",
        series_description="ProxySeg segmentation",
    )
    for keyword in PARSED_BY_HIGHDICOM:
        if keyword in headers[0]:
            segmentation.add(headers[0][keyword])
    for keyword in LOSSY_DETAILS:
        if not segmentation.get(keyword):
            segmentation.pop(keyword, None)
    segmentation.SpecificCharacterSet = common.UTF_8
    segmentation.ContentCreatorName = common.MANUFACTURER
    if labels.grid.slice_positions is None:
        # Readers need the step to put back the empty slices.
        measures = segmentation.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0]
        measures.SpacingBetweenSlices = f"{labels.grid.steps[2] @ frames[0].normal:.6f}"
        measures.SliceThickness = measures.get("SliceThickness") or measures.SpacingBetweenSlices
    segmentation.save_as(path)


def _as_source(header: Dataset) -> Dataset:
    """A decoded copy, without pixels or private data, that has all that highdicom asks for."""
    tags = (tag for tag in header.keys() if not tag.is_private and tag.group < 0x6000)  # noqa: SIM118
    source = Dataset({tag: header[tag] for tag in tags})
    for keyword in PARSED_BY_HIGHDICOM:
        source.pop(keyword, None)
    for keyword in (*common.PATIENT_AND_STUDY, *LOSSY_DETAILS, "SliceThickness"):
        source.setdefault(keyword, None)
    if "PerFrameFunctionalGroupsSequence" not in source:
        source.pop("NumberOfFrames", None)
    if "DeidentificationMethod" in source:
        source.DeidentificationMethod = source.DeidentificationMethod or "Not stated by the source"
    source.decode()
    return source


def _shared_geometry(frame: Frame) -> Dataset:
    """highdicom looks only among the shared groups, and scanners may state these for each frame."""

    def group(name: str, *keywords: str) -> list[Dataset]:
        values = {keyword: frame.value(name, keyword) for keyword in keywords}
        return [common.item(**{keyword: value for keyword, value in values.items() if value is not None})]

    return common.item(
        PlaneOrientationSequence=group("PlaneOrientationSequence", "ImageOrientationPatient"),
        PixelMeasuresSequence=group("PixelMeasuresSequence", "PixelSpacing", "SliceThickness"),
    )


def _describe(number: int, name: str, labels: Labels) -> highdicom.seg.SegmentDescription:
    code, side = common.organ_codes(name)
    description = highdicom.seg.SegmentDescription(
        number,
        common.dicom_name(name),
        ANATOMICAL_STRUCTURE if name in ORGANS else common.TISSUE,
        code,
        labels.algorithm(name).value,
        highdicom.AlgorithmIdentificationSequence(common.MANUFACTURER, ARTIFICIAL_INTELLIGENCE, __version__),
    )
    if labels.algorithm(name) == "MANUAL":
        del (
            description.SegmentAlgorithmName,
            description.SegmentationAlgorithmIdentificationSequence,
        )
    if side:
        modifiers = [common.code_item(side)]
        description.SegmentedPropertyTypeCodeSequence[0].SegmentedPropertyTypeModifierCodeSequence = modifiers
    lab = (rgb2lab(np.array(colour_of(name)) / 255) + np.array((0, 128, 128))) / (100, 255, 255)
    description.RecommendedDisplayCIELabValue = np.rint(lab * 0xFFFF).astype(int).tolist()
    return description
