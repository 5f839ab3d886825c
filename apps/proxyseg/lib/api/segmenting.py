"""The verbs that make labels."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from proxyseg.lib.api.files import Names, StrPath, read_scan
from proxyseg.lib.errors import InputError
from proxyseg.lib.imaging.files.naming import Naming
from proxyseg.lib.imaging.files.reader import announce_guess, read_labels
from proxyseg.lib.imaging.files.writer import check_output, write_labels
from proxyseg.lib.imaging.labels import Labels
from proxyseg.lib.imaging.preview import draw_preview
from proxyseg.lib.imaging.volume import Volume
from proxyseg.lib.output import check_destination, replacing
from proxyseg.lib.workspace.submission import on_own_scan, read_drawing

if TYPE_CHECKING:
    from proxyseg.lib.api.filling import Interpolated
    from proxyseg.lib.api.scans import OpenScan
    from proxyseg.lib.engine.cases import Case

LabelsT = TypeVar("LabelsT", bound=Labels)
Points = Sequence[Sequence[float]]


def open_scan(
    image: StrPath | Volume,
    *,
    series: str | None = None,
    modality: str | None = None,
    models: StrPath | None = None,
    workspace: StrPath | None = None,
    atlases: StrPath | None = None,
) -> "OpenScan":
    """Read a scan once, to segment it and click on it many times."""
    scan = read_scan(image, series=series, modality=modality)
    # Imported only now, so that a bad file is refused without the wait for torch.
    from proxyseg.lib.api.models import choose_models
    from proxyseg.lib.api.scans import OpenScan

    return OpenScan(scan, choose_models(models, workspace), partial(_atlases, atlases, workspace))


def _atlases(folder: StrPath | None, workspace: StrPath | None, scan: Volume) -> Sequence["Case"]:
    from proxyseg.lib.api.atlases import folder_atlases, site_atlases
    from proxyseg.lib.workspace.studies import Studies

    if folder:
        return folder_atlases(Path(folder), scan)
    return site_atlases(Studies.of(Path(workspace)), scan) if workspace else ()


def segment(
    image: StrPath | Volume,
    output: StrPath | None = None,
    *,
    method: str = "auto",
    atlases: StrPath | None = None,
    format: str | None = None,
    preview: StrPath | None = None,
    series: str | None = None,
    modality: str | None = None,
    models: StrPath | None = None,
    workspace: StrPath | None = None,
) -> Labels:
    """Every organ that the method knows, on the image's own grid."""
    if atlases and method not in ("atlas", "decnet"):
        raise InputError("Atlases are for the methods atlas and decnet. Choose one with --method.")
    opened = open_scan(
        image, series=series, modality=modality, models=models, workspace=workspace, atlases=atlases
    )
    return _deliver(lambda: opened.segment(method), opened.scan, output, format, preview)


def click(
    image: StrPath | Volume,
    foreground: Points | None,
    background: Points | None = None,
    output: StrPath | None = None,
    *,
    organ: str | None = None,
    mask: StrPath | Labels | None = None,
    method: str = "click",
    names: Names = None,
    format: str | None = None,
    preview: StrPath | None = None,
    series: str | None = None,
    modality: str | None = None,
    models: StrPath | None = None,
    workspace: StrPath | None = None,
) -> Labels:
    """The structure under the first (i, j, k) click, corrected by the others."""
    opened = open_scan(image, series=series, modality=modality, models=models, workspace=workspace)
    current = (
        mask if isinstance(mask, Labels | None) else read_labels(Path(mask), opened.scan, Naming.parse(names))
    )
    inputs = current.files if current else ()
    return _deliver(
        lambda: opened.click(foreground, background, organ=organ, mask=current, method=method),
        opened.scan, output, format, preview, inputs,
    )  # fmt: skip


def interpolate(
    image: StrPath | Volume,
    sparse: StrPath | Labels,
    output: StrPath | None = None,
    *,
    organ: str | None = None,
    method: str = "interpolate",
    extend: bool = False,
    empty: Sequence[int] = (),
    names: Names = None,
    format: str | None = None,
    preview: StrPath | None = None,
    series: str | None = None,
    modality: str | None = None,
    models: StrPath | None = None,
    workspace: StrPath | None = None,
) -> "Interpolated":
    """Fill between the drawn slices of every structure, or of `organ` alone.

    `extend` goes on to the structure's ends, and `empty` lists slices that hold none of it.
    """
    scan = read_scan(image, series=series, modality=modality)
    if isinstance(sparse, Labels):
        drawn = on_own_scan(sparse, scan)
    else:
        drawn = read_drawing(Path(sparse), scan, Naming.parse(names))
        if not (organ and drawn.is_plain_mask):
            announce_guess(drawn)
    from proxyseg.lib.api.filling import Filling

    filling = Filling(open_scan(scan, models=models, workspace=workspace), method, extend, empty)
    return _deliver(lambda: filling(drawn, organ), scan, output, format, preview, drawn.files)


def _deliver(
    work: Callable[[], LabelsT],
    scan: Volume,
    output: StrPath | None,
    format: str | None,
    preview: StrPath | None,
    inputs: Sequence[Path] = (),
) -> LabelsT:
    """Check the destinations, do the work, and write what was asked for."""
    if output:
        check_output(Path(output), format, scan, inputs)
    if preview:
        if Path(preview).suffix.lower() not in (".png", ".jpg", ".jpeg"):
            raise InputError(f"A preview is a .png or .jpg file, not {Path(preview).name}.")
        check_destination(Path(preview), (*inputs, *scan.files))
    labels = work()
    if output:
        write_labels(labels, Path(output), scan, format)
    if preview:
        with replacing(Path(preview)) as draft:
            draw_preview(scan, labels).save(draft)
    return labels
