"""Which scan a client means by the name that it gives."""

from proxyseg.lib.workspace.catalogue import Catalogue


def resolve(catalogue: Catalogue, image: str) -> tuple[str, bool]:
    """OHIF's stock panel names a scan by its series. The id, and whether it is shown upright."""
    if catalogue.find(image):
        return image, False
    if row := catalogue.presented_as(image):
        return row["id"], True
    rows = catalogue.with_series(image)
    return rows[0]["id"] if len(rows) == 1 else image, False
