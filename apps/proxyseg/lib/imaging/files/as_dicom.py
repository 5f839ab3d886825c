"""Any scan as a DICOM series, for viewers that read nothing else."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from pydicom import Dataset, uid
from pydicom.dataset import FileMetaDataset

from proxyseg.lib.imaging.files.dicom_common import item
from proxyseg.lib.imaging.geometry import Grid
from proxyseg.lib.imaging.volume import Volume

STUDY_KEYS = (
    "StudyInstanceUID", "PatientName", "PatientID", "PatientSex", "PatientBirthDate",
    "StudyDate", "StudyTime", "StudyID", "StudyDescription", "AccessionNumber",
)  # fmt: skip
SERIES_KEYS = ("SeriesInstanceUID", "SeriesNumber", "SeriesDescription", "Modality")
CT_DISPLAY = (-160, 240)
STORED_RANGE = 32767


def identity(name: str, series_uid: str, modality: str) -> dict[str, str]:
    """What a search shows, which must not need the voxels."""
    # A backslash would start a second value, and these have room for 64 characters.
    text = name.replace("\\", "/")[-64:]
    return dict.fromkeys(STUDY_KEYS, "") | {
        "StudyInstanceUID": f"{series_uid}.1",
        "PatientName": text.replace("^", " ").replace("=", " "),
        "PatientID": text,
        "SeriesInstanceUID": series_uid,
        "SeriesNumber": "1",
        "SeriesDescription": text,
        "Modality": modality,
    }


@dataclass(frozen=True)
class PresentedSeries:
    """`scan` is upright, so its slices follow one another along their normal."""

    scan: Volume
    name: str
    uid: str

    @cached_property
    def grid(self) -> Grid:
        """Without the shear of a tilted gantry, which viewers cannot reslice."""
        rotation, triangle = np.linalg.qr(self.scan.grid.steps.T)
        return Grid.from_axes(
            self.scan.grid.shape, (rotation * np.diag(triangle)).T, self.scan.grid.affine[:3, 3]
        )

    @cached_property
    def slope(self) -> float:
        """Whole numbers that fit 16 bits stay as they are."""
        voxels, sample = self.scan.voxels, self.scan.intensity_sample
        if voxels.dtype in (np.int8, np.uint8, np.int16):
            return 1
        reach = max(-float(voxels.min()), float(voxels.max()))
        is_coarse = self.scan.modality == "CT" or (sample == np.rint(sample)).all()
        return 1 if is_coarse and reach <= STORED_RANGE else float(f"{reach / (STORED_RANGE - 1):.6g}")

    def pixels(self, k: int) -> bytes:
        plane = self.scan.voxels[k]
        return (plane if plane.dtype == np.int16 else np.rint(plane / self.slope)).astype("<i2").tobytes()

    def own_attributes(self, k: int) -> Dataset:
        return item(
            SOPInstanceUID=f"{self.uid}.2.{k + 1}",
            InstanceNumber=k + 1,
            ImagePositionPatient=_decimals(self.grid.to_world(np.array((k, 0, 0)))),
        )

    @cached_property
    def shared_attributes(self) -> Dataset:
        grid, modality = self.grid, self.scan.modality
        spacing, (low, high) = np.linalg.norm(grid.steps, axis=1), self.scan.window(CT_DISPLAY)
        return item(
            SpecificCharacterSet="ISO_IR 192",
            **identity(self.name, self.uid, modality),
            SOPClassUID=uid.CTImageStorage if modality == "CT" else uid.MRImageStorage,
            ImageType=["DERIVED", "SECONDARY", "AXIAL"],
            FrameOfReferenceUID=f"{self.uid}.3",
            ImageOrientationPatient=_decimals((grid.steps / spacing[:, None])[:2].ravel()),
            PixelSpacing=_decimals(spacing[1::-1]),
            SliceThickness=f"{spacing[2]:.8g}",
            Rows=grid.shape[1], Columns=grid.shape[2], SamplesPerPixel=1,
            PhotometricInterpretation="MONOCHROME2",
            BitsAllocated=16, BitsStored=16, HighBit=15, PixelRepresentation=1,
            RescaleSlope=self.slope, RescaleIntercept=0,
            WindowCenter=f"{(low + high) / 2:.6g}", WindowWidth=f"{high - low:.6g}",
        )  # fmt: skip

    def instance(self, k: int) -> Dataset:
        whole = Dataset({**self.shared_attributes, **self.own_attributes(k)})
        whole.add_new("PixelData", "OW", self.pixels(k))
        whole.file_meta = FileMetaDataset()
        whole.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
        whole.is_little_endian, whole.is_implicit_VR = True, False
        return whole


def _decimals(values: np.ndarray) -> list[str]:
    return [f"{value:.9g}" for value in values.round(8) + 0.0]
