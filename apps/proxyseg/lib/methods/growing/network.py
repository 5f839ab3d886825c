"""The locator: a vision transformer that names the patch at an organ's centre, slice by slice."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn

from proxyseg.lib.engine.layers import Network, conv_block

GRID = 16
PATCH_PIXELS = 8
PIXELS = GRID * PATCH_PIXELS


@dataclass(frozen=True)
class LocatorPlan:
    organs: tuple[str, ...]
    modality: str
    window: tuple[float, float] = (-125, 275)
    pixel_mm: float = 3.0
    width: int = 64
    layers: int = 2
    case_mm: ClassVar = (3.0, 2.2, 2.2)

    def build(self) -> "Locator":
        return Locator(len(self.organs), self.width, self.layers)


class Locator(Network):
    """`key_intervals` hold each organ's commonest intensities, as shares of the window."""

    key_intervals: Tensor
    not_inherited = ("key_intervals",)

    def __init__(self, organs: int, width: int, layers: int) -> None:
        super().__init__()
        # A linear embedding needs hundreds of scans; convolutions learn from a dozen.
        steps = ((1, width // 4, 2), (width // 4, width // 2, 2), (width // 2, width, 2), (width, width, 1))
        self.embed = nn.Sequential(
            *(conv_block(inputs, outputs, stride + 2, stride) for inputs, outputs, stride in steps)
        )
        self.positions = nn.Parameter(torch.randn(GRID * GRID, width) * 0.1)
        self.location_tokens = nn.Parameter(torch.randn(organs, width))
        layer = nn.TransformerEncoderLayer(width, 2, 2 * width, 0, batch_first=True, norm_first=True)
        self.encoder = nn.TransformerEncoder(layer, layers, nn.LayerNorm(width), enable_nested_tensor=False)
        self.query, self.elsewhere = nn.Linear(width, width), nn.Linear(width, 1)
        self.register_buffer("key_intervals", torch.tensor([[0.0, 1.0]]).repeat(organs, 1))

    def forward(self, slices: Tensor) -> Tensor:
        """(B, Y, X) to (B, organs, patches + 1) logits. The last says that the centre is on another slice."""
        planes = (slices[:, None] * 4 - 1).to(self.positions).contiguous(memory_format=torch.channels_last)
        patches = self.embed(planes).flatten(2).transpose(1, 2) + self.positions
        tokens = torch.cat([self.location_tokens.expand(len(slices), -1, -1), patches], 1)
        locations, patches = self.encoder(tokens).split([len(self.location_tokens), GRID * GRID], 1)
        # Each token points at a patch, so what it learns in one place holds in all.
        pointing = self.query(locations) @ patches.transpose(1, 2) / patches.shape[-1] ** 0.5
        return torch.cat([pointing, self.elsewhere(locations) + 6], -1).float()
