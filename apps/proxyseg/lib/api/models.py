"""The models that serve requests."""

from functools import cache, cached_property
from pathlib import Path
from typing import Any

import proxyseg
from proxyseg.lib.engine.models import PLAN, Model, load_model
from proxyseg.lib.errors import InputError
from proxyseg.lib.methods.auto.plan import Plan
from proxyseg.lib.methods.mai.network import MaiPlan
from proxyseg.lib.methods.refine.network import RefinerPlan

SHIPPED = Path(proxyseg.__file__).parent / "model"
PLANS: dict[str, Any] = {"segmenter": Plan, "refiner": RefinerPlan, "mai": MaiPlan}


class Models:
    """The shipped models, or those in `folder`'s subfolders. Each is loaded on first use."""

    def __init__(self, folder: Path | None = None) -> None:
        own = [kind for kind in PLANS if folder and (folder / kind / PLAN).is_file()]
        if folder and not own:
            raise InputError(f"{folder} holds no model. Give the folder that `proxyseg train -o` wrote.")
        self.folders = {kind: (folder if folder and kind in own else SHIPPED) / kind for kind in PLANS}

    @cached_property
    def segmenter(self) -> Model[Plan]:
        return load_model(self.folders["segmenter"], Plan)

    @cached_property
    def refiner(self) -> Model[RefinerPlan]:
        return load_model(self.folders["refiner"], RefinerPlan)

    @cached_property
    def mai(self) -> Model[MaiPlan]:
        return load_model(self.folders["mai"], MaiPlan)

    def describe(self, *kinds: str) -> str:
        return ", ".join(f"{kind} {getattr(self, kind).version}" for kind in kinds)


@cache
def shipped_models() -> Models:
    return Models()
