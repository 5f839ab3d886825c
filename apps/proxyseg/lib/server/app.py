"""The MONAI Label app."""

import logging
import threading
from functools import partial
from pathlib import Path
from typing import Any

from monailabel.config import settings
from monailabel.interfaces.app import MONAILabelApp
from monailabel.interfaces.tasks.strategy import Strategy
from monailabel.utils.sessions import Sessions

from proxyseg import __version__
from proxyseg.lib.api.models import Models
from proxyseg.lib.api.scans import OpenScan
from proxyseg.lib.errors import InputError, NotFoundError
from proxyseg.lib.imaging.files import nrrd
from proxyseg.lib.imaging.files.naming import case_name, extension_of
from proxyseg.lib.server.cache import ScanCache
from proxyseg.lib.server.datastore import StudiesDatastore
from proxyseg.lib.server.options import Options
from proxyseg.lib.server.tasks import AutoTask, ClickTask, FillTask, Job, Result, Task, requested_modality
from proxyseg.lib.server.upkeep import Upkeep
from proxyseg.lib.workspace.accounts import Accounts
from proxyseg.lib.workspace.archive import ArchiveSettings
from proxyseg.lib.workspace.database import open_workspace
from proxyseg.lib.workspace.studies import Studies

PREDICTED = "original"
# Requests beyond this wait their turn, which bounds the memory that they take together.
CONCURRENT_JOBS = 3


class NextAtRandom(Strategy):
    def __init__(self) -> None:
        super().__init__("An unlabelled scan at random, among those offered longest ago")

    def __call__(self, request: dict, datastore: StudiesDatastore) -> dict:
        return {"id": datastore.catalogue.offer_next()}


class ProxySegApp(MONAILabelApp):
    def __init__(self, app_dir: str, studies: str, conf: dict[str, str]) -> None:
        # Their lines quote requests, in which ids and file names may name patients.
        for talkative in (
            "monailabel.endpoints",
            "monailabel.interfaces.tasks",
            "monailabel.utils",
            "monailabel.interfaces.app",
        ):
            logging.getLogger(talkative).setLevel(logging.WARNING)
        self.options = Options.parse(conf)
        self.workspace = open_workspace(studies, self.options.workspace)
        self.accounts = Accounts(self.workspace)
        self.models = Models(self.options.models)
        self.scans = ScanCache(self.models, self.options.cache_mb << 20)
        self.library = Studies(
            studies,
            self.workspace,
            lambda source: self.scans.get(source).scan,
            _archive_settings(self.options),
            self.options.disk_cache_mb << 20,
        )
        self.upkeep = Upkeep(self.library)
        self.turn = threading.BoundedSemaphore(CONCURRENT_JOBS)
        description = "Abdominal organs from a click, drawn slices or automatically. For research use only."
        super().__init__(app_dir, studies, conf, "ProxySeg", description, __version__)

    def init_datastore(self) -> StudiesDatastore:
        return StudiesDatastore(self.library)

    def init_infers(self) -> dict[str, Task]:
        numbering, fills = self.library.history.numbering, self.workspace.folder / "fills"
        return {
            "auto": AutoTask(self.models),
            "click": ClickTask(numbering),
            "interpolate": FillTask("interpolate", "Fills in between drawn slices", numbering, fills),
            "mai": FillTask("mai", "The same, by boundary detection and organ closing", numbering, fills),
        }

    def init_strategies(self) -> dict[str, Strategy]:
        return {"random": NextAtRandom()}

    def _load_sessions(self, load: bool = False) -> Sessions:
        return Sessions(str(self.workspace.folder / "sessions"), settings.MONAI_LABEL_SESSION_EXPIRY)

    def on_init_complete(self) -> None:
        from monailabel.app import app as server

        from proxyseg.lib.server.routes import install

        install(server, self)
        self.upkeep.start()
        super().on_init_complete()

    def info(self) -> dict:
        return super().info() | {"labels": list(self.library.history.numbering())}

    def task(self, model: Any) -> Task:
        if not isinstance(model, str) or model not in self._infers:
            raise NotFoundError(f"There is no model {model!r:.80}. The models are {', '.join(self._infers)}.")
        return self._infers[model]

    def open(self, image_id: str, modality: str | None = None) -> OpenScan:
        return self.scans.get(self.library.open(image_id)[0], modality)

    def warm(self, image_id: str) -> None:
        self.scans.warm(partial(self.open, image_id))

    def keep_prediction(self, image_id: str, model: str, result: Result, author: str) -> None:
        with self.workspace.scratch() as folder:
            nrrd.write_segmentation(result.labels, path := Path(folder, "label.seg.nrrd"), result.values)
            info = {"model": model, "params": result.params}
            self.library.save_label(image_id, path, PREDICTED, info, author)

    def infer(self, request: dict, datastore: Any = None) -> dict:
        """Batch inference's way in. Requests over HTTP take `routes.inference`."""
        task, image_id = self.task(request.get("model")), str(request.get("image"))
        try:
            result = task(Job(self.open(image_id, requested_modality(request)), request))
        except InputError as error:
            return {"error": str(error)}
        self.keep_prediction(image_id, request["model"], result, request["model"])
        return {"label": image_id, "tag": PREDICTED, "params": result.params}

    def batch_infer(self, request: dict, datastore: Any = None) -> dict:
        """One scan at a time: the stock default divides by the number of GPUs."""
        return super().batch_infer(request | {"multi_gpu": False, "max_workers": 1}, datastore)

    def next_sample(self, request: dict) -> dict:
        name = request.get("strategy") or "random"
        if name not in self._strategies:
            raise NotFoundError(
                f"There is no strategy {name!r:.80}. The strategies are {', '.join(self._strategies)}."
            )
        datastore, strategy = self.datastore(), self._strategies[name]
        if not datastore.catalogue.has_unlabelled():
            datastore.refresh()
        while image_id := strategy(request, datastore)["id"]:
            try:
                file = self.library.client_file(image_id)
            except InputError:
                continue  # now listed as broken, so it is not offered again
            self.warm(image_id)
            info = datastore.get_image_info(image_id)
            named = {"name": case_name(info["name"]) + extension_of(file.name), "path": str(file)}
            return info | named | {"id": image_id}
        return {}


def _archive_settings(options: Options) -> ArchiveSettings:
    user = settings.MONAI_LABEL_DICOMWEB_USERNAME or settings.MONAI_LABEL_DATASTORE_USERNAME
    password = settings.MONAI_LABEL_DICOMWEB_PASSWORD or settings.MONAI_LABEL_DATASTORE_PASSWORD
    prefixes = (
        settings.MONAI_LABEL_QIDO_PREFIX,
        settings.MONAI_LABEL_WADO_PREFIX,
        settings.MONAI_LABEL_STOW_PREFIX,
    )
    return ArchiveSettings(options.label_format, (user, password) if user else None, prefixes)
