"""What region growing does. Each step can be left out, to measure what it is worth."""

from dataclasses import dataclass

# The paper's counts are for a slice of this area.
SLICE_MM2 = 400 * 400
SUPERPIXELS = {"liver": 800, "spleen": 1300}


@dataclass(frozen=True)
class Settings:
    """The last four are ours. `PAPER` changes these to the paper's method."""

    superpixels: int = 1300
    proxy: bool = True
    gradient_and_position: bool = True
    local_seeds: bool = True
    stop_at_unlike_seeds: bool = True
    stop_at_small_area: bool = True
    stop_at_drift: bool = False
    closing: bool = True
    follow_neighbour: bool = True
    cut_necks: bool = True
    follow_shading: bool = True
    pixel_edge: bool = True

    @classmethod
    def for_organ(cls, name: str | None) -> "Settings":
        return cls(SUPERPIXELS.get(name or "", cls.superpixels))


OURS = ("follow_neighbour", "cut_necks", "follow_shading", "pixel_edge")
PAPER = dict.fromkeys(OURS, False) | {"stop_at_drift": True}
