"""What SEG and RTSTRUCT files share."""

from pydicom import Dataset
from pydicom.sr.coding import Code

from proxyseg.lib.errors import InputError
from proxyseg.lib.imaging.labels import Algorithm
from proxyseg.lib.imaging.organs import ORGANS
from proxyseg.lib.imaging.volume import Volume

MANUFACTURER = "ProxySeg"
UTF_8 = "ISO_IR 192"
# These must be present in what we write, even where an anonymiser removed them from the scan.
PATIENT_AND_STUDY = (
    "PatientName", "PatientID", "PatientBirthDate", "PatientSex", "StudyDate", "StudyTime",
    "StudyID", "AccessionNumber", "ReferringPhysicianName", "PositionReferenceIndicator",
)  # fmt: skip
TISSUE = Code("85756007", "SCT", "Tissue")
SIDES = {"left": Code("7771000", "SCT", "Left"), "right": Code("24028007", "SCT", "Right")}


def organ_codes(name: str) -> tuple[Code, Code | None]:
    """SNOMED CT codes for a structure and, if it has one, its side."""
    if organ := ORGANS.get(name):
        return Code(organ.snomed, "SCT", organ.meaning), SIDES.get(organ.side or "")
    return TISSUE, None


def code_item(code: Code) -> Dataset:
    return item(
        CodeValue=code.value,
        CodingSchemeDesignator=code.scheme_designator,
        CodeMeaning=code.meaning,
    )


def item(**attributes: object) -> Dataset:
    dataset = Dataset()
    for keyword, value in attributes.items():
        setattr(dataset, keyword, value)
    return dataset


def algorithm_from(text: str | None) -> Algorithm | None:
    return next((algorithm for algorithm in Algorithm if algorithm == text), None)


def dicom_name(name: str) -> str:
    """A name as DICOM's long string, where a backslash would start a second value."""
    if len(name) > 64:
        raise InputError(f"DICOM allows names of 64 characters; shorten {name!r}.")
    return name.replace("\\", "/")


def source_headers(scan: Volume | None) -> list[Dataset]:
    """The files that a SEG or an RTSTRUCT must refer to."""
    if scan is None or not scan.frames:
        raise InputError(
            "DICOM SEG and RTSTRUCT refer to the scan's own DICOM files, and this scan is not "
            "DICOM. Give the DICOM folder as the image, or write .seg.nrrd or .nii.gz."
        )
    headers = list({id(frame.header): frame.header for frame in scan.frames}.values())
    for keyword in (
        "StudyInstanceUID",
        "SeriesInstanceUID",
        "SOPInstanceUID",
        "FrameOfReferenceUID",
    ):
        if not all(header.get(keyword) for header in headers):
            raise InputError(f"The scan has no {keyword}, so no DICOM file can refer to it.")
    return headers


def check_frame_of_reference(theirs: str | None, scan: Volume | None) -> None:
    ours = scan.frames[0].header.get("FrameOfReferenceUID") if scan and scan.frames else None
    if theirs and ours and theirs != ours:
        raise InputError(
            f"The labels were made for another scan: their frame of reference is {theirs}, and "
            f"the scan's is {ours}."
        )
