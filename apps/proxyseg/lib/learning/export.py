"""The submitted cases as a data set in nnU-Net's raw layout."""

import json
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from proxyseg.lib.errors import InputError
from proxyseg.lib.imaging.files import nifti
from proxyseg.lib.imaging.files.dataset import IGNORED
from proxyseg.lib.imaging.labels import paint
from proxyseg.lib.imaging.organs import find_name
from proxyseg.lib.imaging.region import EMPTY, Region
from proxyseg.lib.workspace.studies import Studies
from proxyseg.lib.workspace.submitted import Submitted, SubmittedCase


def export(studies: Studies, output: Path, modality: str | None = None, organs: Sequence[str] = ()) -> int:
    """Returns the count. Where a case does not vouch for every organ, its background is `ignore`."""
    if output.exists() and (not output.is_dir() or any(output.iterdir())):
        raise InputError(f"{output} is not empty. Choose a new folder.")
    studies.store.refresh()
    submitted = Submitted(studies)
    cases = [
        each for each in submitted.cases() if each.modality == (modality or each.modality) and each.organs
    ]
    held = [name for name in studies.history.numbering() if any(name in each.organs for each in cases)]
    if not held:
        raise InputError(f"No {modality or 'scan'} has a submitted label yet.")
    if unknown := [name for name in organs if not find_name(name, held)]:
        raise InputError(f"No case has {', '.join(unknown)}. They have {', '.join(held)}.")
    values = {
        name: value for value, name in enumerate((n for n in held if not organs or find_name(n, organs)), 1)
    }
    cases = [each for each in cases if each.organs.keys() & values.keys()]
    if len({each.modality for each in cases}) > 1:
        raise InputError(
            "The cases are CT and MR, and a data set has one modality. Choose it with --modality."
        )

    output.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=output.parent, prefix=".draft-") as drafts:
        draft, names = Path(drafts, "set"), {f"case{each.version:05d}": each for each in cases}
        for folder in ("imagesTr", "labelsTr"):
            (draft / folder).mkdir(parents=True)
        ignoring = [_write_case(submitted, case, values, draft, name) for name, case in names.items()]
        description = {
            "channel_names": {"0": cases[0].modality},
            "labels": {"background": 0, **values, **({IGNORED: len(values) + 1} if any(ignoring) else {})},
            "numTraining": len(cases),
            "file_ending": ".nii.gz",
        }
        sources = {
            name: {"scan": c.scan, "patient": c.patient, "held_out": c.held_out} for name, c in names.items()
        }
        for name, document in (("dataset.json", description), ("cases.json", sources)):
            (draft / name).write_text(json.dumps(document, indent=2) + "\n")
        draft.replace(output)
    return len(cases)


def _write_case(
    submitted: Submitted, case: SubmittedCase, values: dict[str, int], folder: Path, name: str
) -> bool:
    """Whether any voxel is ignored."""
    scan, joined = submitted.read(case.scan, case.version)
    canonical, regions = scan.grid.canonical, {n: joined[n].region for n in values if n in case.organs}
    unknown = np.full(canonical.shape, len(regions) < len(values))
    for partial in (region for organ, region in regions.items() if case.organs[organ].partly):
        for beyond in partial.slices_beyond():
            unknown[beyond] = True
    on_source = {organ: canonical.to_source(regions.get(organ, EMPTY)) for organ in values}
    labelmap = paint(on_source, values, scan.grid.shape)
    labelmap[canonical.to_source(Region.of(unknown)).dense(labelmap.shape) & (labelmap == 0)] = (
        len(values) + 1
    )
    nifti.write_array(scan.voxels, scan.grid, folder / "imagesTr" / f"{name}_0000.nii.gz")
    nifti.write_array(labelmap, scan.grid, folder / "labelsTr" / f"{name}.nii.gz")
    return bool(unknown.any())
