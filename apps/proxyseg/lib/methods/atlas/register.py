"""Laying an atlas over a scan: a search along the body, and then affine and deformable registration."""

from dataclasses import dataclass

import numpy as np
import SimpleITK
import torch
from scipy import ndimage
from SimpleITK import Image, Transform
from torch import Tensor
from torch.nn import functional

from proxyseg.lib.engine.cases import Case
from proxyseg.lib.engine.losses import IGNORE
from proxyseg.lib.imaging.lattice import Lattice
from proxyseg.lib.imaging.region import Box
from proxyseg.lib.imaging.resample import resample

SEARCH_MM, AFFINE_MM, SPLINE_MM = 10.0, 9.0, 7.0
# Voxel sizes in millimetres, and rounds.
DEMONS = ((14.0, 40), (9.0, 30), (5.0, 12))
SEARCH_PIXELS = 44
# As shares of the window.
SOFT_LEVELS, PLAIN_LEVEL = (0.25, 0.9), 0.42
SOLIDITY, BRIGHTNESS_DAMPING = 8, 0.7
# Only the slices this near to an atlas's organs are matched.
CONTEXT_MM = 35
KNOT_MM = 110
SAMPLES = 4000
SEED = 1
DEMONS_SMOOTHING = 1.0


@dataclass(frozen=True)
class Picture:
    """A windowed image, and the body's centre in it."""

    image: np.ndarray
    lattice: Lattice
    centre: np.ndarray

    @classmethod
    def of(cls, atlas: Case) -> "Picture":
        """The slices around its organs."""
        heights = np.concatenate([points[:, 0] for points in atlas.organ_points.values()])
        lattice = Lattice(atlas.image.shape, np.array(atlas.spacing), np.zeros(3))
        return cls(atlas.image, lattice, np.array(atlas.centre)).between(
            heights.min() - CONTEXT_MM, heights.max() + CONTEXT_MM
        )

    def between(self, low_mm: float, high_mm: float) -> "Picture":
        first, last = (self.lattice.voxel_at(np.full(3, at))[0] for at in (low_mm, high_mm))
        box = (slice(first, last + 1), *(slice(0, count) for count in self.lattice.shape[1:]))
        return Picture(self.image[box], self.lattice[box], self.centre)

    def thumbnail(self) -> tuple[np.ndarray, Lattice]:
        shape = (max(1, round(self.lattice.extent[0] / SEARCH_MM)), SEARCH_PIXELS, SEARCH_PIXELS)
        lattice = Lattice.around(np.r_[self.lattice.centre[0], self.centre[1:]], shape, np.full(3, SEARCH_MM))
        # Thick soft tissue is mostly liver, whatever the contrast phase and the build.
        soft = resample((self.image > SOFT_LEVELS[0]) & (self.image < SOFT_LEVELS[1]), self.lattice, lattice)
        return ndimage.gaussian_filter(
            ndimage.gaussian_filter(soft.numpy(), 1) ** SOLIDITY, (0, 1.5, 1.5)
        ), lattice

    def to_itk(self, voxel_mm: float) -> Image:
        """With what contrast agent adds played down, since it differs more than anatomy does."""
        lattice, image = self.lattice.respaced(np.full(3, voxel_mm)), self.image.astype(np.float32)
        image -= BRIGHTNESS_DAMPING * (image - PLAIN_LEVEL).clip(0)
        return _itk(resample(image, self.lattice, lattice).numpy(), lattice)


@dataclass(frozen=True)
class Match:
    """`shift` takes a place in the scan to the same one in the atlas, in millimetres."""

    atlas: Case
    similarity: float
    shift: np.ndarray


@dataclass(frozen=True)
class Warped:
    """An atlas on the scan's lattice. Where it does not reach, its labels are `IGNORE`."""

    atlas: Case
    image: np.ndarray
    labels: np.ndarray

    def __getitem__(self, box: Box) -> "Warped":
        return Warped(self.atlas, self.image[box], self.labels[box])


def correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Pearson's, and 0 where it is undefined."""
    if first.size < 2:
        return 0.0
    first, second = first - first.mean(), second - second.mean()
    return float((first * second).sum() / (np.sqrt(np.square(first).sum() * np.square(second).sum()) + 1e-9))


