"""Which case an annotator gets."""

from monailabel.utils.others.generic import file_checksum

from proxyseg.lib.errors import InputError, NotFoundError
from proxyseg.lib.imaging.files.naming import case_name, extension_of
from proxyseg.lib.server.datastore import StudiesDatastore
from proxyseg.lib.server.dicomweb.search import describe

# Each is a description, and an SQL order over the unlabelled scans. Unscored ones come last.
STRATEGIES = {
    "useful": ("The scan that the models would learn most from", "usefulness DESC, shuffle"),
    "uncertain": ("The scan that the model is least sure of", "uncertainty DESC, shuffle"),
    "unlike": ("The scan that is least like the labelled ones", "novelty DESC, shuffle"),
    "random": ("A scan at random", "shuffle"),
    "first": ("The first scan by id", "id"),
}


def offer(store: StudiesDatastore, annotator: str, strategy: str = "useful") -> str | None:
    if strategy not in STRATEGIES:
        raise NotFoundError(
            f"There is no strategy {strategy!r:.80}. The strategies are {', '.join(STRATEGIES)}."
        )
    if not store.catalogue.has_unlabelled():
        store.refresh()
    return store.catalogue.offer_next(STRATEGIES[strategy][1], annotator)


def resume(store: StudiesDatastore, annotator: str) -> str:
    """The scan that they were last at, or else their next, or else any."""
    sql = """SELECT id FROM scans WHERE state = 'listed' AND NOT labelled AND offered_to = ?
        ORDER BY offered_at DESC LIMIT 1"""
    last = next(iter(store.db.column(sql, annotator)), None)
    return last or offer(store, annotator) or next(iter(store.catalogue.ids(labelled=True)), "")


def next_sample(store: StudiesDatastore, annotator: str, strategy: str) -> dict:
    """An offer, as MONAI Label's clients read it. Empty if there is none."""
    while image_id := offer(store, annotator, strategy):
        try:
            file = store.studies.client_file(image_id)
        except InputError:
            continue  # now listed as broken, so it is not offered again
        try:
            # Without it Slicer opens what it has cached under that name, even another patient's ct.nii.
            checksum = file_checksum(file)
        except OSError as error:
            store.catalogue.set_problem(image_id, f"The file cannot be read ({error.strerror}).")
            continue
        info = store.get_image_info(image_id)
        named = {"name": case_name(info["name"]) + extension_of(file.name), "path": str(file)}
        # OHIF's stock panel goes on to this study.
        row = store.catalogue.get(image_id)
        study = info.get("StudyInstanceUID") or describe(row, upright=False)["StudyInstanceUID"]
        return info | named | {"id": image_id, "checksum": checksum, "StudyInstanceUID": study}
    return {}
