"""Masks as the viewer holds them: base64 of the little-endian 32-bit offsets at which runs start and stop."""

import base64
import binascii
import math

import numpy as np

from proxyseg.lib.errors import InputError
from proxyseg.lib.imaging.region import EMPTY, Region


def encode(region: Region, shape: tuple[int, ...]) -> str:
    if not region:
        return ""
    padded = np.pad(region.mask, ((0, 0), (0, 0), (1, 1)))
    edges = padded[..., 1:] != padded[..., :-1]
    voxels = np.transpose(np.unravel_index(np.flatnonzero(edges), edges.shape)) + region.start
    return base64.b64encode((voxels @ (shape[1] * shape[2], shape[2], 1)).astype("<u4").tobytes()).decode()


def decode(text: str, shape: tuple[int, ...]) -> Region:
    try:
        edges = np.frombuffer(base64.b64decode(text, validate=True), "<u4").astype(np.int64)
    except (binascii.Error, ValueError) as error:
        raise InputError("A mask is not base64 of 32-bit offsets.") from error
    if not len(edges):
        return EMPTY
    if len(edges) % 2 or (np.diff(edges) < 0).any() or edges[-1] > math.prod(shape):
        raise InputError("A mask's runs must ascend, and lie within the scan.")
    plane = shape[1] * shape[2]
    first, stop = int(edges[0] // plane), int(-(-edges[-1] // plane))
    lengths = np.diff(np.r_[first * plane, edges, stop * plane])
    mask = np.repeat(np.arange(len(lengths)) % 2 == 1, lengths)
    return Region.of(mask.reshape(stop - first, *shape[1:]), (first, 0, 0))