def search(thumbnail: tuple[np.ndarray, Lattice], atlas: Case) -> Match:
    """Slide the atlas along the scan. Each is taken against its mean slice, which all levels share."""
    (ours, here), (theirs, there) = thumbnail, Picture.of(atlas).thumbnail()
    least = max(1, min(len(ours), len(theirs)) // 2)
    scores = {}
    for offset in range(least - len(theirs), len(ours) - least + 1):
        low, high = max(0, offset), min(len(ours), offset + len(theirs))
        pair = ours[low:high], theirs[low - offset : high - offset]
        changes = correlation(*(each - each.mean(0) for each in pair))
        scores[offset] = (correlation(*pair) + changes) / 2 * ((high - low) / len(theirs)) ** 0.5
    best = max(scores, key=scores.__getitem__)
    return Match(atlas, scores[best], there.origin - here.position((best, 0, 0)))


def register(scan: Picture, match: Match) -> Warped:
    """Raises RuntimeError if ITK gives up."""
    atlas = Picture.of(match.atlas)
    low = atlas.lattice.origin[0] - match.shift[0]
    fixed = scan.between(low, low + atlas.lattice.extent[0])
    whole = Lattice(match.atlas.image.shape, atlas.lattice.spacing, np.zeros(3))
    moving = Picture(match.atlas.image, whole, atlas.centre)

    affine = SimpleITK.AffineTransform(3)
    affine.SetCenter(fixed.lattice.centre[::-1].tolist())
    affine.SetTranslation(match.shift[::-1].tolist())
    _fit_affine(fixed.to_itk(AFFINE_MM), moving.to_itk(AFFINE_MM), affine)
    transform = SimpleITK.CompositeTransform([affine])
    transform.AddTransform(_fit_spline(fixed.to_itk(SPLINE_MM), moving.to_itk(SPLINE_MM), affine))
    for voxel_mm, rounds in DEMONS:
        transform.AddTransform(
            _fit_demons(fixed.to_itk(voxel_mm), moving.to_itk(voxel_mm), transform, rounds)
        )

    coarse = fixed.lattice.respaced(np.full(3, DEMONS[-1][0]))
    field = SimpleITK.GetArrayFromImage(_field(transform, _itk(np.zeros(coarse.shape, np.uint8), coarse)))
    moves = [resample(field[..., 2 - axis], coarse, fixed.lattice) for axis in range(3)]
    image, labels = np.zeros(scan.lattice.shape, np.float32), np.full(scan.lattice.shape, IGNORE, np.uint8)
    reached = scan.lattice.box_of(fixed.lattice)
    image[reached], labels[reached] = _sampled(match.atlas, fixed.lattice, moves)
    return Warped(match.atlas, image, labels)


def _sampled(atlas: Case, lattice: Lattice, moves: list[Tensor]) -> tuple[np.ndarray, np.ndarray]:
    """Its image and labels at the lattice's voxels, each moved by so many millimetres along each axis."""
    for axis, (move, places) in enumerate(zip(moves, np.indices(lattice.shape, sparse=True), strict=True)):
        mm = lattice.origin[axis] + places * lattice.spacing[axis] + atlas.spacing[axis] / 2
        move.add_(torch.from_numpy(mm).float()).mul_(2 / atlas.extent[axis]).sub_(1)
    grid = torch.stack(moves[::-1], -1)[None]
    image, labels = (
        functional.grid_sample(torch.from_numpy(array)[None, None], grid, mode, align_corners=False)[0, 0]
        for array, mode in (
            (atlas.image.astype(np.float32), "bilinear"),
            (atlas.labels.astype(np.float32) - IGNORE, "nearest"),
        )
    )
    return image.numpy(), labels.add_(IGNORE).byte().numpy()


def _itk(array: np.ndarray, lattice: Lattice) -> Image:
    image = SimpleITK.GetImageFromArray(np.ascontiguousarray(array))
    image.SetSpacing(lattice.spacing[::-1].tolist())
    image.SetOrigin(lattice.origin[::-1].tolist())
    return image


def _registration(fixed: Image, transform: Transform) -> SimpleITK.ImageRegistrationMethod:
    method = SimpleITK.ImageRegistrationMethod()
    method.SetMetricAsMeanSquares()
    method.SetMetricSamplingStrategy(method.RANDOM)
    method.SetMetricSamplingPercentage(min(1, SAMPLES / fixed.GetNumberOfPixels()), SEED)
    method.SetInterpolator(SimpleITK.sitkLinear)
    method.SetInitialTransform(transform, inPlace=True)
    return method


def _fit_affine(fixed: Image, moving: Image, affine: Transform) -> None:
    method = _registration(fixed, affine)
    method.SetMetricAsCorrelation()
    method.SetOptimizerAsRegularStepGradientDescent(6, 0.2, 60, gradientMagnitudeTolerance=1e-9)
    method.SetOptimizerScalesFromPhysicalShift()
    method.Execute(fixed, moving)
    if not 0.3 < np.linalg.det(np.reshape(affine.GetParameters()[:9], (3, 3))) < 3:
        raise RuntimeError("The affine transform collapsed.")


def _fit_spline(fixed: Image, moving: Image, affine: Transform) -> Transform:
    mesh = [max(1, round(count * SPLINE_MM / KNOT_MM)) for count in fixed.GetSize()]
    spline = SimpleITK.BSplineTransformInitializer(fixed, mesh)
    method = _registration(fixed, spline)
    method.SetMovingInitialTransform(affine)
    method.SetOptimizerAsRegularStepGradientDescent(40, 2, 14, 0.7, 1e-12)
    method.Execute(fixed, moving)
    # A field is far quicker to look up than a spline.
    return SimpleITK.DisplacementFieldTransform(_field(spline, fixed))


def _field(transform: Transform, over: Image) -> Image:
    places = over.GetSize(), over.GetOrigin(), over.GetSpacing()
    return SimpleITK.TransformToDisplacementField(transform, SimpleITK.sitkVectorFloat64, *places)


def _fit_demons(fixed: Image, moving: Image, so_far: Transform, rounds: int) -> Transform:
    """Finer knots cost ITK seconds each, while demons follow an organ's edge in a fraction of one."""
    demons = SimpleITK.FastSymmetricForcesDemonsRegistrationFilter()
    demons.SetNumberOfIterations(rounds)
    demons.SetStandardDeviations(DEMONS_SMOOTHING)
    warped = SimpleITK.Resample(moving, fixed, so_far, useNearestNeighborExtrapolator=True)
    return SimpleITK.DisplacementFieldTransform(demons.Execute(fixed, warped))
