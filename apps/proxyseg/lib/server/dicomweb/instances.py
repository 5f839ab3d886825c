"""The instances of a series: a DICOM scan's own files, or any scan presented upright."""

import io
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from pydicom import Dataset, dcmread, uid

from proxyseg.lib.errors import NotFoundError
from proxyseg.lib.imaging.files.as_dicom import PresentedSeries
from proxyseg.lib.imaging.files.checks import DAMAGE
from proxyseg.lib.imaging.files.dicom_stack import StoredPixels
from proxyseg.lib.imaging.volume import Volume

BULK_KINDS = ("OB", "OW", "OF", "OD", "OL", "OV", "UN", "OB or OW")
FUNCTIONAL_GROUPS = 0x5200


@dataclass(frozen=True)
class Instance:
    """`metadata` gives DICOM's JSON. `frame` takes a number from 1, and gives uncompressed pixels."""

    sop_uid: str
    metadata: Callable[[], dict]
    file: Callable[[], bytes]
    frame: Callable[[int], bytes]
    syntax: str = uid.ExplicitVRLittleEndian


def presented(series: PresentedSeries) -> Iterator[Instance]:
    shared = series.shared_attributes.to_json_dict()

    def metadata(own: Dataset) -> dict:
        return shared | own.to_json_dict()

    def file(k: int) -> bytes:
        return _as_file(series.instance(k))

    def frame(k: int, number: int) -> bytes:
        _check_frame(number, 1)
        return series.pixels(k)

    for k in range(series.grid.shape[0]):
        own = series.own_attributes(k)
        yield Instance(own.SOPInstanceUID, partial(metadata, own), partial(file, k), partial(frame, k))


def as_stored(scan: Volume) -> Iterator[Instance]:
    for header in {id(frame.header): frame.header for frame in scan.frames}.values():
        pixels = StoredPixels(header)
        yield Instance(
            str(header.SOPInstanceUID),
            cache(partial(_metadata, header)),
            partial(_stored_file, header, pixels.syntax),
            partial(_stored_frame, pixels),
            pixels.syntax,
        )


def _metadata(header: Dataset) -> dict:
    """Without bulk data, whose reading would make the kept header hold the pixels."""
    metadata: dict[str, dict] = {}
    for tag in sorted(header.keys()):
        if tag.is_private or (tag.group >= 0x5000 and tag.group != FUNCTIONAL_GROUPS):
            continue
        # A malformed value costs only its own attribute.
        with suppress(*DAMAGE):
            element = header[tag]
            if element.VR == "SQ":
                metadata[f"{tag:08X}"] = {"vr": "SQ", "Value": [_metadata(each) for each in element.value]}
            elif element.VR not in BULK_KINDS:
                metadata[f"{tag:08X}"] = element.to_json_dict(None, 0)
    return metadata


def _stored_file(header: Dataset, syntax: uid.UID) -> bytes:
    if header.preamble:
        return Path(header.filename).read_bytes()
    # Clients refuse a bare data set.
    whole = dcmread(header.filename, force=True)
    whole.file_meta.TransferSyntaxUID = syntax
    return _as_file(whole)


def _as_file(whole: Dataset) -> bytes:
    whole.save_as(stream := io.BytesIO(), write_like_original=False)
    return stream.getvalue()


def _stored_frame(pixels: StoredPixels, number: int) -> bytes:
    _check_frame(number, pixels.count)
    frame = pixels.read(number - 1)
    return frame.astype(frame.dtype.newbyteorder("<"), copy=False).tobytes()


def _check_frame(number: int, count: int) -> None:
    if not 1 <= number <= count:
        raise NotFoundError(f"There is no frame {number}: they run from 1 to {count}.")
