"""Labelled scans in nnU-Net's raw layout."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from proxyseg.lib.errors import InputError
from proxyseg.lib.imaging.files.naming import Naming, case_name, read_json
from proxyseg.lib.imaging.files.reader import is_raster, read_labels, read_scan
from proxyseg.lib.imaging.labels import Labels
from proxyseg.lib.imaging.organs import standard_name
from proxyseg.lib.imaging.region import Region
from proxyseg.lib.imaging.volume import Volume

# nnU-Net's name for voxels that nobody labelled.
IGNORED = "ignore"


@dataclass(frozen=True)
class LabelledScan:
    name: str
    image: Path
    labelmap: Path
    naming: Naming
    modality: str | None

    @property
    def has_only_clicks(self) -> bool:
        return self.labelmap.suffix == ".json"

    def read(self) -> tuple[Volume, Labels]:
        scan = read_scan(self.image).as_modality(self.modality)
        if self.has_only_clicks:
            return scan, _read_clicks(self.labelmap, scan)
        labels = read_labels(self.labelmap, scan, self.naming)
        if labels.unnamed:
            values = ", ".join(map(str, labels.unnamed))
            raise InputError(f"{self.labelmap.name}: dataset.json does not name the values {values}.")
        return scan, labels


def _read_clicks(path: Path, scan: Volume) -> Labels:
    """Each organ as the one voxel that was clicked."""
    parts = []
    for name, point in read_json(path).items():
        try:
            voxel = scan.grid.voxel(point, name)
        except InputError as error:
            raise InputError(f"{path.name}: {error}") from error
        parts.append((name, Region(voxel[::-1], np.ones((1, 1, 1), bool)), None))
    return Labels.gather(scan.grid, parts)


@dataclass(frozen=True)
class Dataset:
    organs: tuple[str, ...]
    scans: tuple[LabelledScan, ...]


def read_dataset(folder: Path) -> Dataset:
    description = folder / "dataset.json"
    if not description.is_file():
        raise InputError(
            f"{folder} has no dataset.json. A data set needs imagesTr, labelsTr and a dataset.json "
            'whose "labels" name the values, since guessed names are never trained on.'
        )
    document = read_json(description)
    naming = Naming.from_document({"labels": document.get("labels", {})})
    names = (standard_name(each.name) for each in sorted(naming.segments, key=lambda s: s.value))
    organs = tuple(name for name in dict.fromkeys(names) if name != IGNORED)
    faults = [] if organs else ['dataset.json: "labels" names no organ.']
    channels = document.get("channel_names") or document.get("modality") or {}
    channels = [
        str(each).upper() for each in (channels.values() if isinstance(channels, dict) else [channels])
    ]
    if len(channels) > 1:
        faults.append(f"dataset.json: there are {len(channels)} channels, and models take one.")
    # nnU-Net also takes a normalisation's name here, which leaves the modality to the voxels.
    modality = next((each[:2] for each in channels if each in ("CT", "MR", "MRI")), None)

    images = scans_by_case(folder / "imagesTr", faults)
    clicks = {path.stem: path for path in sorted(folder.glob("clicksTr/[!.]*.json"))}
    labelmaps = clicks | scans_by_case(folder / "labelsTr", faults)
    faults += [f"{images[name].name}: it has no labels." for name in images if name not in labelmaps]
    faults += [f"{labelmaps[name].name}: it has no image." for name in labelmaps if name not in images]
    if not images:
        faults.append("imagesTr: there are no scans.")
    report_faults(folder, faults)
    return Dataset(organs, tuple(LabelledScan(n, images[n], labelmaps[n], naming, modality) for n in images))


def scans_by_case(folder: Path, faults: list[str]) -> dict[str, Path]:
    """A folder's files by case name, which leaves out nnU-Net's `_0000`."""
    found = defaultdict(list)
    for path in sorted(folder.glob("[!.]*")):
        if (
            is_raster(path)
            or (path.is_dir() and not folder.name.startswith("labels"))
            or path.suffix.lower() == ".dcm"
        ):
            found[case_name(path.name).removesuffix("_0000")].append(path)
    clashes = (paths for paths in found.values() if len(paths) > 1)
    faults += [f"{' and '.join(path.name for path in paths)}: they name one case." for paths in clashes]
    return {name: paths[0] for name, paths in found.items()}


def report_faults(source: object, faults: Iterable[str]) -> None:
    if listing := "".join(f"\n  {fault}" for fault in faults):
        raise InputError(f"{source} cannot be used:{listing}")
