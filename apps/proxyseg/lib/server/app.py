"""The MONAI Label app."""

import logging
import threading
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from monailabel.config import settings
from monailabel.interfaces.app import MONAILabelApp
from monailabel.utils.sessions import Sessions

from proxyseg import __version__
from proxyseg.lib.api.atlases import site_atlases
from proxyseg.lib.api.models import SiteModels
from proxyseg.lib.api.scans import OpenScan
from proxyseg.lib.errors import ArchiveError, InputError, NotFoundError
from proxyseg.lib.imaging.files import nrrd
from proxyseg.lib.learning.coach import Coach
from proxyseg.lib.learning.worker import yield_to_annotators
from proxyseg.lib.memory import reuse_freed_memory
from proxyseg.lib.server.cache import ScanCache
from proxyseg.lib.server.datastore import StudiesDatastore
from proxyseg.lib.server.dicomweb.service import DicomWeb
from proxyseg.lib.server.options import Options
from proxyseg.lib.server.tasks import Job, Result, Task, all_tasks, requested_modality
from proxyseg.lib.server.trainers import learning_info
from proxyseg.lib.server.upkeep import Upkeep
from proxyseg.lib.workspace.accounts import Accounts
from proxyseg.lib.workspace.archive import ArchiveSettings
from proxyseg.lib.workspace.database import open_workspace
from proxyseg.lib.workspace.history import FINAL
from proxyseg.lib.workspace.studies import Studies

PREDICTED = "original"
# Requests beyond this wait their turn, which bounds the memory that they take together.
CONCURRENT_JOBS = 3


class ProxySegApp(MONAILabelApp):
    def __init__(self, app_dir: str, studies: str, conf: dict[str, str]) -> None:
        reuse_freed_memory()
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
        self.site, archive = SiteModels(self.workspace, self.options.models), _archive_settings(self.options)
        self.scans = ScanCache(
            self.site.current, self.options.cache_mb << 20, lambda scan: site_atlases(self.library, scan)
        )
        self.library = Studies(
            studies,
            self.workspace,
            lambda source: self.scans.get(source).scan,
            archive,
            self.options.disk_cache_mb << 20,
        )
        self.library.set_labels(self.options.label_names)
        self.coach = Coach(
            self.library, self.site, archive, self.options.train_minutes if self.options.auto_train else None
        )
        self.upkeep = Upkeep(self.library, self.coach)
        self.dicomweb = DicomWeb(self.library)
        self.turn = threading.BoundedSemaphore(CONCURRENT_JOBS)
        description = "Abdominal organs from a click, drawn slices or automatically. For research use only."
        super().__init__(app_dir, studies, conf, "ProxySeg", description, __version__)

    def init_datastore(self) -> StudiesDatastore:
        return StudiesDatastore(self.library)

    def init_infers(self) -> dict[str, Task]:
        return all_tasks(self.library, self.site, bool(self.options.label_names))

    def _load_sessions(self, load: bool = False) -> Sessions:
        return Sessions(str(self.workspace.folder / "sessions"), settings.MONAI_LABEL_SESSION_EXPIRY)

    def cleanup_sessions(self) -> None:
        """The stock one does nothing until there is a new session, so an earlier run's would stay."""
        sessions = self.sessions()
        for folder in Path(sessions.store_path).glob("*"):
            # Each use of a session rewrites a file in its folder.
            with suppress(OSError):
                used_at = max(each.stat().st_mtime for each in (folder, *folder.iterdir()))
                if time.time() - used_at > sessions.expiry:
                    sessions.remove_session(folder.name)
        super().cleanup_sessions()

    def on_init_complete(self) -> None:
        from monailabel.app import app as server

        from proxyseg.lib.server.routes import install

        install(server, self)
        self.upkeep.start()
        super().on_init_complete()

    def info(self) -> dict:
        learning = learning_info(self.coach, self.options.train_minutes)
        return super().info() | {"labels": list(self.library.labels())} | learning

    def submit(self, image_id: str, file: Path, tag: str, params: dict, author: str) -> dict:
        with self.turn:
            version = self.library.save_label(image_id, file, tag, params, author)
        if tag == FINAL:
            self.on_save_label(image_id, image_id)
        self.library.send_unsent(image_id)
        return {
            "image": image_id,
            "label": image_id,
            "version": version,
            "unsent": self.library.count_unsent(),
        }

    def on_save_label(self, image_id: str, label_id: str) -> None:
        with suppress(InputError, ArchiveError):
            self.scans.end_sitting(self.library.open(image_id)[0])
        self.coach.later(self.coach.submitted.note, image_id)

    def record(self, opened: OpenScan, task: str, result: Result) -> None:
        at, feedback = time.time(), self.coach.submitted.feedback
        self.coach.later(
            lambda: feedback.record(
                opened.scan.fingerprint, task, result.labels.made_by, result.feedback(), at
            )
        )

    def task(self, model: Any) -> Task:
        if not isinstance(model, str) or model not in self._infers:
            raise NotFoundError(f"There is no model {model!r:.80}. The models are {', '.join(self._infers)}.")
        return self._infers[model]

    def open(self, image_id: str, modality: str | None = None, clicking: bool = False) -> OpenScan:
        return self.scans.get(self.library.open(image_id)[0], modality, clicking)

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
            result = task(Job(opened := self.open(image_id, requested_modality(request)), request))
        except InputError as error:
            return {"error": str(error)}
        self.record(opened, request["model"], result)
        self.keep_prediction(image_id, request["model"], result, request["model"])
        return {"label": image_id, "tag": PREDICTED, "params": result.params}

    def batch_infer(self, request: dict, datastore: Any = None) -> dict:
        """One scan at a time: the stock default divides by the number of GPUs."""
        if not self.upkeep.is_started:
            yield_to_annotators()
        done = super().batch_infer(request | {"multi_gpu": False, "max_workers": 1}, datastore)
        self.coach.catch_up()
        return done


def _archive_settings(options: Options) -> ArchiveSettings:
    user = settings.MONAI_LABEL_DICOMWEB_USERNAME or settings.MONAI_LABEL_DATASTORE_USERNAME
    password = settings.MONAI_LABEL_DICOMWEB_PASSWORD or settings.MONAI_LABEL_DATASTORE_PASSWORD
    prefixes = (
        settings.MONAI_LABEL_QIDO_PREFIX,
        settings.MONAI_LABEL_WADO_PREFIX,
        settings.MONAI_LABEL_STOW_PREFIX,
    )
    return ArchiveSettings(options.label_format, (user, password) if user else None, prefixes)
