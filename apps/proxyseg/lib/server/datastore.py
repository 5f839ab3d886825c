"""Our studies behind MONAI Label's `Datastore` interface."""

import io
import json
import zipfile
from contextlib import suppress
from pathlib import Path, PurePosixPath
from sqlite3 import Row
from tempfile import mkdtemp
from typing import Any

from monailabel.interfaces.datastore import Datastore

from proxyseg.lib.errors import ArchiveError, InputError, NotFoundError
from proxyseg.lib.imaging.files.naming import extension_of
from proxyseg.lib.workspace import uploads
from proxyseg.lib.workspace.history import FINAL
from proxyseg.lib.workspace.studies import Studies

Info = dict[str, Any]


class StudiesDatastore(Datastore):
    """A label's id is its image's."""

    def __init__(self, studies: Studies) -> None:
        self.studies, self.db = studies, studies.db
        self.catalogue, self.history = studies.catalogue, studies.history

    def name(self) -> str:
        return self.db.setting("name", "studies")

    def set_name(self, name: str) -> None:
        self.db.set_setting("name", name)

    def description(self) -> str:
        return self.db.setting("description")

    def set_description(self, description: str) -> None:
        self.db.set_setting("description", description)

    def refresh(self) -> None:
        """While an archive is down, the last listing stands."""
        with suppress(ArchiveError):
            self.studies.store.refresh()

    def status(self) -> Info:
        return {
            "total": self.catalogue.count("listed"),
            "completed": self.catalogue.count("listed", labelled=True),
            "label_tags": self.history.tag_counts(),
            "problems": self.catalogue.count("broken"),
            "unsent": self.studies.count_unsent(),
        }

    def json(self) -> Info:
        objects: dict[str, Info] = {}
        for scan in self.db.all("SELECT * FROM scans WHERE state = 'listed' ORDER BY id"):
            info = self._image_info(scan)
            objects[scan["id"]] = {
                "image": {"ext": extension_of(info["name"]), "info": info},
                "labels": {},
            }
        names = self.history.numbering()
        for version in self.history.current():
            if version["scan"] in objects:
                described = {"ext": ".seg.nrrd", "info": self._label_info(version, names)}
                objects[version["scan"]]["labels"][version["tag"]] = described
        return {
            "name": self.name(),
            "description": self.description(),
            "objects": objects,
            "problems": self.catalogue.problems(),
        }

    def list_images(self) -> list[str]:
        return self.catalogue.ids()

    def get_labeled_images(self, label_tag: str | None = None, labels: list[str] | None = None) -> list[str]:
        return self.catalogue.ids(labelled=True)

    def get_unlabeled_images(
        self, label_tag: str | None = None, labels: list[str] | None = None
    ) -> list[str]:
        return self.catalogue.ids(labelled=False)

    def datalist(self) -> list[Info]:
        pairs = []
        for image_id in self.get_labeled_images():
            with suppress(InputError):
                pairs.append(
                    {
                        "image": self.get_image_uri(image_id),
                        "label": self.get_label_uri(image_id, FINAL),
                    }
                )
        return pairs

    def get_image_uri(self, image_id: str) -> str:
        return str(self.studies.client_file(image_id))

    def get_image(self, image_id: str, params: Any = None) -> io.BytesIO:
        return io.BytesIO(self.studies.client_file(image_id).read_bytes())

    def get_image_info(self, image_id: str) -> Info:
        return self._image_info(self.studies.find(image_id))

    def _image_info(self, scan: Row) -> Info:
        own = self.studies.own_file(scan)
        name = own.name if own else f"{PurePosixPath(scan['id']).name}.nii.gz"
        problem = {"problem": scan["problem"]} if scan["problem"] else {}
        return json.loads(scan["info"]) | {"name": name, "path": str(own or "")} | problem

    def update_image_info(self, image_id: str, info: Info) -> None:
        self.catalogue.update_info(image_id, info)

    def add_image(self, image_id: str, image_filename: str, image_info: Info) -> str:
        return uploads.add_scan(self.studies, image_id, Path(image_filename), image_info)

    def remove_image(self, image_id: str) -> None:
        uploads.remove_scan(self.studies, image_id)

    def get_labels_by_image_id(self, image_id: str) -> dict[str, str]:
        return {version["tag"]: image_id for version in self.history.current(image_id)}

    def get_label_by_image_id(self, image_id: str, tag: str) -> str:
        return self.get_labels_by_image_id(image_id).get(tag, "")

    def get_label_uri(self, label_id: str, label_tag: str) -> str:
        version = self.studies.label(label_id, label_tag)
        if version["file"] is None:
            raise ArchiveError("The label is in the archive, which cannot be reached.")
        return str(self.db.folder / version["file"])

    def get_label(self, label_id: str, label_tag: str, params: Any = None) -> io.BytesIO:
        return io.BytesIO(Path(self.get_label_uri(label_id, label_tag)).read_bytes())

    def get_label_info(self, label_id: str, label_tag: str) -> Info:
        return self._label_info(self.studies.label(label_id, label_tag), self.history.numbering())

    def _label_info(self, version: Row, names: dict[str, int]) -> Info:
        info = json.loads(version["info"])
        # Slicer gives value N to the Nth of these names.
        params = {
            **(info["params"] if isinstance(info.get("params"), dict) else {}),
            "label_names": names,
        }
        name = f"{PurePosixPath(version['scan']).name}.seg.nrrd"
        facts = {
            "ts": int(version["saved_at"]),
            "version": version["number"],
            "author": version["author"],
        }
        return info | facts | {"name": name, "params": params}

    def update_label_info(self, label_id: str, label_tag: str, info: Info) -> None:
        number = self.studies.label(label_id, label_tag)["number"]
        with self.db.transaction():
            version = self.db.one("SELECT * FROM versions WHERE number = ?", number)
            self.history.update(version, info=json.dumps(json.loads(version["info"]) | info))

    def save_label(self, image_id: str, label_filename: str, label_tag: str, label_info: Info) -> str:
        author = str(label_info.get("user") or label_info.get("client_id") or "local")
        self.studies.save_label(image_id, Path(label_filename), label_tag, label_info, author)
        return image_id

    def remove_label(self, label_id: str, label_tag: str) -> None:
        self.studies.delete_label(label_id, label_tag, "local")

    def get_dataset_archive(self, limit_cases: int | None) -> str:
        """The caller removes the archive's folder."""
        image_ids = self.get_labeled_images()[: limit_cases or None]
        if not image_ids:
            raise NotFoundError("No scan has a submitted label yet.")
        path = Path(mkdtemp(dir=self.db.folder / "tmp"), "dataset.zip")
        with zipfile.ZipFile(path, "x") as archive:
            for image_id in image_ids:
                with suppress(InputError):
                    files = {
                        "label": self.get_label_uri(image_id, FINAL),
                        "image": self.get_image_uri(image_id),
                    }
                    for folder, file in files.items():
                        archive.write(file, f"{folder}/{image_id}{extension_of(file)}")
            archive.writestr("metadata.json", json.dumps(self.json()))
        return str(path)
