from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, strategies

from proxyseg import InputError
from proxyseg.lib.imaging.geometry import Grid
from proxyseg.lib.imaging.lattice import Lattice
from proxyseg.lib.imaging.region import EMPTY, Region
from proxyseg.lib.imaging.resample import resample
from proxyseg.lib.imaging.volume import Volume
from support import ORIENTATIONS, labels_of, random_grid, random_mask, reoriented, restored, seeds, tiny_scan


@given(seeds, strategies.booleans())
def test_indices_survive_a_trip_through_patient_space(rng, uneven):
    grid, indices = random_grid(rng, uneven), rng.uniform(-3, 16, (20, 3))
    assert grid.to_indices(grid.to_world(indices)) == pytest.approx(indices)


@given(seeds, strategies.booleans())
def test_a_mask_and_its_clicks_survive_the_canonical_form(rng, uneven):
    grid = random_grid(rng, uneven)
    mask, ijk = random_mask(rng, grid.shape), tuple(rng.integers(grid.shape[::-1]).tolist())
    canonical = grid.canonical.from_source(Region.of(mask))
    assert np.array_equal(grid.canonical.to_source(canonical).dense(grid.shape), mask)
    assert (grid.canonical.index(ijk) in canonical) == mask[ijk[::-1]]
    voxels = rng.normal(size=grid.shape)
    assert grid.canonical.voxels(voxels)[grid.canonical.index(ijk)] == voxels[ijk[::-1]]


@pytest.mark.parametrize(("axes", "flips"), ORIENTATIONS)
def test_every_storage_order_is_one_scan(axes, flips):
    scan = tiny_scan()
    other = reoriented(scan, axes, flips)
    assert np.array_equal(other.canonical, scan.voxels)
    assert other.lattice.spacing.tolist() == [3, 1.25, 1.5]
    assert other.fingerprint == scan.fingerprint != tiny_scan(seed=1).fingerprint


@given(seeds, strategies.sampled_from(ORIENTATIONS))
def test_labels_follow_patient_space_onto_another_orientation(rng, orientation):
    grid = random_grid(rng)
    mask = random_mask(rng, grid.shape)
    other = reoriented(Volume(mask, grid), *orientation)
    assert np.array_equal(labels_of(grid, liver=mask).onto(other.grid)["liver"], restored(mask, *orientation))


@given(seeds)
def test_regions_behave_as_their_arrays_do(rng):
    first, second = (
        np.roll(np.pad(random_mask(rng, (4, 5, 6)), 4), rng.integers(-4, 5, 3), (0, 1, 2)) for _ in "ab"
    )
    a, b = Region.of(first), Region.of(second)
    for region, expected in ((a | b, first | second), (a & b, first & second), (a - b, first & ~second)):
        assert np.array_equal(region.dense(first.shape), expected)
    assert not (a & EMPTY) and not (EMPTY - a) and (a | EMPTY).size == first.sum()


@given(seeds)
def test_resampling_keeps_a_ramp_in_place(rng):
    source = Lattice((30, 32, 34), rng.uniform(0.6, 3, 3), np.zeros(3))
    target = Lattice.around(source.centre + rng.normal(0, 0.5, 3), (3, 4, 5), rng.uniform(0.5, 2, 3))

    def ramp(lattice):
        return (np.moveaxis(np.indices(lattice.shape), 0, -1) * lattice.spacing + lattice.origin).sum(-1)

    assert resample(ramp(source), source, target).numpy() == pytest.approx(ramp(target), abs=0.3)


@given(seeds)
def test_thin_slices_and_wide_planes_resample_as_their_parts_do(rng):
    source = Lattice((90, 70, 80), np.array((rng.uniform(0.3, 2), 1, 1)), np.zeros(3))
    target = Lattice.around(source.centre + rng.normal(0, 9, 3), (30, 60, 55), rng.uniform(1, 3, 3))
    voxels = rng.normal(0, 200, source.shape).astype(np.int16)
    in_plane = Lattice((90, 60, 55), np.r_[source.spacing[0], target.spacing[1:]], target.origin * (0, 1, 1))
    with patch("proxyseg.lib.imaging.resample.SLAB_VOXELS", 20_000):
        at_once = resample(voxels, source, target, (-100, 300))
    stepwise = resample(resample((voxels.clip(-100, 300) + 100) / 400, source, in_plane), in_plane, target)
    assert np.abs((at_once - stepwise).numpy()).max() < 1e-4


def test_uneven_slices_weigh_by_their_thickness():
    grid = Grid((4, 10, 10), np.diag([1, 1, 2, 1.0]), np.array([0, 0.5, 1, 3]))
    mask = np.zeros(grid.shape, bool)
    mask[2] = True
    assert grid.volume_ml(Region.of(mask)) == pytest.approx(0.1 * 2.5)


def test_a_grid_needs_a_voxel_size():
    with pytest.raises(InputError, match="voxel size"):
        Grid((2, 2, 2), np.diag([1, 1, 0, 1.0]))
