"""Seeded abdominal CT phantoms with labels, written in nnU-Net's raw layout.

Shapes are depth fields: millimetres below the surface, negative outside. Positions are (x, y, z)
in millimetres towards left, posterior and superior, from the middle of the upper abdomen.
"""

import argparse
import json
from itertools import pairwise
from pathlib import Path

import nibabel
import numpy as np
from scipy import ndimage

ORGANS = ("liver", "spleen", "kidney_right", "kidney_left", "stomach", "pancreas", "gallbladder", "aorta")
FIELD_OF_VIEW_MM = np.array((360, 360, 300))
AIR, LUNG, FAT, FLUID, MUSCLE, MARROW, BONE = -1000, -820, -100, 8, 55, 210, 650
Point = tuple[float, float, float]


class Canvas:
    def __init__(self, shape: tuple[int, int, int], rng: np.random.Generator) -> None:
        self.rng, self.shape = rng, shape
        self.spacing = FIELD_OF_VIEW_MM / shape
        axes = [(np.arange(n) - (n - 1) / 2) * step for n, step in zip(shape, self.spacing, strict=True)]
        grid = np.meshgrid(*axes, indexing="ij", sparse=True)
        # One smooth warp makes each phantom another patient, while organs keep their neighbours.
        self.x, self.y, self.z = (
            (axis * rng.uniform(0.97, 1.08) + 3 * self.noise(90)).astype(np.float32) for axis in grid
        )
        self.hu = np.full(shape, AIR, np.float32)
        self.labels = np.zeros(shape, np.uint8)

    def noise(self, size_mm: float) -> np.ndarray:
        field = self.rng.standard_normal((FIELD_OF_VIEW_MM // size_mm + 2).astype(int))
        for count in self.shape:
            stretch = ndimage.zoom(np.eye(len(field)), (1, count / len(field)), order=3, mode="nearest")
            field = np.tensordot(field, stretch, (0, 0))
        return field.astype(np.float32)

    def ellipsoid(self, centre: Point, radii: Point) -> np.ndarray:
        offsets = zip((self.x, self.y, self.z), centre, radii, strict=True)
        return (1 - np.sqrt(sum(((axis - at) / radius) ** 2 for axis, at, radius in offsets))) * min(radii)

    def column(self, x: float, y: float, width: float, depth: float) -> np.ndarray:
        return (1 - np.hypot((self.x - x) / width, (self.y - y) / depth)) * min(width, depth)

    def tube(self, *stops: tuple[float, float, float, float]) -> np.ndarray:
        """Through (x, y, z, radius) stops."""
        depth = np.full(self.shape, -np.inf, np.float32)
        for start, end in pairwise(stops):
            *heading, widening = (b - a for a, b in zip(start, end, strict=True))
            offsets = [axis - at for axis, at in zip((self.x, self.y, self.z), start, strict=False)]
            pairs = list(zip(offsets, heading, strict=True))
            along = np.clip(sum(o * h for o, h in pairs) / sum(h * h for h in heading), 0, 1)
            distance = np.sqrt(sum((o - along * h) ** 2 for o, h in pairs))
            np.maximum(depth, start[3] + along * widening - distance, out=depth)
        return depth

    def paint(self, depth: np.ndarray, hu: float | np.ndarray, organ: str | None = None) -> None:
        """Draw over what is there; voxels on the surface are partly filled."""
        self.hu += np.clip(depth / 2.2 + 0.5, 0, 1) * (hu - self.hu)
        if organ is not None:
            self.labels[depth > 0] = ORGANS.index(organ) + 1 if organ else 0


def both(*depths: np.ndarray) -> np.ndarray:
    """The intersection, with rounded edges."""
    return -3 * np.log(sum(np.exp(np.clip(-depth / 3, -30, 30)) for depth in depths))


def draw_trunk(c: Canvas) -> np.ndarray:
    """Wall, spine, lungs and heart. Returns the abdominal cavity."""
    wall = (1 - ((np.abs(c.x) / 150) ** 2.4 + (np.abs(c.y) / 108) ** 2.4) ** (1 / 2.4)) * 108
    skin = wall + c.rng.uniform(10, 18)
    c.paint(skin, 20)
    c.paint(skin - 2, FAT)
    c.paint(wall, MUSCLE)
    c.paint(1 - np.abs(wall - 3.5), -40)
    inside = both(wall - 11, -c.column(0, 78, 62, 36), -c.column(0, 45, 25, 27))
    c.paint(inside, FAT)

    ribs = (c.z - 0.45 * c.y) % 30 - 15
    c.paint(
        both(4.5 - np.abs(wall - 8), 8.5 - np.abs(ribs), c.z + 20 + 0.5 * c.y, c.y + 80, np.abs(c.x) - 45),
        450,
    )
    vertebra = c.column(0, 40, 21, 17)
    c.paint(vertebra, 85)
    level = 14 - np.abs(c.z % 33 - 16.5)
    c.paint(np.minimum(vertebra, level), BONE)
    c.paint(np.minimum(vertebra - 2, level - 1.5), MARROW + 25 * c.noise(8))
    arch = np.maximum.reduce([c.column(0, 67, 16, 15), c.column(0, 88, 4, 14), c.column(0, 70, 30, 3.5)])
    c.paint(np.minimum(arch, 11 - np.abs((c.z + 8) % 33 - 16.5)), 480)
    c.paint(c.column(0, 65, 9, 8), 25)
    for side in (-1, 1):
        c.paint(c.tube((side * 24, 46, -10, 4), (side * 38, 36, -150, 18)), MUSCLE)

    below_dome = 118 - 0.08 * c.x - ((np.abs(c.x) - 58) ** 2 + 1.2 * (c.y + 15) ** 2) / 170 - c.z
    c.paint(np.minimum(inside, -below_dome), LUNG)
    c.paint(c.ellipsoid((22, -38, 138), (62, 48, 48)), 150)
    c.paint(np.minimum(inside, 1.8 - np.abs(below_dome)), MUSCLE)
    return both(inside, 0.7 * below_dome - 1)


def draw_bowel(c: Canvas, cavity: np.ndarray) -> None:
    colon = c.tube(
        (-98, 5, -150, 20),
        (-88, -35, -62, 18),
        (0, -72, -85, 16),
        (95, -45, -25, 17),
        (112, 18, -50, 13),
        (108, 22, -150, 12),
    )
    loops = both(
        7.5 - 22 * np.hypot(c.noise(30), c.noise(30)) / 2.2, -62 - c.z, -12 - c.y, 85 - np.abs(c.x - 10)
    )
    duodenum = c.tube((-30, -42, -8, 10), (-48, -14, -22, 10), (-42, -10, -68, 9), (22, -12, -66, 8))
    c.paint(np.minimum(np.maximum(loops + 3, duodenum), cavity), 85 + 15 * c.noise(10))
    c.paint(np.minimum(colon, cavity), 50)
    c.paint(np.minimum(colon, cavity) - 2.5, np.where(c.noise(12) > 0.1, -700, 10))


def draw_organs(c: Canvas, cavity: np.ndarray) -> None:
    liver_hu = c.rng.uniform(100, 125)
    stomach = c.tube(
        (58, 14, 66, 31), (68, -22, 38, 33), (48, -54, 2, 25), (6, -62, -14, 17), (-22, -48, -8, 11)
    )
    kidneys = {
        "kidney_right": (-1, c.tube((-55, 50, -18, 21), (-68, 40, -48, 28), (-76, 28, -82, 21)), -50),
        "kidney_left": (1, c.tube((55, 51, -6, 21), (68, 42, -36, 28), (76, 30, -70, 21)), -38),
    }
    gallbladder = c.tube((-48, -24, 4, 8), (-62, -48, -10, 15), (-70, -62, -22, 14))
    aorta = c.tube((32, 22, 170, 13), (18, 10, 70, 12), (8, 8, 0, 10.5), (6, 8, -170, 8.5))
    vena_cava = c.tube((-26, 0, 110, 12), (-27, 8, -10, 12), (-20, 10, -170, 10))

    above_underside = 0.6 * (c.z - 22 - 0.62 * c.x - 0.12 * c.y)
    before_the_back = np.maximum(-28 - c.x + 0.15 * c.y, -8 - c.y - 0.55 * np.maximum(c.x, 0))
    liver = both(
        cavity,
        above_underside + 8,
        before_the_back + 4,
        72 - c.x,
        -stomach - 2,
        -kidneys["kidney_right"][1] - 3,
    )
    c.paint(liver, liver_hu + 3 * c.noise(25), "liver")
    portal_vein = c.tube(
        (4, -22, -60, 5), (-6, -18, -18, 6.5), (-42, -12, 28, 6), (-85, 8, 42, 3.5), (-108, 22, 50, 1.5)
    )
    branches = c.tube((-90, -40, 70, 1.5), (-42, -12, 28, 5), (-18, -48, 48, 3.5), (20, -60, 62, 1.5))
    veins = c.tube((-105, 15, 62, 1.5), (-28, 0, 98, 5), (-62, -50, 58, 1.5))
    c.paint(np.maximum.reduce([portal_vein, branches, veins]), 175)
    c.paint(vena_cava, 125, "")
    c.paint(gallbladder, 55, "gallbladder")
    c.paint(gallbladder - 1.5, FLUID + 6)

    spleen = both(
        cavity,
        c.ellipsoid((106, 50, 36), (52, 56, 56)),
        -c.ellipsoid((52, 8, 26), (52, 50, 80)),
        -kidneys["kidney_left"][1] - 3,
    )
    c.paint(spleen, liver_hu + 12, "spleen")

    for name, (side, outline, z) in kidneys.items():
        sinus = c.tube((side * 68, 40, z, 9), (side * 44, 20, z, 9))
        sinus = np.maximum(sinus, c.tube((side * 62, 43, z + 18, 5), (side * 72, 34, z - 20, 5)))
        kidney = both(outline + 0.5, -sinus)
        c.paint(kidney, 195, name)
        c.paint(np.minimum(outline - 7, kidney) + 2.5 * c.noise(12) - 1, 125)
        c.paint(c.tube((side * 62, 36, z, 3), (side * 35, 10, z + 4, 4), (-12, -4, z + 8, 4)), 170)

    pancreas = c.tube(
        (-24, -16, -48, 12),
        (-22, -24, -26, 14),
        (4, -33, -10, 9),
        (38, -18, -2, 11),
        (66, 8, 8, 11),
        (82, 24, 14, 7),
    )
    c.paint(both(pancreas + 1.2 * c.noise(9), -stomach - 2, -portal_vein), 98 + 9 * c.noise(6), "pancreas")
    c.paint(c.tube((-4, -19, -16, 4), (32, -5, -2, 3.5), (62, 22, 14, 3.5), (92, 36, 30, 3)), 170, "")

    stomach = both(stomach, cavity + 1)
    c.paint(stomach, 82, "stomach")
    c.paint(stomach - 5 + c.noise(10), FLUID + 12)
    c.paint(np.minimum(stomach - 4, -52 - c.y), AIR)
    c.paint(aorta, c.rng.uniform(170, 220), "aorta")


def make_phantom(
    seed: int, shape: tuple[int, int, int] = (224, 224, 76)
) -> tuple[nibabel.Nifti1Image, nibabel.Nifti1Image]:
    """A portal-phase CT and its labelmap, which numbers ORGANS from 1."""
    canvas = Canvas(shape, np.random.default_rng(seed))
    cavity = draw_trunk(canvas)
    draw_bowel(canvas, cavity)
    draw_organs(canvas, cavity)
    hu = canvas.hu + canvas.rng.normal(0, canvas.rng.uniform(7, 12), shape)

    affine = np.diag([*(canvas.spacing * (-1, -1, 1)), 1])
    affine[:3, 3] = -affine[:3, :3] @ ((np.array(shape) - 1) / 2)
    images = [nibabel.Nifti1Image(array, affine) for array in (np.rint(hu).astype(np.int16), canvas.labels)]
    for image in images:
        image.set_qform(affine, "scanner")
        image.header.set_xyzt_units("mm")
    return images[0], images[1]


def write_dataset(folder: Path, seeds: range, shape: tuple[int, int, int] = (224, 224, 76)) -> None:
    for name in ("imagesTr", "labelsTr"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    for seed in seeds:
        image, labels = make_phantom(seed, shape)
        nibabel.save(image, folder / f"imagesTr/phantom{seed}_0000.nii.gz")
        nibabel.save(labels, folder / f"labelsTr/phantom{seed}.nii.gz")
    description = {
        "channel_names": {"0": "CT"},
        "labels": {name: value for value, name in enumerate(("background", *ORGANS))},
        "numTraining": len(seeds),
        "file_ending": ".nii.gz",
    }
    (folder / "dataset.json").write_text(json.dumps(description, indent=2) + "\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--count", type=int, default=3)
    parser.add_argument(
        "--seed", type=int, default=1, help="the first phantom's; the others count on from it"
    )
    options = parser.parse_args()
    write_dataset(options.folder, range(options.seed, options.seed + options.count))
