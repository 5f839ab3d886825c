"""The instances of a series: a DICOM scan's own files, or any scan presented upright."""

import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from pydicom import Dataset, uid

from proxyseg.lib.errors import NotFoundError
from proxyseg.lib.imaging.files.as_dicom import PresentedSeries
from proxyseg.lib.imaging.files.dicom_stack import stored_pixels
from proxyseg.lib.imaging.volume import Volume

BULK_KINDS = ("OB", "OW", "OF", "OD", "OL", "OV", "UN", "OB or OW")
SOP_INSTANCE_UID = "00080018"


@dataclass(frozen=True)
class Instance:
    """`metadata` is DICOM's JSON. `frame` takes a number from 1, and gives uncompressed pixels."""

    metadata: dict
    file: Callable[[], bytes]
    frame: Callable[[int], bytes]
    syntax: str = uid.ExplicitVRLittleEndian

    @property
    def sop_uid(self) -> str:
        return self.metadata[SOP_INSTANCE_UID]["Value"][0]


def presented(series: PresentedSeries) -> Iterator[Instance]:
    shared = series.shared_attributes.to_json_dict()

    def file(k: int) -> bytes:
        series.instance(k).save_as(stream := io.BytesIO(), write_like_original=False)
        return stream.getvalue()

    def frame(k: int, number: int) -> bytes:
        _check_frame(number, 1)
        return series.pixels(k)

    for k in range(series.grid.shape[0]):
        yield Instance(shared | series.own_attributes(k).to_json_dict(), partial(file, k), partial(frame, k))


def as_stored(scan: Volume) -> Iterator[Instance]:
    for header in {id(frame.header): frame.header for frame in scan.frames}.values():
        syntax = header.file_meta.get("TransferSyntaxUID", uid.ImplicitVRLittleEndian)
        yield Instance(
            _metadata(header), Path(header.filename).read_bytes, partial(_stored_frame, header), syntax
        )


def _metadata(header: Dataset) -> dict:
    """Without bulk data, whose reading would make the kept header hold the pixels."""
    light = (tag for tag, _ in list(header.items()) if not tag.is_private and tag.group < 0x5000)
    kept = Dataset({tag: header[tag] for tag in light if header[tag].VR not in BULK_KINDS})
    return kept.to_json_dict(suppress_invalid_tags=True)


def _stored_frame(header: Dataset, number: int) -> bytes:
    frames = stored_pixels(header)
    _check_frame(number, len(frames))
    return frames[number - 1].astype(frames.dtype.newbyteorder("<"), copy=False).tobytes()


def _check_frame(number: int, count: int) -> None:
    if not 1 <= number <= count:
        raise NotFoundError(f"There is no frame {number}: they run from 1 to {count}.")
