"""Which scan a client means by the name that it gives."""

import re

from proxyseg.lib.workspace.catalogue import Catalogue


def upload_id(catalogue: Catalogue, name: str) -> str:
    """Slicer calls a DICOM volume "2: Abdomen", which no file can be called, so it is escaped."""
    if catalogue.find(name):
        return name
    return re.sub(r'[/\\:*?"<>|]', lambda found: f"%{ord(found[0]):02X}", name)


def listed_id(catalogue: Catalogue, name: str) -> str:
    """Slicer ignores the id that its upload got, and goes on with its own name."""
    return uploaded if catalogue.find(uploaded := upload_id(catalogue, name)) else name


def resolve(catalogue: Catalogue, image: str) -> tuple[str, bool]:
    """OHIF's stock panel names a scan by its series. The id, and whether it is shown upright."""
    if catalogue.find(image := listed_id(catalogue, image)):
        return image, False
    if row := catalogue.presented_as(image):
        return row["id"], True
    rows = catalogue.with_series(image)
    return rows[0]["id"] if len(rows) == 1 else image, False
