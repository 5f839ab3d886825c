"""The models that serve requests."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path

import proxyseg
from proxyseg.lib.api.files import StrPath
from proxyseg.lib.api.kinds import KINDS
from proxyseg.lib.engine.models import PLAN, Model, load_model, read_plan
from proxyseg.lib.errors import InputError
from proxyseg.lib.workspace.database import Workspace, find_workspace
from proxyseg.lib.workspace.registry import Registry, Slot

SHIPPED = Path(proxyseg.__file__).parent / "model"


class Models:
    """One fixed choice of models, each loaded on first use.

    A `site`'s own come first, then those in `folder`'s subfolders, and then the shipped ones.
    """

    def __init__(self, folder: Path | None = None, site: Mapping[Slot, Path] | None = None) -> None:
        own = [kind for kind in KINDS if folder and (folder / kind / PLAN).is_file()]
        if folder and not own:
            raise InputError(f"{folder} holds no model. Give the folder that `proxyseg train -o` wrote.")
        self.base, self.site = folder, dict(site or {})
        self._folders = {kind: (folder if folder and kind in own else SHIPPED) / kind for kind in KINDS}
        self._loaded: dict[Path, Model] = {}
        self._organs: dict[Slot, tuple[str, ...]] = {}

    def folder(self, kind: str, modality: str) -> Path:
        return self.site.get((kind, modality), self._folders[kind])

    def nearest(self, kind: str, modality: str) -> Model:
        """It may be for another modality."""
        if (folder := self.folder(kind, modality)) not in self._loaded:
            self._loaded[folder] = load_model(folder, KINDS[kind].plan)
        return self._loaded[folder]

    def find(self, kind: str, modality: str) -> Model | None:
        model = self.nearest(kind, modality)
        return model if getattr(model.plan, "modality", modality) == modality else None

    def organs(self, kind: str, modality: str) -> tuple[str, ...]:
        """Without loading any weights."""
        if (kind, modality) not in self._organs:
            plan = read_plan(self.folder(kind, modality), KINDS[kind].plan)
            self._organs[kind, modality] = plan.organs if plan.modality == modality else ()
        return self._organs[kind, modality]

    def with_model(self, kind: str, modality: str, folder: Path) -> "Models":
        return Models(self.base, self.site | {(kind, modality): folder})


class SiteModels:
    """What a workspace serves at the moment."""

    def __init__(self, workspace: Workspace, folder: Path | None = None) -> None:
        self.registry, self._latest = Registry(workspace), Models(folder)

    def current(self) -> Models:
        """The same object, until a model is promoted, pinned or rolled back."""
        if (serving := self.registry.serving()) != self._latest.site:
            self._latest = Models(self._latest.base, serving)
        return self._latest


def choose_models(folder: StrPath | None = None, workspace: StrPath | None = None) -> Models:
    if workspace:
        return Models(Path(folder) if folder else None, Registry(find_workspace(Path(workspace))).serving())
    return Models(Path(folder)) if folder else shipped_models()


@cache
def shipped_models() -> Models:
    return Models()
