"""Radiotherapy structure sets. A voxel is inside if an odd number of contours surround its centre,
or one is traced through it."""

from collections import defaultdict
from datetime import datetime
from pathlib import Path

import numpy as np
from pydicom import Dataset, uid
from pydicom.dataelem import RawDataElement
from pydicom.dataset import FileMetaDataset
from pydicom.tag import Tag
from skimage.measure import find_contours

from proxyseg import __version__
from proxyseg.lib.errors import InputError
from proxyseg.lib.imaging.files import dicom_common as common
from proxyseg.lib.imaging.files.checks import truncated
from proxyseg.lib.imaging.files.dicom_common import item
from proxyseg.lib.imaging.files.dicom_stack import Frame
from proxyseg.lib.imaging.geometry import Grid
from proxyseg.lib.imaging.labels import Labels, not_overlapping
from proxyseg.lib.imaging.organs import ORGANS, colour_of
from proxyseg.lib.imaging.region import EMPTY, Region
from proxyseg.lib.imaging.volume import Volume

CONTOUR_DATA = Tag("ContourData")
# In pixels; files round their coordinates to hundredths of a millimetre.
ON_CENTRE = 0.02
STUDY_SOP_CLASS = "1.2.840.10008.3.1.2.3.1"


def read(header: Dataset, scan: Volume | None) -> Labels:
    if scan is None:
        raise InputError("An RTSTRUCT has no voxel grid of its own. Give its scan too.")
    # The observations follow the contours, so a file that has them has every contour.
    if not all(f"{part}Sequence" in header for part in ("ROIContour", "RTROIObservations")):
        raise truncated()
    contours = {roi.ReferencedROINumber: _polygons(roi) for roi in header.ROIContourSequence}
    parts = []
    for roi in header.StructureSetROISequence:
        common.check_frame_of_reference(roi.get("ReferencedFrameOfReferenceUID"), scan)
        # An ROI without closed contours is a marker or was never drawn; it is not "absent".
        if polygons := contours.get(roi.ROINumber):
            name = str(roi.get("ROIName") or f"label_{roi.ROINumber}")
            algorithm = common.algorithm_from(roi.get("ROIGenerationAlgorithm"))
            parts.append((name, _rasterise(polygons, scan.grid), algorithm))
    labels = Labels.gather(scan.grid, parts)
    if parts and not labels.present:
        raise not_overlapping(scan.grid)
    return labels


def _polygons(roi: Dataset) -> list[np.ndarray]:
    # Converting the raw text at once is far faster than pydicom's number at a time.
    texts = dict.fromkeys(
        contour.get_item(CONTOUR_DATA).value
        for contour in roi.get("ContourSequence", [])
        if contour.get("ContourGeometricType", "").startswith("CLOSED") and CONTOUR_DATA in contour
    )
    return [np.array(text.rstrip(b"\0").split(b"\\"), float).reshape(-1, 3) for text in texts if text]


def _rasterise(polygons: list[np.ndarray], grid: Grid) -> Region:
    indices = [grid.to_indices(polygon) for polygon in polygons]
    # A converted scan may store the contours' plane along any axis.
    axis = int(np.argmin(np.max([np.ptp(polygon, axis=0) for polygon in indices], 0)))
    order = [axis, *(other for other in range(3) if other != axis)]
    planes: dict[int, list[np.ndarray]] = defaultdict(list)
    for polygon in (polygon[:, order] for polygon in indices):
        if np.ptp(polygon[:, 0]) > 0.5:
            raise InputError("The contours cut across the scan's slices. Give the scan they were drawn on.")
        planes[int(np.rint(polygon[:, 0].mean()))].append(polygon)
    shape = [grid.shape[each] for each in order]
    slices = []
    for k, found in planes.items():
        # Contours drawn on thinner slices than ours: only the nearest plane counts.
        nearest = min((polygon[:, 0].mean() for polygon in found), key=lambda at: abs(at - k))
        if 0 <= k < shape[0]:
            outlines = [polygon[:, 1:] for polygon in found if abs(polygon[:, 0].mean() - nearest) < 0.03]
            slices.append(Region.of(_fill(outlines, shape[1], shape[2])[None], (k, 0, 0)))
    return Region.union(slices).transposed(np.argsort(order).tolist()) or EMPTY


def _fill(outlines: list[np.ndarray], rows: int, columns: int) -> np.ndarray:
    """Mark where each edge crosses each row of pixel centres, then count crossings from the left."""
    tails = np.concatenate(outlines)
    heads = np.concatenate([np.roll(outline, 1, 0) for outline in outlines])
    first, last = np.clip(np.ceil(np.sort([tails[:, 0], heads[:, 0]], 0)), 0, rows).astype(int)
    edge = np.repeat(np.arange(len(tails)), last - first)
    row = first[edge] + np.arange(len(edge)) - np.searchsorted(edge, edge)
    tail, span = tails[edge], (heads - tails)[edge]
    column = tail[:, 1] + (row - tail[:, 0]) * span[:, 1] / span[:, 0]
    crossings = np.zeros((rows, columns + 1), bool)
    np.logical_xor.at(crossings, (row, np.clip(np.ceil(column), 0, columns).astype(int)), True)
    inside = np.logical_xor.accumulate(crossings, 1)[:, :-1]
    traced = _traced_centres(tails, heads)
    inside[tuple(traced[((traced >= 0) & (traced < (rows, columns))).all(1)].T)] = True
    return inside


