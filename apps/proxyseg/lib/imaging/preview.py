"""A three-plane overlay, for a first look at a result."""

from collections.abc import Iterable

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

from proxyseg.lib.imaging.labels import Labels
from proxyseg.lib.imaging.organs import colour_of
from proxyseg.lib.imaging.region import EMPTY, Index, Region
from proxyseg.lib.imaging.volume import Volume

SOFT_TISSUE_WINDOW = (-160, 240)
LONGEST_SIDE = 560
LEGEND_HEIGHT = 28
# Anatomical directions at the left and top of the axial, coronal and sagittal views.
SIDE_LETTERS = ("RA", "RS", "AS")


def draw_preview(scan: Volume, labels: Labels, reference: Labels | None = None) -> Image.Image:
    """Views through the slices with most structures, or most error against a reference (in white)."""
    canonical = scan.grid.canonical
    regions, true = (
        {name: canonical.from_source(region) for name, region in each.present.items()} if each else {}
        for each in (labels, reference)
    )
    pairs = ((regions.get(name, EMPTY), region) for name, region in true.items())
    errors = [(ours | theirs) - (ours & theirs) for ours, theirs in pairs]
    centre = _richest_slices([*filter(None, errors)] or [*regions.values()], canonical.shape)
    views = [_view(scan, regions, true.values(), axis, at) for axis, at in enumerate(centre)]
    font = ImageFont.load_default(14)
    legend = {f"{name} {ml:.0f} ml   ": colour_of(name) for name, ml in labels.volumes_ml.items()}
    width = max(sum(view.width for view in views), round(font.getlength("".join(legend))) + 8)
    height = max(view.height for view in views)
    sheet = Image.new("RGB", (width, height + LEGEND_HEIGHT))
    pen, left = ImageDraw.Draw(sheet), 0
    for view, letters in zip(views, SIDE_LETTERS, strict=True):
        top = (height - view.height) // 2
        sheet.paste(view, (left, top))
        pen.text((left + 4, height // 2), letters[0], "silver", font)
        pen.text((left + view.width // 2, top + 2), letters[1], "silver", font)
        left += view.width
    left = 8
    for text, colour in (legend or {"No structure found": (255, 255, 255)}).items():
        pen.text((left, height + 6), text, colour, font)
        left += round(font.getlength(text))
    return sheet


def _richest_slices(regions: list[Region], shape: tuple[int, ...]) -> Index:
    centre = []
    for axis, count in enumerate(shape):
        score = np.zeros(count)
        score[count // 2] = 1e-6
        for region in regions:
            area = region.mask.sum(tuple({0, 1, 2} - {axis}))
            score[region.box[axis]] += np.sqrt(area / area.max())
        centre.append(int(score.argmax()))
    return tuple(centre)


def _view(
    scan: Volume, regions: dict[str, Region], outlined: Iterable[Region], axis: int, at: int
) -> Image.Image:
    box = tuple(slice(at, at + 1) if a == axis else slice(0, n) for a, n in enumerate(scan.lattice.shape))
    extent = scan.lattice.extent
    size = np.maximum(1, np.delete(extent, axis)[::-1] * LONGEST_SIDE / extent.max()).astype(int)

    def enlarge(plane: np.ndarray) -> np.ndarray:
        upright = plane.squeeze(axis)[:: -1 if axis else 1].astype(np.float32)
        return np.asarray(Image.fromarray(upright).resize(tuple(size.tolist()), Image.Resampling.BILINEAR))

    grey = np.interp(enlarge(scan.canonical[box]), scan.window(SOFT_TISSUE_WINDOW), (0, 255))
    pixels = np.repeat(grey[..., None], 3, -1)
    for name, region in regions.items():
        inside = enlarge(region.within(box)) > 0.5
        pixels[inside] += 0.25 * (colour_of(name) - pixels[inside])
        pixels[inside & ~ndimage.binary_erosion(inside)] = colour_of(name)
    for region in outlined:
        inside = enlarge(region.within(box)) > 0.5
        pixels[inside & ~ndimage.binary_erosion(inside)] = 255
    return Image.fromarray(pixels.astype(np.uint8))
