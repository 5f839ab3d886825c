"""The kinds of trained model. A new one is a plan, a recipe, and a line here."""

from dataclasses import dataclass, fields
from typing import Any

from proxyseg.lib.methods.atlas.network import DecNetPlan
from proxyseg.lib.methods.atlas.recipe import DecNetRecipe
from proxyseg.lib.methods.auto.plan import Plan
from proxyseg.lib.methods.auto.recipe import SegmenterRecipe
from proxyseg.lib.methods.growing.network import LocatorPlan
from proxyseg.lib.methods.growing.recipe import LocatorRecipe
from proxyseg.lib.methods.mai.network import MaiPlan
from proxyseg.lib.methods.mai.recipe import MaiRecipe
from proxyseg.lib.methods.refine.network import RefinerPlan
from proxyseg.lib.methods.refine.recipe import RefinerRecipe


@dataclass(frozen=True)
class Kind:
    plan: Any
    recipe: Any
    description: str
    learns_from_clicks: bool = False

    @property
    def knows_organs(self) -> bool:
        """Such a model has a list of organs and one modality. The others outline whatever they are shown."""
        return "organs" in {each.name for each in fields(self.plan)}


KINDS = {
    "segmenter": Kind(Plan, SegmenterRecipe, "The network of `auto`"),
    "refiner": Kind(RefinerPlan, RefinerRecipe, "The network of `click` and `interpolate`"),
    "locator": Kind(
        LocatorPlan, LocatorRecipe, "The transformer of `locate_and_grow`", learns_from_clicks=True
    ),
    "mai": Kind(MaiPlan, MaiRecipe, "The boundary and closing networks of `mai`"),
    "decnet": Kind(DecNetPlan, DecNetRecipe, "The network of `decnet`"),
}