def _traced_centres(tails: np.ndarray, heads: np.ndarray) -> np.ndarray:
    """The pixel centres on edges that run from one centre to another. DICOM counts the path as inside."""
    ends = np.stack([tails, heads])
    start, stop = np.rint(ends[:, (np.abs(ends - np.rint(ends)) < ON_CENTRE).all((0, 2))]).astype(int)
    strides = np.gcd(*(stop - start).T).clip(1)
    # The cap keeps a wild coordinate from filling the memory.
    edge = np.repeat(np.arange(len(start)), strides.clip(max=1 << 12))
    along = np.arange(len(edge)) - np.searchsorted(edge, edge)
    return start[edge] + along[:, None] * ((stop - start) // strides[:, None])[edge]


def write(labels: Labels, path: Path, scan: Volume | None) -> None:
    headers = common.source_headers(scan)
    source, frames, now = headers[0], scan.frames if scan else (), datetime.now()
    series = item(
        SeriesInstanceUID=source.SeriesInstanceUID,
        ContourImageSequence=[_reference(header) for header in headers],
    )
    study = item(
        ReferencedSOPClassUID=STUDY_SOP_CLASS,
        ReferencedSOPInstanceUID=source.StudyInstanceUID,
        RTReferencedSeriesSequence=[series],
    )
    numbered = list(enumerate(labels.present, 1))
    structures = item(
        **{key: str(source.get(key) or "") for key in common.PATIENT_AND_STUDY},
        SpecificCharacterSet=common.UTF_8,
        SOPClassUID=uid.RTStructureSetStorage,
        SOPInstanceUID=uid.generate_uid(None),
        StudyInstanceUID=source.StudyInstanceUID,
        SeriesInstanceUID=uid.generate_uid(None),
        FrameOfReferenceUID=source.FrameOfReferenceUID,
        Modality="RTSTRUCT",
        SeriesNumber=901,
        InstanceNumber=1,
        SeriesDescription="ProxySeg contours",
        OperatorsName="",
        Manufacturer=common.MANUFACTURER,
        SoftwareVersions=__version__,
        StructureSetLabel=common.MANUFACTURER,
        StructureSetDate=f"{now:%Y%m%d}",
        StructureSetTime=f"{now:%H%M%S}",
        ApprovalStatus="UNAPPROVED",
        ReferencedFrameOfReferenceSequence=[
            item(FrameOfReferenceUID=source.FrameOfReferenceUID, RTReferencedStudySequence=[study])
        ],
        StructureSetROISequence=[
            item(
                ROINumber=number,
                ROIName=common.dicom_name(name),
                ReferencedFrameOfReferenceUID=source.FrameOfReferenceUID,
                ROIGenerationAlgorithm=labels.algorithm(name).value,
            )
            for number, name in numbered
        ],
        ROIContourSequence=[
            item(
                ReferencedROINumber=number,
                ROIDisplayColor=list(colour_of(name)),
                ContourSequence=_contours(labels.regions[name], labels.grid, frames),
            )
            for number, name in numbered
        ],
        RTROIObservationsSequence=[_observation(number, name) for number, name in numbered],
    )
    structures.file_meta = FileMetaDataset()
    # Explicit VR would cap a contour at 64 kB.
    structures.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
    structures.is_little_endian = structures.is_implicit_VR = True
    structures.save_as(path, write_like_original=False)


def _reference(header: Dataset) -> Dataset:
    return item(ReferencedSOPClassUID=header.SOPClassUID, ReferencedSOPInstanceUID=header.SOPInstanceUID)


def _observation(number: int, name: str) -> Dataset:
    code, side = common.organ_codes(name)
    identification = common.code_item(code)
    if side:
        identification.SegmentedPropertyTypeModifierCodeSequence = [common.code_item(side)]
    return item(
        ObservationNumber=number,
        ReferencedROINumber=number,
        RTROIIdentificationCodeSequence=[identification],
        RTROIInterpretedType="ORGAN" if name in ORGANS else "",
        ROIInterpreter="",
    )


def _contours(region: Region, grid: Grid, frames: tuple[Frame, ...]) -> list[Dataset]:
    contours = []
    for k, plane in enumerate(region.mask, region.start[0]):
        image = _reference(frames[k].header)
        if "PerFrameFunctionalGroupsSequence" in frames[k].header:
            image.ReferencedFrameNumber = frames[k].number + 1
        for closed in find_contours(np.pad(plane, 1), 0.5, fully_connected="high"):
            heading = np.diff(closed, axis=0)
            corners = closed[:-1][(heading != np.roll(heading, 1, 0)).any(1)] + region.start[1:] - 1
            points = grid.to_world(np.insert(corners, 0, k, axis=1))
            contour = item(
                ContourImageSequence=[image],
                ContourGeometricType="CLOSED_PLANAR",
                NumberOfContourPoints=len(points),
            )
            text = "\\".join(map("{:.3f}".format, points.ravel().tolist())).encode()
            text += b" " * (len(text) % 2)
            contour[CONTOUR_DATA] = RawDataElement(CONTOUR_DATA, "DS", len(text), text, 0, True, True)
            # So that pydicom writes the text as it is, without parsing it first.
            contour.is_little_endian = contour.is_implicit_VR = True
            contour.set_original_encoding(True, True, contour._character_set)
            contours.append(contour)
    return contours
